"""Writes each failed attempt to the app's own `logging`, as one record with its traceback."""

import logging
import re
import traceback
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from onward.model.claims import FailedAttempt
from onward.model.durations import format_duration
from onward.model.failure import ErrorInfo, is_onward_file, redact
from onward.model.states import State

LOGGER = "onward.jobs"

ExcInfo = tuple[type[BaseException], BaseException, TracebackType | None]

_FRAME_HEADING = re.compile(r'^([ |]*File ".*", line \d+, in .*)$', re.MULTILINE)
_SEQUELS: dict[str, str] = {
    State.FAILED: "the job has failed",
    State.IN_DOUBT: "the job is in doubt",
    State.CANCELLED: "the job is cancelled",
}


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
    sequel = _SEQUELS.get(failure.state) or (
        f"next attempt in {format_duration(failure.delay)}" if failure.delay else "it runs again at once"
    )
    args = (failure.task, failure.job_id, failure.attempt, failure.summary or failure.error.type, sequel)
    record = logger.makeRecord(LOGGER, level, __file__, 0, "%s %s, attempt %d: %s; %s", args, None)
    record.exc_info = stand_in(failure.error) if raised is None else _from_users_code(raised)
    record.exc_text = _hide(arguments, failure.error.traceback or str(failure.error)).rstrip()
    fields: dict[str, Any] = {name: getattr(failure, name) for name in ("task", "job_id", "queue", "attempt")}
    vars(record).update(fields, retry_in=failure.delay if failure.state == State.QUEUED else None)
    try:
        logger.handle(record)
    except Exception:  # a faulty filter or handler must not change how the attempt ended
        traceback.print_exc()


def without(text: str, error: ErrorInfo) -> ErrorInfo:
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
