"""A trigger with its start, end and exclusions: all that decides when a schedule fires."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice, pairwise

from onward.triggers import clock
from onward.triggers.base import Spec, Trigger
from onward.triggers.calendar_values import as_list
from onward.triggers.calendars import Calendar, calendar_from_spec
from onward.triggers.clock import DAY, MICROS_PER_SECOND, datetime_to_micros, micros_to_datetime
from onward.triggers.cron_expr.trigger import cron
from onward.triggers.interval import every
from onward.triggers.recurrence.trigger import rrule

# The search for a firing that is not excluded jumps from one excluded period to the next. It gives up after
# MAX_JUMPS, or once it has made MIN_JUMPS and passed MAX_EXCLUDED_YEARS. Fifty years contain every pairing
# of a date and a weekday.
MAX_JUMPS = 200_000
MIN_JUMPS = 400
MAX_EXCLUDED_YEARS = 50


def trigger_from_spec(spec: Spec) -> Trigger:
    """Rebuilds the trigger whose `spec()` this is."""
    match spec:
        case {"kind": "cron", "expr": str(expr), "tz": str(tz), "dialect": str(dialect)}:
            return cron(expr, tz, dialect)
        case {"kind": "every", "seconds": int() | float(), "count": int() | None, "tz": str(tz)}:
            return every(spec["seconds"], spec["count"], tz=tz)
        case {"kind": "rrule", "text": str(text), "tz": str(tz)}:
            return rrule(text, tz)
    raise ValueError(f"not a trigger's spec: {spec!r:.200}")


class Timetable:
    """The firings of `trigger` from `start` to `end`, both included, without those that `skip` excludes.

    `every`, and an `rrule` with no start of its own, count from `start`, which can be a firing. Without
    it they count from `anchor`, the time when the schedule was first stored, which cannot.
    """

    def __init__(
        self,
        trigger: Trigger,
        skip: Calendar | Iterable[Calendar] | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
        anchor: datetime | None = None,
    ) -> None:
        if not isinstance(trigger, Trigger):
            raise TypeError(f"trigger must come from cron(), every() or rrule(), not be {trigger!r:.60}")
        calendars = as_list(skip, "skip")
        if not all(isinstance(calendar, Calendar) for calendar in calendars):
            raise TypeError("skip must be a Calendar, or several")
        self.trigger = trigger
        self.skip: tuple[Calendar, ...] = tuple(sorted(set(calendars), key=repr))
        self.start, self.end, self.anchor = _utc(start, "start"), _utc(end, "end"), _utc(anchor, "anchor")
        self._first = clock.EARLIEST if start is None else datetime_to_micros(start, "start")
        self._last = clock.LATEST if end is None else datetime_to_micros(end, "end")
        if self._last < self._first:
            raise ValueError(f"the schedule can never fire: its end ({end}) is before its start ({start})")
        origin = start or anchor
        self._series = (
            trigger._with_origin(datetime_to_micros(origin, "start"), inclusive=bool(start))
            if origin
            else trigger
        )

    def definition(self) -> Spec:
        """Returns what the user declared, as JSON values that stay equal across restarts."""
        return {
            "trigger": self.trigger.spec(),
            "skip": [calendar.spec() for calendar in self.skip],
            "start": self.start and self.start.isoformat(),
            "end": self.end and self.end.isoformat(),
        }

    def spec(self) -> Spec:
        """Returns the definition together with the anchor."""
        return {**self.definition(), "anchor": self.anchor and self.anchor.isoformat()}

    @staticmethod
    def from_spec(spec: Spec | str, anchor: datetime | None = None) -> "Timetable":
        """Reads a `spec()` or `definition()`, or its JSON text. `anchor` replaces the one in it."""
        return _from_json(spec if isinstance(spec, str) else json.dumps(spec), _utc(anchor, "anchor"))

    def anchored(self, anchor: datetime) -> "Timetable":
        """Returns the same timetable with another anchor."""
        return Timetable(self.trigger, self.skip, self.start, self.end, anchor)

    @property
    def begins(self) -> datetime | None:
        """The later of `start` and a recurrence rule's own start, or `None` if there is neither."""
        own_start = self.trigger._own_start
        starts = [self.start, None if own_start is None else micros_to_datetime(own_start)]
        return max((start for start in starts if start is not None), default=None)

    def is_shifted_copy_of(self, other: "Timetable") -> bool:
        """Returns whether the two differ only in when they begin, and in an end that has moved with that."""
        if (self.trigger._spec_without_start(), self.skip) != (
            other.trigger._spec_without_start(),
            other.skip,
        ):
            return False
        if self.end and other.end and self.begins and other.begins and self.end != other.end:
            # The user's code may read the clock once for the start and again for the end, so allow some
            # difference.
            return abs((self.end - other.end) - (self.begins - other.begins)) < timedelta(seconds=2)
        return self.end == other.end

    def describe(self) -> str:
        """Says in plain English when it fires, with its start, end and exclusions."""
        parts = [self.trigger.describe()]
        for word, moment in (("from", self.start), ("until", self.end)):
            if moment:
                parts.append(f"{word} {moment.astimezone(self.trigger.zone):%Y-%m-%d %H:%M:%S %Z}")
        if self.skip:
            parts.append(f"except {'; '.join(calendar.describe() for calendar in self.skip)}")
        return ", ".join(parts)

    def next_after(self, moment: datetime) -> datetime | None:
        """Returns the first firing strictly after `moment`, in UTC, or `None` if there are no more."""
        after = datetime_to_micros(moment, "moment")
        firing = self._next(self._series._with_origin(after, inclusive=False), after, self._last)
        return None if firing is None else micros_to_datetime(firing)

    def between(self, after: datetime, until: datetime | None = None) -> Iterator[datetime]:
        """Yields the firings strictly after `after` and at or before `until`, lazily and in order."""
        low, high = (
            datetime_to_micros(after, "after"),
            self._last if until is None else datetime_to_micros(until, "until"),
        )
        return map(
            micros_to_datetime, self._between(self._series._with_origin(low, inclusive=False), low, high)
        )

    def latest(self, count: int, *, after: datetime, until: datetime) -> list[datetime]:
        """Returns the last `count` of `between(after, until)`, in order, without visiting the others."""
        low, high = datetime_to_micros(after, "after"), datetime_to_micros(until, "until")
        series = self._series._with_origin(low, inclusive=False)
        found: list[int] = []
        # Search backwards through ever wider spans, so that a trigger that fires often needs only the most
        # recent few.
        edges = [edge for power in reversed(range(12)) if (edge := high - MICROS_PER_SECOND * 8**power) > low]
        spans = list(pairwise([low, *edges, high]))
        while spans and (wanted := count - len(found)) > 0:
            low, high = spans.pop()
            firings = list(islice(self._between(series, low, high), wanted + 1))
            if len(firings) <= wanted:
                found = firings + found
            else:  # too many: halve the span, and take the later half first
                middle = (firings[0] + high) // 2
                spans += [(firings[0], middle), (middle, high)]
        return [micros_to_datetime(firing) for firing in found]

    def check(self, after: datetime | None = None) -> None:
        """Raises `ValueError` if there is no firing at all, or none after `after` if that is given."""
        if after is not None:
            fires = self.next_after(after) is not None
        elif self._series._needs_origin:  # refuse it only if no anchor could make it fire
            any_second = every(1, tz=self.trigger.zone)._with_origin(0, inclusive=True)
            fires = (
                self._series._fires_from_some_origin() and self._next(any_second, 0, self._last) is not None
            )
        else:
            fires = self._next(self._series, self._first - 1 if self.start else -1, self._last) is not None
        if not fires:
            raise ValueError(f"the schedule can never fire{' again' if after else ''}: {self.describe()}")

    def _between(self, series: Trigger, after: int, until: int) -> Iterator[int]:
        while (firing := self._next(series, after, min(until, self._last))) is not None:
            yield firing
            after = firing

    def _next(self, series: Trigger, after: int, until: int) -> int | None:
        firing = series._next(max(after, self._first - 1))
        if firing is None or not self.skip:
            return firing if firing is None or firing <= until else None
        give_up = firing + MAX_EXCLUDED_YEARS * 366 * DAY * MICROS_PER_SECOND
        search = _ExclusionSearch(self.skip, series)
        for jumps in range(MAX_JUMPS):
            if firing is None or firing > until or (jumps > MIN_JUMPS and firing > give_up):
                break
            if (resume_at := search.resume_from(firing)) is None:
                return firing
            firing = series._next(resume_at * MICROS_PER_SECOND - 1)
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timetable) and self.spec() == other.spec()

    def __hash__(self) -> int:
        return hash(repr(self.spec()))

    def __repr__(self) -> str:
        return f"<Timetable: {self.describe()}>"


