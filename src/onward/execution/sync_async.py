"""The two ways to wait. Steps are written once, as coroutines; in the blocking mode none ever yields."""

import inspect
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from onward.model.claims import Record
from onward.model.errors import StepMisuse

if TYPE_CHECKING:
    from onward.execution.attempt import Attempt

T = TypeVar("T")

PAUSE = 0.005
THREAD_SETTLE = 0.001
TURNS = 12  # of the event loop, in which other branches of a job can reach their next step


class Mode(Protocol):
    starves_others: bool  # waiting here would keep the job's other steps from finishing
    cancellations: tuple[type[BaseException], ...]  # what is raised in a call that the task cancels

    async def invoke(self, fn: Callable[[], Any]) -> Any:
        """Calls the task's own code."""

    async def offload(self, work: Callable[[Callable[..., Any]], T]) -> T:
        """Runs blocking work, which gets the means to call the task's own code from there."""

    def store(self, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        """Sends the records at once, and returns the means to wait until they are stored."""

    def wake_up(self) -> tuple[Callable[[], None], Callable[[], Awaitable[None]]]:
        """A function that any thread may call, and the means to wait until it has been called."""

    async def settle(self) -> None:
        """Gives the job's other branches or threads time to act on what they have just been told."""

    async def pause(self) -> None: ...

    async def let_others_run(self) -> None: ...


class Blocking:
    cancellations: tuple[type[BaseException], ...] = ()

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

    def store(self, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        wait = self._attempt.link.store(self._attempt.serial, records)

        async def stored() -> bool:
            return wait()

        return stored

    def wake_up(self) -> tuple[Callable[[], None], Callable[[], Awaitable[None]]]:
        event = threading.Event()

        async def woken() -> None:
            event.wait()

        return event.set, woken

    async def settle(self) -> None:
        time.sleep(THREAD_SETTLE)

    async def pause(self) -> None:
        time.sleep(PAUSE)

    async def let_others_run(self) -> None:
        pass


class Awaiting:
    starves_others = False
    cancellations: tuple[type[BaseException], ...]

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self.cancellations = (sys.modules["asyncio"].CancelledError,)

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

    def store(self, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        return self._attempt.link.astore(self._attempt.serial, records)

    def wake_up(self) -> tuple[Callable[[], None], Callable[[], Awaitable[None]]]:
        import asyncio

        event, loop, thread = asyncio.Event(), asyncio.get_running_loop(), threading.get_ident()

        def wake() -> None:
            if threading.get_ident() == thread:
                event.set()
            else:
                loop.call_soon_threadsafe(event.set)

        async def woken() -> None:
            await event.wait()

        return wake, woken

    async def settle(self) -> None:
        await self.let_others_run()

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


def watch_branches() -> None:
    """Notes the tasks and timers that an async job starts from here on."""
    import asyncio

    from onward.execution.replay import branches

    branches.watch(asyncio.get_running_loop())
    branches.current.set(branches.Branches())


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
    from onward.execution.attempt import is_root

    traceback = None
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and not is_root(frame):
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return traceback
