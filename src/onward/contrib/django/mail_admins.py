"""Has a job that fails for good mailed to ADMINS, as Django's default logging does for a view."""

import logging

from django.conf import settings
from django.utils.log import AdminEmailHandler

from onward.client import current
from onward.execution.logs.failure_log import LOGGER

_DJANGO_TASKS = "onward.contrib.django.task_attempts"


class _Forwarder(logging.NullHandler):
    """Passes records to Django's handler. As a `NullHandler`, it leaves them in the worker's log too."""

    def __init__(self, target: logging.Handler) -> None:
        super().__init__(target.level)
        self._target = target

    def handle(self, record: logging.LogRecord) -> bool:
        attempt = current.attempt.get()
        # Django logs the error of a `django.tasks` task itself, and so mails it.
        if attempt and getattr(attempt.task.fn, "__globals__", {}).get("__name__") == _DJANGO_TASKS:
            return False
        return bool(self._target.handle(record))


def mail_failures() -> None:
    """Lends the `django` logger's mail handler to Onward's, unless the project has given that one its own."""
    loggers = [logging.getLogger(name) for name in (LOGGER, "onward", None)]
    handlers = [handler for logger in loggers for handler in logger.handlers]
    if settings.ADMINS and not any(isinstance(each, AdminEmailHandler | _Forwarder) for each in handlers):
        for handler in logging.getLogger("django").handlers:
            if isinstance(handler, AdminEmailHandler):
                loggers[0].addHandler(_Forwarder(handler))
