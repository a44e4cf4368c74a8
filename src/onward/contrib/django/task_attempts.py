"""Runs the function of a `django.tasks` task as a job, and sends Django's signals around it."""

import traceback
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import TaskContext, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from onward.client import current
from onward.context import Context
from onward.contrib.django import app, task_results
from onward.job import Job
from onward.model.code.callables import POSITIONAL, describe
from onward.model.errors import Abort, UnstorableValue
from onward.model.values import decode, encode

_UNFIT_RESULT = "django.tasks can only return JSON"


def job_function(task: Any, sender: type) -> tuple[Callable[..., Any], list[Parameter]]:
    """Returns the function of the Onward task that runs a Django task, and the parameters that callers fill.

    `sender` is the backend's class, for the signals.
    """

    def run(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        attempt = _DjangoAttempt(ctx, task, sender, args, kwargs)
        try:
            value = _stored_form(task.func(*attempt.context_args, *args, **kwargs))
        except BaseException as error:
            if not _is_being_stopped():
                attempt.failed(error)
            raise
        attempt.succeeded(value)
        return value

    async def arun(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        attempt = await sync_to_async(_DjangoAttempt)(ctx, task, sender, args, kwargs)
        try:
            value = _stored_form(await task.func(*attempt.context_args, *args, **kwargs))
        except BaseException as error:
            if not _is_being_stopped():
                await sync_to_async(attempt.failed)(error)
            raise
        await sync_to_async(attempt.succeeded)(value)
        return value

    described = describe(task.func)
    # With the function's parameters, wrong arguments are refused when the task is enqueued.
    parameters = [p.replace(annotation=p.empty) for p in described.accepted.parameters.values()]
    if task.takes_context and parameters and parameters[0].kind in POSITIONAL:
        del parameters[0]
    ctx = Parameter("onward_context", Parameter.POSITIONAL_ONLY, annotation=Context)
    fn: Any = arun if described.is_async else run
    fn.__module__, fn.__doc__ = task.func.__module__, task.func.__doc__
    fn.__signature__ = Signature([ctx, *parameters])
    return fn, parameters


def _stored_form(value: Any) -> Any:
    """Returns a task's return value as it will be read back, so that no announced success is lost."""
    try:
        return decode(encode(normalize_json(value), "result"))
    except (TypeError, ValueError, RecursionError, UnstorableValue) as error:
        raise Abort(f"{_UNFIT_RESULT}: {error}") from error  # the work is done, so a retry would repeat it


def _is_being_stopped() -> bool:
    """Whether the exception that is passing is Onward's own, for a timeout, a cancel or a shutdown."""
    attempt = current.attempt.get()
    return attempt is not None and attempt.stop_asked


class _DjangoAttempt:
    """One attempt of a Django task, which sends Django's signals. Making one sends `task_started`."""

    def __init__(self, ctx: Context, task: Any, sender: type, args: Any, kwargs: Any) -> None:
        self._ctx, self._sender = ctx, sender
        self._result = task_results.of_job(task, Job(app, ctx.job_id).info(), args, kwargs)
        # What Django's task takes before the caller's arguments.
        self.context_args: list[Any] = [TaskContext(task_result=self._result)] if task.takes_context else []
        task_started.send(sender, task_result=self._result)

    def succeeded(self, value: Any) -> None:
        """Sends `task_finished` with the task's return value."""
        object.__setattr__(self._result, "_return_value", value)
        self._finish(TaskResultStatus.SUCCESSFUL)

    def failed(self, error: BaseException) -> None:
        """Saves the error's class with the job, and sends `task_finished` with the error."""
        if isinstance(error, Abort) and str(error).startswith(_UNFIT_RESULT) and error.__cause__:
            error = error.__cause__  # the one that Django's own backends report
        importable = next(cls for cls in type(error).__mro__ if "." not in cls.__qualname__)
        path = f"{importable.__module__}.{importable.__qualname__}"
        self._ctx.save(task_results.error_class_key(self._ctx.attempt), path)
        trace = "".join(traceback.format_exception(error))
        self._result.errors.append(TaskError(exception_class_path=path, traceback=trace))
        try:
            raise error
        except BaseException as raised:  # Django's log line has the traceback of the error being handled
            if raised is not error:
                raise
            self._finish(TaskResultStatus.FAILED)

    def _finish(self, status: TaskResultStatus) -> None:
        object.__setattr__(self._result, "status", status)
        object.__setattr__(self._result, "finished_at", timezone.now())
        # A receiver's error must not turn work that is done into a failure, and so into a retry.
        task_finished.send_robust(self._sender, task_result=self._result)
