"""Finds the wall times that a recurrence rule matches, without walking from its start.

A wall time is seconds since 1970 as a local clock shows them, and a day is counted from 1970 likewise. A
*period* is one unit of the rule's FREQ, such as an hour or a month.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cache, lru_cache, partial
from typing import NamedTuple

from onward.triggers.clock import (
    DAY,
    LAST_YEAR,
    SEARCH_YEARS,
    date_to_day,
    day_to_date,
    month_length,
    next_new_year,
    wall_to_datetime,
)
from onward.triggers.recurrence.parser import Rule

_PERIOD_SECONDS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": DAY}
_LAST_DAY = date_to_day(date(LAST_YEAR, 12, 31))


class _DayFilter(NamedTuple):
    """The parts of a rule that choose days."""

    months: tuple[int, ...]
    monthdays: tuple[int, ...]
    yeardays: tuple[int, ...]
    weeks: tuple[int, ...]
    weekdays: tuple[tuple[int, int], ...]
    wkst: int
    nth_in_month: bool  # whether a numbered weekday counts within the month, not the year


class RulePattern:
    """The wall times that match a rule, both before and after the wall time `origin`.

    What the rule leaves open, such as the time of day, is taken from `origin`.
    """

    def __init__(self, rule: Rule, origin: int) -> None:
        self.rule = rule = _with_defaults(rule, origin)
        self._filter = _DayFilter(
            *(rule.bymonth, rule.bymonthday, rule.byyearday, rule.byweekno, rule.byday, rule.wkst),
            nth_in_month=rule.freq == "MONTHLY" or bool(rule.bymonth),
        )
        self._multi_day = rule.freq not in _PERIOD_SECONDS
        self._unit = unit = _PERIOD_SECONDS.get(rule.freq, DAY)
        self._offsets = _offsets(
            rule.byhour if unit > 3600 else (0,),
            rule.byminute if unit > 60 else (0,),
            rule.bysecond if unit > 1 else (0,),
            () if self._multi_day else rule.bysetpos,
        )
        self._origin = self._period_of(origin // DAY) if self._multi_day else origin - origin % unit
        self._limits = _limits(
            rule.byhour if unit < DAY else (),
            rule.byminute if unit <= 60 else (),
            rule.bysecond if unit == 1 else (),
        )
        self.is_interval = unit < DAY

    def first_match_from(self, wall: int) -> int | None:
        """Returns the first match at or after `wall`, or None if there is none."""
        if not self._offsets:
            return None
        today = wall // DAY
        count = None
        for days in self._years(today, min(today + SEARCH_YEARS * 366, _LAST_DAY)):
            if count is not None and not count(days):
                continue
            for day in self.matching_days(days):
                times = self.times_on(day)
                index = bisect_left(times, wall - day * DAY)
                if index < len(times):
                    return day * DAY + times[index]
            count = count or self.new_counter()  # it passes over years without a match quickly
        return None

    def times_on(self, day: int) -> Sequence[int]:
        """Returns the matching seconds of one of the `matching_days`. There may be none."""
        if not self._multi_day:
            return self._times_at(self._phase(day))
        return self._selected_times_on(day) if self.rule.bysetpos else self._offsets

    def matching_days(self, days: range) -> Iterator[int]:
        """Yields those of `days`, all in one year, that pass the filters and are in one of the periods."""
        new_year, passing = _year_of(self._filter, days.start)
        index = bisect_left(passing, days.start - new_year)
        while index < len(passing) and (day := new_year + passing[index]) < days.stop:
            if (aligned := self._aligned(day)) == day:
                yield day
                index += 1
            else:
                index = bisect_left(passing, aligned - new_year)

    def new_counter(self) -> Callable[[range], int]:
        """Returns a function that counts the matches on a range of days, all in one year.

        It remembers its results, as many years are alike. So use it for one search, and then drop it.
        """
        return partial(self._count, {}, cache(lambda phase: len(self._times_at(phase))))

    def _count(self, known: dict[tuple[int, ...], int], count_at: Callable[[int], int], days: range) -> int:
        new_year, equivalent = _start_and_equivalent_year(day_to_date(days.start).year)
        first, end = days.start - new_year, days.stop - new_year
        place_in_interval = self._periods_to_wait(days.start) if self._multi_day else self._phase(days.start)
        if (key := (equivalent, first, end, place_in_interval)) in known:
            return known[key]
        if self._multi_day:
            known[key] = sum(len(self.times_on(day)) for day in self.matching_days(days))
        else:
            # With an odd INTERVAL no two years are alike, so this avoids a method call for each day.
            passing = _days_of_year(self._filter, equivalent)
            passing = passing[bisect_left(passing, first) : bisect_left(passing, end)]
            at_new_year, step = self._phase(new_year), self._unit * self.rule.interval
            phases = [phase for day in passing if (phase := (at_new_year - day * DAY) % step) < DAY]
            known[key] = sum(map(count_at, phases))
        return known[key]

    def _times_at(self, phase: int) -> Sequence[int]:
        """Returns the matching seconds of a day with this `_phase`."""
        if self._unit == DAY:
            return self._offsets
        return _times_of_short_periods(phase, self._unit * self.rule.interval, self._limits, self._offsets)

    def _phase(self, day: int) -> int:
        """Returns the seconds from this day's midnight to the next period, for periods of a day or less."""
        return (self._origin - day * DAY) % (self._unit * self.rule.interval)

    def _years(self, day: int, last: int) -> Iterator[range]:
        """Yields the days from `day` to `last`, a calendar year at a time, each from its first period."""
        while (day := self._aligned(day)) <= last:
            days = range(day, min(next_new_year(day), last + 1))
            yield days
            day = days.stop

    def _aligned(self, day: int) -> int:
        """Returns the first day from `day` on that INTERVAL does not skip."""
        if not self._multi_day:
            return day + self._phase(day) // DAY
        if self.rule.interval == 1:
            return day
        wait = self._periods_to_wait(day)
        return self._first_day(self._period_of(day) + wait) if wait else day

    def _periods_to_wait(self, day: int) -> int:
        """Returns how many weeks, months or years INTERVAL skips, from the one that this day is in."""
        return (self._origin - self._period_of(day)) % self.rule.interval

    def _period_of(self, day: int) -> int:
        """Returns the number of the week, month or year that a day is in."""
        if self.rule.freq == "WEEKLY":
            return (day + 3 - self.rule.wkst) // 7  # day 0 was a Thursday
        when = day_to_date(day)
        return when.year * 12 + when.month - 1 if self.rule.freq == "MONTHLY" else when.year

    def _first_day(self, period: int) -> int:
        if self.rule.freq == "WEEKLY":
            return period * 7 - 3 + self.rule.wkst
        year, month = divmod(period, 12) if self.rule.freq == "MONTHLY" else (period, 0)
        return date_to_day(date(year, month + 1, 1)) if year <= LAST_YEAR else _LAST_DAY + 1

    def _selected_times_on(self, day: int) -> Sequence[int]:
        period = self._period_of(day)
        bounds = self._first_day(period), self._first_day(period + 1)
        return _select_positions(self._filter, *bounds, self._offsets, self.rule.bysetpos).get(day, ())


