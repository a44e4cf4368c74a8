"""Rebuilds an error that `encode_error` has stored."""

import sys
from contextlib import suppress
from types import BuiltinFunctionType
from typing import Any

from onward.model.errors import UnreadableValue
from onward.model.mismatches import ClassMismatch
from onward.model.values.classes import import_classes, is_name_ambiguous
from onward.model.values.decoding import Decoder
from onward.model.values.exceptions import SEQUENCES, native_descriptors, try_format, validation_error_class
from onward.model.values.library_errors import (
    Snapshot,
    with_settable_attributes,
)
from onward.model.values.text import MAX_BYTES, JsonObject, corrupt, dump, expect, parse


def decode_error(text: str) -> Exception:
    """Rebuilds a stored error, as its own class or as its nearest base class that is loaded.

    Corrupt text raises `UnreadableValue`.
    """
    data = parse(text)
    try:
        return _rebuild(data, _Rebuilt())
    except UnreadableValue:
        raise
    except Exception:
        raise corrupt("it is not a stored error") from None


class _Rebuilt:
    """The errors so far, by the number that later parts refer to them by.

    An error's text repeats that of each error that it holds, so references could multiply it at each level.
    Hence they are followed only while all that they repeat fits `MAX_BYTES`.
    """

    def __init__(self) -> None:
        self.errors: dict[int, Exception] = {}
        self.sizes: dict[int, int] = {}  # roughly how long each finished error prints
        self.total_size = 0  # of all that is rebuilt or repeated
        self._repeated_size = 0

    def follow(self, number: Any) -> Exception | None:
        """Returns the error that a reference means, or None if it is unknown or too large to repeat."""
        size = self.sizes.get(number, 0)
        if number not in self.errors or self._repeated_size + size > MAX_BYTES:
            return None
        self._repeated_size += size
        self.total_size += size
        return self.errors[number]


class _Placeholder(str):
    """Takes the place of an argument that could not be stored, and prints as it did."""

    original_repr = ""

    def __repr__(self) -> str:
        return self.original_repr


def _restore(part: JsonObject, rebuilt: _Rebuilt) -> Any:
    """Rebuilds an argument or attribute: a nested error, a value, a container of errors, or a stand-in."""
    if "error" in part:
        return _rebuild(part["error"], rebuilt)
    if "container" in part:
        items = [_restore(item, rebuilt) for item in part["items"]]
        if part["container"] == "dict":
            return dict(zip(items[::2], items[1::2], strict=True))
        return SEQUENCES[part["container"]](items)
    if "snapshot" in part:
        return Snapshot(*part["snapshot"])
    rebuilt.total_size += len(dump(part))
    if "value" in part:
        return Decoder().read_root(part["value"])
    placeholder = _Placeholder(expect(str, part["str"]))
    placeholder.original_repr = expect(str, part["repr"])
    return placeholder


def _rebuild(node: JsonObject, rebuilt: _Rebuilt) -> Exception:
    if (same := rebuilt.follow(node.get("same_as"))) is not None:
        return same
    message = expect(str, node["message"])
    size_before = rebuilt.total_size
    rebuilt.total_size += len(message) + 1000
    error, exact = _instantiate_nearest(node, rebuilt)
    if "number" in node:
        rebuilt.errors[node["number"]] = error
    intact = "members" in node or "lines" in node
    if "args" in node:
        with suppress(UnreadableValue):
            vars(BaseException)["args"].__set__(error, [_restore(part, rebuilt) for part in node["args"]])
            intact = True
    lost = _set_attributes(error, node.get("attributes", {}), rebuilt)
    if "cause" in node:
        vars(BaseException)["__cause__"].__set__(error, _rebuild(node["cause"], rebuilt))
    if lost and try_format(str, error) is None:  # its __str__ needs an attribute that could not be kept
        vars(error).update(dict.fromkeys(lost))
    if not (exact and intact) and try_format(str, error) != message:
        text = (
            _restore({"str": message, "repr": message}, rebuilt) if isinstance(error, KeyError) else message
        )
        vars(BaseException)["args"].__set__(error, [text])
    if "number" in node:
        rebuilt.sizes[node["number"]] = rebuilt.total_size - size_before
    return error


