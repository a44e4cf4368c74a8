"""A calendar's arguments as people write them, each turned into one form."""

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


def several(value: object, what: str) -> list[Any]:
    """One value or many, as a list."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    items = list(islice(value, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ValueError(f"{what} takes at most {MAX_ITEMS:,} values")
    return items


def _bad(what: str, value: object, expected: str) -> ValueError:
    return ValueError(f"bad value in {what}, {value!r:.60}: expected {expected}")


def _is_pair(value: object, kind: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(v, kind) for v in value)


def dates(values: object) -> frozenset[date]:
    return frozenset(map(_date, several(values, "dates")))


def _date(value: object) -> date:
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    if isinstance(value, str):
        with suppress(ValueError):
            return date.fromisoformat(value.strip())
    raise _bad("dates", value, "a date without a time, or text such as '2030-12-24'")


def annual(values: object) -> frozenset[tuple[int, int]]:
    return frozenset(map(_month_and_day, [values] if _is_pair(values, int) else several(values, "annual")))


def _month_and_day(value: Any) -> tuple[int, int]:
    if isinstance(value, date):
        return value.month, value.day
    with suppress(ValueError, TypeError, OverflowError):
        month, day = map(int, value.split("-")) if isinstance(value, str) else value
        in_leap_year = date(2000, month, day)
        return in_leap_year.month, in_leap_year.day
    raise _bad("annual", value, "a month and then a day, as in '12-24' or (12, 24)")


def monthdays(values: object) -> frozenset[int]:
    days = several(values, "monthdays")
    for day in days:
        if type(day) is not int or not 1 <= abs(day) <= 31:
            raise _bad("monthdays", day, "1 to 31, or -1 to -31 to count from the month's end")
    return frozenset(days)


def weekdays(values: object) -> frozenset[int]:
    """Sunday is 0."""
    return frozenset(
        map(_weekday, several(values.split(",") if isinstance(values, str) else values, "weekdays"))
    )


def _weekday(value: object) -> int:
    name = getattr(value, "name", value)  # `calendar.SATURDAY` is an enum from Python 3.12
    if not isinstance(name, str):
        raise _bad("weekdays", value, "a name such as 'sat', because a number is ambiguous")
    if (index := name_index(name, WEEKDAYS)) is None:
        raise _bad("weekdays", value, f"a name such as 'sat'.{suggestion(name[:60], WEEKDAYS)}")
    return index


def hours(values: object) -> tuple[tuple[int, int], ...]:
    """Stretches of the day in seconds, each without its end: sorted, merged and cut at midnight."""
    if isinstance(values, tuple) and _is_pair(values, int):
        first, last = values
        raise _bad("hours", values, f"'{first}:00-{last}:00' for a stretch, or a list for two single hours")
    one_stretch = _is_pair(values, str | time) and not any("-" in str(v) for v in several(values, "hours"))
    stretches: list[tuple[int, int]] = []
    for start, end in map(_stretch, [values] if one_stretch else several(values, "hours")):
        stretches += [(start, end)] if start < end else [(start, DAY), (0, end)]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return tuple(merged)


def _stretch(value: Any) -> tuple[int, int]:
    if type(value) is int and 0 <= value < 24:
        return value * 3600, (value + 1) * 3600
    with suppress(ValueError, TypeError):
        start, end = map(_second_of_day, value.split("-") if isinstance(value, str) else value)
        if start != end and start < DAY:
            return start, end
    raise _bad("hours", value, "an hour from 0 to 23, or two different times as in '22:00-06:00'")


def _second_of_day(value: object) -> int:
    match = re.fullmatch(r"([0-9]{1,2})(?::([0-5][0-9]))?(?::([0-5][0-9]))?", str(value).strip())
    if match and (second := int(match[1]) * 3600 + int(match[2] or 0) * 60 + int(match[3] or 0)) <= DAY:
        return second
    raise ValueError(value)
