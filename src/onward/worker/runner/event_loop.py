"""A runner's one event loop, for its async jobs and its async lifespans.

Async jobs run on the main thread, as they would in a script, so they can use signals and thread-bound objects
that the app made as it loaded. While that thread runs sync jobs, another keeps the loop going.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from onward.execution import loop_hooks
from onward.execution.interrupts import AttemptStopped
from onward.worker.platform import native
from onward.worker.runner import threads

T = TypeVar("T")


class EventLoop:
    """Moves an asyncio loop between the main thread and a background thread."""

    def __init__(self, async_jobs: int) -> None:
        self.loop = asyncio.new_event_loop()
        self.is_on_main_thread = False
        # gevent ties a loop to its first thread, so there it stands still while sync jobs run.
        self.runs_in_background = not native.is_patched()
        self._join_background: Callable[[], object] | None = None
        self._to_thread = ThreadPoolExecutor(max(32, async_jobs), f"{threads.PREFIX}to-thread")
        loop_hooks.track_tasks(self.loop)
        self.loop.set_exception_handler(_report_unless_stopped)

    def run_on_main_thread(self, is_done: Callable[[], bool]) -> None:
        """Runs the loop until `is_done()`. Whoever makes that true must then call `wake`."""
        self.is_on_main_thread = True
        if self._join_background is not None:
            self.wake()
            self._join_background()
        self._run_until(is_done)
        self.is_on_main_thread = False
        if self.runs_in_background:
            self._join_background = threads.start("loop", self._run_in_background)

    def _run_in_background(self) -> None:
        self._run_until(lambda: self.is_on_main_thread)

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        with loop_hooks.tracking_thread_calls(self.loop, self._to_thread):
            while not is_done():
                # asyncio lets these two out of the loop. The job that raised one gets it as its error too.
                with suppress(SystemExit, KeyboardInterrupt):
                    self.loop.run_forever()

    def wake(self) -> None:
        """Has the thread that runs the loop check whether it is done. Any thread may call it."""
        self.loop.call_soon_threadsafe(self.loop.stop)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on the main thread, which must be the caller's, and returns its result."""
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        future.add_done_callback(lambda _: self.wake())
        self.run_on_main_thread(future.done)
        return future.result()

    def run_from_other_thread(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine wherever the loop is, and waits for its result."""
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()


def _report_unless_stopped(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), AttemptStopped):
        loop.default_exception_handler(context)
