"""Runs an attempt inside the app's `starting` listeners and `around` generators."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

from onward.listeners import Event

if TYPE_CHECKING:
    from onward.execution.attempt import Attempt


def _starting(attempt: "Attempt") -> Event:
    claim = attempt.claim
    return Event("starting", claim.id, attempt.task.name, claim.queue, claim.attempt)


def around(attempt: "Attempt", call: Callable[[], Any]) -> Any:
    listeners, event = attempt.app.listeners, _starting(attempt)
    listeners.tell(event)
    errors: list[BaseException] = []
    with ExitStack() as stack:
        for hook in listeners.wrappers:
            if hook.wants(event) and inspect.isgeneratorfunction(hook.fn):
                stack.enter_context(hook.call(event, contextmanager(hook.fn)))
        stack.push(lambda _, error, __: errors.extend(filter(None, [error])))
        return call()
    raise errors[0]  # a generator that swallows the task's error does not make a success of it


async def aaround(attempt: "Attempt", call: Callable[[], Any]) -> Any:
    listeners, event = attempt.app.listeners, _starting(attempt)
    await listeners.atell(event)
    errors: list[BaseException] = []
    async with AsyncExitStack() as stack:
        for hook in (hook for hook in listeners.wrappers if hook.wants(event)):
            if inspect.isgeneratorfunction(hook.fn):
                stack.enter_context(hook.call(event, contextmanager(hook.fn)))
            else:
                await stack.enter_async_context(hook.call(event, asynccontextmanager(hook.fn)))
        stack.push(lambda _, error, __: errors.extend(filter(None, [error])))
        return await call()
    raise errors[0]
