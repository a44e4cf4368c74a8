"""Calendars, which name the times at which a schedule does not fire."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, time
from functools import lru_cache

from onward.triggers import calendar_values, english, public_holidays
from onward.triggers.base import Spec
from onward.triggers.clock import CACHE_SIZE, month_length
from onward.triggers.cron_expr.parser import parse

_HourRange = str | int | Sequence[str | int | time]


class Calendar:
    """A set of times to skip: every time that any one argument matches, in the trigger's zone.

    `country` and `subdivision` name public holidays. `dates` are single days, `annual` the same days each
    year (`"12-24"`), `monthdays` numbers (-1 is the last), `weekdays` names, and `hours` ranges within each
    day (`"22:00-06:00"`). `cron` is an expression, read in `dialect`.
    """

    def __init__(
        self,
        *,
        country: str | None = None,
        subdivision: str | None = None,
        dates: Iterable[date | str] | date | None = None,
        annual: Iterable[str | tuple[int, int] | date] | tuple[int, int] | None = None,
        monthdays: Iterable[int] | int | None = None,
        weekdays: Iterable[str] | None = None,
        hours: Iterable[_HourRange] | _HourRange | None = None,
        cron: str | None = None,
        dialect: str | None = None,
    ) -> None:
        if not isinstance(country, str | None) or not isinstance(subdivision, str | None):
            raise TypeError(
                "country and subdivision must be strings; for several, give skip several calendars"
            )
        if country is None and subdivision is not None:
            raise ValueError("subdivision needs a country, as in Calendar(country='DE', subdivision='BY')")
        self._region = None if country is None else public_holidays.region(country, subdivision)
        self._dates = calendar_values.parse_dates(dates)
        self._annual = calendar_values.parse_annual(annual)
        self._monthdays = calendar_values.parse_monthdays(monthdays)
        self._weekdays = calendar_values.parse_weekdays(weekdays)
        self._hours = calendar_values.parse_hours(hours)
        self._cron = None if cron is None else parse(cron, dialect)
        if self._cron and not self._cron.has_seconds:
            self._cron = replace(self._cron, seconds=tuple(range(60)))

    def spec(self) -> Spec:
        """Returns its definition as JSON values, equal for equal definitions.

        `calendar_from_spec` reads it.
        """
        country, subdivision = self._region or (None, None)
        spec = {
            "country": country,
            "subdivision": subdivision,
            "dates": [day.isoformat() for day in sorted(self._dates)],
            "annual": [f"{month:02}-{day:02}" for month, day in sorted(self._annual)],
            "monthdays": sorted(self._monthdays),
            "weekdays": [english.WEEKDAYS[day][:3].lower() for day in sorted(self._weekdays)],
            "hours": ["-".join(map(english.clock_time, hour_range)) for hour_range in self._hours],
            "cron": self._cron and self._cron.text,
            "dialect": self._cron and self._cron.dialect,
        }
        return {name: value for name, value in spec.items() if value}

    def describe(self) -> str:
        """Says in plain English what it excludes."""
        parts = [f"public holidays in {'-'.join(filter(None, self._region))}"] if self._region else []
        dates = [day.isoformat() for day in sorted(self._dates)]
        parts += dates if len(dates) <= 5 else [f"{len(dates)} dates from {dates[0]} to {dates[-1]}"]
        parts += [f"every {day} {english.MONTHS[month - 1]}" for month, day in sorted(self._annual)]
        if self._monthdays:
            parts.append(f"the {english.list_numbers(self._monthdays, english.ordinal)} day of the month")
        if self._weekdays:
            parts.append(english.weekday_names(self._weekdays))
        parts += [" to ".join(map(english.clock_time, hour_range)) for hour_range in self._hours]
        if self._cron:
            parts.append(self._cron.describe())
        return "; ".join(parts) or "nothing"

    # The next three methods are for `Timetable`.

    def _excludes_day(self, when: date) -> bool:
        """Returns whether the whole of this day is excluded."""
        if when.isoweekday() % 7 in self._weekdays or when in self._dates or when.day in self._monthdays:
            return True
        if self._monthdays and when.day - month_length(when.year, when.month) - 1 in self._monthdays:
            return True
        holidays = public_holidays.holidays_in(*self._region, when.year) if self._region else ()
        return (when.month, when.day) in self._annual or (when.month, when.day) in holidays

    def _cron_applies(self, when: date) -> bool:
        return self._cron is not None and self._cron.matches_day(when)

    def _excluded_until(self, when: date, second: int) -> int:
        """Returns a second of the day up to which all times from `second` on are excluded.

        That is `second` itself if it is not excluded.
        """
        for start, end in self._hours:
            if start <= second < end:
                return end
        if self._cron and self._cron.matches_day(when):
            return self._cron.matches_until(second)
        return second

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calendar) and self.spec() == other.spec()

    def __hash__(self) -> int:
        return hash(repr(self.spec()))

    def __repr__(self) -> str:
        return f"Calendar({', '.join(f'{name}={value!r}' for name, value in self.spec().items())})"


def calendar_from_spec(spec: Spec) -> Calendar:
    """Rebuilds the calendar whose `spec()` this is."""
    return _from_json(json.dumps(spec))


@lru_cache(maxsize=CACHE_SIZE)
def _from_json(text: str) -> Calendar:
    try:
        return Calendar(**json.loads(text))
    except TypeError as error:
        raise ValueError(f"not a calendar's spec: {error}") from error
