"""Starts and stops what lasts as long as a runner or a Sandbox: lifespans, and the events of the process."""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, contextmanager
from contextvars import Context, copy_context
from typing import Any

from onward.listeners import Event, Listener, Listeners, RunAsync, log_failure
from onward.model.failure import describe_error

OnEarlyEnd = Callable[[str, BaseException], None]  # takes the name of a lifespan, and its error


class Lifespans:
    """Runs an app's lifespans. Context variables that they set are set in the caller's context.

    `run_async` runs a coroutine on the loop of the async jobs. `on_early_end` hears of an async lifespan that
    fails while it should be waiting at its `yield`, as when a task of its task group raises.
    """

    def __init__(self, listeners: Listeners, run_async: RunAsync, on_early_end: OnEarlyEnd) -> None:
        self._listeners, self._run_async, self._on_early_end = listeners, run_async, on_early_end
        self._started = ExitStack()
        self.starting = ""  # the name of the lifespan that was last started, for an error message
        self.has_async = False

    def start(self) -> None:
        """Runs each lifespan up to its `yield`, and then the listeners of "process_started".

        If a lifespan raises, the earlier ones are stopped and its error is raised.
        """
        with ExitStack() as started:
            for lifespan in self._listeners.lifespans:
                self.starting = lifespan.name
                started.callback(_stop, lifespan, self._start(lifespan))
            self._started = started.pop_all()
        self._listeners.notify(Event("process_started"), self._run_in_callers_context)

    def stop(self) -> None:
        """Calls the listeners of "process_stopping", and then ends the lifespans, the last one first."""
        with self._started:
            self._listeners.notify(Event("process_stopping"), self._run_async)

    def _start(self, lifespan: Listener) -> Callable[[], object]:
        """Starts one lifespan, and returns the function that ends it."""
        made = manager = lifespan.fn()  # a generator, or a context manager if it is decorated as one
        if inspect.isgenerator(made):
            manager = contextmanager(lambda: made)()
        elif inspect.isasyncgen(made):
            manager = asynccontextmanager(lambda: made)()
        if not isinstance(manager, AbstractAsyncContextManager):
            manager.__enter__()
            return lambda: manager.__exit__(None, None, None)
        self.has_async = True
        running = _AsyncLifespan(manager, lambda error: self._on_early_end(lifespan.name, error))
        _adopt(self._run_async(running.start()))
        return lambda: self._run_async(running.stop())

    def _run_in_callers_context(self, work: Coroutine[Any, Any, Any]) -> None:
        async def run() -> Context:
            await work
            return copy_context()

        _adopt(self._run_async(run()))


def _adopt(context: Context) -> None:
    for variable, value in context.items():
        variable.set(value)


def _stop(lifespan: Listener, stop: Callable[[], object]) -> None:
    try:
        stop()
    except Exception as error:  # the others must still be stopped
        log_failure(lifespan.name, Event("process_stopping"), describe_error(error))


class _AsyncLifespan:
    """Keeps an async lifespan in one asyncio task from start to end, as task groups and timeouts need."""

    def __init__(
        self, manager: AbstractAsyncContextManager[Any], on_early_end: Callable[[BaseException], None]
    ) -> None:
        self._manager, self._on_early_end = manager, on_early_end

    async def start(self) -> Context:
        """Returns the lifespan's context once it has reached its `yield`."""
        import asyncio

        self._stopping = asyncio.Event()
        self._started: asyncio.Future[Context] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._run())
        return await self._started

    async def _run(self) -> None:
        try:
            async with self._manager:
                self._started.set_result(copy_context())
                await self._stopping.wait()
        except BaseException as error:
            if not self._started.done():
                self._started.set_exception(error)
            elif self._stopping.is_set():
                raise
            else:
                self._on_early_end(error)

    async def stop(self) -> None:
        """Runs the lifespan from its `yield` to its end."""
        self._stopping.set()
        await self._task
