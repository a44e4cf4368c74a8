"""Finds what waits for an asyncio task, through `gather`, `wait`, `wait_for`, `shield` and `TaskGroup`.

asyncio has no public way to ask. All of those leave a callback on the task that refers to the future which
they will complete, so this follows the callbacks. A link that it cannot see is left out.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any


def awaiters_of(task: "asyncio.Future[Any]") -> set[object]:
    """The task itself, the tasks and futures that wait for it, and the timers that those have set for it."""
    found: set[object] = {task}
    pending = [task]
    while pending:
        for callback, _ in getattr(pending.pop(), "_callbacks", None) or ():
            for part in _referred_to_by(callback):
                if isinstance(part, asyncio.Future | asyncio.TimerHandle) and part not in found:
                    found.add(part)
                    if isinstance(part, asyncio.Future):
                        pending.append(part)
    return found


def _referred_to_by(callback: Any) -> Iterator[object]:
    """The objects that one of asyncio's own callbacks acts on."""
    owner = getattr(callback, "__self__", None)
    function = getattr(callback, "func", callback)
    if isinstance(owner, asyncio.Task):  # it wakes a task that awaits the future
        yield owner
    elif (getattr(function, "__module__", None) or "").startswith("asyncio."):
        yield from getattr(callback, "args", ())
        # A TaskGroup refers to its parent task, which waits for the group only through another future.
        yield from (
            part for part in getattr(owner, "__dict__", {}).values() if not isinstance(part, asyncio.Task)
        )
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
