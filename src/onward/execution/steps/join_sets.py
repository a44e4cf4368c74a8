"""Finds the joins that a job needs only all together, so that it need not be woken for each.

That is so where an asyncio task is nothing but `ctx.ajoin(...)`, and only a `gather`, a `TaskGroup` or a
`wait` for all is told of its end. None of the job's code can then run before the last of them has succeeded,
or one has raised. Any other join wakes the job by itself, as the code after it may act on its result.

asyncio has no public way to ask who waits for a task. A callback that is not known here makes no set.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from onward.context import Context
from onward.execution.replay.calls import RecordedCall
from onward.model.records import RecordKind

_WAIT_FOR_ALL = {
    ("asyncio.tasks", "gather.<locals>._done_callback"),
    ("asyncio.taskgroups", "TaskGroup._on_task_done"),
}
_WAIT = "asyncio.tasks", "_wait.<locals>._on_completion"


def find(suspended: Iterable[RecordedCall]) -> list[list[str]]:
    """The ids of the jobs in each set of joins among these calls. Call it while their tasks still wait."""
    callback_of: dict[str, Any] = {}
    for call in list(suspended):
        if call.kind == RecordKind.JOIN:  # a job that is joined in two places is in no set
            callback_of[call.name] = None if call.name in callback_of else _only_callback(call.task)
    job_ids = defaultdict(list)
    for job_id, callback in callback_of.items():
        if callback is not None:
            job_ids[callback].append(job_id)
    return [some for callback, some in job_ids.items() if len(some) > 1 and _waits_for_all(callback)]


def _only_callback(task: Any) -> Any:
    """The one callback of asyncio's that is told when a bare join ends. None for any other task."""
    if task is None or getattr(task.get_coro(), "cr_code", None) is not Context.ajoin.__code__:
        return None
    callbacks = [each for each, _ in getattr(task, "_callbacks", None) or () if not _only_tracks_tasks(each)]
    return callbacks[0] if len(callbacks) == 1 and _name_of(callbacks[0]) in (*_WAIT_FOR_ALL, _WAIT) else None


def _only_tracks_tasks(callback: Any) -> bool:
    """Whether it is one of Onward's own, or removes the task from a set."""
    module, _ = _name_of(callback)
    return str(module).startswith("onward.") or type(getattr(callback, "__self__", None)) is set


def _name_of(callback: Any) -> tuple[object, object]:
    return getattr(callback, "__module__", None), getattr(callback, "__qualname__", None)


def _waits_for_all(callback: Any) -> bool:
    if _name_of(callback) in _WAIT_FOR_ALL:
        return True
    return inspect.getclosurevars(callback).nonlocals.get("return_when") in (
        "ALL_COMPLETED",
        "FIRST_EXCEPTION",
    )
