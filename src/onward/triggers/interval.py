"""The trigger that fires at a fixed interval."""

from dataclasses import dataclass, replace
from datetime import timedelta, tzinfo

from onward.model.durations import Duration, seconds
from onward.triggers import english
from onward.triggers.base import Spec, Trigger
from onward.triggers.clock import DAY, MICROS_PER_SECOND
from onward.triggers.zones import find_zone


def every(interval: Duration, count: int | None = None, *, tz: str | tzinfo = "UTC") -> Trigger:
    """Returns a trigger that fires each `interval` of elapsed time, `count` times at most.

    Only calendars use `tz`.
    """
    length = seconds(interval, "interval", positive=True)
    if length < 0.001:
        raise ValueError(f"interval must be at least a millisecond, not {length:g} s")
    if count is not None and (isinstance(count, bool) or not isinstance(count, int)):
        raise TypeError(f"count must be a whole number, not {type(count).__name__}")
    if count is not None and not 1 <= count < 2**53:
        raise ValueError("count must be at least 1 and less than 2**53, or None for no limit")
    return IntervalTrigger(timedelta(seconds=length) // timedelta.resolution, count, find_zone(tz))


@dataclass(eq=False, repr=False)
class IntervalTrigger(Trigger):
    """The trigger that `every` makes."""

    _step: int  # the interval, in microseconds
    _count: int | None
    zone: tzinfo
    _first: int | None = None  # its first firing, once it has an origin

    def describe(self) -> str:
        """Says how long the interval is and, if it is limited, how many times it fires."""
        rest, parts = self._step, []
        for unit, size in (("day", DAY), ("hour", 3600), ("minute", 60)):
            number, rest = divmod(rest, size * MICROS_PER_SECOND)
            parts += [english.count_with_unit(number, unit)] if number else []
        if rest:
            parts.append(
                "1 second" if rest == MICROS_PER_SECOND else f"{rest / MICROS_PER_SECOND:.8g} seconds"
            )
        text = f"every {parts[0].removeprefix('1 ') if len(parts) == 1 else english.join_words(parts)}"
        return f"{text}, {english.count_with_unit(self._count, 'time')}" if self._count else text

    def spec(self) -> Spec:
        """Returns its interval, count and zone as JSON values."""
        return {
            "kind": "every",
            "seconds": self._step / MICROS_PER_SECOND,
            "count": self._count,
            "tz": str(self.zone),
        }

    @property
    def _needs_origin(self) -> bool:
        return self._first is None

    def _with_origin(self, origin: int, *, inclusive: bool) -> Trigger:
        return (
            replace(self, _first=origin if inclusive else origin + self._step) if self._needs_origin else self
        )

    def _next(self, after: int) -> int | None:
        assert self._first is not None
        index = max(0, (after - self._first) // self._step + 1)
        return None if self._count and index >= self._count else self._first + index * self._step
