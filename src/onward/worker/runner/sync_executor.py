"""Runs the sync jobs that a runner is handed: on its main thread, and with `--threads` on others too."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from types import FrameType
from typing import TYPE_CHECKING

from onward.execution.attempt import Attempt
from onward.execution.interrupts import AttemptStopped
from onward.execution.sync_async import PAUSE
from onward.model.claims import Claim
from onward.model.failure import is_onward_file
from onward.worker import protocol
from onward.worker.platform import posix
from onward.worker.protocol import Message
from onward.worker.runner import threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.start_confirmation import confirm_start
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.app import App

Handed = tuple[int, Message]  # a serial number and a claim


class SyncExecutor:
    def __init__(self, app: "App", channel: Channel, tickets: Tickets, width: int) -> None:
        self._app, self._channel, self._tickets, self._width = app, channel, tickets, width
        self._handed: SimpleQueue[Handed | None] = SimpleQueue()
        self._taking = threading.Lock()
        self._running: dict[int, Attempt] = {}
        self._on_main: Attempt | None = None
        signal.signal(posix.INTERRUPT_SIGNAL, self._interrupt_main)

    def hand(self, jobs: Iterable[Handed]) -> None:
        for job in jobs:
            self._handed.put(job)

    def quit(self) -> None:
        for _ in range(self._width):
            self._handed.put(None)

    def serve(self) -> None:
        for number in range(1, self._width):
            threads.start(f"job-{number}", self._work_aside)
        try:
            while self._run_next(on_main=True):
                pass
        except BaseException:  # leaving in order could wait for ever on a job's own threads
            threads.die()

    def _work_aside(self) -> None:
        with suppress(AttemptStopped):  # a stop that came late; the runner is about to be killed
            while self._run_next(on_main=False):
                pass

    def _run_next(self, on_main: bool) -> bool:
        if (attempt := self._next()) is None:
            return False
        if on_main:
            self._on_main = attempt
        try:
            result = copy_context().run(attempt.run)
            del self._running[attempt.serial]
        except AttemptStopped:  # a stop that arrived just as the task returned
            result = None
        if on_main:
            self._on_main = None
        self._channel.report(attempt, result, leftovers=True)
        return True

    def _next(self) -> Attempt | None:
        while (job := self._take()) is not None:
            serial, claim = job[0], Claim._make(job[1])
            if claim.replay_data is None or confirm_start(self._channel, serial, claim):
                attempt = self._running[serial] = Attempt(self._app, claim, serial, self._channel)
                return attempt
        return None

    def _take(self) -> Handed | None:
        with self._taking:
            while (job := self._handed.get()) is not None:
                if (self._channel.leased() or self._await_lease(job[0])) and self._tickets.take(job[0]):
                    return job
        return None

    def _await_lease(self, serial: int) -> bool:
        while not self._channel.leased():
            if self._tickets.is_recalled(serial):
                return False
            time.sleep(PAUSE)
        return True

    def stop(self, serial: int, insist: bool) -> None:
        if (attempt := self._running.get(serial)) is None:
            return
        if not attempt.stop_asked:
            self._channel.send(protocol.STACK, serial, stack_text(thread_frames(attempt.thread)), False)
            attempt.ask_to_stop()
        if attempt.interrupted or (attempt.cooperates and not insist):
            return
        if attempt is self._on_main:
            signal.pthread_kill(attempt.thread, posix.INTERRUPT_SIGNAL)
            return
        import ctypes

        if attempt.interruptible and not self._channel.sending.locked():
            attempt.interrupted = True
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(attempt.thread), ctypes.py_object(AttemptStopped)
            )

    def _interrupt_main(self, *_: object) -> None:
        attempt = self._on_main
        if attempt and attempt.stop_asked and attempt.interruptible and not self._channel.sending.locked():
            attempt.interrupted = True
            attempt.check_halt()


def thread_frames(thread: int) -> list[FrameType]:
    """Outermost first."""
    innermost = sys._current_frames().get(thread)
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def stack_text(frames: list[FrameType]) -> str:
    """From where the task's own code begins."""
    roots = [
        at for at, frame in enumerate(frames) if frame.f_code in (Attempt.run.__code__, Attempt.arun.__code__)
    ]
    users = (
        frame for frame in frames[roots[-1] if roots else 0 :] if not is_onward_file(frame.f_code.co_filename)
    )
    return "".join(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in users).format())
