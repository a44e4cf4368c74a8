"""The trigger for RFC 5545 recurrence rules."""

from bisect import bisect_left, bisect_right
from datetime import datetime, tzinfo
from functools import lru_cache

from onward.triggers import clock, english
from onward.triggers.base import Spec, Trigger
from onward.triggers.clock import DAY, MICRO
from onward.triggers.recurrence.parser import MAX_LENGTH, UNITS, Recurrence, Rule, Stamp, parse
from onward.triggers.recurrence.pattern import RulePattern


def rrule(text: str, tz: str | tzinfo = "UTC", start: datetime | None = None) -> Trigger:
    """Fires by an RFC 5545 rule, on the clock in `tz`. `start` stands for a DTSTART line."""
    if not isinstance(text, str):
        raise TypeError(f"a recurrence rule must be a string, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a recurrence rule must be at most {MAX_LENGTH:,} characters long")
    trigger = _parsed(text, clock.find_zone(tz))
    if start is None:
        return trigger
    if not trigger._floats:
        raise ValueError("the recurrence rule has a DTSTART, so leave out start")
    return _parsed(f"{_start_line(start, trigger.zone)}\n{trigger.spec()['text']}", trigger.zone)


def _start_line(start: datetime, zone: tzinfo) -> str:
    moment = clock.moment_of(clock.micros(start, "start"))
    if start.tzinfo is zone and not start.fold:  # keeps a wall time that a clock change skips
        return f"DTSTART:{start:%Y%m%dT%H%M%S}"
    return f"DTSTART:{moment:%Y%m%dT%H%M%S}Z"


@lru_cache(maxsize=clock.CACHED)
def _parsed(text: str, zone: tzinfo) -> "RRule":
    recurrence = parse(text, zone)
    if len(recurrence.text) > MAX_LENGTH:
        raise ValueError(f"a recurrence rule must be at most {MAX_LENGTH:,} characters, with a line per date")
    return RRule(recurrence, recurrence.start and _Series(recurrence, recurrence.start))


