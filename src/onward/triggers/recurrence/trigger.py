"""The trigger for RFC 5545 recurrence rules.

An *instant* is seconds since 1970 in UTC, and a *wall* time is the same count on the zone's local clock.
"""

from bisect import bisect_right
from datetime import datetime, tzinfo
from functools import lru_cache

from onward.triggers import clock, english
from onward.triggers.base import Spec, Trigger
from onward.triggers.clock import DAY, MICROS_PER_SECOND
from onward.triggers.recurrence.count_limit import CountLimit
from onward.triggers.recurrence.description import describe_rule
from onward.triggers.recurrence.parser import MAX_LENGTH, Recurrence, Rule, RuleTime, parse
from onward.triggers.recurrence.pattern import RulePattern
from onward.triggers.zones import find_zone


def rrule(text: str, tz: str | tzinfo = "UTC", start: datetime | None = None) -> Trigger:
    """Returns a trigger that fires by an RFC 5545 rule, on the clock in `tz`.

    `start` stands for a DTSTART line.
    """
    if not isinstance(text, str):
        raise TypeError(f"a recurrence rule must be a string, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a recurrence rule must be at most {MAX_LENGTH:,} characters long")
    trigger = _parsed(text, find_zone(tz))
    if start is None:
        return trigger
    if not trigger._needs_origin:
        raise ValueError("the recurrence rule has a DTSTART, so leave out start")
    return _parsed(f"{_start_line(start, trigger.zone)}\n{trigger.spec()['text']}", trigger.zone)


def _start_line(start: datetime, zone: tzinfo) -> str:
    moment = clock.micros_to_datetime(clock.datetime_to_micros(start, "start"))
    if start.tzinfo is zone and not start.fold:  # keeps a wall time that a clock change skips
        return f"DTSTART:{start:%Y%m%dT%H%M%S}"
    return f"DTSTART:{moment:%Y%m%dT%H%M%S}Z"


@lru_cache(maxsize=clock.CACHE_SIZE)
def _parsed(text: str, zone: tzinfo) -> "RecurrenceTrigger":
    recurrence = parse(text, zone)
    if len(recurrence.text) > MAX_LENGTH:
        raise ValueError(f"a recurrence rule must be at most {MAX_LENGTH:,} characters, with a line per date")
    return RecurrenceTrigger(recurrence, recurrence.start and _Series(recurrence, recurrence.start))


