"""From a value to its stored text."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from onward.model.errors import UnreadableValue, UnstorableValue
from onward.model.names import class_name
from onward.model.values.classes import Finder, Hints, has_rival, kind_of, loaded
from onward.model.values.generics import type_form
from onward.model.values.objects import take_apart
from onward.model.values.scalars import SURROGATE_PAIR, scalar_tag, write_scalar
from onward.model.values.text import MAX_BYTES, MAX_DEPTH, TAG, Refusal, dump, pieces, quote, quoted

Refer = Callable[[Any], int]

# A unit is one item or character. Neither takes over 30 bytes, so this many stay under MAX_BYTES.
_PLAIN_UNITS = 500_000
_LONGEST_INT_BITS = 2000  # any Python reads 640 decimal digits, whatever its int_max_str_digits
_SEQUENCES: dict[type, str] = {tuple: "tuple", set: "set", frozenset: "frozenset"}
_BASES = (str, int, float, bytes, dict, list, tuple, set, frozenset)


class Reference:
    """The base of placeholders for another job's result. Nothing but their type is ever looked at."""

    __slots__ = ()


def encode(value: Any, root: str = "value", refer: Refer | None = None, hints: Hints | None = None) -> str:
    """`value` as one line of ASCII JSON, or `UnstorableValue` with a path that starts at `root`.

    `refer` numbers each `Reference`. With `hints`, a class that `decode` could not find with those
    hints is refused now.
    """
    if value is None:
        return "null"
    cls = type(value)
    if cls is int and value.bit_length() < 64:
        return repr(value)
    if cls is str and len(value) < _PLAIN_UNITS and value.isascii():
        return quote(value)
    if _is_plain((value,)):
        return "".join(pieces(value, 0))
    writer = Writer(refer, hints)
    writer.write_root("", root, value)
    return "".join(writer.out)


