"""The two ways to wait. Steps are written once, as coroutines; in the blocking mode none ever yields."""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from onward.model.errors import StepMisuse
from onward.model.work import Record

if TYPE_CHECKING:
    from onward.runner.attempt import Attempt

T = TypeVar("T")

PAUSE = 0.005
TURNS = 12  # of the event loop, in which other branches of a job can reach their next step


class Mode(Protocol):
    starves_others: bool  # waiting here would keep the job's other steps from finishing

    async def invoke(self, fn: Callable[[], Any]) -> Any:
        """Calls the task's own code."""

    async def offload(self, work: Callable[[Callable[..., Any]], T]) -> T:
        """Runs blocking work, which gets the means to call the task's own code from there."""

    async def store(self, records: Sequence[Record]) -> bool: ...

    async def pause(self) -> None: ...

    async def let_others_run(self) -> None: ...


class Blocking:
    def __init__(self, attempt: "Attempt", own_thread: bool = False) -> None:
        self._attempt, self._own_thread = attempt, own_thread
        self.starves_others = attempt.task.spec.is_async and attempt.thread == threading.get_ident()

    def _call(self, fn: Callable[..., Any], *args: Any) -> Any:
        try:
            if self._own_thread:
                self._attempt.interruptible = True
            value = fn(*args)
        except StopIteration as error:  # it cannot pass through a coroutine
            raise RuntimeError("a step raised StopIteration") from error
        finally:
            if self._own_thread:
                self._attempt.interruptible = False
        if value is not None and inspect.iscoroutine(value):
            value.close()
            self._attempt.fail(
                StepMisuse("this function is async: await ctx.astep or ctx.atransaction instead")
            )
        return value

    async def invoke(self, fn: Callable[[], Any]) -> Any:
        return self._call(fn)

    async def offload(self, work: Callable[[Callable[..., Any]], T]) -> T:
        return work(self._call)

    async def store(self, records: Sequence[Record]) -> bool:
        return self._attempt.link.store(self._attempt.serial, records)

    async def pause(self) -> None:
        time.sleep(PAUSE)

    async def let_others_run(self) -> None:
        pass


class Awaiting:
    starves_others = False

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt

    async def invoke(self, fn: Callable[[], Any]) -> Any:
        if not inspect.isawaitable(value := fn()):
            return value
        value = await value
        if self._attempt.stop_asked and sys.modules["asyncio"].current_task().cancelling():
            self._attempt.check_halt()  # it swallowed the stop, so this is not its result
        return value

    async def offload(self, work: Callable[[Callable[..., Any]], T]) -> T:
        import asyncio
        import contextvars
        from concurrent.futures import ThreadPoolExecutor

        loop = asyncio.get_running_loop()

        def call(fn: Callable[..., Any], *args: Any) -> Any:
            value = fn(*args)
            return (
                asyncio.run_coroutine_threadsafe(value, loop).result()
                if inspect.iscoroutine(value)
                else value
            )

        # A thread of its own: in a shared pool, those waiting for SQLite's lock could crowd out its holder.
        thread = ThreadPoolExecutor(1)
        future = asyncio.wrap_future(thread.submit(contextvars.copy_context().run, work, call))
        thread.shutdown(wait=False)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            while not future.done():  # it cannot be stopped, and must not outlive its step
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([future])
            future.exception()
            raise

    async def store(self, records: Sequence[Record]) -> bool:
        return await self._attempt.link.astore(self._attempt.serial, records)

    async def pause(self) -> None:
        import asyncio

        try:
            await asyncio.sleep(PAUSE)
        except asyncio.CancelledError:
            if not self._attempt.replay.closed:
                raise

    async def let_others_run(self) -> None:
        import asyncio

        for _ in range(TURNS):
            await asyncio.sleep(0)


async def fresh_turn() -> None:
    """Python 3.11 confuses coverage tools if a coroutine returns in the turn that threw an error into it."""
    import asyncio

    while True:
        with suppress(asyncio.CancelledError):
            return await asyncio.sleep(0)


def finish(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking step yielded")


def traceback_here() -> TracebackType | None:
    """For an error that is never raised through the task, but should show where the task was."""
    from onward.runner.attempt import is_root

    traceback = None
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and not is_root(frame):
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return traceback
