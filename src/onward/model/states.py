"""The states of a job, the transitions allowed between them, and the ways in which an attempt ends."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from onward.model.names import suggestion


class State(StrEnum):
    """Where a job is in its life."""

    WAITING = "waiting"  # for other jobs, a signal, a limit, a lock, or a worker whose code fits
    SCHEDULED = "scheduled"  # until a certain time
    QUEUED = "queued"  # ready to be claimed
    RUNNING = "running"
    IN_DOUBT = "in_doubt"  # someone must say whether a `once` step took effect
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        """Whether a job in this state has ended, so that only a manual retry could run it again."""
        return self in FINISHED

    @classmethod
    def parse(cls, text: str) -> "State":
        """Reads a state as people type it, such as `Failed` or `in-doubt`."""
        name = "_".join(str(text).lower().replace("-", " ").split())
        if name not in list(cls):
            raise ValueError(
                f"{text!r} is not a state.{suggestion(name, map(str, cls))} Use: {', '.join(cls)}"
            )
        return cls(name)


FINISHED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})


def job_version(state: str, attempt: int) -> str:
    """Returns what an action carries to say how it saw a job, such as `failed:3`."""
    return f"{state}:{attempt}"


class TransitionKind(StrEnum):
    """A way in which a job's state changes. `store/jobs/state.py` and `state_sql/` apply each of them."""

    INSERT = "insert"
    REPLACE = "replace"
    QUEUE = "queue"
    SCHEDULE = "schedule"
    WAKE = "wake"
    PARK = "park"
    CLAIM = "claim"
    PUT_BACK = "put_back"
    REQUEUE = "requeue"
    SUSPEND = "suspend"
    DOUBT = "doubt"
    RESOLVE = "resolve"
    SUCCEED = "succeed"
    FAIL = "fail"
    CANCEL = "cancel"
    RETRY = "retry"


class AllowedStates(NamedTuple):
    """The states in which a transition may find a job, and those in which it may leave it."""

    before: tuple[State, ...]
    after: tuple[State, ...]


_PENDING = (State.WAITING, State.SCHEDULED, State.QUEUED)

# Every change of state that is allowed. Nothing leads out of `succeeded`.
#
# A job that is to run again first becomes `waiting`. Before its transaction commits it is then queued or
# scheduled, unless something still holds it back. That can happen twice, which leaves its state as it is.
TRANSITIONS: Mapping[TransitionKind, AllowedStates] = {
    TransitionKind.INSERT: AllowedStates((), _PENDING),
    TransitionKind.REPLACE: AllowedStates(_PENDING, _PENDING),
    TransitionKind.QUEUE: AllowedStates(_PENDING, (State.QUEUED,)),
    TransitionKind.SCHEDULE: AllowedStates((State.WAITING, State.SCHEDULED), (State.SCHEDULED,)),
    TransitionKind.WAKE: AllowedStates((State.WAITING, State.SCHEDULED), (State.WAITING,)),
    TransitionKind.PARK: AllowedStates((State.WAITING, State.QUEUED, State.RUNNING), (State.WAITING,)),
    # A job that waits for a worker with other code is claimed without being queued.
    TransitionKind.CLAIM: AllowedStates((State.QUEUED, State.WAITING), (State.RUNNING,)),
    TransitionKind.PUT_BACK: AllowedStates((State.RUNNING,), (State.QUEUED,)),  # by the claim's transaction
    TransitionKind.REQUEUE: AllowedStates((State.RUNNING,), (State.WAITING,)),
    TransitionKind.SUSPEND: AllowedStates((State.RUNNING,), (State.WAITING, State.SCHEDULED)),
    TransitionKind.DOUBT: AllowedStates((State.RUNNING,), (State.IN_DOUBT,)),
    TransitionKind.RESOLVE: AllowedStates((State.IN_DOUBT,), (State.WAITING,)),
    # A group's job never runs. It ends when its members have.
    TransitionKind.SUCCEED: AllowedStates((State.RUNNING, State.WAITING), (State.SUCCEEDED,)),
    # A group can fail too, and so can a job in a deadlock, even if `replace=` has just postponed it.
    TransitionKind.FAIL: AllowedStates((State.RUNNING, State.WAITING, State.SCHEDULED), (State.FAILED,)),
    TransitionKind.CANCEL: AllowedStates((*_PENDING, State.RUNNING, State.IN_DOUBT), (State.CANCELLED,)),
    # One transaction can retry a workflow's job twice: for its own sake, and along with another member.
    TransitionKind.RETRY: AllowedStates((State.FAILED, State.CANCELLED, State.WAITING), (State.WAITING,)),
}


class Outcome(StrEnum):
    """How one attempt ended, as users see it."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    SUSPENDED = "suspended"
    RESTARTED = "restarted"


# The outcomes of an attempt whose code was stopped from outside, at a point that nobody knows.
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
    VETOED = "vetoed"  # it was refused before its code ran
    SUSPENDED = "suspended"
    RESTARTED = "restarted"  # it called `ctx.restart`
    STEP_TIMED_OUT = "step_timed_out"  # it was stopped at a step's timeout, which the rerun raises there
    DOUBT = "doubt"  # it met a `once` step that began and has no outcome
    UNSTARTED = "unstarted"  # the claim was given back, and counts as no attempt


class Phase(StrEnum):
    """How far a workflow has come."""

    OPEN = "open"
    UNWINDING = "unwinding"  # it failed, and waits for what is still running
    UNDOING = "undoing"
    STUCK = "stuck"  # an undo failed, and holds the later ones
    ROLLED_BACK = "rolled_back"
    ABANDONED = "abandoned"  # the rollback ended, but someone deleted an undo instead of retrying it
    CLOSED = "closed"  # it ended with nothing to undo


class Verdict(StrEnum):
    """What has come of a workflow as a whole. It agrees with what `result()` returns or raises."""

    IN_PROGRESS = "in_progress"
    SUCCEEDED = "succeeded"  # even if a member that was allowed to fail has been undone
    FAILED = "failed"
    CANCELLED = "cancelled"
    ROLLING_BACK = "rolling_back"
    STUCK = "stuck"
    ROLLED_BACK = "rolled_back"
    PARTLY_UNDONE = "partly_undone"


# The phases in which a rollback is under way.
ROLLING_BACK = frozenset({Phase.UNWINDING, Phase.UNDOING})
# The phases in which a workflow has ended, its rollback included.
ENDED_PHASES = frozenset({Phase.ROLLED_BACK, Phase.ABANDONED, Phase.CLOSED})
