"""Runs the async jobs that a runner is handed, on one event loop in a thread of its own."""

import asyncio
import contextvars
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

from onward.client import current
from onward.execution.attempt import Attempt
from onward.execution.interrupts import AttemptStopped
from onward.execution.sync_async import PAUSE
from onward.model.claims import Claim
from onward.worker import protocol
from onward.worker.runner import threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.start_confirmation import aconfirm_start
from onward.worker.runner.sync_executor import Handed, stack_text, thread_frames
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.app import App

# The asyncio tasks and `to_thread` calls that each attempt has started, which a stop must outwait.
_offshoots: "weakref.WeakKeyDictionary[Attempt, set[Any]]" = weakref.WeakKeyDictionary()


def _note_offshoot(future: Any) -> None:
    if (attempt := current.attempt.get()) is not None:
        started = _offshoots.setdefault(attempt, set())
        started.add(future)
        future.add_done_callback(started.discard)


def _has_leftovers(attempt: Attempt, earlier: list[threading.Thread]) -> bool:
    """A thread that began during the attempt may be its own."""
    newer = set(threading.enumerate()).difference(earlier)
    return bool(_offshoots.get(attempt)) or not all(t.name.startswith(threads.PREFIX) for t in newer)


def _make_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> "asyncio.Task[Any]":
    _note_offshoot(task := asyncio.Task(work, loop=loop, **options))
    return task


class AsyncExecutor:
    def __init__(self, app: "App", channel: Channel, tickets: Tickets, width: int) -> None:
        self._app, self._channel, self._tickets, self._width = app, channel, tickets, width
        self._handed: deque[Handed] = deque()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._running: dict[int, Attempt] = {}
        self._fresh_context = contextvars.copy_context()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(_make_task)
        self._to_thread = ThreadPoolExecutor(max(32, width), f"{threads.PREFIX}to-thread")
        self._loop.run_in_executor = self._run_in_executor  # type: ignore[method-assign,assignment]
        self._loop.set_exception_handler(_report_unless_halt)
        self._thread = threads.start("loop", self._serve)

    def _run_in_executor(
        self, executor: Executor | None, fn: Callable[..., Any], *args: Any
    ) -> "asyncio.Future[Any]":
        _note_offshoot(future := (executor or self._to_thread).submit(fn, *args))
        return asyncio.wrap_future(future, loop=self._loop)

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out, and their job hears too
                self._loop.run_forever()

    def hand(self, jobs: Iterable[Handed]) -> None:
        self._handed.extend(jobs)
        self._loop.call_soon_threadsafe(self._start_more)

    def _start_more(self) -> None:
        if not self._channel.leased():
            while self._handed and not self._tasks and self._tickets.is_recalled(self._handed[0][0]):
                self._handed.popleft()
            if self._handed:
                self._loop.call_later(PAUSE, self._start_more, context=self._fresh_context)
            return
        while self._handed and len(self._tasks) < self._width:
            serial, claim = self._handed.popleft()
            self._tasks[serial] = asyncio.Task(
                self._run(serial, Claim._make(claim)), loop=self._loop, context=self._fresh_context.copy()
            )

    async def _run(self, serial: int, claim: Claim) -> None:
        # The ticket is taken only now, so a job behind one that blocks the loop can still be recalled.
        try:
            if self._tickets.take(serial) and (
                claim.replay_data is None or await aconfirm_start(self._channel, serial, claim)
            ):
                attempt = Attempt(self._app, claim, serial, self._channel)
                self._running[serial], earlier = attempt, threading.enumerate()
                result = await attempt.arun()
                del self._running[serial]
                while result is None and _has_leftovers(attempt, earlier):
                    with suppress(asyncio.CancelledError):
                        await asyncio.sleep(PAUSE)
                self._channel.report(attempt, result)
        except BaseException:
            threads.die()
        del self._tasks[serial]
        self._start_more()

    def stop(self, serial: int, insist: bool) -> None:
        attempt, task = self._running.get(serial), self._tasks.get(serial)
        if attempt is None or task is None:
            return
        if not attempt.stop_asked:
            self._channel.send(
                protocol.STACK, serial, stack_text(self._frames(task)), self._is_held_up(serial)
            )
            attempt.ask_to_stop()
        if not attempt.interrupted and (insist or not attempt.cooperates):
            attempt.interrupted = True
            self._loop.call_soon_threadsafe(attempt.cancel)

    def _is_held_up(self, serial: int) -> bool:
        """Whether the loop is in the code of another job."""
        now_running = asyncio.current_task(self._loop)
        return any(task is now_running and other != serial for other, task in self._tasks.copy().items())

    def _frames(self, task: "asyncio.Task[None]") -> list[FrameType]:
        link: Any = task.get_coro()
        if link.cr_running:
            return thread_frames(self._thread.ident or 0)
        frames = []
        while (frame := getattr(link, "cr_frame", None)) is not None:
            frames.append(frame)
            link = link.cr_await
        return frames


def _report_unless_halt(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), AttemptStopped):
        loop.default_exception_handler(context)
