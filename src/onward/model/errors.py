"""Every exception that users raise or catch."""

from onward.model.durations import Duration, seconds
from onward.model.failure import ErrorInfo


class OnwardError(Exception):
    """The base of Onward's own errors. The message names the cause and the fix."""


class ConfigurationError(OnwardError, ValueError):
    """A URL, module or setting cannot be used."""


class DatabaseUnavailable(OnwardError):
    """The database cannot be reached or written now; it may work later."""


class SchemaMismatch(OnwardError):
    """The database's tables are missing, older or newer than this code needs."""


class UnstorableValue(OnwardError, TypeError, ValueError):
    """A value would not come back equal and of the same type, or is too large or too deep."""


class UnreadableValue(OnwardError, ValueError):
    """A stored value is corrupt, or names a class that is not loaded here."""


class JobNotFound(OnwardError, LookupError):
    """No stored job has this id."""


class ScheduleNotFound(OnwardError, LookupError):
    """No stored schedule has this name."""


class UnknownTask(OnwardError, LookupError):
    """No worker has stored a task of this name."""


class InvalidState(OnwardError):
    """The action does not fit the job's state."""


class MailboxFull(InvalidState):
    """A topic holds as many unread messages as it may. The message was not sent."""


class KeyConflict(OnwardError):
    """A job with this key exists, with other arguments."""


class StepMisuse(OnwardError):
    """A task used its context in a way that a rerun could not repeat safely."""

    unlogged_text = ""  # the part of its message that shows arguments, and so stays out of logs


class StreamFull(StepMisuse):
    """One run of a job has emitted as much as it may. The item was not added."""


class JobFailed(OnwardError):
    """The job failed for good, or something that it depends on did."""

    def __init__(self, job_id: str, error: ErrorInfo, rolled_back: bool = False) -> None:
        super().__init__(job_id, error, rolled_back)
        self.job_id, self.error, self.rolled_back = job_id, error, rolled_back

    def __str__(self) -> str:
        return f"job {self.job_id} failed: {self.error}"


class JobCancelled(OnwardError):
    """The job was cancelled, vetoed or expired."""

    def __init__(self, job_id: str, reason: str, rolled_back: bool = False) -> None:
        super().__init__(job_id, reason, rolled_back)
        self.job_id, self.reason, self.rolled_back = job_id, reason, rolled_back

    def __str__(self) -> str:
        return f"job {self.job_id} was cancelled: {self.reason}"


class JobInDoubt(OnwardError):
    """A `once` step may or may not have taken effect, and someone must say which."""

    def __init__(self, job_id: str, step: str, reason: str | None = None) -> None:
        """`reason` is given if the step has not begun, and may be an earlier one under a new name."""
        super().__init__(job_id, step, *filter(None, [reason]))
        self.job_id, self.step, self.reason = job_id, step, reason

    def __str__(self) -> str:
        if self.reason:
            return (
                f"job {self.job_id} is in doubt about step {self.step!r}: {self.reason} "
                "Then settle it with Job.resolve or `onward resolve`."
            )
        return (
            f"job {self.job_id} is in doubt: step {self.step!r} may or may not have taken effect. "
            "Find out, then settle it with Job.resolve or `onward resolve`."
        )


class SignalTimeout(OnwardError, TimeoutError):
    """`ctx.receive`, `ctx.message` or `ctx.first` waited its whole timeout."""


class JobTimeout(OnwardError, TimeoutError):
    """An attempt ran past its timeout. Retry policies see it as the attempt's error."""


class Abort(Exception):
    """Raise it to fail the job for good. It also says that the step which raised it had no effect."""


class RetryAfter(Exception):
    """Raise it to choose the wait before the next attempt. It spends a retry like any other error."""

    def __init__(self, delay: Duration, reason: str = "") -> None:
        super().__init__(delay, reason)
        self.delay, self.reason = seconds(delay, "RetryAfter's delay"), reason

    def __str__(self) -> str:
        return self.reason or f"asked to retry after {self.delay:g} s"


class Veto(Exception):
    """Raise it in a `starting` listener to cancel the job."""
