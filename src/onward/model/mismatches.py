"""A job that does not fit the code that claimed it, though it may fit an older or a newer version."""

from onward.model.errors import UnreadableValue
from onward.model.room import Lane
from onward.model.work import Claim, Ending, Kind


class ClassMismatch(UnreadableValue):
    """A stored value is intact, but a class, field or enum member here differs from what it needs."""


class ParameterMismatch(TypeError):
    """A job's arguments do not fit its task's parameters here."""


def cause_of(ending: Ending) -> str | None:
    """A digest of why the job did not fit, or None for any other ending.

    It is the same for all the jobs of a task that need the same thing, and so fail on the same code.
    """
    return next((name for kind, name in ending.waits if kind == Kind.MISMATCH), None)


class KnownMismatches:
    """What a worker has found that its present code cannot run."""

    def __init__(self) -> None:
        self.causes: set[str] = set()
        self._recent_lanes: set[Lane] = set()

    def note(self, claim: Claim, ending: Ending) -> None:
        """Learns from an ending, if it is a mismatch."""
        if (cause := cause_of(ending)) is not None:
            self.causes.add(cause)
            self._recent_lanes.add((claim.task, claim.queue))

    def take_recent_lanes(self) -> set[Lane]:
        """The tasks and queues in which a job was turned down since the last call."""
        lanes, self._recent_lanes = self._recent_lanes, set()
        return lanes

    def clear(self) -> None:
        """Forgets all, as the code has changed."""
        self.causes.clear()
        self._recent_lanes.clear()
