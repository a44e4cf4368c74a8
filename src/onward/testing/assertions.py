"""Finds the jobs for `Sandbox.enqueued`, and writes the message of a failed `assert_enqueued`."""

import dataclasses
import reprlib
from typing import Any, cast

from onward.app import App
from onward.model import names
from onward.model.info import JobInfo
from onward.model.values import decode_arguments
from onward.store.tools import sandbox
from onward.task import Task
from onward.workflow import TaskCall

MAX_SHOWN_JOBS = 20
_FIELDS = [field.name for field in dataclasses.fields(JobInfo)]


def find_jobs(app: App, what: object, fields: dict[str, Any]) -> list[JobInfo]:
    """Returns the jobs that match `what` and whose `JobInfo` has these `fields`, oldest first.

    `what` is a task, its name, a `task.bind(...)` call, or None for any task.
    """
    if unknown := sorted(fields.keys() - _FIELDS):
        hint = names.suggestion(unknown[0], _FIELDS) or " To match arguments, pass task.bind(...)."
        raise TypeError(f"a job has no field {unknown[0]!r}.{hint}")
    jobs = list(app.jobs(task=None if what is None else _task_name(app, what), limit=None))[::-1]
    if isinstance(what, TaskCall):
        # Compare the stored arguments, as a `JobInfo` hides those that are redacted.
        stored = app.database.read(lambda tx: sandbox.arguments(tx, what.task.name))
        task = _task_of(what)
        wanted = _bound_arguments(task, what.stored_args)
        jobs = [job for job in jobs if job.id in stored and _bound_arguments(task, stored[job.id]) == wanted]
    return [job for job in jobs if all(getattr(job, name) == value for name, value in fields.items())]


def _task_of(call: TaskCall[Any]) -> Task[..., Any]:
    """Returns a call's task as a `Task`. The call itself declares only the part that it uses."""
    return cast(Task[..., Any], call.task)


def _task_name(app: App, what: object) -> str:
    """Returns the name under which the jobs of a task, a name or a call are stored."""
    if isinstance(what, TaskCall) and not what.inputs:
        return what.task.name
    if isinstance(what, Task):
        return what.name
    if not isinstance(what, str):
        raise TypeError("give a task, its name, or one task.bind(...) call with no .output in it")
    if what not in app.tasks:  # otherwise a misspelt name would pass for "not enqueued"
        raise LookupError(f"the app has no task named {what!r}.{names.suggestion(what, app.tasks)}")
    return app.tasks[what].name


def _bound_arguments(task: Task[..., Any], stored: str) -> dict[str, Any] | None:
    """Returns stored arguments by name and with defaults, so that it does not matter how they were passed."""
    try:
        args, kwargs = decode_arguments(stored, task.signature.annotations, ())
        return task.signature.by_name(args, kwargs)
    except (TypeError, ValueError):  # it takes another job's output
        return None


def describe_mismatch(app: App, what: object, fields: dict[str, Any], wanted: int, found: int) -> str:
    """Returns a message that says `found` jobs matched instead of `wanted`, and lists the latest jobs."""
    expected = _task_name(app, what)
    if isinstance(what, TaskCall):
        args, kwargs = decode_arguments(what.stored_args, _task_of(what).signature.annotations, ())
        hidden = what.task.spec.redact
        expected += "(...)" if hidden else _format_arguments(args, kwargs)
    jobs = find_jobs(app, None, {})
    lines = [
        f"  {job.task}{_format_arguments(job.args, job.kwargs)}"
        + _format_fields({name: getattr(job, name) for name in ("state", *fields)})
        for job in jobs[-MAX_SHOWN_JOBS:]
    ]
    if len(jobs) > MAX_SHOWN_JOBS:
        lines.append(f"  ... and {len(jobs) - MAX_SHOWN_JOBS} earlier")
    noun = "job" if wanted == 1 else "jobs"
    head = f"expected {wanted} {noun} of {expected}{_format_fields(fields)}, found {found}."
    return "\n".join([f"{head} Enqueued:" if jobs else f"{head} Nothing was enqueued.", *lines])


def _format_arguments(args: Any, kwargs: dict[str, Any]) -> str:
    parts = [*map(reprlib.repr, args), *(f"{name}={reprlib.repr(value)}" for name, value in kwargs.items())]
    return f"({', '.join(parts)})"


def _format_fields(fields: dict[str, Any]) -> str:
    return " with " + ", ".join(f"{name}={value}" for name, value in fields.items()) if fields else ""
