"""A backend for `django.tasks`, which came with Django 6.

Each Django task gets an Onward task of the same name when it is declared, so a worker imports nothing by a
name from the database.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, iscoroutinefunction, signature
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from onward.context import Context
from onward.contrib.django import app
from onward.job import Job
from onward.model.durations import Duration
from onward.model.errors import Abort, ConfigurationError, JobNotFound
from onward.model.info import AttemptInfo, JobInfo
from onward.model.limits import Limit, Rate
from onward.model.retry import Retry
from onward.model.states import Outcome, State

_OPTIONS = ("retry", "timeout", "limit", "rate", "recover", "redact")
_STATUSES = {
    State.RUNNING: TaskResultStatus.RUNNING,
    State.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    State.FAILED: TaskResultStatus.FAILED,
    State.CANCELLED: TaskResultStatus.FAILED,
}

_declared: dict[str, Any] = {}


@dataclass(frozen=True, slots=True, kw_only=True)
class OnwardTask(Task):  # type: ignore[type-arg]
    """From Django 6.1, `@task(...)` passes these on. None leaves one to the backend's OPTIONS."""

    retry: Retry | None = None
    timeout: Duration | None = None
    limit: Limit | None = None
    rate: Rate | None = None
    recover: bool | None = None
    redact: tuple[str, ...] | None = None


