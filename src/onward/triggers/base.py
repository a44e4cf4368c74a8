"""The base class of triggers."""

from abc import ABC, abstractmethod
from datetime import datetime, tzinfo
from typing import Any

from onward.triggers.clock import LATEST, datetime_to_micros, micros_to_datetime

Spec = dict[str, Any]


class Trigger(ABC):
    """A series of firing times. Make one with `cron`, `every` or `rrule`; it never changes."""

    zone: tzinfo
    """The zone of its wall times and of its calendars. `str(zone)` is the name."""

    def next_after(self, moment: datetime) -> datetime | None:
        """Returns the first firing strictly after `moment`, in UTC, or `None` if there are no more."""
        after = datetime_to_micros(moment, "moment")
        firing = self._with_origin(after, inclusive=False)._next(after)
        return None if firing is None or firing > LATEST else micros_to_datetime(firing)

    @abstractmethod
    def describe(self) -> str:
        """Says in plain English when it fires."""

    @abstractmethod
    def spec(self) -> Spec:
        """Returns its definition as JSON values, equal for equal definitions.

        `trigger_from_spec` reads it.
        """

    # The methods below are for `Timetable`, and their times are microseconds since 1970. Some triggers,
    # such as `every`, count their firings from an *origin*, which the timetable gives them.

    @abstractmethod
    def _next(self, after: int) -> int | None:
        """Returns the first firing after `after`. A trigger that needs an origin must have been given one."""

    @property
    def _needs_origin(self) -> bool:
        """Whether its firings count from an origin that it has yet to be given."""
        return False

    def _with_origin(self, origin: int, *, inclusive: bool) -> "Trigger":
        """Returns the trigger counting from `origin`, or unchanged if it needs no origin.

        `inclusive` says whether the origin itself can be a firing.
        """
        return self

    @property
    def _own_start(self) -> int | None:
        """The start that is part of its definition, if there is one."""
        return None

    def _spec_without_start(self) -> Spec:
        """Returns `spec()` without the start that is part of its definition."""
        return self.spec()

    def _fires_from_some_origin(self) -> bool:
        """Returns whether there is any origin from which it would ever fire."""
        return True

    @property
    def _has_uniform_days(self) -> bool:
        """Whether the time of day of one firing determines the rest of that day's firings."""
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trigger) and self.spec() == other.spec()

    def __hash__(self) -> int:
        return hash(repr(self.spec()))

    def __repr__(self) -> str:
        return f"<Trigger: {self.describe()}>"
