"""Runs the sync jobs that a runner is handed: on its main thread, and with `--threads` on others too."""

import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from onward.execution.attempt import Attempt
from onward.execution.frames import stack_text, thread_frames
from onward.execution.interrupter import Interrupter
from onward.execution.interrupts import AttemptStopped
from onward.execution.sync_async import PAUSE
from onward.model.claims import Claim
from onward.worker.platform import native, posix
from onward.worker.protocol import Fields
from onward.worker.runner import greenlets, threads
from onward.worker.runner.channel import Channel
from onward.worker.runner.process_state import ProcessState
from onward.worker.runner.start_confirmation import confirm_start
from onward.worker.runner.tickets import Tickets

if TYPE_CHECKING:
    from onward.app import App

QueuedJob = tuple[int, Fields]  # a serial number and a claim


class Pause:
    """A time in which the runner has async jobs. Its main thread runs those, and the others wait."""

    def __init__(self) -> None:
        self.is_over = False
        self._going_on = native.Lock()
        self._going_on.acquire()

    def end(self) -> None:
        """Lets the threads go back to sync jobs."""
        self.is_over = True
        self._going_on.release()

    def wait(self) -> None:
        """Waits until the pause is over."""
        with self._going_on:
            pass


class SyncExecutor:
    """Runs up to `concurrency` sync jobs at once, each in a thread."""

    def __init__(
        self, app: "App", channel: Channel, tickets: Tickets, concurrency: int, state: ProcessState
    ) -> None:
        self._app, self._channel, self._tickets, self._concurrency = app, channel, tickets, concurrency
        self._state, self._new_context = state, state.new_context
        self._queued: native.SimpleQueue[QueuedJob | Pause | None] = native.SimpleQueue()
        self._get_queued = greenlets.cooperative_get(self._queued)
        self._taking = native.Lock()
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

    def pause(self) -> Pause:
        """Has each thread turn from sync jobs until the pause that this returns is ended."""
        pause = Pause()
        for _ in range(self._concurrency):
            self._queued.put(pause)
        return pause

    def serve(self, during_pause: Callable[[Pause], None]) -> None:
        """Runs jobs until `quit`. Call it in the main thread, which spends each pause in `during_pause`."""
        for number in range(1, self._concurrency):
            threads.start(f"job-{number}", self._serve_in_thread)
        try:
            while (pause := self._run_jobs(on_main=True)) is not None:
                during_pause(pause)
        except BaseException:  # a normal exit could wait for ever for threads that a job has started
            threads.die()

    def _serve_in_thread(self) -> None:
        with suppress(AttemptStopped):  # a stop that came late; the runner is about to be killed
            while (pause := self._run_jobs(on_main=False)) is not None:
                pause.wait()

    def _run_jobs(self, on_main: bool) -> Pause | None:
        """Runs jobs up to the next pause, and returns that. None once the executor is to quit."""
        while isinstance(taken := self._take(), tuple):
            serial, claim_fields = taken
            claim = tuple.__new__(Claim, claim_fields)  # faster than `_make`, and this runs for each job
            if claim.replay_data is None or confirm_start(self._channel, serial, claim):
                self._run(Attempt(self._app, claim, serial, self._channel), on_main)
        return taken

    def _run(self, attempt: Attempt, on_main: bool) -> None:
        """Runs one job and reports its result."""
        self._running[attempt.serial] = attempt
        if on_main:
            self._interrupter.on_main_thread = attempt
        try:
            result = self._new_context().run(attempt.run)
            del self._running[attempt.serial]
        except AttemptStopped:  # a stop that arrived just as the task returned
            result = None
        if on_main:
            self._interrupter.on_main_thread = None
        self._state.restore(attempt, self._concurrency == 1)
        self._channel.report(attempt, result, leftovers=True)

    def _take(self) -> QueuedJob | Pause | None:
        """Waits for a queued job that the supervisor has not recalled, and takes its ticket."""
        with self._taking:
            while isinstance(queued := self._get_queued(), tuple):
                serial, _ = queued
                if (self._channel.leased() or self._await_lease(serial)) and self._tickets.take(serial):
                    break
        return queued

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
