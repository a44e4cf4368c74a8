"""Runs the sync jobs that a runner is handed: on its main thread, and with `--threads` on others too."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from contextvars import copy_context
from queue import SimpleQueue
from types import FrameType
from typing import TYPE_CHECKING

from onward import protocol, system
from onward.model.failure import is_ours
from onward.model.work import Claim
from onward.protocol import Message
from onward.runner.attempt import Attempt
from onward.runner.channel import Channel
from onward.runner.halts import Halt
from onward.runner.modes import PAUSE

if TYPE_CHECKING:
    from onward.app import App

Handed = tuple[int, Message]  # a serial number and a claim


class Tickets:
    """Jobs must be tried in the order in which they were handed over."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._taken = -1

    def take(self, serial: int) -> bool:
        """False if the supervisor has recalled the job."""
        if self._taken < serial:
            try:
                (self._taken,) = protocol.TICKET.unpack(os.read(self._pipe, protocol.TICKET.size))
            except BlockingIOError:
                return False
        return self._taken == serial


class SyncExecutor:
    def __init__(self, app: "App", channel: Channel, tickets: Tickets, threads: int) -> None:
        self._app, self._channel, self._tickets, self._threads = app, channel, tickets, threads
        self._handed: SimpleQueue[Handed | None] = SimpleQueue()
        self._taking = threading.Lock()
        self._running: dict[int, Attempt] = {}
        self._on_main: Attempt | None = None
        signal.signal(system.INTERRUPT_SIGNAL, self._interrupt_main)

    def hand(self, jobs: Iterable[Handed]) -> None:
        for job in jobs:
            self._handed.put(job)

    def quit(self) -> None:
        for _ in range(self._threads):
            self._handed.put(None)

    def serve(self) -> None:
        for number in range(1, self._threads):
            threading.Thread(
                target=self._work, args=[False], name=f"onward-job-{number}", daemon=True
            ).start()
        self._work(on_main=True)

    def _work(self, on_main: bool) -> None:
        while (attempt := self._next()) is not None:
            if on_main:
                self._on_main = attempt
            try:
                result = copy_context().run(attempt.run)
                del self._running[attempt.serial]
            except Halt:  # a stop that arrived just as the task returned
                result = None
            self._channel.report(attempt, result, leftovers=True)

    def _next(self) -> Attempt | None:
        with self._taking:
            while (job := self._handed.get()) is not None:
                while not self._channel.leased():
                    time.sleep(PAUSE)
                if self._tickets.take(job[0]):
                    self._running[job[0]] = attempt = Attempt(
                        self._app, Claim._make(job[1]), job[0], self._channel
                    )
                    return attempt
        return None

    def stop(self, serial: int, insist: bool) -> None:
        if (attempt := self._running.get(serial)) is None:
            return
        if not attempt.stop_asked:
            self._channel.send(protocol.STACK, serial, stack_text(thread_frames(attempt.thread)))
            attempt.ask_to_stop()
        if attempt.interrupted or (attempt.cooperates and not insist):
            return
        if attempt is self._on_main:
            signal.pthread_kill(attempt.thread, system.INTERRUPT_SIGNAL)
        elif attempt.interruptible and not self._channel.sending.locked():
            import ctypes

            attempt.interrupted = True
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(attempt.thread), ctypes.py_object(Halt))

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
    users = (frame for frame in frames[roots[-1] if roots else 0 :] if not is_ours(frame.f_code.co_filename))
    return "".join(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in users).format())
