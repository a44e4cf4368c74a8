import dataclasses
import ipaddress
import json
import math
from collections import namedtuple
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, IntFlag, StrEnum
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st

from onward.model.errors import UnreadableValue, UnstorableValue
from onward.model.failure import ErrorInfo, Failure
from onward.model.values import (
    MAX_BYTES,
    Reference,
    argument_fingerprint,
    decode,
    decode_arguments,
    encode,
    encode_arguments,
    fingerprint,
    readable,
    readable_arguments,
    stored_arguments,
)

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")
PAIR = chr(0xD83D) + chr(0xDE00)

Colour = Enum("Colour", {"RED": (1, 0), "BLUE": object()})
Level = IntEnum("Level", "LOW HIGH")
Tier = StrEnum("Tier", "GOLD")
Access = Flag("Access", "READ WRITE RUN")
Bits = IntFlag("Bits", "A B")
Renamed = namedtuple("Original", "x y")


class Point(NamedTuple):
    x: object
    y: object = 0


@dataclass(frozen=True, slots=True)
class Frozen:
    item: object


@dataclass
class Box(Generic[T]):
    item: T

    @dataclass
    class Inner:
        n: int


@dataclass
class Priced:
    cents: int
    rate: InitVar[int]
    total: int = field(init=False)
    later: int = field(init=False, compare=False, repr=False)

    def __post_init__(self, rate):
        self.cents *= 100
        self.total = self.cents * rate
        self.kept_rate = rate

    @cached_property
    def handle(self):
        return object()


@dataclass(eq=False)
class ByIdentity:
    n: int


@dataclass
class DictLike(dict):
    n: int


class Output(Reference):
    def __init__(self, index):
        self.index = index

    def refuse(self, *_):
        raise AssertionError("a placeholder was used")

    __bool__ = __eq__ = __str__ = __repr__ = __iter__ = __getattribute__ = __len__ = __hash__ = refuse


def index_of(output):
    return object.__getattribute__(output, "index")


def shape(value):
    """Everything that must survive, in a form that compares NaN, -0.0, folds and inner types too."""
    if dataclasses.is_dataclass(value):
        return type(value), [shape(getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    if isinstance(value, dict):
        return type(value), [shape(pair) for pair in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(ascii(shape(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), [shape(item) for item in value]
    return type(value), hex(value) if type(value) is int else repr(value), isinstance(value, str) and value


def nested(levels, wrap):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    return value


def digest(value):
    return fingerprint(json.loads(encode(value)))


EXAMPLES = [
    *(None, True, 0, -(2**64), 10**5000, -(10**5000), 1.0, -0.0, math.nan, math.inf, -math.inf, 5e-324),
    *("", "\0", "\udc80", PAIR, PAIR * 2, "\U0001f600", "2024-01-01", "$onward", b"", b"\0\xff"),
    *((), (1, [2, (3,)]), set(), {1, "a"}, frozenset({(1, 2)}), {1: (2, 3), "1": 4}, {None: 1, True: 2}),
    *({PAIR: 1, "\U0001f600": 2}, {"é": 1}, {"$onward": "tuple", "items": [1]}, {"args": [], "kwargs": {}}),
    *(date.min, datetime.max, time(1, 2, 3, 4, fold=1), time(1, tzinfo=BERLIN), timedelta.min, timedelta.max),
    datetime(2024, 10, 27, 2, 30, tzinfo=BERLIN, fold=1),
    datetime(2024, 3, 31, 2, 30, tzinfo=BERLIN),
    datetime(1800, 1, 1, tzinfo=BERLIN),
    datetime(2024, 1, 1, tzinfo=UTC),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-5, seconds=7), "Odd")),
    *(Decimal("1.10"), Decimal("-0"), Decimal("sNaN"), Decimal("1E+999999"), UUID(int=7)),
    *(
        Path("/a/\udc80"),
        Path(PAIR),
        PurePosixPath(),
        PureWindowsPath("C:/a"),
        ipaddress.ip_interface("::1/64"),
    ),
    *(Colour.RED, Colour.BLUE, Level.HIGH, Tier.GOLD, Access.READ | Access.RUN, Access(0), Bits(9), ~Bits.A),
    *(Point((1,), {2}), Renamed(1, 2), {Frozen(Level.LOW): Box[int](1)}, Box.Inner(1), Priced(2, 3)),
    Failure("id", "task", ErrorInfo("KeyError", "'x'", "trace")),
]


@pytest.mark.parametrize("index", range(len(EXAMPLES)))
def test_each_kind_comes_back_the_same(index):
    value = EXAMPLES[index]
    text = encode(value)
    assert text.isascii() and text.isprintable()
    assert shape(decode(text)) == shape(readable(text)) == shape(value)
    assert encode([value, value]) == f"[{text},{text}]"
    both = decode_arguments(encode_arguments((value,), {"$onward": value}))
    assert shape(both) == shape(([value], {"$onward": value}))


texts = st.text(st.characters() | st.sampled_from([*PAIR, "\0", '"', "\\", "["]), max_size=8)
zones = st.none() | st.just(UTC) | st.sampled_from([BERLIN, ZoneInfo("Australia/Lord_Howe")])
leaves = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), texts, st.just("$onward"), st.binary()),
    *(st.datetimes(timezones=zones), st.times(timezones=zones), st.dates(), st.timedeltas(), st.uuids()),
    *(st.decimals(allow_nan=False), st.sampled_from([*Colour, *Level]), st.integers(0, 7).map(Access)),
)
keys = leaves | st.tuples(leaves) | st.frozensets(leaves, max_size=2) | leaves.map(Frozen)
values = st.recursive(
    leaves | st.sets(keys, max_size=3),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.tuples(inner, inner),
        st.dictionaries(texts, inner, max_size=3),
        st.dictionaries(keys, inner, max_size=3),
        st.builds(Point, inner, inner),
        st.builds(Box, inner),
    ),
    max_leaves=12,
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(values)
def test_any_supported_value_comes_back_the_same(value):
    back = decode(encode(value))
    assert shape(back) == shape(value)
    assert digest(back) == digest(value)


