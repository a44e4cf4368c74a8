"""Parses a cron expression, in the Unix or the Quartz dialect, into a `CronPattern`."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from onward.model.names import suggestion
from onward.triggers.clock import CACHE_SIZE
from onward.triggers.cron_expr.pattern import SATURDAY, CronPattern, MonthDay, WeekDay
from onward.triggers.english import MONTHS, WEEKDAYS, name_index

MAX_LENGTH = 1000

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * SUN",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
    "@every_minute": "* * * * *",
    "@every_second": "* * * * * *",
}
_UNSET = ("*", "?")
_RANGE = re.compile(r"(?:(\*?)|(\w+)(?:-(\w+))?)(?:/([0-9]+))?", re.ASCII)
_FROM_LAST = re.compile(r"L(?:-([0-9]+))?(W?)")
_NUMERIC_WEEKDAY = re.compile(r"(?:^|[,-])[0-9]")


@dataclass(frozen=True)
class _CronField:
    """One field of a cron expression, with the numbers and names that it accepts."""

    name: str
    low: int
    high: int
    cycle: int  # the number of values after which a range wraps around; 0 if it cannot
    names: tuple[str, ...] = ()

    def error(self, text: str, reason: str) -> ValueError:
        """Returns the error for bad `text` in this field."""
        return ValueError(f"bad {self.name} field, {text[:60]!r}: {reason}")

    def value(self, text: str) -> int:
        """Parses one number or name."""
        if text.isascii() and text.isdigit():
            if self.low <= int(text) <= self.high:
                return int(text)
            raise self.error(text, f"it must be from {self.low} to {self.high}")
        index = name_index(text, self.names)
        if index is None:
            names = f" or a name such as {self.names[1][:3].upper()}" if self.names else ""
            advice = suggestion(text, self.names)
            raise self.error(text, f"expected a number from {self.low} to {self.high}{names}.{advice}")
        return self.low + index

    def items(self, text: str) -> list[str]:
        """Splits a comma-separated list."""
        items = text.split(",")
        if "" in items:
            raise self.error(text, "a comma needs a value on each side, with no space")
        return items

    def expand(self, item: str, quartz: bool) -> list[int]:
        """Returns the values of `*`, `a` or `a-b`, each with an optional `/step`."""
        match = _RANGE.fullmatch(item)
        if not match or (item.startswith("/") and not quartz):
            raise self.error(item, "expected *, a value, a range (a-b) or a step (*/n, a/n, a-b/n)")
        star, first, last, step = match.groups()
        start = self.value(first) if first else self.low
        stop = self.value(last) if last else start if first and not step else self.high
        if stop < start and not self.cycle:
            raise self.error(item, "the range must run forwards")
        if step and int(step) == 0:
            raise self.error(item, "the step must be at least 1")
        largest = self.high if quartz and not star else self.cycle
        if step and self.cycle and int(step) > largest and not (quartz and last):
            raise self.error(item, f"the step must be at most {largest}; for a longer interval, use every()")
        values = range(start, stop + 1 + (self.cycle if stop < start else 0), int(step or 1))
        return [(v - self.low) % self.cycle + self.low for v in values] if self.cycle else list(values)


_SECOND = _CronField("second", 0, 59, 60)
_MINUTE = _CronField("minute", 0, 59, 60)
_HOUR = _CronField("hour", 0, 23, 24)
_MONTHDAY = _CronField("day-of-month", 1, 31, 31)
_MONTH = _CronField("month", 1, 12, 12, MONTHS)
_UNIX_WEEKDAY = _CronField("day-of-week", 0, 7, 7, WEEKDAYS)
_QUARTZ_WEEKDAY = replace(_UNIX_WEEKDAY, low=1)
_YEAR = _CronField("year", 1970, 2999, 0)


def parse(expr: str, dialect: str | None) -> CronPattern:
    """Parses a cron expression. Without a `dialect`, the expression's form decides which it is."""
    if not isinstance(expr, str):
        raise TypeError(f"a cron expression must be a string, not {type(expr).__name__}")
    # It is stored in upper case, in which some letters become two.
    if len(expr) > MAX_LENGTH or len(expr.upper()) > MAX_LENGTH:
        raise ValueError(f"a cron expression must be at most {MAX_LENGTH:,} characters long")
    if dialect is not None and (dialect := str(dialect).strip().lower()) not in ("unix", "quartz"):
        raise ValueError(f"dialect must be 'unix' or 'quartz', not {dialect[:40]!r}")
    return _parse(expr, dialect)


@lru_cache(maxsize=CACHE_SIZE)
def _parse(expr: str, dialect: str | None) -> CronPattern:
    fields = expr.upper().split()
    if fields and fields[0].startswith("@"):
        return _build(_expand_macro(expr.strip()).split(), quartz=False)
    if dialect is None and _looks_like_quartz(fields):
        if len(fields) == 7:
            return _build(fields, quartz=True)
        with suppress(ValueError):
            return _build(fields, quartz=True)
    return _build(fields, quartz=dialect == "quartz")


def _expand_macro(macro: str) -> str:
    if macro.lower() not in _MACROS:
        advice = suggestion(macro, _MACROS)
        raise ValueError(f"unknown cron shorthand {macro[:60]!r}; there are {', '.join(_MACROS)}.{advice}")
    return _MACROS[macro.lower()]


