"""Typed text at the edges of what Python's own conversions take."""

import pytest

from onward.model.durations import seconds
from onward.text import parse


@pytest.mark.parametrize("text", ["0" * 200 + "5", "1s" + " " * 200 + "junk", "1s" * 51])
def test_a_long_duration_is_not_cut_short(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse.parse_duration(text)


def test_spacing_does_not_count_towards_a_durations_length():
    assert parse.parse_duration("1h" + " " * 200 + "30m") == 5400


@pytest.mark.parametrize("text", ["0001W01", "0001-01-01T00:00+23:59", "9999-12-31T23:59-12"])
def test_a_past_time_out_of_range_says_so(text):
    with pytest.raises(ValueError, match="give a time in the years"):
        parse.parse_past_time(text)


def test_an_exponent_past_any_decimal_stays_text():
    digits = "1e" + "9" * 20
    assert parse.parse_value(f"[{digits}]", "it") == [digits]
    assert parse.parse_json(digits, "it", parse.json_float) == digits


def test_an_integer_of_too_many_digits_says_what_to_do():
    with pytest.raises(ValueError, match="5,000 digits is too long; write it as a string"):
        parse.parse_value("9" * 5000, "it")


def test_errors_quote_little_of_a_long_input():
    with pytest.raises(ValueError, match=r"^.{,70} has no zone"):
        parse.parse_due_time("2030-01-31T09:00:00." + "1" * 5000)
    with pytest.raises(ValueError, match=r"zero or more, not negative$"):
        seconds(-(10**5000), "it")
