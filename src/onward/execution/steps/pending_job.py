"""The handle that `ctx.spawn` returns for a child that waits to share a transaction."""

from typing import Any

from onward.execution.attempt_state import AttemptState
from onward.execution.replay.spawned_jobs import PendingSpawns
from onward.job import Job


class PendingJob(Job[Any]):
    """The handle on a child that may not be stored yet. Whatever needs its id stores it first."""

    __slots__ = ("_pending", "planned_id")

    def __init__(self, attempt: AttemptState, job_id: str, pending: PendingSpawns) -> None:
        self._app, self.duplicate, self.planned_id = attempt.app, False, job_id
        self._pending: PendingSpawns | None = pending

    @property
    def id(self) -> str:  # type: ignore[override]
        """The job's UUID, as a string."""
        if self._pending is not None and self._pending.has(self.planned_id):
            self._pending.store()
        self._pending = None
        return self.planned_id

    def __hash__(self) -> int:
        return hash(self.planned_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self._app, self.id)
