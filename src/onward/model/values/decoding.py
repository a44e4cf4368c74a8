"""Decodes stored text into values.

A *node* is a JSON object whose `TAG` key names a type that JSON lacks. A node with the tag "output" is a
reference to another job's result, and `inputs` holds the stored text of those results.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onward.model.errors import UnreadableValue
from onward.model.values.classes import KINDS, ClassFinder, Hints, is_class, kind_of
from onward.model.values.composites import COMPOSITES
from onward.model.values.generics import build_type
from onward.model.values.objects import SECTIONS, rebuild_object
from onward.model.values.scalars import SCALARS, SECRETS, read_scalar
from onward.model.values.text import TAG, corrupt, expect, parse, quoted, too_deep

Arguments = tuple[list[Any], dict[str, Any]]

_SEQUENCES = {"tuple": tuple, "set": set, "frozenset": frozenset}


def decode(text: str, hints: Hints | None = None, inputs: Sequence[str] = ()) -> Any:
    """Returns the value in `text`, or raises `UnreadableValue`. `inputs[i]` is the text of reference i."""
    if text == "null":
        return None
    data = parse(text)
    return Decoder(hints, inputs).read_root(data) if TAG in text else data


def decode_arguments(text: str, hints: Hints | None = None, inputs: Sequence[str] = ()) -> Arguments:
    """Returns the positional and the keyword arguments in `text`, or raises `UnreadableValue`."""
    arguments = stored_arguments(text)
    return Decoder(hints, inputs).read_arguments(*arguments) if TAG in text else arguments


def stored_arguments(text: str) -> Arguments:
    """Returns the stored form of each argument, with nothing decoded."""
    data = parse(text)
    if type(data) is list:
        return data, {}
    if type(data) is dict and len(data) == 2:
        args, kwargs = data.get("args"), data.get("kwargs")
        if type(args) is list and type(kwargs) is dict:
            return args, kwargs
    raise corrupt("it is not a list of arguments")


def readable(text: str) -> Any:
    """Decodes as much of a value as is possible here, for listings. Corrupt text is returned as it is."""
    try:
        data = parse(text)
        return _LenientDecoder().read_root(data) if TAG in text else data
    except UnreadableValue:
        return text


def readable_arguments(text: str, inputs: Sequence[str] = ()) -> Arguments:
    """Decodes as much of the arguments as is possible here. Corrupt text becomes the only argument."""
    try:
        arguments = stored_arguments(text)
        return _LenientDecoder(None, inputs).read_arguments(*arguments) if TAG in text else arguments
    except UnreadableValue:
        return [text], {}


def input_text(node: dict[str, Any], inputs: Sequence[str]) -> str:
    """Returns the stored result that an "output" node refers to."""
    index = expect(int, node.get("index"))
    if not 0 <= index < len(inputs):
        raise corrupt("it refers to the output of a job that is not among its inputs")
    return inputs[index]


class Decoder:
    """Turns the stored form of a value into the value, and leaves the stored form untouched."""

    def __init__(self, hints: Hints | None = None, inputs: Sequence[str] = ()) -> None:
        self._finder = ClassFinder(hints)
        self._hints, self._inputs = hints, inputs
        self._outputs: dict[int, Any] = {}

    def read_root(self, data: Any) -> Any:
        """Decodes one whole value from its JSON data."""
        try:
            return self._read(data)
        except RecursionError:
            raise too_deep() from None

    def read_arguments(self, args: list[Any], kwargs: dict[str, Any]) -> Arguments:
        """Decodes each of a call's arguments from its JSON data."""
        return self.read_root(args), {name: self.read_root(data) for name, data in kwargs.items()}

    def _read(self, data: Any) -> Any:
        if type(data) is list:
            return list(map(self._read, data))
        if type(data) is not dict:
            return data
        return self._read_tagged(data) if TAG in data else self._read_members(data)

    def _read_members(self, data: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(data, map(self._read, data.values()), strict=True))

    def _read_tagged(self, node: dict[str, Any]) -> Any:
        tag = expect(str, node[TAG])
        try:
            return self._build(tag, node)
        except (UnreadableValue, RecursionError):
            raise
        except Exception as fault:  # name only its class: its message may quote the value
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
        if tag in COMPOSITES:
            return COMPOSITES[tag].build(*map(self._read, expect(list, node["parts"])))
        if tag in KINDS:
            cls = self._find_class(tag, node)
            sections = {
                name: self._read_members(expect(dict, node[name])) for name in SECTIONS if name in node
            }
            return rebuild_object(cls, tag, node, sections)
        if tag == "output":
            text = input_text(node, self._inputs)
            # Decode it only once, so that repeated references cannot multiply its size.
            if node["index"] not in self._outputs:
                self._outputs[node["index"]] = self._read_output(text)
            return self._outputs[node["index"]]
        raise corrupt(f"it has the unknown tag {quoted(tag)}")

    def _read_output(self, text: str) -> Any:
        return decode(text, self._hints)

    def _find_class(self, kind: str, node: dict[str, Any]) -> Any:
        if kind == "model" and "generic" in node:
            with suppress(UnreadableValue):
                cls = build_type(node["generic"], self._finder)
                if is_class(cls) and kind_of(cls) == kind:
                    return cls
        return self._finder.find(expect(str, node["class"]), kind)


class _LenientDecoder(Decoder):
    """A decoder that leaves in stored form the parts that it cannot decode."""

    def _read_output(self, text: str) -> Any:
        return readable(text)

    def _read_tagged(self, node: dict[str, Any]) -> Any:
        try:
            return super()._read_tagged(node)
        except UnreadableValue:
            return _without_secrets(node)


def _without_secrets(data: Any) -> Any:
    """Masks pydantic's secret types in a stored form, as the decoded value would mask them."""
    if type(data) is list:
        return list(map(_without_secrets, data))
    if type(data) is not dict:
        return data
    if data.get(TAG) in SECRETS:
        return {TAG: data[TAG], "value": "**********"}
    return dict(zip(data, map(_without_secrets, data.values()), strict=True))
