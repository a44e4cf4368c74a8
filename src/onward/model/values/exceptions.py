"""A step's caught error, kept so that later attempts can be handed the same one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from onward.model.errors import UnreadableValue
from onward.model.failure import MAX_ERROR_CHARS
from onward.model.names import class_name
from onward.model.values.classes import has_rival, loaded
from onward.model.values.decoding import Reader
from onward.model.values.encoding import Writer
from onward.model.values.text import MAX_BYTES, corrupt, dump, expect, parse

Node = dict[str, Any]

_ROOM = MAX_BYTES // 4
_DEEPEST = 8  # errors within errors
_NATIVE = (MemberDescriptorType, GetSetDescriptorType)


def encode_error(error: BaseException) -> str:
    """The error's ancestry, message, and whichever arguments and attributes can be stored. Never raises."""
    with suppress(Exception):
        text = dump(_Keeper().keep(error, 0))
        if len(text) <= MAX_BYTES:
            return text
    with suppress(Exception):
        return dump(_outline(error))
    return dump(_outline(Exception()))


def decode_error(text: str) -> Exception:
    """The error again, as its own class or its nearest loaded base. Corrupt text is `UnreadableValue`."""
    data = parse(text)
    try:
        return _rebuild(data)
    except UnreadableValue:
        raise
    except Exception:
        raise corrupt("it is not a stored error") from None


def _shown(show: Callable[[Any], str], thing: Any) -> str | None:
    try:
        return show(thing)[:MAX_ERROR_CHARS]
    except Exception:
        return None


def _outline(error: BaseException) -> Node:
    ancestry = [class_name(cls) for cls in type(error).__mro__ if issubclass(cls, Exception)]
    return {"classes": ancestry, "message": _shown(str, error) or ""}


