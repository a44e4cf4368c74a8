"""Tells a job that needs another version of the code, as in a rolling deploy, from one that has failed."""

from typing import TYPE_CHECKING, Any

from onward.execution.attempt_state import AttemptState
from onward.model.claims import AttemptResult
from onward.model.errors import UnreadableValue
from onward.model.failure import ErrorInfo, describe_error, redact, storable_text
from onward.model.mismatches import ClassMismatch, ParameterMismatch
from onward.model.records import RecordKind

if TYPE_CHECKING:
    from onward.client.declaring.signature import Signature


def check_parameters(signature: "Signature", args: list[Any], kwargs: dict[str, Any]) -> None:
    """Raises `ParameterMismatch` unless the task takes these arguments."""
    try:
        signature.check(args, kwargs)
    except TypeError as error:
        raise ParameterMismatch(*error.args) from None


def is_mismatch(error: BaseException) -> bool:
    """Whether another version of the code might not have raised this."""
    return isinstance(error, ClassMismatch | ParameterMismatch)


def result_for(
    attempt: AttemptState, attempt_result: AttemptResult, error: BaseException, summary: str, called: bool
) -> AttemptResult:
    """Completes `attempt_result` as a failure that the store postpones while other code may come.

    `called` says whether the task's code has begun. If not, a traceback would show nothing of it, and
    formatting one would be most of the cost of turning a job down.
    """
    import hashlib

    public_type = (UnreadableValue if isinstance(error, ClassMismatch) else TypeError).__name__
    message = storable_text(redact(attempt.secrets, str(error)))
    traceback = describe_error(error, attempt.secrets).traceback if called else ""
    failure = attempt_result._replace(
        error=ErrorInfo(public_type, message, traceback),
        summary=f"{public_type}: {summary}",
        had_no_effect=not called,
    )
    if called and "replay" not in vars(attempt) and not _may_run_again(attempt):
        return failure
    if called:
        attempt.replay.post()  # stores the call log as any other wait does, so the rerun takes the same path
    described = repr((attempt.task.name, attempt.task.signature.parameter_specs(), str(error)))
    mismatch_id = hashlib.sha256(described.encode()).hexdigest()[:16]
    return failure._replace(waits=[(RecordKind.MISMATCH.value, mismatch_id)])


def _may_run_again(attempt: AttemptState) -> bool:
    """Whether the job may start twice.

    With `recover=False` and no step or wait, it counts on never doing so.
    """
    return attempt.task.spec.allows_recovery(attempt.options)
