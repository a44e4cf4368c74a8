"""Finds the wall times that a parsed cron expression matches.

A wall time is seconds since 1970 as a local clock shows them. Time zones play no part here.
"""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from onward.triggers import english
from onward.triggers.clock import DAY, LAST_YEAR, SEARCH_YEARS, date_to_day, day_to_date, month_length

SUNDAY, SATURDAY = 0, 6


class MonthDay(NamedTuple):
    """A day of the month: `15`, `15W`, `L-2`, `L-2W` or `LW-2`."""

    number: int  # negative from the end, where -1 is the last day
    nearest_weekday: bool = False
    days_earlier: int = 0
    # Whether it may lie one day past the month's end: Quartz moves a Saturday "31 April" to Friday the
    # 30th.
    overhang: bool = False

    def find(self, first_weekday: int, length: int, may_overhang: bool) -> int | None:
        """Returns the day that it means in a month of `length` days, or None if there is none."""
        day = self.number if self.number > 0 else length + 1 + self.number
        if not 1 <= day <= (length + 1 if self.overhang and may_overhang else length):
            return None
        weekday = (first_weekday + day - 1) % 7
        if self.nearest_weekday and weekday == SATURDAY:
            day += 2 if day == 1 else -1
        elif self.nearest_weekday and weekday == SUNDAY:
            day += -2 if day == length else 1
        return max(1, day - self.days_earlier) if day <= length else None

    def describe(self) -> str:
        """Names the day in plain English."""
        text = f"the {english.ordinal(self.number)}{' day' if self.number < 0 else ''}"
        if self.nearest_weekday:
            text = "the last weekday" if self.number == -1 else f"the weekday nearest {text}"
        if self.days_earlier:
            return f"the day {english.count_with_unit(self.days_earlier, 'day')} before {text}"
        return text


class WeekDay(NamedTuple):
    """A day of the week: `FRI`, `FRI#3` or `FRIL`."""

    weekday: int  # Sunday is 0
    nth: int = 0  # 0 is each, -1 the last

    def find(self, first_weekday: int, length: int) -> range:
        """Returns the days that it means in a month of `length` days that starts on `first_weekday`."""
        days = range(1 + (self.weekday - first_weekday) % 7, length + 1, 7)
        if self.nth == 0:
            return days
        return days[-1:] if self.nth == -1 else days[self.nth - 1 : self.nth]

    def describe(self) -> str:
        """Names a numbered weekday in plain English: `the 3rd Friday`."""
        return f"the {english.ordinal(self.nth)} {english.WEEKDAYS[self.weekday]}"


@lru_cache(maxsize=16384)
def _matching_days(
    monthdays: frozenset[MonthDay],
    weekdays: frozenset[WeekDay],
    first_weekday: int,
    length: int,
    may_overhang: bool,
) -> tuple[int, ...]:
    if not monthdays and not weekdays:
        return tuple(range(1, length + 1))
    days = {day for rule in monthdays if (day := rule.find(first_weekday, length, may_overhang))}
    return tuple(sorted(days.union(*(rule.find(first_weekday, length) for rule in weekdays))))


