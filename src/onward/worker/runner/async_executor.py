"""Runs the async jobs that a runner is handed, on one event loop."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

from onward.execution.attempt import Attempt
from onward.execution.frames import awaiting_frames, stack_text, thread_frames
from onward.execution.sync_async import PAUSE
from onward.model.claims import Claim
from onward.worker.platform import native
from onward.worker.runner import threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.event_loop import EventLoop
from onward.worker.runner.process_state import ProcessState
from onward.worker.runner.start_confirmation import aconfirm_start
from onward.worker.runner.sync_executor import Pause, QueuedJob
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.app import App


def _has_leftovers(attempt: Attempt, earlier_threads: list[threading.Thread]) -> bool:
    """Whether a stopped attempt may still have work running. Any thread that began during it counts."""
    newer = set(threading.enumerate()).difference(earlier_threads)
    return attempt.background.is_running or not all(
        thread.name.startswith(threads.PREFIX) for thread in newer
    )


class AsyncExecutor:
    """Runs up to `concurrency` async jobs at once, each as an asyncio task."""

    def __init__(
        self,
        app: "App",
        channel: Channel,
        tickets: Tickets,
        concurrency: int,
        state: ProcessState,
        event_loop: EventLoop,
    ) -> None:
        """Make it in the main thread."""
        self._app, self._channel, self._tickets, self._concurrency = app, channel, tickets, concurrency
        self._state, self._event_loop, self._loop = state, event_loop, event_loop.loop
        self._queued: deque[QueuedJob] = deque()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._running: dict[int, Attempt] = {}
        self._own_context = contextvars.Context()
        self._main_thread = native.get_ident()
        self._is_serving = False

    def serve(self, pause: Pause) -> None:
        """Runs jobs on this thread, the main one, until the pause of the sync jobs is over."""
        self._is_serving = True
        self._loop.call_soon_threadsafe(self._start_more)
        self._event_loop.run_on_main_thread(lambda: pause.is_over)
        self._is_serving = False

    def add_jobs(self, jobs: Iterable[QueuedJob]) -> None:
        """Queues jobs that the supervisor has sent. Any thread may call it."""
        self._queued.extend(jobs)
        self._loop.call_soon_threadsafe(self._start_more)

    def _start_more(self) -> None:
        """Starts queued jobs while there is room and the worker holds its lease."""
        if native.get_ident() != self._main_thread:
            if self._is_serving:  # the main thread is about to take the loop over
                self._loop.call_soon(self._start_more, context=self._own_context)
            return
        if not self._channel.leased():
            while self._queued and not self._tasks:
                serial, _ = self._queued[0]
                if not self._tickets.is_recalled(serial):
                    break
                self._queued.popleft()
            if self._queued:
                self._loop.call_later(PAUSE, self._start_more, context=self._own_context)
            return
        while self._queued and len(self._tasks) < self._concurrency:
            serial, claim = self._queued.popleft()
            self._tasks[serial] = asyncio.Task(
                self._run(serial, Claim._make(claim)), loop=self._loop, context=self._state.new_context()
            )

    async def _run(self, serial: int, claim: Claim) -> None:
        # The ticket is taken only now, so a job behind one that blocks the loop can still be recalled.
        try:
            if self._tickets.take(serial) and (
                claim.replay_data is None or await aconfirm_start(self._channel, serial, claim)
            ):
                attempt = Attempt(self._app, claim, serial, self._channel)
                self._running[serial], earlier_threads = attempt, threading.enumerate()
                result = await attempt.arun()
                del self._running[serial]
                self._state.restore(attempt, not self._running)
                while result is None and _has_leftovers(attempt, earlier_threads):
                    with suppress(asyncio.CancelledError):
                        await asyncio.sleep(PAUSE)
                self._channel.report(attempt, result)
        except BaseException:
            threads.die()
        del self._tasks[serial]
        self._start_more()

    def stop(self, serial: int, insist: bool) -> None:
        """Asks a job to stop, reports its stack, and cancels it. It does nothing for a job that is not here.

        A job that has read `ctx.cancelled` is left to stop by itself until the supervisor says `insist`.
        """
        attempt, task = self._running.get(serial), self._tasks.get(serial)
        if attempt is None or task is None:
            return
        if not attempt.stop_asked:
            self._channel.send_stack(
                serial,
                stack_text(self._frames(task)),
                self._is_blocked_by_another_job(serial),
            )
            attempt.ask_to_stop()
        if not attempt.interrupted and (insist or not attempt.cooperates):
            attempt.interrupted = True
            self._loop.call_soon_threadsafe(attempt.cancel)

    def _is_blocked_by_another_job(self, serial: int) -> bool:
        """Whether the loop is in the code of another job."""
        now_running = asyncio.current_task(self._loop)
        return any(task is now_running and other != serial for other, task in self._tasks.copy().items())

    def _frames(self, task: "asyncio.Task[None]") -> list[FrameType]:
        """The stack of a job's task, whether that is running or awaiting."""
        coroutine: Any = task.get_coro()
        return thread_frames(self._main_thread) if coroutine.cr_running else awaiting_frames(task)