def _with_defaults(rule: Rule, origin: int) -> Rule:
    """Fills in the parts that the rule leaves open, from the wall time `origin`."""
    start = wall_to_datetime(origin)
    unit = _PERIOD_SECONDS.get(rule.freq, DAY)
    if not (rule.byday or rule.bymonthday or rule.byyearday or rule.byweekno):
        if rule.freq == "WEEKLY":
            rule = rule._replace(byday=((start.weekday(), 0),))
        elif rule.freq == "MONTHLY":
            rule = rule._replace(bymonthday=(start.day,))
        elif rule.freq == "YEARLY":
            rule = rule._replace(bymonthday=(start.day,), bymonth=rule.bymonth or (start.month,))
    return rule._replace(
        byhour=rule.byhour or ((start.hour,) if unit > 3600 else ()),
        byminute=rule.byminute or ((start.minute,) if unit > 60 else ()),
        bysecond=rule.bysecond or ((start.second,) if unit > 1 else ()),
    )


class _Seconds(array):  # type: ignore[type-arg]  # `array[int]` cannot be evaluated before Python 3.12
    """A compact array of sorted seconds. It never changes, so as a cache key it is compared by identity."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return self is other


def _positions(wanted: tuple[int, ...], size: int) -> list[int]:
    """Converts BYSETPOS numbers to indexes into a sequence of `size` items."""
    return sorted({n - 1 if n > 0 else size + n for n in wanted if abs(n) <= size})


@lru_cache(maxsize=4096)
def _offsets(
    hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...], positions: tuple[int, ...]
) -> _Seconds:
    """Returns the matching seconds within a day, or within a shorter period."""
    times = [h * 3600 + m * 60 + s for h in hours for m in minutes for s in seconds]
    return _Seconds("i", [times[i] for i in _positions(positions, len(times))] if positions else times)


@lru_cache(maxsize=4096)  # so that rules share their sets
def _limits(*limits: tuple[int, ...]) -> tuple[frozenset[int], ...]:
    """Returns the hours, minutes and seconds at which a period may start, or nothing if any will do."""
    return tuple(frozenset(limit or range(60)) for limit in limits) if any(limits) else ()


@lru_cache(maxsize=16384)
def _times_of_short_periods(
    phase: int, step: int, limits: tuple[frozenset[int], ...], offsets: _Seconds
) -> Sequence[int]:
    """Returns the matching seconds of a day whose periods start at `phase` and then every `step`."""
    if not limits and len(offsets) == 1:
        return range(phase + offsets[0], DAY, step)
    starts: Sequence[int] = range(phase, DAY, step)
    if limits:
        hours, minutes, seconds = limits
        starts = [
            start
            for start in starts
            if start // 3600 in hours and start // 60 % 60 in minutes and start % 60 in seconds
        ]
    return _Seconds("i", (start + offset for start in starts for offset in offsets))


@lru_cache(maxsize=16384)
def _select_positions(
    wanted: _DayFilter, first: int, end: int, times: _Seconds, positions: tuple[int, ...]
) -> dict[int, list[int]]:
    """Returns the times that BYSETPOS picks from the period of the days `first` to `end`, by day."""
    years = dict(_year_of(wanted, day) for day in (first, end - 1))
    days = [
        new_year + day
        for new_year, days in years.items()
        for day in days[bisect_left(days, first - new_year) : bisect_left(days, end - new_year)]
    ]
    chosen: dict[int, list[int]] = {}
    for position in _positions(positions, len(days) * len(times)):
        chosen.setdefault(days[position // len(times)], []).append(times[position % len(times)])
    return chosen


def _year_of(wanted: _DayFilter, day: int) -> tuple[int, Sequence[int]]:
    """Returns the first day of the year that `day` is in, and that year's matching days counted from it."""
    new_year, equivalent = _start_and_equivalent_year(day_to_date(day).year)
    return new_year, _days_of_year(wanted, equivalent)