@dataclass(frozen=True, slots=True)
class CronPattern:
    """A parsed cron expression: the values that each field matches, in ascending order."""

    text: str
    dialect: str
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    monthdays: frozenset[MonthDay]  # empty when the field is not set, as are the weekdays and years
    months: tuple[int, ...]
    weekdays: frozenset[WeekDay]
    years: tuple[int, ...]
    has_seconds: bool
    # Whether its time of day has a wildcard, range or step. It then fires in both occurrences of an hour
    # that a clock change repeats.
    is_interval: bool

    def first_match_from(self, wall: int) -> int | None:
        """Returns the first match at or after `wall`, or None if there is none."""
        today, second = divmod(wall, DAY)
        later_today = self._time_from(second)
        day = self._day_from(today + 1 if later_today is None else today)
        if day is None:
            return None
        if day == today and later_today is not None:
            return day * DAY + later_today
        return day * DAY + self.hours[0] * 3600 + self.minutes[0] * 60 + self.seconds[0]

    def matches_day(self, when: date) -> bool:
        """Returns whether the day, month and year fields match this date."""
        if when.month not in self.months or (self.years and when.year not in self.years):
            return False
        return when.day in self._days_in(when.year, when.month)

    def matches_until(self, second: int) -> int:
        """Returns a second of the day up to which all times from `second` on match.

        That is `second` itself if it does not match.
        """
        fields = (
            (self.seconds, second % 60, 1, 60),
            (self.minutes, second // 60 % 60, 60, 60),
            (self.hours, second // 3600, 3600, 24),
        )
        if any(value not in values for values, value, _, _ in fields):
            return second
        for values, value, unit, size in fields:
            if len(values) < size:
                end = next(later for later in range(value, size + 1) if later not in values)
                return second - second % unit + (end - value) * unit
        return DAY

    def _time_from(self, second: int) -> int | None:
        """Returns the first matching second of a day at or after `second`."""
        now_hour, now_minute = divmod(second // 60, 60)
        for hour in self.hours[bisect_left(self.hours, now_hour) :]:
            from_minute = now_minute if hour == now_hour else 0
            for minute in self.minutes[bisect_left(self.minutes, from_minute) :]:
                base = hour * 3600 + minute * 60
                index = bisect_left(self.seconds, second - base)
                if index < len(self.seconds):
                    return base + self.seconds[index]
        return None

    def _day_from(self, day: int) -> int | None:
        """Returns the first matching day at or after `day`, both in days since 1970."""
        start = day_to_date(day)
        years = self.years or range(start.year, min(start.year + SEARCH_YEARS, LAST_YEAR) + 1)
        for year in years[bisect_left(years, start.year) :]:
            from_month = start.month if year == start.year else 1
            for month in self.months[bisect_left(self.months, from_month) :]:
                days = self._days_in(year, month)
                index = bisect_left(days, start.day) if (year, month) == (start.year, start.month) else 0
                if index < len(days):
                    return date_to_day(date(year, month, days[index]))
        return None

    def _days_in(self, year: int, month: int) -> tuple[int, ...]:
        first_weekday = date(year, month, 1).isoweekday() % 7
        # After firing on 29 or 30 January, Quartz looks for the same day of February, and if there is none
        # it lands in March. After a 31st it is on the 1st of the next month, and so does search that.
        may_overhang = not (month == 2 and 1 in self.months)
        length = month_length(year, month)
        return _matching_days(self.monthdays, self.weekdays, first_weekday, length, may_overhang)

    def describe(self) -> str:
        """Describes the expression in plain English."""
        times = english.times_of_day(self.hours, self.minutes, self.seconds)
        days = [text for text in (self._describe_monthdays(), self._describe_weekdays()) if text]
        parts = [times]
        if days:
            parts.append(" and also ".join(f"on {text}" for text in days))
        elif times.startswith("at") and times[3].isdigit():
            parts.append("every day")
        if len(self.months) < 12:
            parts.append(f"in {english.month_names(self.months)}")
        if len(self.years) > 4 and (step := english.common_step(self.years)):
            parts.append(f"{english.every_n(step, 'year')} from {self.years[0]} to {self.years[-1]}")
        elif self.years:
            parts.append(f"in {english.list_numbers(self.years)}")
        return ", ".join(parts)

    def _describe_monthdays(self) -> str:
        plain = {rule for rule in self.monthdays if rule.number > 0 and not rule.nearest_weekday}
        parts = (
            [f"the {english.list_numbers((rule.number for rule in plain), english.ordinal)}"] if plain else []
        )
        parts += [rule.describe() for rule in sorted(self.monthdays - plain)]
        return f"{english.join_words(parts)} of the month" if parts else ""

    def _describe_weekdays(self) -> str:
        plain = [rule.weekday for rule in self.weekdays if not rule.nth]
        parts = [english.weekday_names(plain)] if plain else []
        parts += [f"{rule.describe()} of the month" for rule in sorted(self.weekdays) if rule.nth]
        return english.join_words(parts) if parts else ""