def _descriptors(cls: type) -> dict[str, Any]:
    """Attributes that live outside `__dict__`: slots, and built-in ones such as `errno`."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if base not in (BaseException, BaseExceptionGroup)
        for name, member in vars(base).items()
        if type(member) in _NATIVE and not name.startswith("__") and (base, name) != (AttributeError, "obj")
    }


def _attributes(error: BaseException) -> Iterator[tuple[str, Any]]:
    yield from [(name, part) for name, part in vars(error).items() if type(name) is str]
    for name, member in _descriptors(type(error)).items():
        with suppress(Exception):
            part = member.__get__(error)
            # Built-in ones read as None when unset, and setting them to None would change str().
            if part is not None or member.__objclass__.__module__ != "builtins":
                yield name, part


def _validation_error() -> Any:
    return getattr(sys.modules.get("pydantic_core"), "ValidationError", None)


class _Keeper:
    def __init__(self) -> None:
        self._room = _ROOM
        self._open: set[int] = set()

    def keep(self, error: BaseException, depth: int) -> Node:
        node = _outline(error)
        self._room -= len(node["message"]) + 1000
        if self._room < 0 or depth > _DEEPEST or id(error) in self._open:
            return node
        self._open.add(id(error))
        if isinstance(error, BaseExceptionGroup):
            node["title"] = error.message
            node["members"] = [self.keep(member, depth + 1) for member in error.exceptions]
        elif type(error) is _validation_error():
            node |= self._validation(error, depth)
        else:
            node["args"] = [self._part(arg, depth) or _stand_in(arg) for arg in error.args]
        node["attributes"] = {name: self._part(part, depth) for name, part in _attributes(error)}
        if error.__cause__ is not None:
            node["cause"] = self.keep(error.__cause__, depth + 1)
        self._open.remove(id(error))
        return node

    def _part(self, part: Any, depth: int) -> Node | None:
        if issubclass(type(part), Exception):
            return {"error": self.keep(part, depth + 1)}
        writer = Writer(capacity=self._room)
        try:
            writer.write_root("", "", part)
        except Exception:
            return None
        self._room = writer.capacity
        return {"value": parse("".join(writer.out))}

    def _validation(self, error: Any, depth: int) -> Node:
        lines = [
            {key: line[key] for key in ("type", "loc", "msg")}
            | {"input": self._part(line["input"], depth) or _stand_in(line["input"])}
            | {"ctx": {k: self._part(v, depth) or _stand_in(v) for k, v in line.get("ctx", {}).items()}}
            for line in error.errors()
        ]
        return {"title": error.title, "lines": lines}


def _stand_in(part: Any) -> Node:
    return {"str": _shown(str, part) or "", "repr": _shown(repr, part) or ""}


class _StandIn(str):
    """Takes the place of an argument that could not be stored, and prints as it did."""

    shown = ""

    def __repr__(self) -> str:
        return self.shown


def _restore(part: Node) -> Any:
    if "error" in part:
        return _rebuild(part["error"])
    if "value" in part:
        return Reader().read_root(part["value"])
    stand_in = _StandIn(expect(str, part["str"]))
    stand_in.shown = expect(str, part["repr"])
    return stand_in


def _rebuild(node: Node) -> Exception:
    message = expect(str, node["message"])
    error, exact = _nearest(node)
    intact = "members" in node or "lines" in node
    if "args" in node:
        with suppress(UnreadableValue):
            vars(BaseException)["args"].__set__(error, [_restore(part) for part in node["args"]])
            intact = True
    lost = _set_attributes(error, node.get("attributes", {}))
    if "cause" in node:
        vars(BaseException)["__cause__"].__set__(error, _rebuild(node["cause"]))
    if _shown(str, error) is None:  # its __str__ needs an attribute that could not be kept
        vars(error).update(dict.fromkeys(lost))
    if not (exact and intact) and _shown(str, error) != message:
        text = _restore({"str": message, "repr": message}) if isinstance(error, KeyError) else message
        vars(BaseException)["args"].__set__(error, [text])
    return error


def _nearest(node: Node) -> tuple[Exception, bool]:
    """An instance of the nearest class that is loaded and can be made, and whether that is its own."""
    for distance, name in enumerate(expect(list, node["classes"])):
        namesakes = loaded(expect(str, name))
        for cls in namesakes:
            if issubclass(cls, Exception) and not has_rival(cls, namesakes):
                with suppress(TypeError, KeyError, ValueError):
                    return _blank(cls, node), distance == 0
    return Exception(), False


def _blank(cls: Any, node: Node) -> Any:
    """An instance, made without running any of the class's Python code."""
    if issubclass(cls, BaseExceptionGroup):
        return BaseExceptionGroup.__new__(cls, node["title"], [_rebuild(part) for part in node["members"]])
    if cls is _validation_error():
        lines = [_validation_line(cls, line) for line in node["lines"]]
        return cls.from_exception_data(node["title"], lines, hide_input="input_value=" not in node["message"])
    for base in cls.__mro__:
        if type(new := vars(base).get("__new__")) is BuiltinFunctionType:
            with suppress(TypeError):  # with several bases, only one fits the instance's layout
                return new(cls)
    raise TypeError(cls)


def _validation_line(cls: Any, line: Node) -> Node:
    from pydantic_core import PydanticCustomError

    context = {name: _restore(part) for name, part in line["ctx"].items()}
    details = {"type": line["type"], "loc": tuple(line["loc"]), "input": _restore(line["input"])}
    with suppress(Exception):
        known = details | ({"ctx": context} if context else {})
        if cls.from_exception_data("", [known]).errors()[0]["msg"] == line["msg"]:
            return known
    return details | {"type": PydanticCustomError(line["type"], line["msg"], context or None)}


def _set_attributes(error: Exception, attributes: Node) -> list[str]:
    """Sets those that can be restored, and returns the names of the rest."""
    descriptors, lost = _descriptors(type(error)), []
    for name, part in attributes.items():
        try:
            if name in descriptors:
                descriptors[name].__set__(error, _restore(part))
            else:
                vars(error)[name] = _restore(part)
        except (UnreadableValue, AttributeError, TypeError):
            lost.append(name)
    return lost