@cache
def _start_and_equivalent_year(year: int) -> tuple[int, int]:
    """Returns a year's first day, and a year with the same weekdays and week numbers.

    Equivalent years share their cached results.
    """

    def shape(of: int) -> tuple[int, int, int]:
        return date(of, 1, 1).weekday(), month_length(of, 2), month_length(of - 1, 2)

    own = shape(year)
    return date_to_day(date(year, 1, 1)), next(
        equivalent for equivalent in range(2001, 2029) if shape(equivalent) == own
    )


@lru_cache(maxsize=16384)
def _days_of_year(wanted: _DayFilter, year: int) -> Sequence[int]:
    """Returns the days of a year that pass the filter, where 1 January is 0."""
    if not any((wanted.months, wanted.monthdays, wanted.yeardays, wanted.weeks, wanted.weekdays)):
        return range(_year_length(year))
    from dateutil import rrule

    one_year = rrule.rrule(
        rrule.YEARLY,
        dtstart=date(year, 1, 1),
        interval=10_000,  # ends it after one year; `until` does not, if nothing matches
        wkst=wanted.wkst,
        bymonth=wanted.months or None,
        bymonthday=wanted.monthdays or None,
        byyearday=wanted.yeardays or None,
        byweekno=wanted.weeks or None,
        byweekday=range(7),
    )
    # Check the weekdays here: dateutil intersects plain and numbered ones, where the RFC unites them.
    return array("H", (when.timetuple().tm_yday - 1 for when in one_year if _on_weekday(wanted, when)))


def _year_length(year: int) -> int:
    return 337 + month_length(year, 2)  # the other eleven months have 337 days


def _on_weekday(wanted: _DayFilter, when: date) -> bool:
    if wanted.nth_in_month:
        day, length = when.day, month_length(when.year, when.month)
    else:
        day, length = when.timetuple().tm_yday, _year_length(when.year)
    counts = (0, (day + 6) // 7, -1 - (length - day) // 7)
    return not wanted.weekdays or any((when.weekday(), nth) in wanted.weekdays for nth in counts)
