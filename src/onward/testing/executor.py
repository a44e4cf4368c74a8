"""Runs the Sandbox's attempts in a thread or on an event loop, with timeouts by the real clock."""

import asyncio
import contextvars
import inspect
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

from onward.client import current
from onward.execution import loop_hooks
from onward.execution.attempt import AttemptReturn
from onward.execution.frames import awaiting_frames, stack_text, thread_frames
from onward.execution.interrupter import Interrupter
from onward.execution.sync_async import YIELD_ITERATIONS
from onward.model.claims import AttemptResult
from onward.model.stopped_attempts import STOP_TIMEOUT
from onward.model.task_spec import load_options
from onward.testing.inline_attempt import InlineAttempt
from onward.worker.platform import posix

T = TypeVar("T")

# A worker would kill a job that does not stop. Here it is interrupted again after this many seconds.
INTERRUPT_INTERVAL = 0.05


def off_the_loop(work: Callable[[], T]) -> T:
    """Calls `work` in a thread that has no running event loop.

    That is this thread if it can be, as a test's fakes and debugger may be tied to it.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1, "onward-sandbox") as thread:
            return thread.submit(contextvars.copy_context().run, work).result()
    return work()


class InlineExecutor:
    """Runs one attempt at a time in the test's process, as a runner's two executors do in theirs."""

    def __init__(self, timeouts: bool) -> None:
        self.callers_loop: asyncio.AbstractEventLoop | None = None  # set while a test awaits the Sandbox
        self._timeouts = timeouts
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def close(self) -> None:
        """Closes the Sandbox's own event loop."""
        off_the_loop(self._runner.close)

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on the Sandbox's own event loop, and returns its result."""
        return off_the_loop(lambda: self._runner.get_loop().run_until_complete(work))

    def run(self, attempt: InlineAttempt) -> AttemptReturn:
        """Runs the attempt to its end. An async job runs on the test's event loop if the test is awaiting."""
        timeout = load_options(attempt.claim.options).get("timeout", attempt.task.spec.timeout)
        timeout = timeout if self._timeouts else None
        if not attempt.task.spec.is_async:

            def time_out() -> AttemptResult:
                return attempt.time_out(timeout or 0.0, stack_text(thread_frames(attempt.thread)))

            attempt.deadline = partial(_interrupted_after, attempt) if self._timeouts else None
            with attempt.hosted(), _interrupted_after(attempt, timeout, time_out):
                result = _context_for(attempt).run(attempt.run)
                if attempt.dead:
                    attempt.release_resources()
                return result
            return None  # `hosted` has swallowed a stop that came just as the task returned
        attempt.deadline = partial(_cancelled_after, attempt) if self._timeouts else None
        if self.callers_loop is not None:
            return asyncio.run_coroutine_threadsafe(_run_async(attempt, timeout), self.callers_loop).result()
        return self._runner.get_loop().run_until_complete(_run_async(attempt, timeout))


def _context_for(attempt: InlineAttempt) -> contextvars.Context:
    """Copies the test's context without the propagated variables, which a job gets from its enqueue alone."""
    context, propagated = contextvars.Context(), attempt.app.propagate.values()
    for variable, value in contextvars.copy_context().items():
        if variable not in propagated:
            context.run(variable.set, value)
    return context


@contextmanager
def _interrupted_after(
    attempt: InlineAttempt, timeout: float | None, time_out: Callable[[], AttemptResult]
) -> Iterator[None]:
    """Calls `time_out` and stops the sync job if the block takes longer than `timeout` seconds."""
    if timeout is None:
        yield
        return
    ended, interrupter = threading.Event(), Interrupter(posix.INTERRUPT_SIGNAL)

    def enforce_timeout() -> None:
        if not ended.wait(timeout):
            time_out()
        while not ended.is_set():
            interrupter.interrupt(attempt)
            ended.wait(INTERRUPT_INTERVAL)

    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            interrupter.on_main_thread = attempt
            previous_handler = signal.signal(posix.INTERRUPT_SIGNAL, interrupter.handle_signal)
            cleanup.callback(signal.signal, posix.INTERRUPT_SIGNAL, previous_handler)
        timer = threading.Thread(target=enforce_timeout, name="onward-timeout", daemon=True)
        timer.start()
        cleanup.callback(timer.join)
        cleanup.callback(ended.set)
        yield