class OnwardBackend(BaseTaskBackend):
    task_class = OnwardTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: Any) -> None:
        super().__init__(alias, params)
        self._defaults: dict[str, Any] = {"retry": None} | {k.lower(): v for k, v in self.options.items()}
        for unknown in self._defaults.keys() - _OPTIONS:
            raise ConfigurationError(
                f"TASKS[{alias!r}]['OPTIONS'] has no key {unknown!r}. Keys: {', '.join(_OPTIONS)}"
            )

    def validate_task(self, task: Any) -> None:
        """Django calls this when a task is declared, too."""
        super().validate_task(task)
        if _declared.setdefault(task.module_path, task) is task and task.module_path not in app.tasks:
            own = {name: value for name in _OPTIONS if (value := getattr(task, name, None)) is not None}
            options = {**self._defaults, **own, "queue": task.queue_name, "priority": int(task.priority)}
            app.task(name=task.module_path, **options)(_runner_of(task, self))

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        due = task.run_after
        if due is not None and timezone.is_naive(due):
            due = timezone.make_aware(due)
        chosen = app.tasks[task.module_path].using(queue=task.queue_name, priority=int(task.priority), at=due)
        result: Any = TaskResult(
            task=task,
            id=chosen.enqueue(*args, **kwargs).id,
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            info = app.job(result_id).info()
        except JobNotFound:
            raise TaskResultDoesNotExist(result_id) from None
        if info.task not in _declared:
            raise TaskResultDoesNotExist(f"job {info.id} is of {info.task}, which is no Django task here")
        result = _result_of(info, self.alias, info.args, info.kwargs)
        if info.state is State.SUCCEEDED:
            object.__setattr__(result, "_return_value", Job(app, info.id).result(0))
        return result


def _result_of(info: JobInfo, backend: str, args: Any, kwargs: Any) -> Any:
    deferred = info.due_at if info.due_at > info.created_at and not info.attempts else None
    task = _declared[info.task].using(
        priority=info.priority, queue_name=info.queue, run_after=deferred, backend=backend
    )
    starts = [_local(attempt.started_at) for attempt in info.attempts] or [None]
    result: Any = TaskResult(
        task=task,
        id=info.id,
        status=_STATUSES.get(info.state, TaskResultStatus.READY),
        enqueued_at=_local(info.created_at),
        started_at=starts[0],
        last_attempted_at=starts[-1],
        finished_at=_local(info.ended_at),
        args=list(args),
        kwargs=kwargs,
        backend=backend,
        errors=[_error_of(info, attempt) for attempt in info.attempts if attempt.error is not None],
        worker_ids=[attempt.worker for attempt in info.attempts],
    )
    if info.state is State.CANCELLED:
        result.errors.append(
            TaskError(exception_class_path="onward.JobCancelled", traceback=info.cancel_reason or "")
        )
    return result


def _local(moment: Any) -> Any:
    """Naive in a project without USE_TZ, like its other times."""
    return moment if moment is None or timezone.is_aware(timezone.now()) else timezone.make_naive(moment)


def _error_of(info: JobInfo, attempt: AttemptInfo) -> TaskError:
    assert attempt.error is not None
    unraised = "onward.JobTimeout" if attempt.outcome is Outcome.TIMED_OUT else "onward.OnwardError"
    return TaskError(
        exception_class_path=info.metadata.get(f"error of attempt {attempt.number}", unraised),
        traceback=attempt.error.traceback or str(attempt.error),
    )


class _Run:
    """One attempt, as Django's signals see it."""

    def __init__(self, ctx: Context, backend: OnwardBackend, args: Any, kwargs: Any) -> None:
        self._ctx, self._sender = ctx, type(backend)
        self._result = _result_of(Job(app, ctx.job_id).info(), backend.alias, args, kwargs)
        self.first: list[Any] = (
            [TaskContext(task_result=self._result)] if self._result.task.takes_context else []
        )
        task_started.send(self._sender, task_result=self._result)

    def succeeded(self, value: Any) -> None:
        object.__setattr__(self._result, "_return_value", value)
        self._finish(TaskResultStatus.SUCCESSFUL)

    def failed(self, error: Exception) -> None:
        importable = next(cls for cls in type(error).__mro__ if "." not in cls.__qualname__)
        path = f"{importable.__module__}.{importable.__qualname__}"
        self._ctx.save(f"error of attempt {self._ctx.attempt}", path)
        trace = "".join(traceback.format_exception(error))
        self._result.errors.append(TaskError(exception_class_path=path, traceback=trace))
        try:
            raise error
        except Exception:  # Django's log line takes its traceback from the error that is being handled
            self._finish(TaskResultStatus.FAILED)

    def _finish(self, status: TaskResultStatus) -> None:
        object.__setattr__(self._result, "status", status)
        object.__setattr__(self._result, "finished_at", timezone.now())
        # A receiver's error must not turn work that is done into a failure, and so into a retry.
        task_finished.send_robust(self._sender, task_result=self._result)


def _runner_of(task: Any, backend: OnwardBackend) -> Callable[..., Any]:
    def run(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        attempt = _Run(ctx, backend, args, kwargs)
        try:
            value = _as_json(task.func(*attempt.first, *args, **kwargs))
        except Exception as error:
            attempt.failed(error)
            raise
        attempt.succeeded(value)
        return value

    async def arun(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        attempt = await sync_to_async(_Run)(ctx, backend, args, kwargs)
        try:
            value = _as_json(await task.func(*attempt.first, *args, **kwargs))
        except Exception as error:
            await sync_to_async(attempt.failed)(error)
            raise
        await sync_to_async(attempt.succeeded)(value)
        return value

    runner = arun if iscoroutinefunction(task.func) else run
    runner.__module__, runner.__doc__ = task.func.__module__, task.func.__doc__
    runner.__signature__ = _signature_of(task)  # type: ignore[union-attr]
    return runner


def _signature_of(task: Any) -> Signature:
    """The function's own, so that wrong arguments are refused when it is enqueued."""
    own = list(signature(task.func).parameters.values())[task.takes_context :]
    ctx = Parameter("onward_context", Parameter.POSITIONAL_ONLY, annotation=Context)
    return Signature([ctx, *(parameter.replace(annotation=Parameter.empty) for parameter in own)])


def _as_json(value: Any) -> Any:
    try:
        return normalize_json(value)
    except (TypeError, ValueError) as error:  # the work is done, so a retry would repeat it
        raise Abort(f"django.tasks can only return JSON: {error}") from error
