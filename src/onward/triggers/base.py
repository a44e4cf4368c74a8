"""What every trigger can do."""

from abc import ABC, abstractmethod
from datetime import datetime, tzinfo
from typing import Any

from onward.triggers.clock import LATEST, micros, moment_of

Spec = dict[str, Any]


class Trigger(ABC):
    """A series of firing times. Make one with `cron`, `every` or `rrule`; it never changes."""

    zone: tzinfo
    """The zone of its wall times and of its calendars. `str(zone)` is the name."""

    def next_after(self, moment: datetime) -> datetime | None:
        """The first firing strictly after `moment`, in UTC, or `None` if there are no more."""
        after = micros(moment, "moment")
        firing = self._pinned(after, inclusive=False)._next(after)
        return None if firing is None or firing > LATEST else moment_of(firing)

    @abstractmethod
    def describe(self) -> str:
        """When it fires, in plain English."""

    @abstractmethod
    def spec(self) -> Spec:
        """Its definition as JSON values, equal for equal definitions. `trigger_from_spec` reads it."""

    # The rest serves `Timetable`, in microseconds since 1970.

    @abstractmethod
    def _next(self, after: int) -> int | None:
        """The next firing of a trigger that does not float."""

    @property
    def _floats(self) -> bool:
        """Whether its firings count from an origin that it has yet to be given."""
        return False

    def _pinned(self, origin: int, *, inclusive: bool) -> "Trigger":
        """Itself, counting from `origin` if it floats. `inclusive`: the origin can be a firing."""
        return self

    @property
    def _own_start(self) -> int | None:
        """The start that is part of its definition, if there is one."""
        return None

    def _spec_without_start(self) -> Spec:
        return self.spec()

    def _fires_from_some_origin(self) -> bool:
        return True

    @property
    def _days_alike(self) -> bool:
        """Whether a firing's time of day settles the rest of that day's firings."""
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trigger) and self.spec() == other.spec()

    def __hash__(self) -> int:
        return hash(repr(self.spec()))

    def __repr__(self) -> str:
        return f"<Trigger: {self.describe()}>"
