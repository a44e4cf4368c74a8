"""Runs the sync jobs that a runner is handed: on its main thread, and with `--threads` on others too."""

import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import TYPE_CHECKING

from onward.execution.attempt import Attempt
from onward.execution.frames import stack_text, thread_frames
from onward.execution.interrupter import Interrupter
from onward.execution.interrupts import AttemptStopped
from onward.execution.sync_async import PAUSE
from onward.model.claims import Claim
from onward.worker.platform import posix
from onward.worker.protocol import Fields
from onward.worker.runner import threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.start_confirmation import confirm_start
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.app import App

QueuedJob = tuple[int, Fields]  # a serial number and a claim


class SyncExecutor:
    """Runs up to `concurrency` sync jobs at once, each in a thread."""

    def __init__(self, app: "App", channel: Channel, tickets: Tickets, concurrency: int) -> None:
        self._app, self._channel, self._tickets, self._concurrency = app, channel, tickets, concurrency
        self._queued: SimpleQueue[QueuedJob | None] = SimpleQueue()
        self._taking = threading.Lock()
        self._running: dict[int, Attempt] = {}
        # An exception raised in the middle of a message would corrupt the stream to the supervisor.
        self._interrupter = Interrupter(posix.INTERRUPT_SIGNAL, is_blocked=channel.sending.locked)
        signal.signal(posix.INTERRUPT_SIGNAL, self._interrupter.handle_signal)

    def add_jobs(self, jobs: Iterable[QueuedJob]) -> None:
        """Queues jobs that the supervisor has sent."""
        for job in jobs:
            self._queued.put(job)

    def quit(self) -> None:
        """Lets each thread end once the queued jobs have been taken."""
        for _ in range(self._concurrency):
            self._queued.put(None)

    def serve(self) -> None:
        """Runs jobs until `quit`. Call it in the main thread."""
        for number in range(1, self._concurrency):
            threads.start(f"job-{number}", self._serve_in_thread)
        try:
            while self._run_next(on_main=True):
                pass
        except BaseException:  # a normal exit could wait for ever for threads that a job has started
            threads.die()

    def _serve_in_thread(self) -> None:
        with suppress(AttemptStopped):  # a stop that came late; the runner is about to be killed
            while self._run_next(on_main=False):
                pass

    def _run_next(self, on_main: bool) -> bool:
        """Runs one job and reports its result. False once the executor is to quit."""
        if (attempt := self._next()) is None:
            return False
        if on_main:
            self._interrupter.on_main_thread = attempt
        try:
            result = copy_context().run(attempt.run)
            del self._running[attempt.serial]
        except AttemptStopped:  # a stop that arrived just as the task returned
            result = None
        if on_main:
            self._interrupter.on_main_thread = None
        self._channel.report(attempt, result, leftovers=True)
        return True

    def _next(self) -> Attempt | None:
        while (job := self._take()) is not None:
            serial, claim_fields = job
            claim = Claim._make(claim_fields)
            if claim.replay_data is None or confirm_start(self._channel, serial, claim):
                attempt = self._running[serial] = Attempt(self._app, claim, serial, self._channel)
                return attempt
        return None

    def _take(self) -> QueuedJob | None:
        """Waits for a queued job that the supervisor has not recalled, and takes its ticket."""
        with self._taking:
            while (job := self._queued.get()) is not None:
                serial, _ = job
                if (self._channel.leased() or self._await_lease(serial)) and self._tickets.take(serial):
                    return job
        return None

    def _await_lease(self, serial: int) -> bool:
        """Waits until the worker's lease is renewed. False if the job is recalled meanwhile."""
        while not self._channel.leased():
            if self._tickets.is_recalled(serial):
                return False
            time.sleep(PAUSE)
        return True

    def stop(self, serial: int, insist: bool) -> None:
        """Asks a job to stop, reports its stack, and interrupts it.

        A job that has read `ctx.cancelled` is left to stop by itself until the supervisor says `insist`.
        Nothing happens if the job is not running here.
        """
        if (attempt := self._running.get(serial)) is None:
            return
        if not attempt.stop_asked:
            self._channel.send_stack(serial, stack_text(thread_frames(attempt.thread)), False)
            attempt.ask_to_stop()
        if not attempt.interrupted and (insist or not attempt.cooperates):
            self._interrupter.interrupt(attempt)