def encode_arguments(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    names: Sequence[str] = (),
    refer: Refer | None = None,
    hints: Hints | None = None,
) -> str:
    """A call's arguments as stored text. `names` are those of the positional parameters, for errors."""
    if _is_plain(args, _PLAIN_UNITS // 2):
        if not kwargs:
            return "".join(pieces(args, 0))
        if _is_plain((kwargs,), _PLAIN_UNITS // 2):
            return "".join(pieces({"args": args, "kwargs": kwargs}, 0))
    writer = Writer(refer, hints)
    opening, closing = ('{"args":[', "}}") if kwargs else ("[", "]")
    writer.put(opening)
    writer.capacity -= len(closing) + (len('],"kwargs":{') if kwargs else 0)
    for index, value in enumerate(args):
        writer.write_root(
            "," if index else "", names[index] if index < len(names) else f"args[{index}]", value
        )
    if kwargs:
        writer.out.append('],"kwargs":{')
    for index, (name, value) in enumerate(kwargs.items()):
        if SURROGATE_PAIR.search(name):
            raise UnstorableValue(f"the argument name {quoted(name)} cannot be stored: it holds surrogates")
        root = name if name.isidentifier() else f"kwargs[{quoted(name)}]"
        writer.write_root(f"{',' if index else ''}{quote(name)}:", root, value)
    return "".join(writer.out) + closing


def _is_plain(level: Sequence[Any], capacity: int = _PLAIN_UNITS, depth: int = 0) -> bool:
    """Whether these values are surely JSON as they stand, and within the limits."""
    capacity -= len(level)
    while True:
        below: list[Any] = []
        for value in level:
            cls = type(value)
            if cls is str:
                capacity -= len(value)
                if not value.isascii() and (capacity < 0 or SURROGATE_PAIR.search(value)):
                    return False
            elif cls is int:
                if value.bit_length() > 64:
                    return False
            elif cls is dict:
                capacity -= len(value)
                if capacity < 0:
                    return False
                for key in value:
                    if type(key) is not str or key == TAG or not key.isascii():
                        return False
                    capacity -= len(key)
                below += value.values()
            elif cls is list:
                capacity -= len(value)
                if capacity < 0:
                    return False
                below += value
            elif not (value is None or cls is bool or (cls is float and value - value == 0)):
                return False
        if not below:
            return capacity >= 0
        depth += 1
        if depth == MAX_DEPTH:
            return False
        level = below


class Writer:
    """Writes any value piece by piece, and stops as soon as it passes a limit."""

    def __init__(
        self, refer: Refer | None = None, hints: Hints | None = None, capacity: int = MAX_BYTES
    ) -> None:
        self.out: list[str] = []
        self.capacity = capacity
        self._refer = refer
        self._finder = None if hints is None else Finder(hints)
        self._open: set[int] = set()
        self._written: dict[int, tuple[Any, int, int, int]] = {}
        self._heads: dict[type, tuple[str, str]] = {}

    def write_root(self, before: str, root: str, value: Any) -> None:
        try:
            return self._write(before, value, 0)
        except Refusal as refusal:
            steps, reason = refusal.path[::-1], refusal.reason
        except RecursionError:
            steps, reason = [], "it is nested too deeply for the stack that is left; flatten it"
        if len(steps) > 24:
            steps[12:-6] = ["..."]
        raise UnstorableValue(f"{root}{''.join(steps)} cannot be stored: {reason}")

    def put(self, text: str) -> None:
        self.capacity -= len(text)
        if self.capacity < 0:
            raise _too_large()
        self.out.append(text)

    def _write(self, before: str, value: Any, depth: int) -> None:
        cls = type(value)
        if (cls is str or cls is bytes) and len(value) > self.capacity:
            raise _too_large()
        if cls is str and (value.isascii() or not SURROGATE_PAIR.search(value)):
            self.put(before + quote(value))
        elif (cls is int and value.bit_length() <= _LONGEST_INT_BITS) or (
            cls is float and value - value == 0
        ):
            self.put(before + repr(value))
        elif value is None or cls is bool:
            self.put(before + ("null" if value is None else "true" if value else "false"))
        elif cls is list or cls is dict or cls is tuple:
            self._nested(before, value, depth)
        elif issubclass(cls, Reference):
            if self._refer is None:
                raise Refusal("`.output` works only as an argument of a call in a workflow")
            self.put(before + dump({TAG: "output", "index": self._refer(value)}))
        elif tag := scalar_tag(cls):
            self.put(before + dump(write_scalar(tag, value)))
        else:
            self._nested(before, value, depth)

    def _nested(self, before: str, value: Any, depth: int) -> None:
        self.put(before)
        identity, cls = id(value), type(value)
        if identity in self._open:
            raise Refusal("it contains itself; break the cycle")
        # Copying the text of a shared part makes a value that doubles at each level hit the limit at once.
        if (earlier := self._written.get(identity)) and depth <= earlier[1]:
            return self.put("".join(self.out[earlier[2] : earlier[3]]))
        if depth >= MAX_DEPTH and kind_of(cls) != "enum":
            raise Refusal(f"it is nested more than {MAX_DEPTH} levels deep; flatten it")
        start = len(self.out)
        self._open.add(identity)
        if cls is list:
            self._items("[", value, "]", depth + 1)
        elif cls is dict:
            self._dict(value, depth + 1)
        elif cls is tuple or cls is set or cls is frozenset:
            self._items(f'{{"{TAG}":"{_SEQUENCES[cls]}","items":[', value, "]}", depth + 1)
        else:
            self._record(value, depth + 1)
        self._open.remove(identity)
        if len(self.out) - start > 8:
            self._written[identity] = (value, depth, start, len(self.out))
        return None

    def _items(self, opening: str, items: Any, closing: str, depth: int) -> None:
        if 2 * len(items) > self.capacity:
            raise _too_large()
        self.put(opening)
        done = self._plain_start(items, depth) if len(items) > 64 and depth < MAX_DEPTH else 0
        for index, item in enumerate(islice(items, done, None), done):
            try:
                self._write("," if index else "", item, depth)
            except Refusal as refusal:
                refusal.path.append(f"[{index}]" if isinstance(items, list | tuple) else "{an item}")
                raise
        self.put(closing)

    def _plain_start(self, items: Any, depth: int) -> int:
        """Hands the leading plain items to the C encoder in batches, and returns how many there were."""
        done, rest = 0, iter(items)
        while (batch := list(islice(rest, 256))) and _is_plain(batch, depth=depth):
            self.put(("," if done else "") + dump(batch)[1:-1])
            done += len(batch)
        return done

    def _dict(self, mapping: dict[Any, Any], depth: int) -> None:
        if 4 * len(mapping) > self.capacity:
            raise _too_large()
        if _plain_keys(mapping) and TAG not in mapping:
            return self._members("{", mapping, depth, lambda key: f"[{quoted(key)}]")
        self.put(f'{{"{TAG}":"dict","items":[')
        for index, (key, item) in enumerate(mapping.items()):
            in_key = True
            try:
                self._write(",[" if index else "[", key, depth)
                in_key = False
                self._write(",", item, depth)
            except Refusal as refusal:
                refusal.path.append(f".keys()[{index}]" if in_key else _key_step(key, index))
                raise
            self.put("]")
        return self.put("]}")

    def _members(self, opening: str, members: dict[str, Any], depth: int, step: Callable[[str], str]) -> None:
        self.put(opening)
        separator = ""
        for name, item in members.items():
            try:
                self._write(f"{separator}{quote(name)}:", item, depth)
            except Refusal as refusal:
                refusal.path.append(step(name))
                raise
            separator = ","
        self.put("}")

    def _record(self, value: Any, depth: int) -> None:
        cls = type(value)
        if cls not in self._heads:
            self._heads[cls] = self._identify(cls)
        kind, name = self._heads[cls]
        facts, sections = take_apart(value, kind)
        self.put(dump({TAG: kind, "class": name, **facts})[:-1])
        for section, members in sections.items():
            if not _plain_keys(members):
                raise Refusal("one of its attributes has a name that is not a plain string")
            self._members(f',"{section}":{{', members, depth, _attribute_step)
        self.put("}")

    def _identify(self, cls: type) -> tuple[str, str]:
        kind, name = kind_of(cls), class_name(cls)
        if kind is None:
            raise _unsupported(cls)
        namesakes = loaded(name)
        if has_rival(cls, namesakes) and not (kind == "model" and cls in namesakes and type_form(cls)):
            raise Refusal(f"another class is also named {quoted(name)}; give each its own name")
        if not namesakes and self._finder and not _findable(cls, kind, self._finder):
            raise Refusal(
                f"its class {quoted(name)} could not be found again; "
                "define it at module level, or name it in the task's annotations"
            )
        return kind, name


def _findable(cls: Any, kind: str, finder: Finder) -> bool:
    try:
        return finder.find(class_name(cls), kind) is cls
    except UnreadableValue:
        return False


def _plain_keys(keys: Iterable[Any]) -> bool:
    return all(type(key) is str and (key.isascii() or not SURROGATE_PAIR.search(key)) for key in keys)


def _key_step(key: Any, index: int) -> str:
    if type(key) is str:
        return f"[{quoted(key)}]"
    return f"[{key}]" if type(key) is int and key.bit_length() < 64 else f".values()[{index}]"


def _attribute_step(name: str) -> str:
    return f".{name}" if name.isidentifier() else f".{quoted(name)}"


def _too_large() -> Refusal:
    return Refusal("the whole value is over 16 MiB as stored text; pass large data by its path or id")


def _unsupported(cls: type) -> Refusal:
    if advice := getattr(cls, "_onward_instead", None):
        return Refusal(f"its type {cls.__name__} is not supported; {advice}")
    for base in cls.__mro__[1:]:
        if base in _BASES or scalar_tag(base):
            name = base.__name__
            return Refusal(f"its type {cls.__name__} would come back as {name}; convert it to a plain {name}")
    return Refusal(
        f"its type {cls.__name__} is not supported; pass an id, plain data, a dataclass or a pydantic model"
    )
