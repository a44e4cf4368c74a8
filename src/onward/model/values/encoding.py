"""Encodes values as stored text.

A value that is plain JSON goes straight to the C encoder. Any other is written part by part, and each type
that JSON lacks becomes an object whose `TAG` key names the type.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from onward.model.errors import UnreadableValue, UnstorableValue
from onward.model.names import class_name
from onward.model.values.classes import ClassFinder, Hints, is_name_ambiguous, kind_of, loaded_classes
from onward.model.values.composites import COMPOSITES, composite_tag
from onward.model.values.generics import type_form
from onward.model.values.objects import split_object
from onward.model.values.scalars import SURROGATE_PAIR, scalar_tag, write_scalar
from onward.model.values.subclasses import has_lost_factory, plain_value
from onward.model.values.text import (
    MAX_BYTES,
    MAX_DECIMAL_INT_BITS,
    MAX_DEPTH,
    TAG,
    CannotStore,
    dump,
    encode_chunks,
    quote,
    quoted,
)

Refer = Callable[[Any], int]  # gives the index, among a job's inputs, of a `Reference`

# A unit is one item or character. Neither takes over 30 bytes, so this many stay under MAX_BYTES.
_PLAIN_UNITS = 500_000
_SEQUENCES: dict[type, str] = {tuple: "tuple", set: "set", frozenset: "frozenset"}


class Reference:
    """The base of placeholders for another job's result. Nothing but their type is ever looked at."""

    __slots__ = ()


def encode(value: Any, root: str = "value", refer: Refer | None = None, hints: Hints | None = None) -> str:
    """Returns `value` as one line of ASCII JSON, or raises `UnstorableValue`.

    The error gives the path to the bad part, starting at `root`. `refer` numbers each `Reference`. With
    `hints`, a class that `decode` could not find with those type hints is refused now.
    """
    if value is None:
        return "null"
    cls = type(value)
    if cls is int and value.bit_length() < 64:
        return repr(value)
    if cls is str and len(value) < _PLAIN_UNITS and value.isascii():
        return quote(value)
    if _is_plain((value,)):
        return "".join(encode_chunks(value, 0))
    encoder = Encoder(refer, hints)
    encoder.write_root("", root, value)
    return "".join(encoder.out)


