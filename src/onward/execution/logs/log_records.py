"""Keeps the `logging` records that a job makes with that job, and hides its redacted arguments in them."""

import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onward.client import current
from onward.execution.logs import failure_log
from onward.model.failure import HIDDEN, describe_error, redact

_MAX_DEPTH = 10
_STANDARD_FIELDS = {*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "message", "asctime"}
_formatter = logging.Formatter()
_is_watching = False


def watch_log_records() -> None:
    """Does both from now on, for every logger. Records made outside a job are not touched.

    It hooks in ahead of all handlers. A handler of its own would miss the loggers that do not propagate, and
    be removed when the app sets up its logging again.
    """
    global _is_watching
    if _is_watching:
        return
    _is_watching, call_handlers = True, logging.Logger.callHandlers

    def keep_and_call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        if (attempt := current.attempt.get()) is not None and record.name != failure_log.LOGGER:
            if attempt.secrets:
                _redact_record(record, attempt.secrets)
            with suppress(Exception):  # the handlers report a message that cannot be formatted
                attempt.progress_and_logs.log(record.levelname, record.name, _text_of(record))
        call_handlers(self, record)

    logging.Logger.callHandlers = keep_and_call_handlers  # type: ignore[method-assign]


def _text_of(record: logging.LogRecord) -> str:
    """Formats a record, without leaving the text of its traceback in it for the app's formatters to reuse."""
    exc_text = record.exc_text
    try:
        return _formatter.format(record)
    finally:
        record.exc_text = exc_text


def _redact_record(record: logging.LogRecord, secrets: Sequence[str]) -> None:
    if isinstance(record.msg, dict):  # from structlog, whose formatter needs it to stay one
        fields = dict(record.msg)
        if (raised := _raised(fields.pop("exc_info", None))) is not None:
            fields["exception"] = describe_error(raised, secrets).traceback.rstrip()
        record.msg = redact_data(fields, secrets)
    else:
        try:
            message = record.getMessage()
        except Exception:
            message = str(record.msg)
        record.msg, record.args = redact(secrets, message), None
    vars(record).pop("message", None)
    if (raised := _raised(record.exc_info)) is not None:
        error = describe_error(raised, secrets)
        record.exc_text, record.exc_info = error.traceback.rstrip(), failure_log.stand_in(error)
    for name in vars(record).keys() - _STANDARD_FIELDS:  # those of `extra=`
        if not name.startswith("_"):
            setattr(record, name, redact_data(getattr(record, name), secrets))


def _raised(exc_info: Any) -> BaseException | None:
    if isinstance(exc_info, tuple):
        return exc_info[1]  # type: ignore[no-any-return]
    return exc_info if isinstance(exc_info, BaseException) else sys.exception() if exc_info else None


def redact_data(data: Any, secrets: Sequence[str], depth: int = 0) -> Any:
    """Returns a copy of structured log data in which each part that shows a secret is redacted text."""
    if depth > _MAX_DEPTH:
        return HIDDEN
    if isinstance(data, dict):
        return {key: redact_data(item, secrets, depth + 1) for key, item in data.items()}
    if type(data) in (list, tuple):
        return type(data)(redact_data(item, secrets, depth + 1) for item in data)
    if data is None or isinstance(data, bool):
        return data
    try:
        texts = [data] if isinstance(data, str) else [str(data), repr(data)]
    except Exception:
        return HIDDEN
    return next((hidden for text in texts if (hidden := redact(secrets, text)) != text), data)