class _ExclusionSearch:
    """The state of one search for a firing that no calendar excludes.

    It remembers each kind of day that it has passed without finding one, and skips later days of that kind.
    """

    def __init__(self, calendars: tuple[Calendar, ...], series: Trigger) -> None:
        self._calendars, self._series = calendars, series
        self._hour: int | None = None
        self._seen: set[tuple[int, ...]] = set()

    def resume_from(self, firing: int) -> int | None:
        """Returns `None` if `firing` is allowed, or else the instant from which to look for the next."""
        zone, instant = self._series.zone, firing // MICROS_PER_SECOND
        offset = clock.offset_at(zone, instant)
        day, second = divmod(instant + offset, DAY)
        when = clock.day_to_date(day)
        if any(calendar._excludes_day(when) for calendar in self._calendars):
            return clock.instant_reaching(zone, instant, (day + 1) * DAY)
        end = max(calendar._excluded_until(when, second) for calendar in self._calendars)
        if end == second:
            return None
        # Checking the kind of day once for each hour is enough.
        if self._series._has_uniform_days and instant // 3600 != self._hour:
            self._hour = instant // 3600
            kind_of_day = (
                second,
                firing % MICROS_PER_SECOND,
                *(calendar._cron_applies(when) for calendar in self._calendars),
            )
            if kind_of_day in self._seen and clock.offset_at(zone, instant - 1) == offset:
                return clock.midnight_or_change(zone, instant)
            if clock.steady_until_midnight(zone, instant):
                self._seen.add(kind_of_day)
        return clock.instant_reaching(zone, instant, day * DAY + end)


def _utc(moment: datetime | None, what: str) -> datetime | None:
    return None if moment is None else micros_to_datetime(datetime_to_micros(moment, what))


@lru_cache(maxsize=clock.CACHE_SIZE)
def _from_json(text: str, anchor: datetime | None) -> Timetable:
    try:
        spec = json.loads(text)
        start, end, own_anchor = (
            datetime.fromisoformat(spec[name]) if spec.get(name) else None
            for name in ("start", "end", "anchor")
        )
        skip = map(calendar_from_spec, spec["skip"])
        return Timetable(trigger_from_spec(spec["trigger"]), skip, start, end, anchor or own_anchor)
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"not a timetable's spec: {text!r:.200}") from error
