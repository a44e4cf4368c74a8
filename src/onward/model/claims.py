"""What passes between the store and a worker while a job runs."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model.failure import ErrorInfo


class RecordKind(StrEnum):
    """What a job can have recorded."""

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
    MISMATCH = "mismatch"  # its wait for a worker whose code fits


REPLAYED = (RecordKind.STEP, RecordKind.SLEEP, RecordKind.RECEIVE, RecordKind.JOIN)


class RecordStatus(StrEnum):
    DONE = "done"
    ERROR = "error"  # the task caught this error and went on
    WAITING = "waiting"
    TIMED_OUT = "timed_out"  # no signal came in time
    CANCELLED = "cancelled"  # the task cancelled this wait
    INTENT = "intent"  # a `once` step began
    UNPROVEN = "unproven"  # a `once` step began in a runner that may still be alive
    ERASED = "erased"  # in a write only: remove the record


class Record(NamedTuple):
    kind: str
    name: str
    status: str = RecordStatus.DONE.value
    value: str | None = None
    style: str | None = None  # of a step: plain, checked, once, transaction, spawn or detached (a spawn)
    ordinal: int = 0
    until: float | None = None
    detail: str | None = None  # of a spawn: what identifies its call


# In a write only: the job has got past its failures, so its retry and crash counts start again.
COUNTS_RESET = Record(RecordKind.FAILURE.value, "reset", RecordStatus.ERASED.value)


class Fence(NamedTuple):
    """Names one claim. The store refuses a write whose token is no longer the job's."""

    job_id: str
    token: int
    attempt: int


class ReplayData(NamedTuple):
    """What a runner needs beyond the job's row."""

    records: Sequence[tuple[Any, ...]] = ()
    inputs: Sequence[str] = ()
    previous_result: str | None = None
    start_by: float | None = None  # when it expires, by the lease clock, if it has yet to start
    under_workflow_lock: bool = False  # it is an undo, and its workflow holds a lock


class Claim(NamedTuple):
    id: str
    token: int
    attempt: int
    task: str
    queue: str
    priority: int
    due_at: float
    args: str
    options: str | None
    failures: int
    last_outcome: str | None
    alone: int
    linked: int
    replay_data: tuple[Any, ...] | None = None

    @property
    def fence(self) -> Fence:
        return Fence(self.id, self.token, self.attempt)


# A claim, its result, and when it started and ended by the monotonic clock. Bare, as there is one per job.
Success = tuple[Claim, str, float, float]


class AttemptResult(NamedTuple):
    """How a claim ended. Times are by the monotonic clock of the worker's host."""

    job_id: str
    token: int
    cause: str
    started: float | None = None
    ended: float | None = None
    result: str | None = None
    error: ErrorInfo | None = None
    delay: float | None = None  # the retry policy's verdict; None means no more retries
    harmless: bool = False  # the error proves that the attempt had no effect
    waits: Sequence[tuple[str, str]] = ()
    summary: str = ""  # the error in one line, with no argument in it


class LoggedTransition(NamedTuple):
    """A transition that was applied, for the worker's log and figures."""

    job_id: str
    task: str
    queue: str
    attempt: int
    state: str
    outcome: str | None = None
    duration: float | None = None
    waited: float | None = None
    delay: float | None = None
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
    listener: str | None = None  # of a retry: the one that has missed it
    listeners: str = "[]"  # of a retry: the names of all that it was meant for, as JSON
    tries: int = 0