class _Series:
    """The instants of a recurrence that has a start."""

    def __init__(self, recurrence: Recurrence, start: RuleTime) -> None:
        self._zone, self._first, self._until = recurrence.zone, start.instant, recurrence.until
        self.pattern = RulePattern(recurrence.rule, start.wall)
        count = recurrence.rule.limit
        self._count = None if count is None else CountLimit(self.pattern, self._zone, self._first, count)
        self._excluded = {listed.instant for listed in recurrence.excluded if not listed.date_only}
        self._excluded_days = {listed.wall // DAY for listed in recurrence.excluded if listed.date_only}
        extra = (
            clock.wall_to_instant(self._zone, listed.wall + start.wall % DAY)
            if listed.date_only
            else listed.instant
            for listed in recurrence.extra
        )
        self._extra = sorted(instant for instant in extra if self._excluded_until(instant) is None)

    def next(self, after: int) -> int | None:
        """Returns the first match of the rule or RDATE after the instant `after` that no EXDATE excludes."""
        firing = self._match(after)
        while firing is not None and (excluded_until := self._excluded_until(firing)) is not None:
            firing = self._match(excluded_until)
        if firing is not None and not self._within_limits(firing):
            firing = None
        index = bisect_right(self._extra, after)
        if index < len(self._extra) and (firing is None or self._extra[index] < firing):
            return self._extra[index]
        return firing

    def _excluded_until(self, firing: int) -> int | None:
        """Returns the last instant of the EXDATE that covers a firing, or None if there is none."""
        if self._excluded_days:
            day = (firing + clock.offset_at(self._zone, firing)) // DAY
            if day in self._excluded_days:
                return clock.instant_reaching(self._zone, firing, (day + 1) * DAY) - 1
        return firing if firing in self._excluded else None

    def _match(self, after: int) -> int | None:
        pattern, after = self.pattern, max(after, self._first - 1)
        return clock.next_instant(self._zone, pattern.first_match_from, after, fire_twice=pattern.is_interval)

    def _within_limits(self, firing: int) -> bool:
        """Returns whether a match of the rule is within its COUNT or UNTIL."""
        if self._count is not None:
            return self._count.includes(firing)
        return self._until is None or firing <= self._until


class RecurrenceTrigger(Trigger):
    """The trigger that `rrule` makes. It has no `series` until it has a start."""

    def __init__(self, recurrence: Recurrence, series: _Series | None) -> None:
        self._recurrence, self._series, self.zone = recurrence, series, recurrence.zone

    def spec(self) -> Spec:
        """Returns its normalised text and its zone as JSON values."""
        return {"kind": "rrule", "text": self._recurrence.text, "tz": str(self.zone)}

    def describe(self) -> str:
        """Describes the rule with its start, end and listed dates, followed by the zone."""
        recurrence = self._recurrence
        parts = describe_rule(
            self._series.pattern.rule if self._series else _zero_unset_time(recurrence.rule)
        )
        if recurrence.start:
            parts.append(f"from {clock.wall_to_datetime(recurrence.start.wall)}")
        if (until := recurrence.until) is not None:
            parts.append(f"until {clock.wall_to_datetime(until + clock.offset_at(self.zone, until))}")
        if recurrence.extra:
            parts.append(f"plus {english.count_with_unit(len(recurrence.extra), 'listed date')}")
        if recurrence.excluded:
            parts.append(f"without {english.count_with_unit(len(recurrence.excluded), 'listed date')}")
        return f"{', '.join(parts)} ({self.zone})"

    @property
    def _needs_origin(self) -> bool:
        return self._series is None

    @property
    def _own_start(self) -> int | None:
        start = self._recurrence.start
        return None if start is None else start.instant * MICROS_PER_SECOND

    def _spec_without_start(self) -> Spec:
        lines = [line for line in self._recurrence.text.splitlines() if not line.startswith("DTSTART")]
        return {**self.spec(), "text": "\n".join(lines)}

    @property
    def _has_uniform_days(self) -> bool:
        return not (self._recurrence.rule.bysetpos or self._recurrence.extra or self._recurrence.excluded)

    def _with_origin(self, origin: int, *, inclusive: bool) -> Trigger:
        if self._series:
            return self
        instant = (
            -(-origin // MICROS_PER_SECOND) if inclusive else origin // MICROS_PER_SECOND
        )  # rounded up, or down
        start = RuleTime(instant + clock.offset_at(self.zone, instant), instant if inclusive else instant + 1)
        rule = self._recurrence.rule if inclusive else _zero_unset_time(self._recurrence.rule)
        return RecurrenceTrigger(self._recurrence, _Series(self._recurrence._replace(rule=rule), start))

    def _fires_from_some_origin(self) -> bool:
        loosest = RulePattern(self._recurrence.rule._replace(interval=1), 0)
        return bool(self._recurrence.extra) or loosest.first_match_from(0) is not None

    def _next(self, after: int) -> int | None:
        assert self._series
        firing = self._series.next(after // MICROS_PER_SECOND)
        return None if firing is None else firing * MICROS_PER_SECOND


def _zero_unset_time(rule: Rule) -> Rule:
    """Sets to zero the minutes and seconds that a rule without a start leaves open.

    BYHOUR=9 then means 09:00:00, whatever the minute at which the schedule was stored.
    """
    if rule.byhour and not rule.byminute and rule.freq not in ("MINUTELY", "SECONDLY"):
        rule = rule._replace(byminute=(0,))
    if (rule.byhour or rule.byminute) and not rule.bysecond and rule.freq != "SECONDLY":
        rule = rule._replace(bysecond=(0,))
    return rule
