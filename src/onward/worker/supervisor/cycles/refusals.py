"""Remembers the work that the database keeps refusing, so that a stalled worker can say why."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from onward.model.errors import OnwardError
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.supervisor.database_calls import OUTAGES

FORGET_AFTER = 60.0  # work that has not been refused for this long is no longer due, or another worker did it


class _Refusal(NamedTuple):
    first_at: float
    last_at: float
    problem: str


class Refusals:
    """The unbroken run of failures of each activity, such as "firing timers"."""

    def __init__(self, log: WorkerLog, clock: Clock) -> None:
        self._log, self._clock = log, clock
        self._by_activity: dict[str, _Refusal] = {}

    def note(self, activity: str, error: OnwardError) -> None:
        """Notes and logs a failure."""
        now, earlier = self._clock.now(), self._recent().get(activity)
        self._by_activity[activity] = _Refusal(
            earlier.first_at if earlier else now, now, f"{activity} keeps failing: {error}"
        )
        self._log.write_once("error", f"{activity} failed: {error}")

    def clear(self, activity: str) -> None:
        """Notes that an activity has worked, or has nothing left to do."""
        self._by_activity.pop(activity, None)

    @contextmanager
    def noting(self, activity: str) -> Iterator[None]:
        """Notes how a block goes. It swallows any error but an outage."""
        try:
            yield
        except OUTAGES:
            raise
        except OnwardError as error:
            self.note(activity, error)
        else:
            self.clear(activity)

    def lasting(self, seconds: float) -> str | None:
        """Describes an activity whose failures span more than `seconds`, if there is one."""
        refusals = self._recent().values()
        return next((each.problem for each in refusals if each.last_at - each.first_at > seconds), None)

    def _recent(self) -> dict[str, _Refusal]:
        since = self._clock.now() - FORGET_AFTER
        self._by_activity = {name: each for name, each in self._by_activity.items() if each.last_at > since}
        return self._by_activity