def test_plain_json_is_stored_as_itself():
    assert encode({"a": [1, 2.5, None, True, "é"]}) == '{"a":[1,2.5,null,true,"\\u00e9"]}'
    assert encode_arguments((1, "a"), {}) == '[1,"a"]'
    assert encode_arguments((), {"a": 1}) == '{"args":[],"kwargs":{"a":1}}'
    assert decode(" [1, 2]\r\n") == [1, 2]
    large = [{"n": n, "é": [n / 2, None]} for n in range(70_000)]
    assert encode(large) == json.dumps(large, separators=(",", ":"))


def test_a_dataclass_keeps_its_state_without_running_its_constructor_again():
    original = Priced(2, 3)
    assert original.handle
    assert vars(decode(encode(original))) == {"cents": 200, "total": 600, "kept_rate": 3}


def test_a_fixed_zone_of_another_library_keeps_its_offset():
    moment = datetime(2024, 1, 1, tzinfo=tz.tzoffset(None, 3600))
    assert decode(encode(moment)).isoformat() == moment.isoformat()


@pytest.mark.parametrize(
    "value",
    [
        *(object(), len, Box, ValueError("hunter2"), ByIdentity(1), DictLike(1), iter("hunter2")),
        datetime(2024, 1, 1, tzinfo=tz.gettz("Europe/Berlin")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_change_is_refused_with_its_path(value):
    with pytest.raises(UnstorableValue, match=r"^result\['a'\]\[2\]\.item cannot be stored") as caught:
        encode({"a": ["hunter2", 1, Box(value)]}, "result")
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("args", "kwargs", "path"),
    [
        ((1, {3: [len]}), {}, "second[3][0]"),
        ((1, 2, {len}), {}, "args[2]{an item}"),
        ((), {"to": {len: 1}}, "to.keys()[0]"),
        ((), {"a b": {(1,): len}}, "kwargs['a b'].values()[0]"),
    ],
)
def test_a_refusal_names_the_argument(args, kwargs, path):
    with pytest.raises(UnstorableValue) as caught:
        encode_arguments(args, kwargs, ["first", "second"])
    assert str(caught.value).startswith(path + " cannot")


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: {1: v}, lambda v: (v,), Box, Point]
)
def test_a_hundred_levels_are_the_most(wrap):
    deepest = nested(100, wrap)
    assert decode(encode(deepest)) == deepest
    assert decode(f"[{encode(deepest)}]") == [deepest]
    text = encode_arguments((deepest,), {"k": deepest})
    assert decode_arguments(text) == ([deepest], {"k": deepest})
    assert argument_fingerprint(text, "k", None, None) == digest(deepest)
    for attempt in (encode, lambda v: encode_arguments((v,), {}), lambda v: encode_arguments((), {"k": v})):
        with pytest.raises(UnstorableValue, match="100 levels"):
            attempt(wrap(deepest))


def test_a_shared_part_counts_at_each_depth_where_it_appears():
    shared = nested(60, lambda v: [v])
    assert decode(encode([[shared], shared, shared])) == [[shared], shared, shared]
    deeper = shared
    for _ in range(40):
        deeper = [deeper]
    with pytest.raises(UnstorableValue, match="100 levels"):
        encode([shared, deeper])


