"""The data that passes between the store and a worker while a job runs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from onward.model.failure import ErrorInfo
from onward.model.records import Fence
from onward.model.states import State
from onward.model.task_spec import shown_queue


class ReplayData(NamedTuple):
    """What a runner needs, beyond the job's row, to run or resume the job."""

    records: Sequence[tuple[Any, ...]] = ()
    inputs: Sequence[str] = ()  # the stored results of the jobs that its arguments refer to
    previous_result: str | None = None
    # When the job expires, on the clock that times the worker's lease. None once it has started.
    start_by: float | None = None
    under_workflow_lock: bool = False  # whether the job is an undo whose workflow holds a lock
    # For a job with a rate: between which times, on the lease's clock, a start is within the rate.
    start_after: float = 0.0
    stale_at: float = math.inf
    breaker: tuple[Any, ...] | None = None  # the fields of a `BreakerPass`, if its task has a breaker
    # Some of its values were too large to come with the claim, and its runner reads them.
    is_partial: bool = False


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
    run_isolated: int  # 1 if it may have crashed a runner, and so must have one to itself
    has_dependents: int  # 1 if its end affects more than its own row, such as a workflow or a lock
    replay_data: tuple[Any, ...] | None = None  # the fields of a `ReplayData`, if the job has any

    @property
    def fence(self) -> Fence:
        """The fence that this attempt's writes must carry."""
        return Fence(self.id, self.token, self.attempt)

    @property
    def shown_queue(self) -> str:
        """Its queue's name without any redacted value."""
        return shown_queue(self.queue, self.options)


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
    result: str | None = None  # after `ctx.restart`, the stored arguments of the next run
    error: ErrorInfo | None = None
    delay: float | None = None  # the retry policy's wait; None means no more retries
    had_no_effect: bool = False  # the error proves that the attempt had no effect
    waits: Sequence[tuple[str, str]] = ()  # the kind and name of each record that the job now waits on
    summary: str = ""  # the error in one line, with no argument in it
    is_logged: bool = False  # its runner has written the failure to the app's `logging`
    breaker: tuple[Any, ...] | None = None  # the fields of a `BreakerReport`, for a breaker's failed job
    # The fields of the `ErrorInfo` to log in place of `error`, as the log must not show the job's arguments.
    error_to_log: tuple[str, ...] | None = None
    is_spared: bool = False  # its breaker was open, so the job runs again and spends no retry
    join_sets: Sequence[Sequence[str]] = ()  # joined jobs that it needs only all together


class LoggedTransition(NamedTuple):
    """A change of a job's state that was applied, for the worker's log and metrics."""

    job_id: str
    task: str
    queue: str  # as it is shown
    attempt: int
    state: str
    outcome: str | None = None
    duration: float | None = None
    waited: float | None = None  # seconds from when the job was due to when it started
    delay: float | None = None  # seconds until the next attempt
    summary: str = ""
    unlogged_error: ErrorInfo | None = None  # that of a failure which has yet to reach the app's `logging`
    is_spared: bool = False  # as in `AttemptResult`


class FailedAttempt(NamedTuple):
    """An attempt that failed, as the app's `logging` is told of it."""

    job_id: str
    task: str
    queue: str  # as it is shown
    attempt: int
    state: str  # the job's next one
    delay: float | None
    summary: str
    is_spared: bool  # as in `AttemptResult`
    error: ErrorInfo

    @property
    def is_final(self) -> bool:
        """Whether the job now needs someone to act."""
        return self.state in (State.FAILED, State.IN_DOUBT)


def unlogged_failures(transitions: Sequence[LoggedTransition]) -> list[FailedAttempt]:
    """Returns the failures among these that no runner could log as they happened, such as crashes."""
    return [
        FailedAttempt(
            t.job_id,
            t.task,
            t.queue,
            t.attempt,
            str(t.state),
            t.delay,
            t.summary,
            t.is_spared,
            t.unlogged_error,
        )
        for t in transitions
        if t.unlogged_error is not None
    ]


class StoredEvent(NamedTuple):
    """A stored event on its way to the listeners."""

    id: str
    kind: str
    job_id: str | None
    task: str
    queue: str
    attempt: int
    error: str | None
    shown_queue: str | None = None  # None in an event that format 1 stored
    listener: str | None = None  # in a retry: the listener that has not received the event
    listeners: str = "[]"  # in a retry: the names of all the event's listeners, as JSON
    tries: int = 0
