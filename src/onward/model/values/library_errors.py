"""The parts of well-known libraries' errors that tasks read, in a form that can be stored.

These libraries keep them in objects that only live as long as a connection or a request. Nothing here imports
a library: an error of one exists only if it is loaded.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import GetSetDescriptorType
from typing import Any

MAX_SNAPSHOT_TEXT = 10_000  # characters in one attribute

# Other objects get no snapshot, because one such as a client may hold a password.
_SNAPSHOT_ATTRIBUTES = ("diag", "response")


class Snapshot:
    """Takes the place of an error's `diag` or `response`, with that object's public numbers and strings."""

    def __init__(self, attributes: dict[str, Any], is_true: bool) -> None:
        vars(self).update(attributes, _is_true=is_true)

    def __bool__(self) -> bool:  # a response of `requests` is false for an error status
        return bool(self._is_true)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{name!r} was not kept with this error, which an earlier attempt caught. Read it inside the "
            "step, and return it or raise an error of your own with it."
        )


def snapshot_of(name: str, part: Any) -> tuple[dict[str, Any], bool] | None:
    """Returns the arguments of a `Snapshot` for an attribute that cannot be stored, if it is to have one."""
    if name not in _SNAPSHOT_ATTRIBUTES:
        return None
    found = dict(getattr(part, "__dict__", {}))
    for attribute, member in vars(type(part)).items():
        if type(member) is GetSetDescriptorType and not attribute.startswith("_"):
            with suppress(Exception):
                found[attribute] = member.__get__(part)
    return {key: value for key, value in found.items() if key[:1] != "_" and _is_small(value)}, bool(part)


def _is_small(value: Any) -> bool:
    return (
        value is None
        or type(value) in (bool, int)
        or (type(value) is str and len(value) <= MAX_SNAPSHOT_TEXT)
    )


def storable_attributes(error: BaseException, as_text: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns replacements for some of an error's attributes.

    `as_text` marks a value that may be stored as the text that it prints, if it cannot be stored as it is.
    """
    if _is_a(error, "psycopg.errors", "Error"):
        # `diag` reads `_info`, a result of libpq's. Its pickled form is a dict that works alike.
        reduced: Any = error.__reduce__()
        info = reduced[2].get("_info")
        return {"_info": {int(code): field for code, field in info.items()}} if type(info) is dict else {}
    if _is_a(error, "django.core.exceptions", "ValidationError") and "message" in vars(error):
        return _django_message(vars(error)["message"], vars(error).get("params"), as_text)
    return {}


def _django_message(message: Any, params: Any, as_text: Callable[[Any], Any]) -> dict[str, Any]:
    if not params:
        return {}
    if not str(message):  # a lazy plural, which has no text until it gets its number
        message = (message % params).replace("%", "%%")
    if isinstance(params, dict):
        params = {name: as_text(value) for name, value in params.items()}
    return {"message": as_text(message), "params": params}


@cache
def with_settable_attributes(cls: type[Exception]) -> type[Exception]:
    """Returns the class to rebuild an error as: its own, unless its attributes can only be set from C.

    psycopg2's errors get a subclass of the same name, in which those are ordinary attributes.
    """
    if not issubclass(cls, getattr(sys.modules.get("psycopg2"), "Error", ())):
        return cls
    members = dict.fromkeys(("pgcode", "pgerror", "diag", "cursor"))
    return type(cls.__name__, (cls,), {**members, "__module__": cls.__module__, "_onward_stand_in": True})


def is_stand_in(cls: type) -> bool:
    """Whether `with_settable_attributes` has made this class."""
    return "_onward_stand_in" in vars(cls)


def _is_a(error: BaseException, module: str, name: str) -> bool:
    return isinstance(error, getattr(sys.modules.get(module), name, ()))
