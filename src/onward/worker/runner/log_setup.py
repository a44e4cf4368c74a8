"""Writes to the worker's log the `logging` records that the app has no handler for."""

import logging
import sys
from collections.abc import Iterator
from functools import wraps
from typing import Any

from onward.client import current
from onward.execution.logs import failure_log
from onward.execution.logs.log_records import watch_log_records
from onward.text.log_format import json_line, text_lines
from onward.worker.protocol import FailureTraceback
from onward.worker.runner.channel import Channel


def set_up_logging(as_json: bool, channel: Channel) -> None:
    """Gives the root logger a handler and the level INFO, unless the app has given it its own."""
    watch_log_records()
    root = logging.getLogger()
    if root.handlers:
        return
    handler = _FallbackHandler(channel)
    handler.setFormatter(_LineFormatter(as_json))
    root.addHandler(handler)
    if root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    basic_config = logging.basicConfig

    @wraps(basic_config)
    def configure_late(**options: Any) -> None:
        # It does nothing while the root logger has a handler, which in a script it would not have.
        if options:
            root.removeHandler(handler)
        basic_config(**options)

    logging.basicConfig = configure_late


def app_hears_failures() -> bool:
    """Whether a record of a failed attempt would reach anything of the app's."""
    handlers = _apps_handlers(logging.getLogger(failure_log.LOGGER))
    # Sentry sees records without a handler.
    return (
        any(type(handler) is not logging.NullHandler for handler in handlers) or "sentry_sdk" in sys.modules
    )


def _apps_handlers(first: logging.Logger) -> Iterator[logging.Handler]:
    logger: logging.Logger | None = first
    while logger is not None:
        yield from (handler for handler in logger.handlers if not isinstance(handler, _FallbackHandler))
        logger = logger.parent if logger.propagate else None


class _FallbackHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes a record to stderr unless a handler of the app's takes it, so that no line appears twice."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        if any(
            record.levelno >= handler.level and not isinstance(handler, logging.NullHandler)
            for handler in _apps_handlers(logging.getLogger(record.name))
        ):
            return
        if record.name != failure_log.LOGGER or not record.exc_text:
            super().emit(record)
            return
        # The supervisor logs the failure itself, and adds this. Unlike a runner, it never waits for a reader.
        task, job_id = (str(getattr(record, name, "")) for name in ("task", "job_id"))
        self._channel.send(FailureTraceback(task, job_id, record.levelname.lower(), record.exc_text))


class _LineFormatter(logging.Formatter):
    """Formats records like the supervisor's own lines, as text or as JSON."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        level, attempt = record.levelname.lower(), current.attempt.get()
        job = {} if attempt is None else {"task": attempt.task.name, "job_id": attempt.claim.id}
        message = super().format(record)
        if self._as_json:
            return json_line(level, "log", logger=record.name, **job, message=message)
        return text_lines(level, "  ".join([*(job.values() or [record.name]), message]))