def _instantiate_nearest(node: JsonObject, rebuilt: _Rebuilt) -> tuple[Exception, bool]:
    """Returns an instance of the nearest class that is loaded and can be made.

    The second result says whether that is the error's own class.
    """
    # The nested errors are rebuilt once, and not for each class that is tried, which would multiply by level.
    members, lines = None, None
    with suppress(TypeError, KeyError, ValueError):
        if "members" in node:
            members = [_rebuild(part, rebuilt) for part in node["members"]]
        elif "lines" in node and (validation_error := validation_error_class()):
            lines = [_validation_line(validation_error, line, rebuilt) for line in node["lines"]]
    for distance, name in enumerate(expect(list, node["classes"])):
        same_name: list[type] = []
        with suppress(ClassMismatch):
            same_name = import_classes(expect(str, name))
        for cls in same_name:
            if issubclass(cls, Exception) and not is_name_ambiguous(cls, same_name):
                with suppress(TypeError, KeyError, ValueError):
                    return _new_instance(cls, node, members, lines), distance == 0
    return Exception(), False


def _new_instance(cls: Any, node: JsonObject, members: Any, lines: Any) -> Any:
    """Creates an instance without running any of the class's Python code.

    A group needs `members`, and pydantic's error needs `lines`. Each raises `TypeError` if given None.
    """
    if issubclass(cls, BaseExceptionGroup):
        return BaseExceptionGroup.__new__(cls, node["title"], members)
    if cls is validation_error_class():
        return cls.from_exception_data(node["title"], lines, hide_input="input_value=" not in node["message"])
    cls = with_settable_attributes(cls)
    for base in cls.__mro__:
        if type(new := vars(base).get("__new__")) is BuiltinFunctionType:
            with suppress(TypeError):  # with several bases, only one fits the instance's layout
                return new(cls)
    raise TypeError(cls)


def _validation_line(cls: Any, line: JsonObject, rebuilt: _Rebuilt) -> JsonObject:
    from pydantic_core import PydanticCustomError

    context = {name: _restore(part, rebuilt) for name, part in line["ctx"].items()}
    details = {"type": line["type"], "loc": tuple(line["loc"]), "input": _restore(line["input"], rebuilt)}
    with suppress(Exception):
        known = details | ({"ctx": context} if context else {})
        if cls.from_exception_data("", [known]).errors()[0]["msg"] == line["msg"]:
            return known
    return details | {"type": PydanticCustomError(line["type"], line["msg"], context or None)}


def _set_attributes(error: Exception, attributes: JsonObject, rebuilt: _Rebuilt) -> list[str]:
    """Sets the attributes that can be restored, and returns the names of the rest."""
    descriptors, lost = native_descriptors(type(error)), []
    for name, part in attributes.items():
        try:
            if name in descriptors:
                descriptors[name].__set__(error, _checked_attribute(error, name, _restore(part, rebuilt)))
            else:
                vars(error)[name] = _restore(part, rebuilt)
        except (UnreadableValue, AttributeError, TypeError):
            lost.append(name)
    return lost


def _checked_attribute(error: Exception, name: str, value: Any) -> Any:
    """Returns the value for a built-in attribute, or raises `TypeError` if it does not fit.

    CPython prints a Unicode error without checking its text or position, and would read the wrong memory.
    """
    if isinstance(error, UnicodeEncodeError | UnicodeDecodeError | UnicodeTranslateError):
        text_type = bytes if isinstance(error, UnicodeDecodeError) else str
        is_position = type(value) is int and 0 <= value < sys.maxsize
        if (name == "object" and type(value) is not text_type) or (
            name in ("start", "end") and not is_position
        ):
            raise TypeError(name)
    return value
