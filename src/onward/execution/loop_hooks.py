"""Makes an event loop report the tasks, timers and thread calls that a job's code starts.

Stopping a job needs to know what it has left running (`BackgroundWork`), and a rerun needs to know its tasks
and timers (`Branches`). Code on the same loop that belongs to no job is not affected.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from onward.client import current
from onward.execution.attempt_state import AttemptState
from onward.execution.replay import branches
from onward.execution.replay.anchors import anchor


def track_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Makes `loop` report new tasks from now on. A second call does nothing."""
    if "create_task" in vars(loop):
        return
    create_task = loop.create_task

    def create_tracked_task(*args: Any, **options: Any) -> "asyncio.Task[Any]":
        started_by = branches.current.get()
        token = None if started_by is None else anchor.set(started_by.next_task_anchor())
        try:
            task: asyncio.Task[Any] = create_task(*args, **options)  # it takes a copy of the context
        finally:
            if token is not None:
                anchor.reset(token)
        if isinstance(attempt := current.attempt.get(), AttemptState):
            attempt.background.add_task(task)
        if started_by is not None:
            started_by.add_task(task)
        return task

    vars(loop)["create_task"] = create_tracked_task


def track_branches() -> None:
    """Gives the running async job its `Branches`, and makes its loop report new tasks and timers to them."""
    loop = asyncio.get_running_loop()
    track_tasks(loop)
    _track_timers(loop)
    branches.current.set(branches.Branches())


def _track_timers(loop: asyncio.AbstractEventLoop) -> None:
    if "call_at" in vars(loop):
        return
    call_at, call_soon = loop.call_at, loop.call_soon

    def call_tracked_at(
        when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        if (started_by := branches.current.get()) is None:
            return call_at(when, callback, *args, context=context)
        timer = started_by.add_timer(asyncio.current_task(loop), when - loop.time(), callback, args, context)
        timer.handle = call_at(when, timer, context=timer.context)
        return timer.handle

    def call_tracked_soon(
        callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        # A timeout that has passed already sets no timer. It gets one, so that a rerun can hold it back.
        if (
            type(getattr(callback, "__self__", None)) is asyncio.Timeout
            and branches.current.get() is not None
        ):
            return call_tracked_at(loop.time(), callback, *args, context=context)
        return call_soon(callback, *args, context=context)

    vars(loop).update(call_at=call_tracked_at, call_soon=call_tracked_soon)


@contextmanager
def tracking_thread_calls(loop: asyncio.AbstractEventLoop, default_pool: Executor) -> Iterator[None]:
    """Makes `loop` report calls of `run_in_executor`, and so of `to_thread`, which run in `default_pool`."""

    def run_in_executor(pool: Executor | None, fn: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        call = (pool or default_pool).submit(fn, *args)
        if isinstance(attempt := current.attempt.get(), AttemptState):
            attempt.background.add_thread_call(call)
        return asyncio.wrap_future(call, loop=loop)

    previous = vars(loop).get("run_in_executor")
    vars(loop)["run_in_executor"] = run_in_executor
    try:
        yield
    finally:
        if previous is None:
            vars(loop).pop("run_in_executor", None)
        else:
            vars(loop)["run_in_executor"] = previous
