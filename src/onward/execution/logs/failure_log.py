"""Writes each failed attempt to the app's own `logging`, as one record with its traceback."""

import logging
import re
import traceback
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from onward.execution.attempt_state import AttemptState
from onward.model import breakers
from onward.model.claims import AttemptResult, FailedAttempt
from onward.model.durations import format_duration
from onward.model.errors import StepMisuse
from onward.model.failure import ErrorInfo, is_onward_file, redact
from onward.model.states import Cause, State

LOGGER = "onward.jobs"

ExcInfo = tuple[type[BaseException], BaseException, TracebackType | None]

_FRAME_HEADING = re.compile(r'^([ |]*File ".*", line \d+, in .*)$', re.MULTILINE)
_SEQUELS: dict[str, str] = {
    State.FAILED: "the job has failed",
    State.IN_DOUBT: "the job is in doubt",
    State.CANCELLED: "the job is cancelled",
}


def log_attempt(
    attempt: AttemptState, result: AttemptResult, raised: BaseException, arguments: Sequence[str]
) -> AttemptResult:
    """Logs an attempt that has raised, and returns its result, marked as logged.

    If the job's breaker has the last word, the result carries the error instead, to be logged once stored.
    """
    assert result.error is not None
    unlogged = raised.unlogged_text if isinstance(raised, StepMisuse) else ""
    error = _without(unlogged, result.error) if unlogged else result.error
    if breakers.decides_outcome(result):
        hidden = error.type, redact(arguments, error.message), _hide(arguments, error.traceback)
        return result._replace(error_to_log=hidden)
    claim, task, delay = attempt.claim, attempt.task.name, result.delay
    state = State.IN_DOUBT if result.cause is Cause.DOUBT else State.FAILED if delay is None else State.QUEUED
    log_failure(
        FailedAttempt(
            claim.id, task, claim.shown_queue, claim.attempt, state, delay, result.summary, False, error
        ),
        None if attempt.secrets or unlogged else raised,  # the variables in its frames would show them
        arguments,
    )
    return result._replace(is_logged=True)


def log_failure(
    failure: FailedAttempt, raised: BaseException | None = None, arguments: Sequence[str] = ()
) -> None:
    """Logs a warning if the job goes on, and an error if it needs someone to act.

    `raised` is the exception itself, if handlers may see it with its frames and their variables. `arguments`
    are the text forms of the job's arguments, which are kept out of the record's text.
    """
    # It is looked up this late because `dictConfig` disables the loggers that exist when it is called.
    logger = logging.getLogger(LOGGER)
    level = logging.ERROR if failure.is_final else logging.WARNING
    if not logger.isEnabledFor(level):
        return
    sequel = _sequel(failure)
    args = (failure.task, failure.job_id, failure.attempt, failure.summary or failure.error.type, sequel)
    record = logger.makeRecord(LOGGER, level, __file__, 0, "%s %s, attempt %d: %s; %s", args, None)
    record.exc_info = stand_in(failure.error) if raised is None else _from_users_code(raised)
    record.exc_text = _hide(arguments, failure.error.traceback or str(failure.error)).rstrip()
    fields: dict[str, Any] = {name: getattr(failure, name) for name in ("task", "job_id", "queue", "attempt")}
    is_timed = failure.state == State.QUEUED and not failure.is_spared
    vars(record).update(fields, retry_in=failure.delay if is_timed else None)
    try:
        logger.handle(record)
    except Exception:  # a faulty filter or handler must not change how the attempt ended
        traceback.print_exc()


def _sequel(failure: FailedAttempt) -> str:
    """Says what becomes of the job."""
    if failure.state in _SEQUELS:
        return _SEQUELS[failure.state]
    if failure.is_spared:
        return breakers.SPARED
    return f"next attempt in {format_duration(failure.delay)}" if failure.delay else "it runs again at once"


def _without(text: str, error: ErrorInfo) -> ErrorInfo:
    """Returns an error with the lines that begin like those of `text` left out. It may have been redacted."""
    starts = tuple(line.partition(":")[0] + ":" for line in text.splitlines())

    def kept(whole: str) -> str:
        return "".join(line for line in whole.splitlines(keepends=True) if not line.startswith(starts))

    return ErrorInfo(error.type, kept(error.message), kept(error.traceback))


def stand_in(error: ErrorInfo) -> ExcInfo:
    """Returns an exception with the name and text of a described error, and with no frames to look into."""
    cls = type(error.type, (Exception,), {"__module__": "builtins"})
    exception = cls(error.message)
    if error.traceback:
        exception.add_note(error.traceback.rstrip())
    return cls, exception, None


def _from_users_code(error: BaseException) -> ExcInfo:
    frames = error.__traceback__
    while frames is not None and is_onward_file(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return type(error), error, frames


def _hide(arguments: Sequence[str], trace: str) -> str:
    """Hides arguments in a traceback, except in the lines that name a file, where a match is by chance."""
    parts = _FRAME_HEADING.split(trace)
    parts[::2] = [redact(arguments, part) for part in parts[::2]]
    return "".join(parts)
