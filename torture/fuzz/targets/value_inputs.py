"""Makes stored values and stored errors, and damages their structure."""

import ipaddress
import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath, PureWindowsPath
from random import Random
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic

from onward.model.values import encode, encode_arguments, encode_error
from onward.model.values.composites import COMPOSITES
from onward.model.values.scalars import SCALARS
from onward.model.values.text import TAG
from torture.fuzz.mutation import MAX_INPUT_CHARS
from torture.fuzz.targets import value_classes as own

_HASHABLE = [
    *(None, True, 0, 1, "1", -0.0, 1.5, float("nan"), float("inf"), 2**64, -(2**15000), 1j),
    *("", TAG, 'a"\\[', "\xe9\0", "\ud800", "\ud83d\ude00", b"\xff"),
    *(Decimal("19.90"), Decimal("1e999999"), Fraction(1, 3), Fraction(2**15000, 3), UUID(int=7)),
    *(date.max, time(2, 30, fold=1), time(9, tzinfo=ZoneInfo("Asia/Tokyo")), timedelta.min),
    datetime.min.replace(tzinfo=timezone(timedelta(hours=5), "east")),
    datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2030, 1, 1, tzinfo=UTC),
    *(PurePosixPath("a/b"), PureWindowsPath("c:/a")),
    *(ipaddress.ip_network("192.0.2.0/24"), ipaddress.ip_interface("2001:db8::1/64")),
    *(own.Colour.RED, own.Size.SMALL, own.Access(3)),
    *(pydantic.SecretStr("s"), pydantic.SecretBytes(b"s"), pydantic.ByteSize(5)),
    pydantic.AnyUrl("https://example.com/a?b#c"),
]
_LEAVES = [
    *_HASHABLE,
    bytearray(b"ab"),
    pydantic.NameEmail("A", "a@example.com"),
    pydantic.PostgresDsn("postgres://a.example,b.example:1/c"),
]
_WRAPPERS = [
    lambda key, value: [key, value],
    lambda key, value: (value, key),
    lambda key, value: [{key, 2}, frozenset([(key,)]), value],
    lambda key, value: {"a": value},
    lambda key, value: {key: value, 1: None, "1": None},
    lambda key, value: OrderedDict({key: value}),
    lambda key, value: defaultdict(list, {key: value}),
    lambda key, value: Counter({key: value}),
    lambda key, value: deque([value], 3),
    lambda key, value: own.Pair(value, key),
    lambda key, value: own.Item(value, [key]),
    lambda key, value: own.Point(key, value),
    lambda key, value: own.Order(total=value, more=key),
    lambda key, value: own.Page[list[own.Colour | None]].model_construct(item=value),
    lambda key, value: own.Rows(value),
]
_OUTPUT = {TAG: "output", "index": 0}
_KEYS = [
    *(TAG, "value", "items", "parts", "class", "fields", "attributes", "extra", "private", "absent", "k"),
    *("defaulted", "generic", "name", "flags", "equals", "zone", "zone_name", "fold", "index", "kwargs"),
    *("args", "same_as", "number", "cause", "members", "error", "snapshot", "container", "__class__"),
]
_NAMES = [
    *SCALARS,
    *COMPOSITES,
    *("tuple", "set", "frozenset", "dict", "list", "output", "enum", "dataclass", "namedtuple", "model", "|"),
    *(f"{own.__name__}:{name}" for name, member in vars(own).items() if isinstance(member, type)),
    *(f"builtins:{name}" for name in ("dict", "KeyError", "ExceptionGroup", "SyntaxError", "SystemExit")),
    "no_such_module:Item",
]
_JUNK = [None, True, -1, 0, 1, 2**63, 10**700, 0.5, 1e308, "", "sNaN", "x" * 70_000, [], [[]], {}, _OUTPUT]
WORDS = [*'[]{}",:\\ ', "\\u0024", "\\ud800", "null", "NaN", "+00:00:01.5", *_KEYS, *_NAMES]


def _errors(value: Any) -> list[Exception]:
    shared = own.Declined(value)
    shared.__cause__ = KeyError(len)
    holder = ValueError(shared, [shared], {"a": shared})
    holder.itself, holder.response = holder, Random()
    return [
        shared,
        holder,
        OSError(2, "missing", "file"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        UnicodeEncodeError("ascii", "\xe9", 0, 1, "bad"),
        ExceptionGroup("several", [shared, ExceptionGroup("inner", [TypeError(value)])]),
    ]


SEEDS = [
    *map(encode, _LEAVES),
    *(encode(wrap(1, 2)) for wrap in _WRAPPERS),
    *map(encode_error, _errors(1)),
    encode_arguments((1, (2,)), {"k": {3}}),
    json.dumps([_OUTPUT, _OUTPUT]),
]


def generate(chance: Random) -> str:
    """Returns a stored value, list of arguments or error, as Onward writes it."""
    value = chance.choice(_LEAVES)
    for _ in range(chance.choice([0, 1, 1, 2, 4])):
        value = chance.choice(_WRAPPERS)(chance.choice(_HASHABLE), value)
    match chance.randrange(5):
        case 0:
            return encode_error(chance.choice(_errors(value)))
        case 1:
            return encode_arguments((chance.choice(_LEAVES),), {"k": value})
    return encode(value)


def mutate(chance: Random, text: str, other: str) -> str:
    """Returns `text` with one change to its JSON data, or unchanged if it is not JSON."""
    try:
        root = [json.loads(text)]
        holder, key = chance.choice(list(_places(root)))
        match chance.randrange(8):
            case 0 if holder is not root:
                del holder[key]
            case 1:
                holder[key] = chance.choice(_JUNK)
            case 2:
                holder[key] = chance.choice(_NAMES)
            case 3 if isinstance(holder, dict):
                holder[chance.choice(_KEYS)] = chance.choice([holder[key], *_JUNK, chance.choice(_NAMES)])
            case 4 if isinstance(holder, list) and holder is not root:
                holder += [holder[key]] * chance.choice([1, 1, 5, 60])
            case 5:
                return _nested_in_itself(chance, root)
            case _:
                donor, part = chance.choice(list(_places([json.loads(other)])))
                holder[key] = donor[part]
        return json.dumps(root[0], separators=(",", ":"))
    except (ValueError, RecursionError):
        return text


def _places(data: Any) -> Iterator[tuple[Any, Any]]:
    """Yields each list or dict within `data` with each of its indexes or keys."""
    pending = [data]
    for holder in pending:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])


def _nested_in_itself(chance: Random, root: list[Any]) -> str:
    """Puts the whole in the place of one of its parts, many times. That shows work that doubles by level."""
    places = list(_places(root))
    # A part that has the same keys as the whole is likely to be valid in its place.
    alike = [(holder, key) for holder, key in places[1:] if _shape(holder[key]) == _shape(root[0])]
    holder, key = chance.choice(alike or places)
    inner, holder[key] = json.dumps(holder[key]), "<hole>"
    before, _, after = json.dumps(root[0]).partition('"<hole>"')
    depth = min(chance.choice([2, 3, 30, 49, 99, 113, 339]), MAX_INPUT_CHARS // (len(before + after) + 1))
    return before * depth + inner + after * depth


def _shape(data: Any) -> object:
    return "classes" in data if isinstance(data, dict) else None