def encode_arguments(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    names: Sequence[str] = (),
    refer: Refer | None = None,
    hints: Hints | None = None,
) -> str:
    """Returns a call's arguments as stored text. `names` are the positional parameters, for errors."""
    if _is_plain(args, _PLAIN_UNITS // 2):
        if not kwargs:
            return "".join(encode_chunks(args, 0))
        if _is_plain((kwargs,), _PLAIN_UNITS // 2):
            return "".join(encode_chunks({"args": args, "kwargs": kwargs}, 0))
    encoder = Encoder(refer, hints)
    encoder.writes_arguments = True
    opening, closing = ('{"args":[', "}}") if kwargs else ("[", "]")
    encoder.put(opening)
    encoder.bytes_left -= len(closing) + (len('],"kwargs":{') if kwargs else 0)
    for index, value in enumerate(args):
        encoder.write_root(
            "," if index else "", names[index] if index < len(names) else f"args[{index}]", value
        )
    if kwargs:
        encoder.out.append('],"kwargs":{')
    for index, (name, value) in enumerate(kwargs.items()):
        if SURROGATE_PAIR.search(name):
            raise UnstorableValue(f"the argument name {quoted(name)} cannot be stored: it holds surrogates")
        root = name if name.isidentifier() else f"kwargs[{quoted(name)}]"
        encoder.write_root(f"{',' if index else ''}{quote(name)}:", root, value)
    return "".join(encoder.out) + closing


def _is_plain(level: Sequence[Any], units_left: int = _PLAIN_UNITS, depth: int = 0) -> bool:
    """Returns whether these values are certainly JSON as they stand, and within the limits.

    It checks one level of nesting at a time, without recursion.
    """
    units_left -= len(level)
    while True:
        below: list[Any] = []
        for value in level:
            cls = type(value)
            if cls is str:
                units_left -= len(value)
                if not value.isascii() and (units_left < 0 or SURROGATE_PAIR.search(value)):
                    return False
            elif cls is int:
                if value.bit_length() > 64:
                    return False
            elif cls is dict:
                units_left -= len(value)
                if units_left < 0:
                    return False
                for key in value:
                    if type(key) is not str or key == TAG or not key.isascii():
                        return False
                    units_left -= len(key)
                below += value.values()
            elif cls is list:
                units_left -= len(value)
                if units_left < 0:
                    return False
                below += value
            # `value - value == 0` is a fast test that a float is neither infinite nor NaN.
            elif not (value is None or cls is bool or (cls is float and value - value == 0)):
                return False
        if not below:
            return units_left >= 0
        depth += 1
        if depth == MAX_DEPTH:
            return False
        level = below


class _WrittenPart(NamedTuple):
    """A container that has been encoded already, and the range of the output chunks that hold its text."""

    value: Any  # kept alive, so that its id() is not reused
    depth: int
    start: int
    end: int


class Encoder:
    """Encodes any value into the chunks in `out`, and stops as soon as it passes a limit."""

    writes_arguments = False  # for those, fewer subclasses are stored as their plain values

    def __init__(
        self, refer: Refer | None = None, hints: Hints | None = None, bytes_left: int = MAX_BYTES
    ) -> None:
        self.out: list[str] = []
        self.bytes_left = bytes_left
        self._refer = refer
        self._finder = None if hints is None else ClassFinder(hints)
        self._in_progress: set[int] = set()  # the id() of each container that is being written
        self._written: dict[int, _WrittenPart] = {}  # by id()
        self._identified: dict[type, tuple[str, str]] = {}  # the kind and stored name of each class

    def write_root(self, before: str, root: str, value: Any) -> None:
        """Writes the text `before` and then a whole value. `root` names the value in errors."""
        try:
            return self._write(before, value, 0)
        except CannotStore as error:
            steps, reason = error.path[::-1], error.reason
        except RecursionError:
            steps, reason = [], "it is nested too deeply for the stack that is left; flatten it"
        if len(steps) > 24:
            steps[12:-6] = ["..."]
        raise UnstorableValue(f"{root}{''.join(steps)} cannot be stored: {reason}")

    def put(self, text: str) -> None:
        """Appends text to the output, and counts it against the size limit."""
        self.bytes_left -= len(text)
        if self.bytes_left < 0:
            raise _too_large()
        self.out.append(text)

    def _write(self, before: str, value: Any, depth: int) -> None:
        cls = type(value)
        if (cls is str or cls is bytes) and len(value) > self.bytes_left:
            raise _too_large()
        if cls is str and (value.isascii() or not SURROGATE_PAIR.search(value)):
            self.put(before + quote(value))
        elif (cls is int and value.bit_length() <= MAX_DECIMAL_INT_BITS) or (
            cls is float and value - value == 0
        ):
            self.put(before + repr(value))
        elif value is None or cls is bool:
            self.put(before + ("null" if value is None else "true" if value else "false"))
        elif cls is list or cls is dict or cls is tuple or cls in self._identified:
            self._write_container(before, value, depth)
        elif issubclass(cls, Reference):
            if self._refer is None:
                raise CannotStore("`.output` works only as an argument of a call in a workflow")
            self.put(before + dump({TAG: "output", "index": self._refer(value)}))
        elif tag := scalar_tag(cls):
            self.put(before + dump(write_scalar(tag, value)))
        elif cls in _SEQUENCES or kind_of(cls) or composite_tag(cls):
            self._write_container(before, value, depth)
        else:
            self._write(before, plain_value(value, self.writes_arguments), depth)

    def _write_container(self, before: str, value: Any, depth: int) -> None:
        self.put(before)
        identity, cls = id(value), type(value)
        if identity in self._in_progress:
            raise CannotStore("it contains itself; break the cycle")
        # Copy the text of a part that was written before. A value that doubles at each level by sharing its
        # parts then reaches the size limit at once, instead of being walked for a long time.
        if (earlier := self._written.get(identity)) and depth <= earlier.depth:
            return self.put("".join(self.out[earlier.start : earlier.end]))
        if depth >= MAX_DEPTH and kind_of(cls) != "enum":
            raise CannotStore(f"it is nested more than {MAX_DEPTH} levels deep; flatten it")
        start = len(self.out)
        self._in_progress.add(identity)
        if cls is list:
            self._write_items("[", value, "]", depth + 1)
        elif cls is dict or has_lost_factory(value, self.writes_arguments):
            self._write_dict(value, depth + 1)
        elif cls is tuple or cls is set or cls is frozenset:
            self._write_items(f'{{"{TAG}":"{_SEQUENCES[cls]}","items":[', value, "]}", depth + 1)
        elif tag := composite_tag(cls):
            self._write_items(f'{{"{TAG}":"{tag}","parts":[', COMPOSITES[tag].split(value), "]}", depth + 1)
        else:
            self._write_object(value, depth + 1)
        self._in_progress.remove(identity)
        if len(self.out) - start > 8:
            self._written[identity] = _WrittenPart(value, depth, start, len(self.out))
        return None

    def _write_items(self, opening: str, items: Any, closing: str, depth: int) -> None:
        if 2 * len(items) > self.bytes_left:
            raise _too_large()
        self.put(opening)
        done = self._write_plain_prefix(items, depth) if len(items) > 64 and depth < MAX_DEPTH else 0
        for index, item in enumerate(islice(items, done, None), done):
            try:
                self._write("," if index else "", item, depth)
            except CannotStore as error:
                error.path.append(f"[{index}]" if isinstance(items, list | tuple) else "{an item}")
                raise
        self.put(closing)

    def _write_plain_prefix(self, items: Any, depth: int) -> int:
        """Hands the leading plain items to the C encoder in batches, and returns how many there were."""
        done, rest = 0, iter(items)
        while (batch := list(islice(rest, 256))) and _is_plain(batch, depth=depth):
            self.put(("," if done else "") + dump(batch)[1:-1])
            done += len(batch)
        return done

    def _write_dict(self, mapping: dict[Any, Any], depth: int) -> None:
        if 4 * len(mapping) > self.bytes_left:
            raise _too_large()
        if _are_plain_keys(mapping) and TAG not in mapping:
            return self._write_members("{", mapping, depth, lambda key: f"[{quoted(key)}]")
        self.put(f'{{"{TAG}":"dict","items":[')
        for index, (key, item) in enumerate(mapping.items()):
            in_key = True
            try:
                self._write(",[" if index else "[", key, depth)
                in_key = False
                self._write(",", item, depth)
            except CannotStore as error:
                error.path.append(f".keys()[{index}]" if in_key else _key_step(key, index))
                raise
            self.put("]")
        return self.put("]}")

    def _write_members(
        self, opening: str, members: dict[str, Any], depth: int, step: Callable[[str], str]
    ) -> None:
        self.put(opening)
        separator = ""
        for name, item in members.items():
            try:
                self._write(f"{separator}{quote(name)}:", item, depth)
            except CannotStore as error:
                error.path.append(step(name))
                raise
            separator = ","
        self.put("}")

    def _write_object(self, value: Any, depth: int) -> None:
        cls = type(value)
        if cls not in self._identified:
            self._identified[cls] = self._identify(cls)
        kind, name = self._identified[cls]
        header, sections = split_object(value, kind)
        self.put(dump({TAG: kind, "class": name, **header})[:-1])
        for section, members in sections.items():
            if not _are_plain_keys(members):
                raise CannotStore("one of its attributes has a name that is not a plain string")
            self._write_members(f',"{section}":{{', members, depth, _attribute_step)
        self.put("}")

    def _identify(self, cls: type) -> tuple[str, str]:
        """Returns a class's kind and stored name, or refuses a class that could not be found again."""
        kind, name = kind_of(cls) or "", class_name(cls)
        same_name = loaded_classes(name)
        if is_name_ambiguous(cls, same_name) and not (
            kind == "model" and cls in same_name and type_form(cls)
        ):
            raise CannotStore(f"another class is also named {quoted(name)}; give each its own name")
        if not same_name and self._finder and not _is_findable(cls, kind, self._finder):
            raise CannotStore(
                f"its class {quoted(name)} could not be found again; "
                "define it at module level, or name it in the task's annotations"
            )
        return kind, name


def _is_findable(cls: Any, kind: str, finder: ClassFinder) -> bool:
    try:
        return finder.find(class_name(cls), kind) is cls
    except UnreadableValue:
        return False


def _are_plain_keys(keys: Iterable[Any]) -> bool:
    return all(type(key) is str and (key.isascii() or not SURROGATE_PAIR.search(key)) for key in keys)


def _key_step(key: Any, index: int) -> str:
    if type(key) is str:
        return f"[{quoted(key)}]"
    return f"[{key}]" if type(key) is int and key.bit_length() < 64 else f".values()[{index}]"


def _attribute_step(name: str) -> str:
    return f".{name}" if name.isidentifier() else f".{quoted(name)}"


def _too_large() -> CannotStore:
    return CannotStore("the whole value is over 16 MiB as stored text; pass large data by its path or id")
