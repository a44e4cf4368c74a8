import json
import random
import subprocess
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from enum import IntFlag
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, SecretStr

from onward.model import values
from onward.model.errors import UnreadableValue
from onward.model.failure import ErrorInfo

T = TypeVar("T")
Bits = IntFlag("Bits", "A B")


class Pair(NamedTuple):
    left: object


class Page(BaseModel, Generic[T]):
    item: T


MOMENT = datetime(2024, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)
SEEDS = [
    values.encode([{(1,): {b"x"}}, MOMENT, timedelta(1), Decimal("1.5"), 2**3000]),
    values.encode([ErrorInfo("a", "b"), Pair(Bits(3)), Bits.A, UUID(int=1), Path("a")]),
    values.encode_arguments((Page[list[int]](item=[1]),), {"k": SecretStr("x")}),
    '[{"$onward":"output","index":0}]',
    values.encode_error(ExceptionGroup("g", [OSError(2, "x", "f"), KeyError(len)])),
]
JUNK = [
    None,
    True,
    -1,
    10**30,
    1e308,
    "",
    "x",
    "../x",
    "os:system",
    "enum:Enum",
    "builtins:dict",
    [],
    [[]],
    {},
]
JUNK += ["set", "dict", "enum", "model", "dataclass", "namedtuple", "output", "datetime", "Decimal", "\ud800"]


def places(data):
    if isinstance(data, dict | list):
        for key in list(data) if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places(data[key])


def damaged(text, chance):
    if chance.random() < 0.2:
        at = chance.randrange(len(text))
        return text[:at] + chance.choice(["", *'[]{}",\\\0é']) + text[at + chance.randrange(3) :]
    data = json.loads(text)
    spots = list(places(data))
    holder, key = chance.choice(spots)
    donor, part = chance.choice(spots)
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = json.loads(json.dumps(donor[part])) if chance.random() < 0.3 else chance.choice(JUNK)
    return json.dumps(data)


@pytest.mark.parametrize(
    "error",
    [
        UnicodeEncodeError("ascii", "é", 0, 1, "bad"),
        UnicodeDecodeError("ascii", b"\xe9", 0, 1, "bad"),
        UnicodeTranslateError("é", 0, 1, "bad"),
    ],
)
@pytest.mark.parametrize(
    "damage", [{"object": 2}, {"start": [1], "end": 0}, {"start": -9, "end": -8}, {"start": 2**70, "end": 0}]
)
def test_a_unicode_error_with_a_damaged_text_or_position_can_be_printed_and_stored(error, damage):
    stored = json.loads(values.encode_error(error))
    assert str(values.decode_error(json.dumps(stored))) == str(error)
    stored["attributes"] |= {name: {"value": value} for name, value in damage.items()}
    rebuilt = values.decode_error(json.dumps(stored))
    assert (rebuilt.start, rebuilt.reason) == (0, "bad") and rebuilt.object in (None, error.object)
    again = values.decode_error(values.encode_error(rebuilt))
    assert (type(again), str(again)) == (type(error), str(rebuilt))


def test_damaged_text_raises_nothing_but_unreadable_value():
    chance, refused = random.Random(1), 0
    for _ in range(5000):
        text = damaged(chance.choice(SEEDS), chance)
        values.readable(text)
        values.readable_arguments(text)
        with suppress(UnreadableValue):
            assert isinstance(values.decode_error(text), Exception)
        with suppress(UnreadableValue):
            assert values.argument_fingerprint(f"[{text}]", "k", 0, None, [text])
        with suppress(UnreadableValue):
            values.decode_arguments(text, inputs=[text])
        try:
            values.decode(text, lambda: [Pair], ["1"])
        except UnreadableValue:
            refused += 1
    assert 1000 < refused < 4500


@pytest.mark.parametrize(
    "text", ["", "NaN", "[1] 2", "9" * 5000, '{"$onward":"pickle"}', '{"$onward":[]}', None]
)
def test_corrupt_text_is_called_corrupt(text):
    with pytest.raises(UnreadableValue, match="corrupt"):
        values.decode(text)


def test_brackets_inside_strings_are_not_nesting():
    value = ["\\", "[" * 999, '\\"' + "{" * 999, "", [[]] * 999]
    assert values.decode(values.encode(value)) == value


UNDER_A_MEMORY_CAP = """
import resource, sys
from onward.model.errors import UnreadableValue
from onward.model.values import decode, readable

if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
sys.setrecursionlimit(10**8)
for text in (
    "[" * 8_000_000 + "]" * 8_000_000,
    '{"]":' * 3_000_000,
    "[[]," * 4_000_000,
    '{"$onward":"tuple","items":[' * 200 + "]}" * 200,
    "[" + "[]," * 12_000_000 + "0]",
):
    assert readable(text) is text
    try:
        decode(text)
    except UnreadableValue as error:
        print("deep" if "levels deep" in str(error) else "large" if "16 MiB" in str(error) else error)
many = "[" + ",".join(['{"$onward":"output","index":0}'] * 10_000) + "]"
print(len(decode(many, inputs=['"' + "x" * 10_000_000 + '"'])))
"""


@pytest.mark.slow
def test_oversized_and_over_nested_text_is_refused_in_bounded_memory():
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_MEMORY_CAP], text=True, timeout=60)
    assert output.split() == ["deep", "deep", "deep", "deep", "large", "10000"]
