"""Checks the arguments of `Calendar`, and converts each from the ways people write it to one form."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time
from itertools import islice
from typing import Any

from onward.model.names import suggestion
from onward.triggers.clock import DAY
from onward.triggers.english import WEEKDAYS, name_index

MAX_ITEMS = 10_000


def as_list(value: object, what: str) -> list[Any]:
    """Returns one value, many values or None as a list. `what` names the argument in errors."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    items = list(islice(value, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ValueError(f"{what} takes at most {MAX_ITEMS:,} values")
    return items


def _bad_value(what: str, value: object, expected: str) -> ValueError:
    return ValueError(f"bad value in {what}, {value!r:.60}: expected {expected}")


def _is_pair(value: object, kind: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(v, kind) for v in value)


def parse_dates(values: object) -> frozenset[date]:
    """Parses `dates=`, which takes dates or ISO 8601 text."""
    return frozenset(map(_parse_date, as_list(values, "dates")))


def _parse_date(value: object) -> date:
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    if isinstance(value, str):
        with suppress(ValueError):
            return date.fromisoformat(value.strip())
    raise _bad_value("dates", value, "a date without a time, or text such as '2030-12-24'")


def parse_annual(values: object) -> frozenset[tuple[int, int]]:
    """Parses `annual=` into pairs of a month and a day."""
    return frozenset(map(_month_and_day, [values] if _is_pair(values, int) else as_list(values, "annual")))


def _month_and_day(value: Any) -> tuple[int, int]:
    if isinstance(value, date):
        return value.month, value.day
    with suppress(ValueError, TypeError, OverflowError):
        month, day = map(int, value.split("-")) if isinstance(value, str) else value
        in_leap_year = date(2000, month, day)
        return in_leap_year.month, in_leap_year.day
    raise _bad_value("annual", value, "a month and then a day, as in '12-24' or (12, 24)")


def parse_monthdays(values: object) -> frozenset[int]:
    """Checks `monthdays=`, in which a negative number counts from the end of the month."""
    days = as_list(values, "monthdays")
    for day in days:
        if type(day) is not int or not 1 <= abs(day) <= 31:
            raise _bad_value("monthdays", day, "1 to 31, or -1 to -31 to count from the month's end")
    return frozenset(days)


def parse_weekdays(values: object) -> frozenset[int]:
    """Parses the names in `weekdays=` into numbers, where Sunday is 0."""
    return frozenset(
        map(_parse_weekday, as_list(values.split(",") if isinstance(values, str) else values, "weekdays"))
    )


def _parse_weekday(value: object) -> int:
    name = getattr(value, "name", value)  # `calendar.SATURDAY` is an enum from Python 3.12
    if not isinstance(name, str):
        raise _bad_value("weekdays", value, "a name such as 'sat', because a number is ambiguous")
    if (index := name_index(name, WEEKDAYS)) is None:
        raise _bad_value("weekdays", value, f"a name such as 'sat'.{suggestion(name[:60], WEEKDAYS)}")
    return index


def parse_hours(values: object) -> tuple[tuple[int, int], ...]:
    """Parses `hours=` into ranges of seconds since midnight, each of which excludes its end.

    The ranges are sorted and merged, and one that passes midnight is split there.
    """
    if isinstance(values, tuple) and _is_pair(values, int):
        first, last = values
        raise _bad_value(
            "hours", values, f"'{first}:00-{last}:00' for a stretch, or a list for two single hours"
        )
    is_one_range = _is_pair(values, str | time) and not any("-" in str(v) for v in as_list(values, "hours"))
    ranges: list[tuple[int, int]] = []
    for start, end in map(_parse_range, [values] if is_one_range else as_list(values, "hours")):
        ranges += [(start, end)] if start < end else [(start, DAY), (0, end)]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged:
            last_start, last_end = merged[-1]
            if start <= last_end:
                merged[-1] = (last_start, max(end, last_end))
                continue
        if start < end:
            merged.append((start, end))
    return tuple(merged)


def _parse_range(value: Any) -> tuple[int, int]:
    if type(value) is int and 0 <= value < 24:
        return value * 3600, (value + 1) * 3600
    with suppress(ValueError, TypeError):
        start, end = map(_second_of_day, value.split("-") if isinstance(value, str) else value)
        if start != end and start < DAY:
            return start, end
    raise _bad_value("hours", value, "an hour from 0 to 23, or two different times as in '22:00-06:00'")


def _second_of_day(value: object) -> int:
    match = re.fullmatch(r"([0-9]{1,2})(?::([0-5][0-9]))?(?::([0-5][0-9]))?", str(value).strip())
    if match:
        hour, minute, second = map(int, match.groups("0"))
        if (total := hour * 3600 + minute * 60 + second) <= DAY:
            return total
    raise ValueError(value)
