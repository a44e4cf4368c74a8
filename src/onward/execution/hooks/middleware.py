"""Runs an attempt inside the app's `starting` listeners and `around` generators."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from onward.execution.attempt_state import AttemptState
from onward.execution.sync_async import run_to_end
from onward.listeners import Event, with_details
from onward.model.job_details import JobDetails


def around(attempt: AttemptState, call: Callable[[], Any]) -> Any:
    """Calls a sync task inside the middleware, and returns its result. Async generators are left out."""
    value, error = run_to_end(_call_in_middleware(attempt, call, is_async=False))
    if error is not None:
        raise error
    return value


async def aaround(attempt: AttemptState, call: Callable[[], Any]) -> Any:
    """Awaits an async task inside the middleware, and returns its result."""
    value, error = await _call_in_middleware(attempt, call, is_async=True)
    if error is not None:
        raise error
    return value


async def _call_in_middleware(
    attempt: AttemptState, call: Callable[[], Any], is_async: bool
) -> tuple[Any, BaseException | None]:
    """Returns the task's result, or an error to raise. It never yields to an event loop unless `is_async`.

    Two errors are returned and not raised. One is the task's error if a generator swallowed it, which does
    not make a success of the attempt. The other is `StopIteration`, which cannot leave a coroutine.
    """
    listeners, claim = attempt.app.listeners, attempt.claim
    event = with_details(
        Event("starting", claim.id, attempt.task.name, claim.queue, claim.attempt),
        claim.shown_queue,
        lambda: JobDetails(
            claim.args,
            claim.options,
            None,
            attempt.replay_data.inputs,
            attempt.task.spec.redact,
            attempt.secrets,
        ),
    )
    if is_async:
        await listeners.anotify(event)
    else:
        listeners.notify(event)
    task_error: BaseException | None = None
    try:
        async with AsyncExitStack() as stack:
            for hook in listeners.wrappers:
                if not hook.wants(event):
                    continue
                if inspect.isgeneratorfunction(hook.fn):
                    stack.enter_context(hook.call(event, contextmanager(hook.fn)))
                elif is_async:
                    await stack.enter_async_context(hook.call(event, asynccontextmanager(hook.fn)))
            try:
                return (await call() if is_async else call()), None
            except BaseException as error:
                task_error = error
                raise
    except StopIteration as error:
        return None, error
    return None, task_error
