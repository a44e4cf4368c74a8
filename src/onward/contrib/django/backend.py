"""A backend for `django.tasks`, which came with Django 6.

When a Django task is declared, it gets an Onward task whose name is its dotted path. So a worker never
imports anything by a name that it read from the database.

Users' settings name `OnwardBackend` by this module's path, so it must not move.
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

_declared: dict[str, Any] = {}  # each Django task as it was first declared, by its dotted path


@dataclass(frozen=True, slots=True, kw_only=True)
class OnwardTask(Task):  # type: ignore[type-arg]
    """A Django task with the options of `@app.task`, which `@task(...)` passes on from Django 6.1.

    An option that is None is left to the backend's OPTIONS.
    """

    retry: Retry | None = None
    timeout: Duration | None = None
    limit: Limit | None = None
    rate: Rate | None = None
    recover: bool | None = None
    redact: tuple[str, ...] | None = None


class OnwardBackend(BaseTaskBackend):
    """Runs Django's tasks as Onward jobs. Name it as a BACKEND in the TASKS setting.

    Its OPTIONS are `retry` (none by default), `timeout`, `limit`, `rate`, `recover` and `redact`, as for
    `@app.task`.
    """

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
        """Validates a task and, the first time, declares its Onward task.

        Django calls this when a task is declared, so a worker knows each task that it has imported.
        """
        super().validate_task(task)
        if _declared.setdefault(task.module_path, task) is task and task.module_path not in app.tasks:
            own = {name: value for name in _OPTIONS if (value := getattr(task, name, None)) is not None}
            options = {**self._defaults, **own, "queue": task.queue_name, "priority": int(task.priority)}
            app.task(name=task.module_path, **options)(_wrap_task_function(task, self))

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Stores a job for the task, and returns its `TaskResult`. Inside `atomic()`, it joins that."""
        self.validate_task(task)
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        due = task.run_after
        if due is not None and timezone.is_naive(due):
            due = timezone.make_aware(due)
        onward_task = app.tasks[task.module_path].using(
            queue=task.queue_name, priority=int(task.priority), at=due
        )
        result: Any = TaskResult(
            task=task,
            id=onward_task.enqueue(*args, **kwargs).id,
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
        """Returns the `TaskResult` of the job with this id, or raises `TaskResultDoesNotExist`."""
        try:
            info = app.job(result_id).info()
        except JobNotFound:
            raise TaskResultDoesNotExist(result_id) from None
        if info.task not in _declared:
            raise TaskResultDoesNotExist(f"job {info.id} is of {info.task}, which is no Django task here")
        result = _task_result(info, self.alias, info.args, info.kwargs)
        if info.state is State.SUCCEEDED:
            object.__setattr__(result, "_return_value", Job(app, info.id).result(0))
        return result


def _task_result(info: JobInfo, backend: str, args: Any, kwargs: Any) -> Any:
    """Returns Django's `TaskResult` for a job, without its return value."""
    run_after = info.due_at if info.due_at > info.created_at and not info.attempts else None
    task = _declared[info.task].using(
        priority=info.priority, queue_name=info.queue, run_after=run_after, backend=backend
    )
    starts = [_project_time(attempt.started_at) for attempt in info.attempts] or [None]
    result: Any = TaskResult(
        task=task,
        id=info.id,
        status=_STATUSES.get(info.state, TaskResultStatus.READY),
        enqueued_at=_project_time(info.created_at),
        started_at=starts[0],
        last_attempted_at=starts[-1],
        finished_at=_project_time(info.ended_at),
        args=list(args),
        kwargs=kwargs,
        backend=backend,
        errors=[_task_error(info, attempt) for attempt in info.attempts if attempt.error is not None],
        worker_ids=[attempt.worker for attempt in info.attempts],
    )
    if info.state is State.CANCELLED:
        result.errors.append(
            TaskError(exception_class_path="onward.JobCancelled", traceback=info.cancel_reason or "")
        )
    return result


def _project_time(time: Any) -> Any:
    """Returns the time as the project's other times are: naive unless USE_TZ is set."""
    return time if time is None or timezone.is_aware(timezone.now()) else timezone.make_naive(time)


def _task_error(info: JobInfo, attempt: AttemptInfo) -> TaskError:
    """Returns Django's `TaskError` for a failed attempt. After a timeout or crash, the class is Onward's."""
    assert attempt.error is not None
    default_path = "onward.JobTimeout" if attempt.outcome is Outcome.TIMED_OUT else "onward.OnwardError"
    return TaskError(
        exception_class_path=info.metadata.get(f"error of attempt {attempt.number}", default_path),
        traceback=attempt.error.traceback or str(attempt.error),
    )


class _DjangoAttempt:
    """One attempt of a Django task, which sends Django's signals. Making one sends `task_started`."""

    def __init__(self, ctx: Context, backend: OnwardBackend, args: Any, kwargs: Any) -> None:
        self._ctx, self._sender = ctx, type(backend)
        self._result = _task_result(Job(app, ctx.job_id).info(), backend.alias, args, kwargs)
        # What Django's task takes before the caller's arguments.
        self.context_args: list[Any] = (
            [TaskContext(task_result=self._result)] if self._result.task.takes_context else []
        )
        task_started.send(self._sender, task_result=self._result)

    def succeeded(self, value: Any) -> None:
        """Sends `task_finished` with the task's return value."""
        object.__setattr__(self._result, "_return_value", value)
        self._finish(TaskResultStatus.SUCCESSFUL)

    def failed(self, error: Exception) -> None:
        """Saves the error's class with the job, and sends `task_finished` with the error."""
        importable = next(cls for cls in type(error).__mro__ if "." not in cls.__qualname__)
        path = f"{importable.__module__}.{importable.__qualname__}"
        # A stored error has no import path, which Django's `TaskError` needs. `_task_error` reads this.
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


def _wrap_task_function(task: Any, backend: OnwardBackend) -> Callable[..., Any]:
    """Returns the function of the Onward task, which calls Django's and sends its signals."""

    def run(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        attempt = _DjangoAttempt(ctx, backend, args, kwargs)
        try:
            value = _as_json(task.func(*attempt.context_args, *args, **kwargs))
        except Exception as error:
            attempt.failed(error)
            raise
        attempt.succeeded(value)
        return value

    async def arun(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        attempt = await sync_to_async(_DjangoAttempt)(ctx, backend, args, kwargs)
        try:
            value = _as_json(await task.func(*attempt.context_args, *args, **kwargs))
        except Exception as error:
            await sync_to_async(attempt.failed)(error)
            raise
        await sync_to_async(attempt.succeeded)(value)
        return value

    wrapper = arun if iscoroutinefunction(task.func) else run
    wrapper.__module__, wrapper.__doc__ = task.func.__module__, task.func.__doc__
    wrapper.__signature__ = _wrapper_signature(task)  # type: ignore[union-attr]
    return wrapper


def _wrapper_signature(task: Any) -> Signature:
    """Returns the signature of Django's function, with Onward's `Context` first instead of Django's.

    With it, wrong arguments are refused when the task is enqueued.
    """
    own = list(signature(task.func).parameters.values())
    if task.takes_context:
        own = own[1:]
    ctx = Parameter("onward_context", Parameter.POSITIONAL_ONLY, annotation=Context)
    return Signature([ctx, *(parameter.replace(annotation=Parameter.empty) for parameter in own)])


def _as_json(value: Any) -> Any:
    """Returns a task's return value as JSON, or fails the job for good."""
    try:
        return normalize_json(value)
    except (TypeError, ValueError) as error:  # the work is done, so a retry would repeat it
        raise Abort(f"django.tasks can only return JSON: {error}") from error
