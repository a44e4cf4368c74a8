import json
import time
import uuid
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType
from zoneinfo import ZoneInfo

import numpy
import pytest
from django.utils.datastructures import MultiValueDict
from django.utils.functional import lazy
from django.utils.safestring import mark_safe
from markupsafe import Markup

from onward import App, Context
from onward.model.errors import UnreadableValue, UnstorableValue
from onward.model.redaction import text_forms
from onward.model.values import decode, decode_arguments, encode, encode_arguments, fingerprint
from onward.testing import Sandbox


def subclass(base, *arguments, **members):
    return type("Sub", (base,), members)(*arguments)


def as_argument(value):
    return decode_arguments(encode_arguments((value,), {}))[0][0]


class Money(float):
    def __init__(self, amount):
        self.currency = "EUR"


class Slotted(str):
    __slots__ = ("code",)

    def __init__(self, text):
        self.code = 7


class SerializerData(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.serializer = object()

    def __reduce__(self):
        return dict, (dict(self),)


@pytest.mark.parametrize(
    "value",
    [
        Counter("aab"),
        OrderedDict([(2, "b"), ("a", (1,))]),
        defaultdict(list, a=[1]),
        defaultdict(Counter, a=Counter("x")),
        defaultdict(),
        deque([1, date(2030, 1, 1)], maxlen=5),
        bytearray(b"\0a"),
        complex(1, float("inf")),
        Fraction(1, 3),
    ],
    ids=repr,
)
def test_standard_containers_and_numbers_come_back_as_they_were(value):
    assert repr(decode(encode(value))) == repr(as_argument(value)) == repr(value)


PLAIN = [
    *((subclass(type(plain), plain), plain) for plain in ("a", 1, 1.5, b"a", [1], {"a": 1}, (1,), {1})),
    (subclass(Decimal, "1.50"), Decimal("1.50")),
    (subclass(datetime, 2030, 1, 1), datetime(2030, 1, 1)),
    (subclass(uuid.UUID, "0" * 32), uuid.UUID("0" * 32)),
    (subclass(Counter, "a"), Counter("a")),
    (numpy.mean([1.0, 2.0]), 1.5),
    (numpy.float64("nan"), float("nan")),
    (numpy.float32(0.5), 0.5),
    (numpy.int64(3), 3),
    (numpy.uint8(3), 3),
    (numpy.bool_(True), True),
    (numpy.complex128(1j), 1j),
    (numpy.datetime64("2030-01-01"), date(2030, 1, 1)),
    ({numpy.str_("a"): [numpy.int32(1)], numpy.int64(2): 0}, {"a": [1], 2: 0}),
    (mark_safe("<p>"), "<p>"),
    (Markup("<p>"), "<p>"),
    (lazy(lambda: "hello", str)(), "hello"),
    (SerializerData(a=1), {"a": 1}),
    *((kind({"a": 1}), {"a": 1}) for kind in (MappingProxyType, ChainMap, UserDict)),
]


@pytest.mark.parametrize(("value", "plain"), PLAIN, ids=lambda value: type(value).__name__)
def test_a_subclass_that_adds_nothing_is_stored_as_its_plain_value(value, plain):
    assert repr(decode(encode(value))) == repr(as_argument(value)) == repr(plain)


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (subclass(dict, {"a": 1}, __getattr__=lambda self, name: self.get(name)), {"a": 1}),
        (subclass(str, "a", shout=str.upper), "a"),
        (defaultdict(lambda: 5, a=1), {"a": 1}),
        (time.gmtime(0), tuple(time.gmtime(0))),
        ({"a": 1}.keys(), ["a"]),
        (range(2), [0, 1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_loses_only_methods_is_a_result_but_no_argument(value, plain):
    assert repr(decode(encode(value))) == repr(plain)
    with pytest.raises(UnstorableValue):
        as_argument(value)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (Money(5), "without its attributes; convert it to a plain float"),
        (Slotted("a"), "without its attributes"),
        (MultiValueDict({"a": [1, 2]}), "with other content"),
        (subclass(str, "hunter2", __str__=lambda _: "***"), "with other content"),
        (numpy.arange(3), r"\.tolist\(\)"),
        (numpy.datetime64("2030-01-01T00:00:00.000000001"), "no plain value equals"),
        (range(10**30), "too long"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_lose_data_is_refused(value, advice):
    with pytest.raises(UnstorableValue, match=advice):
        encode(value)


def test_a_container_that_holds_itself_is_refused():
    for value in (subclass(list), deque()):
        value.append(value)
        with pytest.raises(UnstorableValue):
            encode(value)


def test_a_stored_factory_is_only_ever_a_built_in_type():
    with pytest.raises(UnreadableValue):
        decode('{"$onward":"defaultdict","parts":[{},"print"]}')


def test_equal_mappings_are_the_same_argument():
    mappings = [{"a": 1, "b": 2}, Counter(b=2, a=1), defaultdict(int, a=1, b=2)]
    assert len({fingerprint(json.loads(encode(mapping))) for mapping in mappings}) == 1


def test_secrets_are_found_inside_them():
    assert {"hunter2", "letmein"} <= set(text_forms([deque(["hunter2"]), bytearray(b"letmein")]))


def test_a_step_gives_the_same_plain_value_on_each_run(tmp_path):
    app, seen = App(f"sqlite:///{tmp_path}/unused.db"), []

    @app.task
    def report(ctx: Context):
        seen.append(repr(ctx.step("count", lambda: [numpy.sum([1, 2]), Counter("a")])))
        ctx.sleep("later", 60)
        return mark_safe("<p>")

    with Sandbox(app):
        assert report.enqueue().result() == "<p>"
    assert seen == ["[3, Counter({'a': 1})]"] * 2


class Zone(ZoneInfo):
    pass


class Moment(datetime):
    pass


@pytest.mark.parametrize("cls", [datetime, Moment])
@pytest.mark.parametrize(("hour", "fold"), [(12, 0), (2, 0), (2, 1)])  # 02:30 comes twice that day
def test_a_subclass_of_zoneinfo_comes_back_as_the_same_zone(cls, hour, fold):
    value = cls(2030, 10, 27, hour, 30, tzinfo=Zone("Europe/Berlin"), fold=fold)
    plain = decode(encode(value, "result"))
    assert (type(plain), plain.tzinfo) == (datetime, ZoneInfo("Europe/Berlin"))
    assert plain.isoformat() == value.isoformat()


def test_a_datetime_that_writes_itself_without_its_offset_is_refused():
    class Local(datetime):
        def isoformat(self):
            return f"{self:%Y-%m-%dT%H:%M}"

    with pytest.raises(UnstorableValue, match="other content"):
        encode(Local(2030, 1, 1, tzinfo=UTC), "result")
