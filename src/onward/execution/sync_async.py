"""The two implementations of `Mode`: one blocks its thread, and the other awaits on an event loop.

Steps are written once, as coroutines. In the blocking mode none of them ever yields, so `run_to_end` can run
one without an event loop.
"""

import inspect
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from onward.execution.attempt_state import AttemptState
from onward.model.errors import StepMisuse
from onward.model.records import Record

T = TypeVar("T")

PAUSE = 0.005  # seconds between two checks of a condition that is polled
THREAD_REACTION_TIME = 0.001  # seconds in which another thread can act on an outcome that it was just given
YIELD_ITERATIONS = (
    12  # iterations of the event loop in which a job's other asyncio tasks can reach their next step
)


class Blocking:
    """The `Mode` of `ctx.step` and the other sync calls."""

    is_async = False
    cancellations: tuple[type[BaseException], ...] = ()

    def __init__(self, attempt: AttemptState, own_thread: bool = False) -> None:
        """`own_thread` says that the caller is in the task's thread, whose code may be interrupted."""
        self._attempt, self._own_thread = attempt, own_thread
        self.blocks_event_loop = attempt.task.spec.is_async and attempt.thread == threading.get_ident()

    def _call(self, fn: Callable[..., Any], *args: Any) -> Any:
        try:
            if self._own_thread:
                self._attempt.interruptible = True
            value = fn(*args)
        except StopIteration as error:  # Python does not let this error pass through a coroutine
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
        """Calls the task's code in this thread. It must not be async."""
        return self._call(fn)

    async def offload(self, work: Callable[[Callable[..., Any]], T]) -> T:
        """Runs the work in this thread."""
        return work(self._call)

    def store(self, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        """Sends the records. The wait blocks this thread."""
        wait = self._attempt.host.store(self._attempt.serial, records)

        async def stored() -> bool:
            return wait()

        return stored

    def make_waker(self) -> tuple[Callable[[], None], Callable[[], Awaitable[None]]]:
        """The two ends of a `threading.Event`."""
        event = threading.Event()

        async def woken() -> None:
            event.wait()

        return event.set, woken

    async def let_others_react(self) -> None:
        """Sleeps long enough for another thread to run."""
        time.sleep(THREAD_REACTION_TIME)

    async def pause(self) -> None:
        """Sleeps for `PAUSE` seconds."""
        time.sleep(PAUSE)

    async def sleep(self, seconds: float) -> None:
        """Blocks this thread."""
        time.sleep(seconds)

    async def let_others_run(self) -> None:
        """Does nothing, since other threads run anyway."""


class Awaiting:
    """The `Mode` of `ctx.astep` and the other async calls."""

    is_async = True
    blocks_event_loop = False
    cancellations: tuple[type[BaseException], ...]

    def __init__(self, attempt: AttemptState) -> None:
        self._attempt = attempt
        self.cancellations = (sys.modules["asyncio"].CancelledError,)

    async def invoke(self, fn: Callable[[], Any]) -> Any:
        """Calls the task's code, and awaits what it returns if that is awaitable."""
        if not inspect.isawaitable(value := fn()):
            return value
        value = await value
        if self._attempt.stop_asked and sys.modules["asyncio"].current_task().cancelling():
            self._attempt.raise_if_stopped()  # `fn` swallowed the cancellation, so `value` is not its result
        return value

    async def offload(self, work: Callable[[Callable[..., Any]], T]) -> T:
        """Runs the work in a thread of its own. Coroutines that it calls run back on this loop."""
        import asyncio

        from onward.model.own_thread import run_in_own_thread

        loop = asyncio.get_running_loop()

        def call(fn: Callable[..., Any], *args: Any) -> Any:
            value = fn(*args)
            return (
                asyncio.run_coroutine_threadsafe(value, loop).result()
                if inspect.iscoroutine(value)
                else value
            )

        # The name tells a runner that this is no thread that a stopped neighbour has left behind.
        return await run_in_own_thread(lambda: work(call), "onward-step")

    def store(self, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        """Sends the records. The wait leaves the event loop free."""
        return self._attempt.host.astore(self._attempt.serial, records)

    def make_waker(self) -> tuple[Callable[[], None], Callable[[], Awaitable[None]]]:
        """The two ends of an `asyncio.Event`, made safe to set from any thread."""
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

    async def let_others_react(self) -> None:
        """Yields to the event loop, as `let_others_run` does."""
        await self.let_others_run()

    async def pause(self) -> None:
        """Sleeps for `PAUSE` seconds. Once the task's function has ended, a cancellation is ignored."""
        import asyncio

        try:
            await asyncio.sleep(PAUSE)
        except asyncio.CancelledError:
            if not self._attempt.replay.closed:
                raise

    async def sleep(self, seconds: float) -> None:
        """Leaves the event loop free."""
        await sys.modules["asyncio"].sleep(seconds)

    async def let_others_run(self) -> None:
        """Yields to the event loop several times."""
        import asyncio

        for _ in range(YIELD_ITERATIONS):
            await asyncio.sleep(0)


async def next_loop_iteration() -> None:
    """Yields to the event loop once, through any cancellation.

    Python 3.11 confuses coverage tools if a coroutine returns in the iteration that threw an error into it.
    """
    import asyncio

    while True:
        with suppress(asyncio.CancelledError):
            return await asyncio.sleep(0)


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never yields, without an event loop, and returns its result."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking step yielded")
