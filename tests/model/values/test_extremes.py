"""Stored values whose work could multiply at each level, or that Python itself cannot print."""

import json
from collections import deque
from fractions import Fraction

import pytest
from pydantic import BaseModel

from onward.model import values
from onward.model.errors import UnreadableValue
from onward.model.values.checksums import checksum
from onward.model.values.plain_json import to_plain_json
from onward.text.format import format_value

HUGE = 2**15000


class Open(BaseModel, extra="allow"):
    pass


def test_nested_dicts_whose_keys_print_alike_are_converted_once():
    value, plain = None, None
    for _ in range(90):
        value, plain = {1: 0, "1": value}, [[1, 0], ["1", plain]]
    assert to_plain_json(value) == plain


def test_a_huge_integer_inside_another_type_can_be_listed():
    assert format_value([deque([HUGE]), 1]) == "[<deque that cannot be shown>, 1]"
    assert to_plain_json([Fraction(HUGE, 3), Fraction(-1, 3), Fraction(4)]) == [f"{hex(HUGE)}/3", "-1/3", "4"]


def test_the_deepest_text_that_can_be_read_can_be_listed():
    assert format_value(values.readable("[" * 340 + "1" + "]" * 340)) == "[" * 102 + "…" + "]" * 102


def test_a_huge_fraction_is_not_reduced_again(monkeypatch):
    value = Fraction(3**5000, HUGE)
    stored = values.encode(value)
    with monkeypatch.context() as patch:
        patch.delattr("math.gcd")
        copy = values.decode(stored)
    assert type(copy) is Fraction and copy == value


@pytest.mark.parametrize(
    "node",
    [
        {"$onward": "datetime", "value": "2030-01-01T00:00:00+00:00:01.5"},
        {"$onward": "Fraction", "parts": [1, -(2**3000)]},
    ],
)
def test_what_could_not_be_written_is_corrupt(node):
    with pytest.raises(UnreadableValue, match="corrupt"):
        values.decode(json.dumps(node))


def test_extra_fields_that_look_like_a_node_have_a_checksum():
    models = [Open(**{"$onward": "set", "class": number}) for number in (1, 2)]
    assert len({checksum(values.encode(model)) for model in models}) == 2


def test_a_groups_members_are_not_rebuilt_for_each_class_that_is_tried():
    node = {"classes": ["builtins:KeyError"], "message": "inner"}
    for _ in range(60):
        node = {"classes": ["builtins:ExceptionGroup"] * 3, "message": "m", "title": 0, "members": [node]}
    assert repr(values.decode_error(json.dumps(node))) == "Exception('m')"


def test_references_between_errors_cannot_multiply_their_text():
    outline = {"classes": ["no_such_module:Gone", "builtins:ValueError"], "message": "m"}
    node = outline | {"number": 0}
    for number in range(1, 60):
        again = outline | {"same_as": number - 1}
        node = (
            outline
            | {"number": number, "classes": ["builtins:ValueError"]}
            | {"args": [{"error": node}, {"error": again}]}
        )
    error = values.decode_error(json.dumps(node))
    assert len(str(error)) < values.MAX_BYTES
    while isinstance(error.args[0].args[0], Exception):
        error = error.args[0]
    assert error.args[0] is error.args[1]  # small ones are still the same object
