"""A job that does not fit the code that claimed it, though it may fit an older or a newer version."""

from onward.model.capacity import TaskQueue
from onward.model.claims import AttemptResult, Claim, RecordKind
from onward.model.errors import UnreadableValue


class ClassMismatch(UnreadableValue):
    """A stored value is intact, but a class, field or enum member here differs from what it needs."""


class ParameterMismatch(TypeError):
    """A job's arguments do not fit its task's parameters here."""


def cause_of(attempt_result: AttemptResult) -> str | None:
    """A digest of why the job did not fit, or None for any other ending.

    It is the same for all the jobs of a task that need the same thing, and so fail on the same code.
    """
    return next((name for kind, name in attempt_result.waits if kind == RecordKind.MISMATCH), None)


class KnownMismatches:
    """What a worker has found that its present code cannot run."""

    def __init__(self) -> None:
        self.causes: set[str] = set()
        self._recent_lanes: set[TaskQueue] = set()

    def note(self, claim: Claim, attempt_result: AttemptResult) -> None:
        """Learns from an ending, if it is a mismatch."""
        if (cause := cause_of(attempt_result)) is not None:
            self.causes.add(cause)
            self._recent_lanes.add((claim.task, claim.queue))

    def take_recent_lanes(self) -> set[TaskQueue]:
        """The tasks and queues in which a job was turned down since the last call."""
        lanes, self._recent_lanes = self._recent_lanes, set()
        return lanes

    def clear(self) -> None:
        """Forgets all, as the code has changed."""
        self.causes.clear()
        self._recent_lanes.clear()
