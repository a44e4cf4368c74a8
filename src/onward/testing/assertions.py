"""Finds the jobs that a test expects, and says what is there instead."""

import dataclasses
import inspect
import reprlib
from typing import TYPE_CHECKING, Any

from onward.model import names
from onward.model.info import JobInfo
from onward.model.values import decode_arguments
from onward.store.tools import sandbox
from onward.task import Task
from onward.workflow import TaskCall

if TYPE_CHECKING:
    from onward.app import App

MOST_SHOWN = 20
_FIELDS = [field.name for field in dataclasses.fields(JobInfo)]


def matching(app: "App", what: object, facts: dict[str, Any]) -> list[JobInfo]:
    if unknown := sorted(facts.keys() - _FIELDS):
        hint = names.suggestion(unknown[0], _FIELDS) or " To match arguments, pass task.bind(...)."
        raise TypeError(f"a job has no field {unknown[0]!r}.{hint}")
    jobs = list(app.jobs(task=None if what is None else _task_name(app, what), limit=None))[::-1]
    if isinstance(what, TaskCall):
        # From the stored form, as a `JobInfo` hides redacted arguments.
        stored = app.database.read(lambda tx: sandbox.arguments(tx, what.task.name))
        wanted = _arguments(what.task, what.stored_args)
        jobs = [job for job in jobs if job.id in stored and _arguments(what.task, stored[job.id]) == wanted]
    return [job for job in jobs if all(getattr(job, name) == value for name, value in facts.items())]


def _task_name(app: "App", what: object) -> str:
    if isinstance(what, TaskCall) and not what.inputs:
        return what.task.name
    if isinstance(what, Task):
        return what.name
    if not isinstance(what, str):
        raise TypeError("give a task, its name, or one task.bind(...) call with no .output in it")
    if what not in app.tasks:  # or a misspelt name would pass for "not enqueued"
        raise LookupError(f"the app has no task named {what!r}.{names.suggestion(what, app.tasks)}")
    return app.tasks[what].name


def _arguments(task: Task[..., Any], stored: str) -> dict[str, Any] | None:
    """By name and with defaults, so that it does not matter how they were passed."""
    try:
        args, kwargs = decode_arguments(stored, task.signature.annotations, ())
        bound = inspect.signature(task.fn).bind(*[None] * task.signature.takes_context, *args, **kwargs)
    except (TypeError, ValueError):  # it takes another job's output
        return None
    bound.apply_defaults()
    return dict(bound.arguments)


def mismatch(app: "App", what: object, facts: dict[str, Any], wanted: int, found: int) -> str:
    expected = _task_name(app, what)
    if isinstance(what, TaskCall):
        args, kwargs = decode_arguments(what.stored_args, what.task.signature.annotations, ())
        hidden = what.task.spec.redact
        expected += "(...)" if hidden else _written(args, kwargs)
    jobs = matching(app, None, {})
    lines = [
        f"  {job.task}{_written(job.args, job.kwargs)}"
        + _with({name: getattr(job, name) for name in ("state", *facts)})
        for job in jobs[-MOST_SHOWN:]
    ]
    others = [f"  ... and {len(jobs) - MOST_SHOWN} earlier"] * (len(jobs) > MOST_SHOWN)
    head = f"expected {wanted} job{'s' * (wanted != 1)} of {expected}{_with(facts)}, found {found}."
    return "\n".join([f"{head} Enqueued:" if jobs else f"{head} Nothing was enqueued.", *lines, *others])


def _written(args: Any, kwargs: dict[str, Any]) -> str:
    parts = [*map(reprlib.repr, args), *(f"{name}={reprlib.repr(value)}" for name, value in kwargs.items())]
    return f"({', '.join(parts)})"


def _with(facts: dict[str, Any]) -> str:
    return " with " + ", ".join(f"{name}={value}" for name, value in facts.items()) if facts else ""