class _Series:
    """The instants of a recurrence that has a start."""

    def __init__(self, recurrence: Recurrence, start: Stamp) -> None:
        self._zone, self._until = recurrence.zone, recurrence.until
        self._count, self._first = recurrence.rule.limit, start.instant
        self.pattern = RulePattern(recurrence.rule, start.wall)
        self._extra = sorted(
            clock.instant_of(self._zone, stamp.wall + start.wall % DAY) if stamp.date_only else stamp.instant
            for stamp in recurrence.extra
        )
        self._left_out = {stamp.instant for stamp in recurrence.left_out if not stamp.date_only}
        self._days_left_out = {stamp.wall // DAY for stamp in recurrence.left_out if stamp.date_only}
        self._tally = (self._first - 1, 0)  # up to this instant there are so many firings

    def next(self, after: int) -> int | None:
        while (firing := self._candidate(after)) is not None:
            day = (firing + clock.offset_at(self._zone, firing)) // DAY if self._days_left_out else None
            if day is not None and day in self._days_left_out:
                after = clock.reaches(self._zone, firing, (day + 1) * DAY) - 1
            elif firing in self._left_out:
                after = firing
            else:
                break
        return firing

    def _candidate(self, after: int) -> int | None:
        firing = self._match(after)
        if firing is not None and not self._within_limits(firing):
            firing = None
        index = bisect_right(self._extra, after)
        if index < len(self._extra) and (firing is None or self._extra[index] < firing):
            return self._extra[index]
        return firing

    def _match(self, after: int) -> int | None:
        pattern, after = self.pattern, max(after, self._first - 1)
        return clock.next_instant(self._zone, pattern.first_from, after, both_passes=pattern.is_interval)

    def _within_limits(self, firing: int) -> bool:
        if self._count is None:
            return self._until is None or firing <= self._until
        reached, used = self._tally
        while reached < firing and used < self._count:
            reached, taken = self._take(reached, self._count - used)
            used += taken
        self._tally = (reached, used)  # one assignment, so any thread's tally is a true one
        return firing <= reached

    def _take(self, after: int, most: int) -> tuple[int, int]:
        """The last and the number of the next firings: a day's at once, unless the clock changes."""
        firing = self._match(after)
        assert firing is not None
        if not clock.steady_until_midnight(self._zone, firing):
            return firing, 1
        day, second = divmod(firing + clock.offset_at(self._zone, firing), DAY)
        times = self.pattern.times_on(day)
        index = bisect_left(times, second)
        taken = min(most, len(times) - index)
        return firing + times[index + taken - 1] - second, taken


class RRule(Trigger):
    def __init__(self, recurrence: Recurrence, series: _Series | None) -> None:
        self._recurrence, self._series, self.zone = recurrence, series, recurrence.zone

    def spec(self) -> Spec:
        return {"kind": "rrule", "text": self._recurrence.text, "tz": str(self.zone)}

    def describe(self) -> str:
        recurrence = self._recurrence
        parts = _describe(self._series.pattern.rule if self._series else _on_the_dot(recurrence.rule))
        if recurrence.start:
            parts.append(f"from {clock.face_of(recurrence.start.wall)}")
        if (until := recurrence.until) is not None:
            parts.append(f"until {clock.face_of(until + clock.offset_at(self.zone, until))}")
        if recurrence.extra:
            parts.append(f"plus {english.counted(len(recurrence.extra), 'listed date')}")
        if recurrence.left_out:
            parts.append(f"without {english.counted(len(recurrence.left_out), 'listed date')}")
        return f"{', '.join(parts)} ({self.zone})"

    @property
    def _floats(self) -> bool:
        return self._series is None

    @property
    def _own_start(self) -> int | None:
        start = self._recurrence.start
        return None if start is None else start.instant * MICRO

    def _spec_without_start(self) -> Spec:
        lines = [line for line in self._recurrence.text.splitlines() if not line.startswith("DTSTART")]
        return {**self.spec(), "text": "\n".join(lines)}

    @property
    def _days_alike(self) -> bool:
        return not (self._recurrence.rule.bysetpos or self._recurrence.extra or self._recurrence.left_out)

    def _pinned(self, origin: int, *, inclusive: bool) -> Trigger:
        if self._series:
            return self
        instant = -(-origin // MICRO) if inclusive else origin // MICRO
        start = Stamp(instant + clock.offset_at(self.zone, instant), instant if inclusive else instant + 1)
        rule = self._recurrence.rule if inclusive else _on_the_dot(self._recurrence.rule)
        return RRule(self._recurrence, _Series(self._recurrence._replace(rule=rule), start))

    def _fires_from_some_origin(self) -> bool:
        loosest = RulePattern(self._recurrence.rule._replace(interval=1), 0)
        return bool(self._recurrence.extra) or loosest.first_from(0) is not None

    def _next(self, after: int) -> int | None:
        assert self._series
        firing = self._series.next(after // MICRO)
        return None if firing is None else firing * MICRO


def _on_the_dot(rule: Rule) -> Rule:
    """With no start chosen, BYHOUR=9 means 09:00:00, whatever the minute at which it was stored."""
    if rule.byhour and not rule.byminute and rule.freq not in ("MINUTELY", "SECONDLY"):
        rule = rule._replace(byminute=(0,))
    if (rule.byhour or rule.byminute) and not rule.bysecond and rule.freq != "SECONDLY":
        rule = rule._replace(bysecond=(0,))
    return rule


def _describe(rule: Rule) -> list[str]:
    parts = [english.each(rule.interval, UNITS[rule.freq])]
    if rule.bymonth:
        parts.append(f"in {english.month_names(rule.bymonth)}")
    for values, template in (
        (rule.byweekno, "in the {} week"),
        (rule.byyearday, "on the {} day of the year"),
        (rule.bymonthday, "on the {} day of the month"),
    ):
        parts += [template.format(english.listed(values, english.ordinal))] if values else []
    plain = [(day + 1) % 7 for day, nth in rule.byday if not nth]
    days = [f"the {english.ordinal(nth)} {english.WEEKDAYS[(day + 1) % 7]}" for day, nth in rule.byday if nth]
    if rule.byday:
        parts.append(f"on {english.joined([english.weekday_names(plain), *days] if plain else days)}")
    if rule.byhour and rule.byminute and rule.bysecond:
        parts.append(english.times_of_day(rule.byhour, rule.byminute, rule.bysecond))
    else:
        for values, unit in ((rule.byhour, "hour"), (rule.byminute, "minute"), (rule.bysecond, "second")):
            if values and (unit, values) != ("second", (0,)):
                parts.append(f"at {unit} {english.listed(values)}")
    if rule.bysetpos:
        parts.append(
            f"only the {english.listed(rule.bysetpos, english.ordinal)} of these each {UNITS[rule.freq]}"
        )
    return [*parts, english.counted(rule.limit, "time")] if rule.limit else parts
