"""Runs blocking work from async code, in a thread that never outlives its caller."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def run_in_own_thread(
    work: Callable[[], T], thread_name: str = "", on_cancel: Callable[[], None] | None = None
) -> T:
    """Runs `work` in a new thread, with the caller's context variables, and returns its result.

    A thread cannot be stopped. So a caller that is cancelled calls `on_cancel`, waits until `work` has ended,
    and only then raises. Otherwise a statement could follow the caller's rollback, and commit by itself.

    It uses no shared pool, where the threads that wait for a database lock could crowd out the lock's holder.
    """
    thread = ThreadPoolExecutor(1, thread_name)
    future = asyncio.wrap_future(thread.submit(contextvars.copy_context().run, work))
    thread.shutdown(wait=False)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        if on_cancel is not None:
            on_cancel()
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()  # marks an error as seen, or asyncio would log it
        raise
    return future.result()
