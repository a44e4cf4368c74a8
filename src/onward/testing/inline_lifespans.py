"""Keeps an app's lifespans open from a Sandbox's first run until it closes."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from onward.execution.hooks.lifespans import Lifespans
from onward.listeners import Listeners
from onward.testing.executor import InlineExecutor


class InlineLifespans:
    """Runs lifespans on the event loop of the first run. The test does not see their context variables."""

    def __init__(self, listeners: Listeners, executor: InlineExecutor) -> None:
        self._listeners, self._executor = listeners, executor
        self._started: Lifespans | None = None
        self.callers_loop: asyncio.AbstractEventLoop | None = None  # the test's, if they were started on it
        self._context = Context()
        self._variables: dict[ContextVar[Any], Any] = {}  # those that they have set
        self._has_async = False
        self._error: BaseException | None = None
        self._stopping: list[asyncio.Task[Any]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Starts them if need be, and gives the block their context variables. Their errors are raised."""
        if self._has_async and self._is_loop_closed():
            self.stop()
        if self._started is None:
            self._start()
        with ExitStack() as cleanup:
            for variable, value in self._variables.items():
                cleanup.callback(variable.reset, variable.set(value))
            yield
        if (error := self._error) is not None:
            self._error = None
            raise error

    def stop(self) -> None:
        """Ends them, if they have been started."""
        if (started := self._started) is not None:
            self._started = self._listeners.run_on_lifespans_loop = None
            self._context.run(started.stop)

    def _start(self) -> None:
        self.callers_loop, self._context, before = self._executor.callers_loop, copy_context(), copy_context()
        lifespans = Lifespans(self._listeners, self._run_async, self._note_error)
        self._context.run(lifespans.start)
        self._started, self._has_async = lifespans, lifespans.has_async
        self._variables = {
            variable: value
            for variable, value in self._context.items()
            if variable not in before or before[variable] is not value
        }
        if lifespans.has_async:
            self._listeners.run_on_lifespans_loop = self._run_async

    def _note_error(self, _: str, error: BaseException) -> None:
        if not isinstance(error, asyncio.CancelledError):  # as when the test's loop ends
            self._error = error

    def _is_loop_closed(self) -> bool:
        return self.callers_loop is not None and self.callers_loop.is_closed()

    def _run_async(self, work: Coroutine[Any, Any, Any]) -> Any:
        if (loop := self.callers_loop) is None or not loop.is_running():
            return self._executor.wait_for(work)
        if not _is_running_here(loop):
            return asyncio.run_coroutine_threadsafe(work, loop).result()
        # A plain `with` is closing the Sandbox in an async test, and blocks the test's loop meanwhile.
        if not self._has_async:
            return self._executor.wait_for(work)
        return self._stopping.append(loop.create_task(work))


def _is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop() is loop
    return False
