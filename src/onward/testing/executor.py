"""Gives each attempt a thread or an event loop, and enforces its timeout by the real clock."""

import asyncio
import contextvars
import ctypes
import inspect
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from onward.client import current
from onward.execution.attempt import AttemptReturn
from onward.execution.interrupts import AttemptStopped, awaiting_frames
from onward.execution.sync_async import TURNS
from onward.model.task_spec import load_options
from onward.testing.inline_attempt import InlineAttempt
from onward.worker.platform import posix
from onward.worker.runner.sync_executor import stack_text, thread_frames

T = TypeVar("T")

INSIST_EVERY = 0.05
PATIENCE = 2.0  # for a job that was asked to stop, before it counts as killed


def off_the_loop(work: Callable[[], T]) -> T:
    """In this thread if it can be, as a test's fakes and debugger may be tied to it."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1, "onward-sandbox") as thread:
            return thread.submit(contextvars.copy_context().run, work).result()
    return work()


class InlineExecutor:
    def __init__(self, timeouts: bool) -> None:
        self.callers_loop: asyncio.AbstractEventLoop | None = None  # while an async twin is awaited
        self._timeouts = timeouts
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def close(self) -> None:
        off_the_loop(self._runner.close)

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return off_the_loop(lambda: self._runner.get_loop().run_until_complete(work))

    def run(self, attempt: InlineAttempt) -> AttemptReturn:
        timeout = load_options(attempt.claim.options).get("timeout", attempt.task.spec.timeout)
        timeout = timeout if self._timeouts else None
        if not attempt.task.spec.is_async:
            with attempt.hosted(), _interrupted_after(timeout, attempt):
                result = contextvars.copy_context().run(attempt.run)
                if attempt.dead:
                    attempt.bury()
                return result
            return None
        if self.callers_loop is not None:
            return asyncio.run_coroutine_threadsafe(_run_async(attempt, timeout), self.callers_loop).result()
        return self._runner.get_loop().run_until_complete(_run_async(attempt, timeout))


@contextmanager
def _interrupted_after(timeout: float | None, attempt: InlineAttempt) -> Iterator[None]:
    if timeout is None:
        yield
        return
    over, on_main = threading.Event(), threading.current_thread() is threading.main_thread()

    def interrupt(*_: object) -> None:
        if attempt.interruptible:
            attempt.check_halt()

    def watch() -> None:
        if not over.wait(timeout):
            attempt.time_out(timeout, stack_text(thread_frames(attempt.thread)))
        while not over.is_set():
            if on_main:
                signal.pthread_kill(attempt.thread, posix.INTERRUPT_SIGNAL)
            elif attempt.interruptible:
                thread, error = ctypes.c_ulong(attempt.thread), ctypes.py_object(AttemptStopped)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)
            over.wait(INSIST_EVERY)

    with ExitStack() as cleanup:
        if on_main:
            earlier = signal.signal(posix.INTERRUPT_SIGNAL, interrupt)
            cleanup.callback(signal.signal, posix.INTERRUPT_SIGNAL, earlier)
        watcher = threading.Thread(target=watch, name="onward-timeout", daemon=True)
        watcher.start()
        cleanup.callback(watcher.join)
        cleanup.callback(over.set)
        yield


async def _run_async(attempt: InlineAttempt, timeout: float | None) -> AttemptReturn:
    loop = asyncio.get_running_loop()
    tasks: set[asyncio.Future[Any]] = set()

    def cancel_all() -> None:
        for task in list(tasks):
            task.cancel()

    def on_death() -> None:
        if threading.get_ident() == attempt.thread:
            cancel_all()
        else:
            loop.call_soon_threadsafe(cancel_all)

    def expire(seconds: float) -> None:
        attempt_result = attempt.time_out(seconds, stack_text(awaiting_frames(main)))
        attempt.cancel()
        cleanup.callback(loop.call_later(PATIENCE, attempt.kill, attempt_result).cancel)

    attempt.on_death = on_death
    with attempt.hosted(), _noting_tasks(attempt, tasks), ExitStack() as cleanup:
        threads = cleanup.enter_context(_own_threads(loop))
        tasks.add(main := loop.create_task(attempt.arun()))
        if timeout is not None:
            cleanup.callback(loop.call_later(timeout, expire, timeout).cancel)
        await asyncio.wait([main])
        while attempt.stop_asked and (left := [task for task in tasks if not task.done()]):
            cancel_all()
            await asyncio.wait(left, timeout=INSIST_EVERY)
        if attempt.stop_asked:
            threads.shutdown(cancel_futures=True)
        if attempt.dead:
            attempt.bury()
            for _ in range(TURNS):  # in which the loop closes async generators
                await asyncio.sleep(0)
        return None if main.cancelled() else main.result()
    return None


@contextmanager
def _own_threads(loop: asyncio.AbstractEventLoop) -> Iterator[ThreadPoolExecutor]:
    """Serves `to_thread`, so that a stop can outwait exactly what this attempt began."""
    earlier = getattr(loop, "_default_executor", None)
    loop.set_default_executor(threads := ThreadPoolExecutor(32, "onward-to-thread"))
    try:
        yield threads
    finally:
        loop.set_default_executor(earlier or ThreadPoolExecutor())
        threads.shutdown(wait=False)


@contextmanager
def _noting_tasks(attempt: InlineAttempt, tasks: set["asyncio.Future[Any]"]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    earlier = loop.get_task_factory()

    def make(_: object, work: Any, **options: Any) -> "asyncio.Future[Any]":
        task = earlier(loop, work, **options) if earlier else asyncio.Task(work, loop=loop, **options)
        if current.attempt.get() is attempt:
            tasks.add(task)
        if task in tasks or (attempt.dead and not inspect.iscoroutine(work)):  # or it closes a generator
            task.add_done_callback(forget)
        return task

    def forget(task: "asyncio.Future[Any]") -> None:
        tasks.discard(task)
        if attempt.verdict is not None and not task.cancelled():
            task.exception()  # or asyncio would log how the attempt's end unwound it

    loop.set_task_factory(make)
    try:
        yield
    finally:
        loop.set_task_factory(earlier)
