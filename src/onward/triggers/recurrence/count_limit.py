"""Decides whether a match of a recurrence rule is within its COUNT.

An *instant* is seconds since 1970 in UTC, and a *wall* time is the same count on the zone's local clock.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import tzinfo

from onward.triggers import clock
from onward.triggers.clock import DAY
from onward.triggers.recurrence.pattern import RulePattern


class CountLimit:
    """The first `limit` firings of a pattern from the instant `start` on."""

    def __init__(self, pattern: RulePattern, zone: tzinfo, start: int, limit: int) -> None:
        self._pattern, self._zone, self._limit = pattern, zone, limit
        self._counted = (start - 1, 0)  # an instant, and the number of firings up to it
        self._bounded = (start // DAY - 1, 0)  # a day, and at least as many matches as there are before it

    def includes(self, firing: int) -> bool:
        """Returns whether a firing of the pattern is one of them."""
        reached, used = self._counted
        if firing <= reached:
            return True
        count_on_days = self._pattern.new_counter()
        if self._is_far_from_limit(firing, count_on_days):
            return True
        while reached < firing and used < self._limit:
            last, count = self._count_next(reached, firing, count_on_days)
            if used + count > self._limit:
                break
            reached, used = last, used + count
        # Both are set in one assignment, so that other threads always read a pair that belongs together.
        self._counted = (reached, used)
        return firing <= reached

    def _is_far_from_limit(self, firing: int, count_on_days: Callable[[range], int]) -> bool:
        """Returns whether a firing would be within the limit even if each match up to it fired twice.

        That is so for a COUNT that is meant as "for ever", and spares the search for clock changes.
        """
        day, matches = self._bounded
        # The days reach one further at each end, which allows for any zone's offset.
        last_day = min(firing // DAY + 1, clock.LATEST // clock.MICROS_PER_SECOND // DAY)
        while day <= last_day and 2 * matches <= self._limit:
            end = min(clock.next_new_year(day), last_day + 1)
            day, matches = end, matches + count_on_days(range(day, end))
        self._bounded = (day, matches)
        return 2 * matches <= self._limit

    def _count_next(self, after: int, until: int, count_on_days: Callable[[range], int]) -> tuple[int, int]:
        """Counts the firings after `after` as far as `until`, the year's end or a clock change.

        Returns the last instant that it has covered, and the count. Only the first of these firings can be
        affected by a clock change, so the others are counted as wall times.
        """
        pattern, zone = self._pattern, self._zone
        first = clock.next_instant(zone, pattern.first_match_from, after, fire_twice=pattern.is_interval)
        if first is None:  # one search covers only so many years, and `until` lies beyond them
            return after + clock.SEARCH_YEARS * 365 * DAY, 0
        offset = clock.offset_at(zone, first)
        first_day, first_second = divmod(first + offset, DAY)
        end = min(until + 1, clock.next_new_year(first_day) * DAY - offset)
        last = clock.change_before(zone, first, end) - 1
        last_day, last_second = divmod(last + offset, DAY)
        count = 1 + count_on_days(range(first_day, last_day + 1))
        count -= self._count_on_day(first_day, 0, first_second + 1)
        count -= self._count_on_day(last_day, last_second + 1, DAY)
        return last, count

    def _count_on_day(self, day: int, start: int, end: int) -> int:
        """Counts the matches of one day, from the second `start` to just before `end`."""
        if day not in self._pattern.matching_days(range(day, day + 1)):
            return 0
        times = self._pattern.times_on(day)
        return bisect_left(times, end) - bisect_left(times, start)