def _looks_like_quartz(fields: list[str]) -> bool:
    """Returns whether the fields have Quartz's form.

    Raises if the two dialects would read them differently.
    """
    if len(fields) != 7 and not ("?" in fields and len(fields) in (5, 6)):
        return False
    weekday = fields[4 if len(fields) == 5 else 5]
    if len(fields) == 6 and fields[4] == "?" and fields[0] != "?":
        raise _MONTH.error("?", "six fields start with seconds; if yours end with a year, put 0 in front")
    if _NUMERIC_WEEKDAY.search(weekday):
        raise ValueError(
            f"ambiguous day-of-week field, {weekday[:60]!r}: the expression looks like Quartz's, where "
            "Sunday is 1, but in Unix cron Monday is 1. Name the day, or set the dialect to 'quartz' or "
            "'unix'"
        )
    return True


def _build(fields: list[str], *, quartz: bool) -> CronPattern:
    if len(fields) not in ((6, 7) if quartz else (5, 6, 7)):
        wanted = (
            "6 fields (second minute hour day-of-month month day-of-week), or 7 with a year"
            if quartz
            else "5 fields (minute hour day-of-month month day-of-week), 6 with seconds first, "
            "or 7 with a year"
        )
        raise ValueError(f"a {'Quartz ' if quartz else ''}cron expression has {wanted}; found {len(fields)}")
    second, minute, hour, monthday, month, weekday, *year = ["0", *fields] if len(fields) == 5 else fields
    if quartz and monthday == weekday == "?":
        raise _QUARTZ_WEEKDAY.error("?", "only one of day-of-month and day-of-week may be ?; use *")
    return CronPattern(
        text=" ".join(fields),
        dialect="quartz" if quartz else "unix",
        seconds=_parse_field(_SECOND, second, quartz),
        minutes=_parse_field(_MINUTE, minute, quartz),
        hours=_parse_field(_HOUR, hour, quartz),
        monthdays=_parse_monthdays(monthday, quartz),
        months=_parse_field(_MONTH, month, quartz),
        weekdays=_parse_weekdays(weekday, quartz),
        years=() if year in ([], ["*"]) else _parse_field(_YEAR, year[0], quartz),
        has_seconds=len(fields) > 5,
        is_interval=any(mark in second + minute + hour for mark in "*?-/"),
    )


@lru_cache(maxsize=4096)  # so that schedules share their tuples
def _parse_field(field: _CronField, text: str, quartz: bool) -> tuple[int, ...]:
    if text == "?" and quartz:
        raise field.error(text, "? belongs in day-of-month or day-of-week; use *")
    items = field.items("*" if text == "?" else text)
    return tuple(sorted({value for item in set(items) for value in field.expand(item, quartz)}))


def _parse_monthdays(text: str, quartz: bool) -> frozenset[MonthDay]:
    if text in _UNSET:
        return frozenset()
    if "W" in text and "," in text and not quartz:
        raise _MONTHDAY.error(text, "W goes with a single day; only the quartz dialect takes it in a list")
    return frozenset(rule for item in _MONTHDAY.items(text) for rule in _parse_monthday(item, quartz))


def _parse_monthday(item: str, quartz: bool) -> list[MonthDay]:
    if match := _FROM_LAST.fullmatch(item):
        return [MonthDay(-1 - _offset(item, match[1] or "0"), nearest_weekday=bool(match[2]))]
    if match := re.fullmatch("LW-([0-9]+)", item):
        return [MonthDay(-1, nearest_weekday=True, days_earlier=_offset(item, match[1]))]
    if match := re.fullmatch("([0-9]+)W", item):
        return [MonthDay(_MONTHDAY.value(match[1]), nearest_weekday=True, overhang=quartz)]
    if item.endswith("W"):
        raise _MONTHDAY.error(item, "W follows a single day, as in 15W, LW or L-2W")
    return [MonthDay(day) for day in _MONTHDAY.expand(item, quartz)]


def _offset(item: str, digits: str) -> int:
    if int(digits) > 30:
        raise _MONTHDAY.error(item, "the offset from the last day must be at most 30")
    return int(digits)


def _parse_weekdays(text: str, quartz: bool) -> frozenset[WeekDay]:
    if text in _UNSET:
        return frozenset()
    field = _QUARTZ_WEEKDAY if quartz else _UNIX_WEEKDAY
    if quartz and "," in text and ("L" in text or "#" in text):
        raise field.error(text, "Quartz takes neither L nor # in a list of days")
    return frozenset(rule for item in field.items(text) for rule in _parse_weekday(field, item, quartz))


def _parse_weekday(field: _CronField, item: str, quartz: bool) -> list[WeekDay]:
    if item == "L":
        if quartz:
            return [WeekDay(SATURDAY)]
        raise field.error(item, "L follows a day, as in FRIL for the month's last Friday")
    day, mark, nth = item.partition("#")
    if mark and nth.lstrip("0") not in ("1", "2", "3", "4", "5"):
        raise field.error(item, "a number from 1 to 5 must follow #")
    if mark:
        return [WeekDay((field.value(day) - field.low) % 7, int(nth))]
    if item.endswith("L"):
        return [WeekDay((field.value(item[:-1]) - field.low) % 7, -1)]
    return [WeekDay(value - field.low) for value in field.expand(item, quartz)]
