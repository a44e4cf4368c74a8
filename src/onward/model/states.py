"""The states of a job and the ways in which an attempt ends."""

from enum import StrEnum

from onward.model.names import suggestion


class State(StrEnum):
    WAITING = "waiting"
    SCHEDULED = "scheduled"
    QUEUED = "queued"
    RUNNING = "running"
    IN_DOUBT = "in_doubt"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self in FINISHED

    @classmethod
    def parse(cls, text: str) -> "State":
        """A state as people type it: `Failed`, `in-doubt`."""
        name = "_".join(str(text).lower().replace("-", " ").split())
        if name not in list(cls):
            raise ValueError(
                f"{text!r} is not a state.{suggestion(name, map(str, cls))} Use: {', '.join(cls)}"
            )
        return cls(name)


FINISHED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    SUSPENDED = "suspended"


CUT_OFF = frozenset({Outcome.TIMED_OUT, Outcome.CRASHED, Outcome.INTERRUPTED})


class Cause(StrEnum):
    """Why a claim ended. Finer than `Outcome`, which is what users see."""

    RETURNED = "returned"
    RAISED = "raised"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    SUSPECT = "suspect"  # its process crashed while it ran beside other jobs
    NEIGHBOUR = "neighbour"  # its process was killed to stop another job
    WORKER_DIED = "worker_died"
    SHUTDOWN = "shutdown"
    CANCELLED = "cancelled"
    VETOED = "vetoed"
    SUSPENDED = "suspended"
    DOUBT = "doubt"
    UNSTARTED = "unstarted"


class Phase(StrEnum):
    """How far a workflow has come."""

    OPEN = "open"
    UNWINDING = "unwinding"  # it failed, and waits for what is still running
    UNDOING = "undoing"
    STUCK = "stuck"  # an undo failed, and holds the later ones
    ROLLED_BACK = "rolled_back"
    ABANDONED = "abandoned"  # the rollback ended, but someone deleted an undo instead of retrying it
    CLOSED = "closed"  # it ended with nothing to undo


ROLLING_BACK = frozenset({Phase.UNWINDING, Phase.UNDOING})
SETTLED = frozenset({Phase.ROLLED_BACK, Phase.ABANDONED, Phase.CLOSED})
