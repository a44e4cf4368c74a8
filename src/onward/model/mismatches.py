"""Code mismatches: jobs that do not fit the code that claimed them, but may fit another version."""

from onward.model.capacity import TaskQueue
from onward.model.claims import AttemptResult, Claim
from onward.model.errors import UnreadableValue
from onward.model.records import RecordKind


class ClassMismatch(UnreadableValue):
    """A stored value is intact, but a class, field or enum member here differs from what it needs."""


class ParameterMismatch(TypeError):
    """A job's arguments do not fit its task's parameters here."""


def mismatch_cause(attempt_result: AttemptResult) -> str | None:
    """Returns a digest of why the job did not fit, or None if the attempt ended in any other way.

    It is the same for all the jobs of a task that need the same thing, and so fail on the same code.
    """
    return next((name for kind, name in attempt_result.waits if kind == RecordKind.MISMATCH), None)


class KnownMismatches:
    """The mismatches that a worker has met with its present code."""

    def __init__(self) -> None:
        self.causes: set[str] = set()
        self._recent_task_queues: set[TaskQueue] = set()

    def note(self, claim: Claim, attempt_result: AttemptResult) -> None:
        """Remembers the attempt's mismatch, if it ended with one."""
        if (cause := mismatch_cause(attempt_result)) is not None:
            self.causes.add(cause)
            self._recent_task_queues.add((claim.task, claim.queue))

    def take_recent_task_queues(self) -> set[TaskQueue]:
        """Returns and forgets the tasks and queues that have had a mismatch since the last call."""
        task_queues, self._recent_task_queues = self._recent_task_queues, set()
        return task_queues

    def clear(self) -> None:
        """Forgets every mismatch. Call it when the worker's code has changed."""
        self.causes.clear()
        self._recent_task_queues.clear()
