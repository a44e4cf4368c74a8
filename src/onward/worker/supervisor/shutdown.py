"""A worker's way out: stop claiming, finish what fits in the grace period, and hand back the rest."""

import time

from onward.model.states import Cause
from onward.worker.log import WorkerLog
from onward.worker.pool import termination
from onward.worker.pool.pool import QUIT_PATIENCE, RunnerPool
from onward.worker.supervisor.signals import Signals

HURRY = 0.3  # how long jobs get to unwind after a second signal
LAST_CHANCE = 5.0  # for a database that is down, once all else has stopped


class Shutdown:
    def __init__(self, grace: float, signals: Signals, pool: RunnerPool, log: WorkerLog) -> None:
        self._grace, self._signals, self._pool, self._log = grace, signals, pool, log
        self.begun = False
        self._stop_at = float("inf")

    def begin(self, why: str) -> None:
        if not self.begun:
            self.begun, self._stop_at = True, time.monotonic() + self._grace
            self._log.say("stopping", why)
            self._pool.stop_taking_jobs()

    def mind(self) -> None:
        if self._signals.asked and not self.begun:
            self.begin(f"running jobs get {self._grace:g} s to finish; a second signal skips the wait")
        if self.begun and self._is_past(0):
            patience = HURRY if self._signals.hurried else termination.STOP_TIMEOUT
            self._pool.stop_where(lambda _: True, Cause.SHUTDOWN, "its worker shut down", patience)
            if self._is_past(termination.STOP_TIMEOUT):
                self._pool.errands.abandon_all()

    def is_done(self) -> bool:
        return self.begun and not self._pool.is_busy()

    def is_out_of_time(self) -> bool:
        """No code runs any more, and the database has had its last chance."""
        return self._is_past(termination.STOP_TIMEOUT + LAST_CHANCE) and not self._pool.claims()

    def _is_past(self, extra: float) -> bool:
        return self._signals.hurried or time.monotonic() >= self._stop_at + extra

    def dismiss_runners(self) -> None:
        """A runner that not even SIGKILL ends, such as one stuck on a dead mount, is left behind."""
        pool, deadline = self._pool, time.monotonic() + QUIT_PATIENCE + termination.STOP_TIMEOUT
        pool.stop_taking_jobs()
        while pool.children and time.monotonic() < deadline:
            pool.errands.abandon_all()
            pool.retire_all()
            for child in pool.children:
                if not child.killed and (child.held or not child.ready or self._signals.hurried):
                    child.kill()
            pool.pump(self._signals.wait(0.005))
