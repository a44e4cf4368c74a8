"""The records that an attempt stores while it runs: steps, waits, metadata, progress and log lines."""

from enum import StrEnum
from typing import NamedTuple


class RecordKind(StrEnum):
    """What a record is about. The values are stored."""

    STEP = "step"
    SLEEP = "sleep"
    RECEIVE = "receive"
    JOIN = "join"
    MESSAGE = "message"  # one call of `ctx.message`
    FIRST = "first"
    AWAITED = "awaited"  # a signal or topic that is to wake the job from its latest suspension
    RETRY = "retry"  # how often a step with its own retry policy has failed, and when it is tried again
    STEP_TIMEOUT = "step_timeout"  # a step was stopped at its timeout, and has yet to raise that
    PATCH = "patch"  # the answer of `ctx.patched`
    UNMATCHED = "unmatched"  # names a recorded `once` step that a rerun need not reach
    RESTART = "restart"  # the job's first arguments and options, once `ctx.restart` has replaced them
    COPY = "copy"  # a job that `run_again` made of this one
    STREAM = "stream"  # how far the job's stream has got, and which of its items a rerun does not repeat
    STREAM_ITEM = "stream_item"  # in a write only: it is stored in a table of its own
    SIGNAL = "signal"
    METADATA = "metadata"
    PROGRESS = "progress"
    LOG = "log"
    STEP_UNDO = "step_undo"
    CALL_UNDO = "call_undo"
    HANDLER = "handler"
    HANDLED = "handled"  # a failure handler that has been started, kept for `run_again`
    TIMER = "timer"  # the deadline of an asyncio timeout around a wait
    CALL = "call"  # an error, a cancellation or the order of one call of a step or wait
    FAILURE = "failure"  # where the job last failed
    START = "start"  # whether the code of a job with `expires` has begun
    RESOLUTION = "resolution"  # a person said whether a step in doubt took effect
    SECRET = "secret"  # the default of a redacted parameter, which the job has stored in another value
    MISMATCH = "mismatch"  # the job waits for a worker whose code fits it


WAIT_KINDS = (RecordKind.SLEEP, RecordKind.RECEIVE, RecordKind.JOIN, RecordKind.MESSAGE, RecordKind.FIRST)
# The kinds whose stored outcome a later attempt is given, instead of making the call again.
REPLAYED_KINDS = (RecordKind.STEP, *WAIT_KINDS)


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
    detail: str | None = None  # of a spawn: what identifies its call; of a wait: what can end it, or did
    # The steps in whose functions it was made, one on each line and outermost first; None if unknown.
    # An item of a stream names only the innermost.
    within_step: str | None = None

    def with_value(self, value: str) -> "Record":
        """Does what `_replace(value=value)` does in a third of the time, as every step needs it."""
        return tuple.__new__(Record, (self.kind, self.name, self.status, value, *self[4:]))


# This is never stored. Writing it resets the job's retry and crash counts, because the job has got past the
# place where it failed.
COUNTS_RESET = Record(RecordKind.FAILURE.value, "reset", RecordStatus.ERASED.value)
# Lists the nested steps whose error last ended the step around them.
RAISED_INSIDE = RecordKind.FAILURE.value, "raised_inside"


class Fence(NamedTuple):
    """Identifies the claim on whose behalf records are written.

    Each claim of a job has a new token, and the store refuses a write whose token is no longer the job's.
    """

    job_id: str
    token: int
    attempt: int
