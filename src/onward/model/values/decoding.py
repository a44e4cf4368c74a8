"""From stored text back to a value."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onward.model.errors import UnreadableValue
from onward.model.values.classes import KINDS, Finder, Hints, is_class, kind_of
from onward.model.values.generics import build_type
from onward.model.values.objects import SECTIONS, put_together
from onward.model.values.scalars import SCALARS, SECRETS, read_scalar
from onward.model.values.text import TAG, corrupt, expect, parse, quoted, too_deep

Arguments = tuple[list[Any], dict[str, Any]]

_SEQUENCES = {"tuple": tuple, "set": set, "frozenset": frozenset}


def decode(text: str, hints: Hints | None = None, inputs: Sequence[str] = ()) -> Any:
    """The value in `text`, or `UnreadableValue`. `inputs[i]` is the stored text of reference i."""
    if text == "null":
        return None
    data = parse(text)
    return Reader(hints, inputs).read_root(data) if TAG in text else data


def decode_arguments(text: str, hints: Hints | None = None, inputs: Sequence[str] = ()) -> Arguments:
    arguments = stored_arguments(text)
    return Reader(hints, inputs).read_arguments(*arguments) if TAG in text else arguments


def stored_arguments(text: str) -> Arguments:
    """The stored form of each argument, with nothing decoded."""
    data = parse(text)
    if type(data) is list:
        return data, {}
    if type(data) is dict and len(data) == 2:
        args, kwargs = data.get("args"), data.get("kwargs")
        if type(args) is list and type(kwargs) is dict:
            return args, kwargs
    raise corrupt("it is not a list of arguments")


def readable(text: str) -> Any:
    """As much of the value as can be decoded here, for listings. Corrupt text is returned as it is."""
    try:
        data = parse(text)
        return _LenientReader().read_root(data) if TAG in text else data
    except UnreadableValue:
        return text


def readable_arguments(text: str, inputs: Sequence[str] = ()) -> Arguments:
    """Like `readable`. Corrupt text is returned as the only argument."""
    try:
        arguments = stored_arguments(text)
        return _LenientReader(None, inputs).read_arguments(*arguments) if TAG in text else arguments
    except UnreadableValue:
        return [text], {}


def input_text(node: dict[str, Any], inputs: Sequence[str]) -> str:
    index = expect(int, node.get("index"))
    if not 0 <= index < len(inputs):
        raise corrupt("it refers to the output of a job that is not among its inputs")
    return inputs[index]


class Reader:
    """Turns the stored form of a value into the value, and leaves the stored form untouched."""

    def __init__(self, hints: Hints | None = None, inputs: Sequence[str] = ()) -> None:
        self._finder = Finder(hints)
        self._hints, self._inputs = hints, inputs
        self._outputs: dict[int, Any] = {}

    def read_root(self, data: Any) -> Any:
        try:
            return self._read(data)
        except RecursionError:
            raise too_deep() from None

    def read_arguments(self, args: list[Any], kwargs: dict[str, Any]) -> Arguments:
        return self.read_root(args), {name: self.read_root(data) for name, data in kwargs.items()}

    def _read(self, data: Any) -> Any:
        if type(data) is list:
            return list(map(self._read, data))
        if type(data) is not dict:
            return data
        return self._tagged(data) if TAG in data else self._members(data)

    def _members(self, data: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(data, map(self._read, data.values()), strict=True))

    def _tagged(self, node: dict[str, Any]) -> Any:
        tag = expect(str, node[TAG])
        try:
            return self._build(tag, node)
        except (UnreadableValue, RecursionError):
            raise
        except Exception as fault:  # its message may quote the value
            name = node.get("class")
            what = quoted(name if type(name) is str else tag)
            raise corrupt(f"a {what} in it cannot be rebuilt ({type(fault).__name__})") from None

    def _build(self, tag: str, node: dict[str, Any]) -> Any:
        if tag in SCALARS:
            return read_scalar(tag, node)
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](map(self._read, expect(list, node["items"])))
        if tag == "dict":
            pairs = (expect(list, pair) for pair in expect(list, node["items"]))
            return {self._read(key): self._read(item) for key, item in pairs}
        if tag in KINDS:
            cls = self._class(tag, node)
            sections = {name: self._members(expect(dict, node[name])) for name in SECTIONS if name in node}
            return put_together(cls, tag, node, sections)
        if tag == "output":
            text = input_text(node, self._inputs)
            if node["index"] not in self._outputs:  # once, so that repeats cannot multiply its size
                self._outputs[node["index"]] = self._output(text)
            return self._outputs[node["index"]]
        raise corrupt(f"it has the unknown tag {quoted(tag)}")

    def _output(self, text: str) -> Any:
        return decode(text, self._hints)

    def _class(self, kind: str, node: dict[str, Any]) -> Any:
        if kind == "model" and "generic" in node:
            with suppress(UnreadableValue):
                cls = build_type(node["generic"], self._finder)
                if is_class(cls) and kind_of(cls) == kind:
                    return cls
        return self._finder.find(expect(str, node["class"]), kind)


class _LenientReader(Reader):
    def _output(self, text: str) -> Any:
        return readable(text)

    def _tagged(self, node: dict[str, Any]) -> Any:
        try:
            return super()._tagged(node)
        except UnreadableValue:
            return _without_secrets(node)


def _without_secrets(data: Any) -> Any:
    """A stored form that shows no more of pydantic's secret types than the decoded value would."""
    if type(data) is list:
        return list(map(_without_secrets, data))
    if type(data) is not dict:
        return data
    if data.get(TAG) in SECRETS:
        return {TAG: data[TAG], "value": "**********"}
    return dict(zip(data, map(_without_secrets, data.values()), strict=True))
