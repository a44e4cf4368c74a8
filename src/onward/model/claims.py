"""The data that passes between the store and a worker while a job runs."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model.failure import ErrorInfo

# Records: what an attempt stores while it runs.


class RecordKind(StrEnum):
    """What a record is about. The values are stored."""

    STEP = "step"
    SLEEP = "sleep"
    RECEIVE = "receive"
    JOIN = "join"
    SIGNAL = "signal"
    METADATA = "metadata"
    PROGRESS = "progress"
    LOG = "log"
    STEP_UNDO = "step_undo"
    CALL_UNDO = "call_undo"
    HANDLER = "handler"
    TIMER = "timer"  # the deadline of an asyncio timeout around a wait
    CALL = "call"  # an error, a cancellation or the order of one call of a step or wait
    FAILURE = "failure"  # where the job last failed
    START = "start"  # whether the code of a job with `expires` has begun
    MISMATCH = "mismatch"  # the job waits for a worker whose code fits it


# The kinds whose stored outcome a later attempt is given, instead of making the call again.
REPLAYED = (RecordKind.STEP, RecordKind.SLEEP, RecordKind.RECEIVE, RecordKind.JOIN)


class RecordStatus(StrEnum):
    """How far the recorded step or wait has got. The values are stored."""

    DONE = "done"
    ERROR = "error"  # the task caught this error and went on
    WAITING = "waiting"
    TIMED_OUT = "timed_out"  # no signal came in time
    CANCELLED = "cancelled"  # the task cancelled this wait
    INTENT = "intent"  # a `once` step began
    UNPROVEN = "unproven"  # a `once` step began in a runner that may still be alive
    ERASED = "erased"  # in a write only: remove the record


class Record(NamedTuple):
    """One fact that is stored with a job, such as a step's result. Its kind and name identify it."""

    kind: str  # a `RecordKind`
    name: str
    status: str = RecordStatus.DONE.value
    value: str | None = None
    style: str | None = None  # of a step: plain, checked, once, transaction, spawn or detached (a spawn)
    ordinal: int = 0
    until: float | None = None  # of a wait: when it ends or times out
    detail: str | None = None  # of a spawn: what identifies its call


# This is never stored. Writing it resets the job's retry and crash counts, because the job has got past the
# place where it failed.
COUNTS_RESET = Record(RecordKind.FAILURE.value, "reset", RecordStatus.ERASED.value)


class Fence(NamedTuple):
    """Identifies the claim on whose behalf records are written.

    Each claim of a job has a new token, and the store refuses a write whose token is no longer the job's.
    """

    job_id: str
    token: int
    attempt: int


# Claims: what a worker is given to run, and what it reports back.


class ReplayData(NamedTuple):
    """What a runner needs, beyond the job's row, to run or resume the job."""

    records: Sequence[tuple[Any, ...]] = ()
    inputs: Sequence[str] = ()  # the stored results of the jobs that its arguments refer to
    previous_result: str | None = None
    # When the job expires, on the clock that times the worker's lease. None once it has started.
    start_by: float | None = None
    under_workflow_lock: bool = False  # whether the job is an undo whose workflow holds a lock


class Claim(NamedTuple):
    """A job that one worker has taken from the queue, for one attempt."""

    id: str  # the job's
    token: int  # new for each claim of the job; see `Fence`
    attempt: int
    task: str
    queue: str
    priority: int
    due_at: float
    args: str
    options: str | None
    failures: int
    last_outcome: str | None
    alone: int  # 1 if it may have crashed a runner, and so must have one to itself
    linked: int  # 1 if its end affects more than its own row, such as a workflow or a lock
    replay_data: tuple[Any, ...] | None = None  # the fields of a `ReplayData`, if the job has any

    @property
    def fence(self) -> Fence:
        """The fence that this attempt's writes must carry."""
        return Fence(self.id, self.token, self.attempt)


# A successful attempt: its claim, its stored result, and when it started and ended on the monotonic clock.
# It is a plain tuple because one is built for every job, and a NamedTuple is slower to build.
Success = tuple[Claim, str, float, float]


class AttemptResult(NamedTuple):
    """How an attempt ended. Times are on the monotonic clock of the worker's host."""

    job_id: str
    token: int
    cause: str  # a `Cause`
    started: float | None = None
    ended: float | None = None
    result: str | None = None
    error: ErrorInfo | None = None
    delay: float | None = None  # the retry policy's wait; None means no more retries
    harmless: bool = False  # the error proves that the attempt had no effect
    waits: Sequence[tuple[str, str]] = ()  # the kind and name of each record that the job now waits on
    summary: str = ""  # the error in one line, with no argument in it


class LoggedTransition(NamedTuple):
    """A change of a job's state that was applied, for the worker's log and metrics."""

    job_id: str
    task: str
    queue: str
    attempt: int
    state: str
    outcome: str | None = None
    duration: float | None = None
    waited: float | None = None  # seconds from when the job was due to when it started
    delay: float | None = None  # seconds until the next attempt
    summary: str = ""


class StoredEvent(NamedTuple):
    """A stored event on its way to the listeners."""

    id: str
    kind: str
    job_id: str | None
    task: str
    queue: str
    attempt: int
    error: str | None
    listener: str | None = None  # in a retry: the listener that has not received the event
    listeners: str = "[]"  # in a retry: the names of all the event's listeners, as JSON
    tries: int = 0
