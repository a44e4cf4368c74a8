"""Shows a job as the `TaskResult` of `django.tasks`."""

from dataclasses import fields
from typing import Any

from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

from onward.model.durations import utc
from onward.model.ids import time_of
from onward.model.info import AttemptInfo, JobInfo
from onward.model.states import Outcome, State

_STATUSES = {
    State.RUNNING: TaskResultStatus.RUNNING,
    State.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    State.FAILED: TaskResultStatus.FAILED,
    State.CANCELLED: TaskResultStatus.FAILED,
}


def error_class_key(attempt: int) -> str:
    """The metadata key for the import path of an attempt's error, which a stored error lacks."""
    return f"error of attempt {attempt}"


def changed(task: Any, **changes: Any) -> Any:
    """Returns a copy of a Django task, as `using` does but without validating it.

    A job must run even if a hook or an operator gave it a queue or priority that its backend would refuse.
    """
    copy = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(copy, field.name, changes.get(field.name, getattr(task, field.name)))
    return copy


def of_new_job(task: Any, job_id: str, args: Any, kwargs: Any, **progress: Any) -> Any:
    """Returns the `TaskResult` of a job that was just enqueued, with any fields from `progress`."""
    untouched: dict[str, Any] = dict.fromkeys(("started_at", "last_attempted_at", "finished_at"))
    untouched |= {"status": TaskResultStatus.READY, "errors": [], "worker_ids": []}
    return TaskResult(
        task=task,
        id=job_id,
        # From the id, which gives the same time to the caller, who has not read the job, as to later readers.
        enqueued_at=_project_time(utc(time_of(job_id))),
        args=list(args),
        kwargs=kwargs,
        backend=task.backend,
        **untouched | progress,
    )


def of_job(declared: Any, info: JobInfo, args: Any, kwargs: Any) -> Any:
    """Returns the `TaskResult` of a job of the Django task `declared`, without its return value."""
    was_deferred = info.due_at != info.created_at and not info.attempts
    run_after = _project_time(info.due_at) if was_deferred else None
    starts = [_project_time(attempt.started_at) for attempt in info.attempts] or [None]
    errors = [_task_error(info, attempt) for attempt in info.attempts if attempt.error is not None]
    if info.state is State.CANCELLED:
        errors.append(
            TaskError(exception_class_path="onward.JobCancelled", traceback=info.cancel_reason or "")
        )
    return of_new_job(
        changed(declared, priority=info.priority, queue_name=info.queue, run_after=run_after),
        info.id,
        args,
        kwargs,
        status=_STATUSES.get(info.state, TaskResultStatus.READY),
        started_at=starts[0],
        last_attempted_at=starts[-1],
        finished_at=_project_time(info.ended_at),
        errors=errors,
        worker_ids=[attempt.worker for attempt in info.attempts],
    )


def _project_time(time: Any) -> Any:
    """Returns the time as the project's other times are: naive unless USE_TZ is set."""
    return time if time is None or timezone.is_aware(timezone.now()) else timezone.make_naive(time)


def _task_error(info: JobInfo, attempt: AttemptInfo) -> TaskError:
    """Returns Django's `TaskError` for a failed attempt. After a timeout or crash, the class is Onward's."""
    assert attempt.error is not None
    default_path = "onward.JobTimeout" if attempt.outcome is Outcome.TIMED_OUT else "onward.OnwardError"
    return TaskError(
        exception_class_path=info.metadata.get(error_class_key(attempt.number), default_path),
        traceback=attempt.error.traceback or str(attempt.error),
    )