@contextmanager
def _cancelled_after(
    attempt: InlineAttempt, timeout: float, time_out: Callable[[], AttemptResult]
) -> Iterator[None]:
    """Calls `time_out` and stops the async job if the block takes longer than `timeout` seconds."""
    loop, ended = attempt.loop, threading.Event()

    def stop() -> None:
        if not ended.is_set():
            _stop_async(attempt, time_out())

    def arm() -> None:
        if not ended.is_set():
            attempt.timers.append(loop.call_later(timeout, stop))

    loop.call_soon_threadsafe(arm, context=contextvars.Context())  # outside the job, whose timers are tracked
    try:
        yield
    finally:
        ended.set()


def _stop_async(attempt: InlineAttempt, attempt_result: AttemptResult) -> None:
    """Cancels an async job, and kills it if that does not end it soon."""
    attempt.cancel()
    attempt.timers.append(attempt.loop.call_later(STOP_TIMEOUT, attempt.kill, attempt_result))


async def _run_async(attempt: InlineAttempt, timeout: float | None) -> AttemptReturn:
    """Runs an async job on this loop. If it is stopped, waits until all that it started has ended."""
    loop, background = asyncio.get_running_loop(), attempt.background

    def on_death() -> None:
        if threading.get_ident() == attempt.thread:
            background.cancel_tasks()
        else:
            loop.call_soon_threadsafe(background.cancel_tasks)

    def time_out(seconds: float) -> None:
        _stop_async(attempt, attempt.time_out(seconds, stack_text(awaiting_frames(main))))

    def cancel_timers() -> None:
        for timer in attempt.timers:
            timer.cancel()

    attempt.on_death, attempt.loop = on_death, loop
    loop_hooks.track_tasks(loop)
    with attempt.hosted(), _silencing_task_errors(attempt), ExitStack() as cleanup:
        # Each attempt gets new threads for `to_thread`, since `check_idempotent` can trace only new ones.
        threads = ThreadPoolExecutor(32, "onward-to-thread")
        cleanup.callback(threads.shutdown, wait=False)
        cleanup.callback(cancel_timers)
        cleanup.enter_context(loop_hooks.tracking_thread_calls(loop, threads))
        background.add_task(main := loop.create_task(attempt.arun(), context=_context_for(attempt)))
        if timeout is not None:
            attempt.timers.append(loop.call_later(timeout, time_out, timeout))
        await asyncio.wait([main])
        while attempt.stop_asked and (running := [task for task in background.tasks if not task.done()]):
            background.cancel_tasks()
            await asyncio.wait(running, timeout=INTERRUPT_INTERVAL)
        if attempt.stop_asked:
            threads.shutdown(cancel_futures=True)
        if attempt.dead:
            attempt.release_resources()
            for _ in range(YIELD_ITERATIONS):  # lets the loop close the job's async generators
                await asyncio.sleep(0)
        return None if main.cancelled() else main.result()
    return None  # `hosted` has swallowed a stop that came just as the task returned


@contextmanager
def _silencing_task_errors(attempt: InlineAttempt) -> Iterator[None]:
    """Keeps asyncio from logging the exceptions with which the end of an attempt unwinds its tasks."""
    loop = asyncio.get_running_loop()
    previous = loop.get_task_factory()

    def make_task(_: object, work: Any, **options: Any) -> "asyncio.Future[Any]":
        task = previous(loop, work, **options) if previous else asyncio.Task(work, loop=loop, **options)
        closes_generator = attempt.dead and not inspect.iscoroutine(work)
        if current.attempt.get() is attempt or closes_generator:
            task.add_done_callback(mark_error_seen)
        return task

    def mark_error_seen(task: "asyncio.Future[Any]") -> None:
        if attempt.stop_reason is not None and not task.cancelled():
            task.exception()

    loop.set_task_factory(make_task)
    try:
        yield
    finally:
        loop.set_task_factory(previous)