def test_a_long_list_keeps_its_order_paths_and_depth_limit():
    mixed = [*range(600), (1,), *range(600)]
    assert decode(encode(mixed)) == mixed
    with pytest.raises(UnstorableValue, match=r"^value\[1201\] "):
        encode([*mixed, len])
    assert decode(encode((nested(99, lambda v: [v]),) * 70))[69] == nested(99, lambda v: [v])
    with pytest.raises(UnstorableValue, match="100 levels"):
        encode((nested(100, lambda v: [v]),) * 70)


def test_sixteen_mebibytes_are_the_most():
    longest = "x" * (MAX_BYTES - 2)
    assert decode(encode(longest)) == longest
    for value in (longest + "x", "\U0001f600" * 1_500_000, [longest], bytes(MAX_BYTES - 9), [0] * 9_000_000):
        with pytest.raises(UnstorableValue, match="16 MiB"):
            encode(value)
    room = MAX_BYTES - len(encode_arguments(("",), {"k": 1}))
    assert len(encode_arguments(("x" * room,), {"k": 1})) == MAX_BYTES
    with pytest.raises(UnstorableValue, match="16 MiB"):
        encode_arguments(("x" * room,), {"k": 10})


@pytest.mark.parametrize("double", [lambda v: [v, v], lambda v: {"a": v, "b": v}, lambda v: Point(v, v)])
def test_a_value_that_doubles_at_each_level_is_refused(double):
    with pytest.raises(UnstorableValue, match="16 MiB"):
        encode(nested(90, double))


def test_a_cycle_is_refused_where_it_closes():
    loop = {"items": []}
    loop["items"].append(loop)
    with pytest.raises(UnstorableValue, match=r"^value\['items'\]\[0\] .* contains itself"):
        encode(loop)


def test_references_stand_for_their_inputs_at_any_depth():
    text = encode_arguments((Output(1),), {"box": Box({"k": (Output(0),)})}, refer=index_of)
    inputs = [encode({1}), encode(Level.LOW)]
    assert decode_arguments(text, inputs=inputs) == ([Level.LOW], {"box": Box({"k": ({1},)})})
    assert readable_arguments(text)[0] == stored_arguments(text)[0] == [{"$onward": "output", "index": 1}]
    assert argument_fingerprint(text, "box", 1, None, inputs) == digest(Box({"k": ({1},)}))
    with pytest.raises(UnreadableValue, match="inputs"):
        decode_arguments(text)


def test_a_reference_outside_a_workflow_is_refused():
    with pytest.raises(UnstorableValue, match=r"value\[0\].*only as an argument of a call in a workflow"):
        encode([Output(0)])


def test_listings_show_what_they_can():
    text = encode([(1,), Box(b"x"), {Frozen(1)}]).replace("Box", "Gone").replace("Frozen", "Gone")
    assert readable(text) == [(1,), *json.loads(text)[1:]]
    assert readable("{oops") == "{oops"
    assert readable_arguments("7") == (["7"], {})
    with pytest.raises(UnreadableValue, match="corrupt"):
        stored_arguments("7")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": {0, 8}}, {"b": {8, 0}, "a": 1}),
        ({1: "a", (2,): "b"}, {(2,): "b", 1: "a"}),
        (Box({1, 9}), Box(frozenset([9, 1]))),
        ([100, 100, 2, "gold"], [100.0, Decimal("100.00"), Level.HIGH, Tier.GOLD]),
        (Decimal("1.50"), Decimal("1.5")),
        (datetime(2024, 1, 1, 1, tzinfo=BERLIN), datetime(2024, 1, 1, tzinfo=UTC)),
    ],
)
def test_equal_values_share_a_fingerprint(one, other):
    assert one == other
    assert digest(one) == digest(other)


def test_different_values_have_different_fingerprints():
    distinct = [None, 1, "1", True, 1.5, [1, 2], [2, 1], (1, 2), {1, 2}, [[1], 2], {1: 2}, {2: 1}, {"1": 2}]
    distinct += ["a,b", ["a", "b"], Box(1), Frozen(1), Decimal("1." + "0" * 40 + "1"), PAIR, "\U0001f600"]
    assert len({digest(value) for value in distinct}) == len(distinct)


def test_an_argument_has_one_fingerprint_however_it_is_passed():
    calls = [((0, 7), {}), ((0,), {"shop": 7}), ((0,), {})]
    assert {argument_fingerprint(encode_arguments(*call), "shop", 1, "7") for call in calls} == {digest(7)}
    assert argument_fingerprint("[0,8]", "shop", 1, "7") == digest(8)
    assert argument_fingerprint("[0,8]", "shop", None, None) == digest(None)
