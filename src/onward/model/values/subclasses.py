"""Finds the plain value that is stored for a subclass of a storable type, or for a NumPy scalar.

A value is refused if its plain form would lack some of its data. An argument is also refused if it would lack
methods that the task may call: nothing has been done yet, so the caller can still convert it. A result is
not, because that would fail a job whose work is done.
"""

import sys
from collections import ChainMap, UserDict, UserList, UserString, defaultdict
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from contextlib import suppress
from datetime import datetime
from types import MappingProxyType, MemberDescriptorType
from typing import Any

from onward.model.values.composites import COMPOSITES, composite_tag
from onward.model.values.scalars import read_scalar, scalar_tag, write_scalar
from onward.model.values.text import CannotStore

# These read the data of the built-in type itself, whatever the subclass overrides.
_COPIERS: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    dict: lambda value: dict(dict.items(value)),
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    set: set.copy,
    frozenset: lambda value: frozenset(frozenset.__iter__(value)),
}
# Standard types that hold or show a built-in one without extending it.
_STAND_INS: dict[type, Callable[[Any], Any]] = {
    MappingProxyType: dict,
    ChainMap: dict,
    UserDict: dict,
    UserList: list,
    UserString: str,
    memoryview: bytes,
}
_LOOKUP_METHODS = {"__getattr__", "__getattribute__", "__getitem__", "__missing__", "__contains__", "__eq__"}
# Rendered HTML only loses the mark that it needs no escaping, which is the safe side.
_RENDERED_TEXT = ("django.utils.safestring", "markupsafe")
_NUMPY_KINDS: dict[str, Callable[[Any], Any]] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def plain_value(value: Any, is_argument: bool) -> Any:
    """Returns what to store for a value of a type that is not stored as itself, or raises `CannotStore`."""
    cls = type(value)
    if advice := getattr(cls, "_onward_instead", None):
        raise _unsupported(cls, advice)
    if _extends(cls, "numpy", "generic"):
        return _from_numpy(value)
    if _extends(cls, "numpy", "ndarray"):
        raise _unsupported(cls, "convert it with .tolist()")
    if _extends(cls, "django.utils.functional", "Promise") and isinstance(text := value + "", str):
        return str.__str__(text)  # a lazy translation, in the language that is active now
    if cls in _STAND_INS:
        return _STAND_INS[cls](value)
    if not is_argument and issubclass(cls, range | KeysView | ValuesView | ItemsView):
        return _as_list(value)
    for base in cls.__mro__[1:]:
        if base in _COPIERS or composite_tag(base) or scalar_tag(base):
            return _as_base(value, base, is_argument)
    raise _unsupported(cls, "pass an id, plain data, a dataclass or a pydantic model")


def has_lost_factory(value: Any, is_argument: bool) -> bool:
    """Whether this is a result that is a `defaultdict` whose factory cannot be stored, such as a lambda."""
    if is_argument or type(value) is not defaultdict:
        return False
    with suppress(CannotStore):
        COMPOSITES["defaultdict"].split(value)
        return False
    return True


def _extends(cls: type, module: str, name: str) -> bool:
    """Whether the class extends one of a library, which is not imported for this."""
    return getattr(sys.modules.get(module), name, None) in cls.__mro__


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, range) and value[10_000_000:]:  # it would be over the size limit, and slow to list
        raise CannotStore("the range is too long to store as a list; return its ends")
    return list(value)


def _from_numpy(value: Any) -> Any:
    kind = value.dtype.kind
    plain = _NUMPY_KINDS[kind](value) if kind in _NUMPY_KINDS else value.item()
    # `item` gives a bare number for a time in nanoseconds, and None for "not a time".
    is_lost_time = kind in "mM" and (plain is None or isinstance(plain, int))
    if kind == "V" or is_lost_time or (kind in "fc" and plain != value and value == value):
        raise CannotStore(f"no plain value equals this {type(value).__name__}; convert it yourself")
    return plain


def _as_base(value: Any, base: type, is_argument: bool) -> Any:
    cls = type(value)
    added = [added for added in cls.__mro__ if added not in base.__mro__]
    plain = _copy(value, base)
    if _has_attributes(value, added) and not _pickles_as(value, base):
        raise _would_change(cls, base, "without its attributes")
    if not _reads_the_same(value, plain):
        raise _would_change(cls, base, "with other content")
    if is_argument and cls.__module__ not in _RENDERED_TEXT and _adds_methods(added, base):
        raise _would_change(cls, base, "without its methods")
    return plain


def _copy(value: Any, base: type) -> Any:
    if base in _COPIERS:
        return _COPIERS[base](value)
    if tag := composite_tag(base):
        return COMPOSITES[tag].build(*COMPOSITES[tag].split(value))
    tag = scalar_tag(base) or ""
    try:
        return read_scalar(tag, write_scalar(tag, value))
    except (ValueError, ArithmeticError):  # it writes itself as text in a way of its own
        raise _would_change(type(value), base, "with other content") from None


def _has_attributes(value: Any, added: list[type]) -> bool:
    """Whether the instance holds data beside that of its base class."""
    attributes = getattr(value, "__dict__", None) or {}
    # The second test is for `self.__dict__ = self`, by which a dict offers its items as attributes.
    if attributes is not value and attributes.keys() - {"__orig_class__"}:
        return True
    return any(
        type(member) is MemberDescriptorType and hasattr(value, name)
        for cls in added
        if "__slots__" in vars(cls)
        for name, member in vars(cls).items()
    )


def _pickles_as(value: Any, base: type) -> bool:
    """Whether the class itself says that a copy is the plain type, as Django REST framework's data does."""
    with suppress(Exception):
        return value.__reduce__()[0] is base
    return False


def _reads_the_same(value: Any, plain: Any) -> bool:
    """Whether the subclass shows the data that it holds. A multi-value dict or a masked string does not."""
    with suppress(Exception):
        if isinstance(plain, dict):
            return all(value[key] is item for key, item in plain.items())
        if isinstance(plain, str):
            return str.__str__(str(value)) == plain
        # In a repeated hour, `==` is false between two zone objects even if they are the same zone.
        if isinstance(plain, datetime) and value.tzinfo is not plain.tzinfo:
            is_same_on_the_clock = value.replace(tzinfo=None) == plain.replace(tzinfo=None)
            return bool(is_same_on_the_clock and value.utcoffset() == plain.utcoffset())
        return type(plain) in _COPIERS or bool(value == plain)
    return False


def _adds_methods(added: list[type], base: type) -> bool:
    return any(
        name in _LOOKUP_METHODS or not (name.startswith("_") or hasattr(base, name))
        for cls in added
        for name in vars(cls)
    )


def _would_change(cls: type, base: type, how: str) -> CannotStore:
    name = base.__name__
    return CannotStore(
        f"its type {cls.__name__} would come back as {name}, {how}; convert it to a plain {name}"
    )


def _unsupported(cls: type, advice: str) -> CannotStore:
    return CannotStore(f"its type {cls.__name__} is not supported; {advice}")
