"""The result of an attempt that was stopped from outside. A worker and the Sandbox both build it here."""

import time

from onward.model import breakers
from onward.model.claims import AttemptResult, Claim
from onward.model.durations import format_duration
from onward.model.errors import JobTimeout
from onward.model.failure import ErrorInfo, storable_text
from onward.model.records import Record, RecordKind
from onward.model.retry import Retry
from onward.model.states import Cause

STOP_TIMEOUT = 2.0  # seconds from asking a job's code to stop until it is killed

_ERROR_TYPES = {
    Cause.TIMED_OUT: "JobTimeout",
    Cause.STEP_TIMED_OUT: "TimeoutError",
    Cause.CANCELLED: "JobCancelled",
    Cause.CRASHED: "ProcessCrashed",
}


def timeout_reason(timeout: float) -> str:
    """The error message of an attempt that ran for longer than `timeout` seconds."""
    return f"it ran past its timeout of {format_duration(timeout)}"


def step_timeout_reason(step: str, timeout: float) -> str:
    """The error message of a step that ran for longer than `timeout` seconds."""
    return f"step {step!r} ran past its timeout of {format_duration(timeout)}"


def step_timeout_record(step: str, timeout: float) -> Record:
    """The record from which a rerun learns that the step is to raise `TimeoutError`."""
    return Record(RecordKind.STEP_TIMEOUT.value, step, value=step_timeout_reason(step, timeout))


def step_stop_reason(timeout: float) -> str:
    """Why such an attempt was stopped. It is logged, so it lacks the name, which may hold an argument."""
    return f"a step ran past its timeout of {format_duration(timeout)}"


def stopped_at(stack: str) -> str:
    """Puts a heading on the formatted stack of a job that was stopped."""
    return f"Stopped at (most recent call last):\n{stack}"


def stopped_result(claim: Claim, cause: Cause, reason: str, stack: str = "") -> AttemptResult:
    """The result of an attempt that did not end by itself. `stack` stands in for its traceback."""
    error_type = _ERROR_TYPES.get(cause, "Interrupted")
    error = ErrorInfo(error_type, reason, storable_text(f"{stack}{error_type}: {reason}\n") if stack else "")
    return AttemptResult(claim.id, claim.token, cause, ended=time.monotonic(), error=error, summary=reason)


def timed_out_result(claim: Claim, reason: str, stack: str, policy: Retry) -> AttemptResult:
    """The result of an attempt that timed out, with the delay that `policy` gives a `JobTimeout`."""
    delay = policy.after(claim.failures + 1, JobTimeout(reason)).delay
    timed_out = stopped_result(claim, Cause.TIMED_OUT, reason, stack)._replace(delay=delay)
    return breakers.with_report(timed_out, claim, counts=True)
