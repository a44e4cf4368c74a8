"""Stores an error that a step raised and the task caught, so that later attempts get the same error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple

from onward.model.failure import MAX_ERROR_CHARS
from onward.model.names import class_name
from onward.model.values.encoding import Encoder
from onward.model.values.library_errors import (
    is_stand_in,
    snapshot_of,
    storable_attributes,
)
from onward.model.values.text import MAX_BYTES, JsonObject, dump, parse

_MAX_DETAIL_BYTES = MAX_BYTES // 4
_MAX_NESTING = 8  # of errors within errors
_NATIVE_DESCRIPTORS = (MemberDescriptorType, GetSetDescriptorType)
SEQUENCES = {"list": list, "tuple": tuple}


def encode_error(error: BaseException) -> str:
    """Returns an error as stored text. It never raises.

    The text has the error's classes and message, and whichever arguments and attributes can be stored.
    """
    with suppress(Exception):
        text = dump(_ErrorEncoder().encode(error, 0))
        if len(text) <= MAX_BYTES:
            return text
    with suppress(Exception):
        return dump(_outline(error))
    return dump(_outline(Exception()))


def try_format(show: Callable[[Any], str], thing: Any) -> str | None:
    """Returns `str` or `repr` of something, shortened, or None if that raises."""
    try:
        return show(thing)[:MAX_ERROR_CHARS]
    except Exception:
        return None


def _outline(error: BaseException) -> JsonObject:
    """Returns the least that is stored of any error: its class and base classes, and its message."""
    ancestry = [
        class_name(cls) for cls in type(error).__mro__ if issubclass(cls, Exception) and not is_stand_in(cls)
    ]
    return {"classes": ancestry, "message": try_format(str, error) or ""}


def native_descriptors(cls: type) -> dict[str, Any]:
    """Returns the attributes that live outside `__dict__`: slots, and built-in ones such as `errno`."""
    members = {
        name: member
        for base in reversed(cls.__mro__)
        if base not in (BaseException, BaseExceptionGroup)
        for name, member in vars(base).items()
        if not name.startswith("__") and (base, name) != (AttributeError, "obj")
    }
    return {name: member for name, member in members.items() if type(member) in _NATIVE_DESCRIPTORS}


def _attributes(error: BaseException) -> Iterator[tuple[str, Any]]:
    yield from [(name, part) for name, part in vars(error).items() if type(name) is str]
    for name, member in native_descriptors(type(error)).items():
        with suppress(Exception):
            part = member.__get__(error)
            # Built-in ones read as None when unset, and setting them to None would change str().
            if part is not None or member.__objclass__.__module__ != "builtins":
                yield name, part


def validation_error_class() -> Any:
    """Returns pydantic's `ValidationError`, or None if pydantic is not loaded."""
    return getattr(sys.modules.get("pydantic_core"), "ValidationError", None)


class _TextIfNeeded(NamedTuple):
    """A value that is stored as the text that it prints, if it cannot be stored as it is."""

    value: Any


class _ErrorEncoder:
    """Converts an error to JSON data, and leaves out the details that pass the size or depth limit."""

    def __init__(self) -> None:
        self._bytes_left = _MAX_DETAIL_BYTES
        self._seen: dict[int, tuple[int, BaseException]] = {}  # by `id`: each error so far, with its number

    def encode(self, error: BaseException, depth: int) -> JsonObject:
        """Returns the JSON data for an error that is nested `depth` levels inside the outermost one."""
        node = _outline(error)
        self._bytes_left -= len(node["message"]) + 1000
        # An error may hold itself, as Django's `ValidationError` does, or hold another one twice.
        if id(error) in self._seen:
            return node | {"same_as": self._seen[id(error)][0]}
        if self._bytes_left < 0 or depth > _MAX_NESTING:
            return node
        node["number"] = len(self._seen)
        self._seen[id(error)] = node["number"], error
        if isinstance(error, BaseExceptionGroup):
            node["title"] = error.message
            node["members"] = [self.encode(member, depth + 1) for member in error.exceptions]
        elif type(error) is validation_error_class():
            node |= self._encode_validation_error(error, depth)
        else:
            node["args"] = [self._encode_part(arg, depth) or _placeholder_data(arg) for arg in error.args]
        attributes = dict(_attributes(error))
        with suppress(Exception):
            attributes |= storable_attributes(error, _TextIfNeeded)
        node["attributes"] = {
            name: self._encode_attribute(name, part, depth) for name, part in attributes.items()
        }
        if error.__cause__ is not None:
            node["cause"] = self.encode(error.__cause__, depth + 1)
        return node

    def _encode_attribute(self, name: str, part: Any, depth: int) -> JsonObject | None:
        if (stored := self._encode_part(part, depth)) is not None:
            return stored
        with suppress(Exception):
            if (snapshot := snapshot_of(name, part)) is not None:
                return {"snapshot": list(snapshot)}
        return None

    def _encode_part(self, part: Any, depth: int) -> JsonObject | None:
        """Returns the JSON data for an argument or attribute, or None if it cannot be stored."""
        if issubclass(type(part), Exception):
            return {"error": self.encode(part, depth + 1)}
        if type(part) is _TextIfNeeded:
            return self._encode_part(part.value, depth) or _placeholder_data(part.value)
        if type(part) is not dict or _TextIfNeeded not in map(type, part.values()):
            with suppress(Exception):
                encoder = Encoder(bytes_left=self._bytes_left)
                encoder.write_root("", "", part)
                self._bytes_left = encoder.bytes_left
                return {"value": parse("".join(encoder.out))}
        return self._encode_container(part, depth + 1) if depth < 2 * _MAX_NESTING else None

    def _encode_container(self, part: Any, depth: int) -> JsonObject | None:
        """Returns the JSON data for a list, tuple or dict of errors, or None if it cannot be stored."""
        if type(part) is not dict and type(part) not in SEQUENCES.values():
            return None
        seen_before, stored = len(self._seen), []
        for item in (each for pair in part.items() for each in pair) if type(part) is dict else part:
            self._bytes_left -= 100
            if self._bytes_left < 0 or (encoded := self._encode_part(item, depth)) is None:
                while len(self._seen) > seen_before:  # nothing may refer to what is left out
                    self._seen.popitem()
                return None
            stored.append(encoded)
        return {"container": type(part).__name__, "items": stored}

    def _encode_validation_error(self, error: Any, depth: int) -> JsonObject:
        lines = [
            {key: line[key] for key in ("type", "loc", "msg")}
            | {"input": self._encode_part(line["input"], depth) or _placeholder_data(line["input"])}
            | {
                "ctx": {
                    k: self._encode_part(v, depth) or _placeholder_data(v)
                    for k, v in line.get("ctx", {}).items()
                }
            }
            for line in error.errors()
        ]
        return {"title": error.title, "lines": lines}


def _placeholder_data(part: Any) -> JsonObject:
    return {"str": try_format(str, part) or "", "repr": try_format(repr, part) or ""}
