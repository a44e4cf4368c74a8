"""Graceful shutdown: stop claiming, finish what fits in the grace period, and hand back the rest."""

from onward.model.states import Cause
from onward.model.stopped_attempts import STOP_TIMEOUT
from onward.worker.clock import NEVER, Clock
from onward.worker.log import WorkerLog
from onward.worker.platform.signals import ShutdownSignals
from onward.worker.pool.pool import QUIT_TIMEOUT, RunnerPool

FORCED_STOP_TIMEOUT = 0.3  # how long jobs get to unwind after a second signal
OUTAGE_TIMEOUT = 5.0  # how long to wait for a database that is down, once all else has stopped


class Shutdown:
    """Takes the runners through a shutdown, which a signal or a call of `begin` starts."""

    def __init__(
        self, grace: float, signals: ShutdownSignals, pool: RunnerPool, log: WorkerLog, clock: Clock
    ) -> None:
        self._grace, self._signals, self._pool, self._log = grace, signals, pool, log
        self._clock = clock
        self.begun = False
        self._grace_ends_at = NEVER

    def begin(self, reason: str) -> None:
        """Stops taking jobs and starts the grace period. Later calls do nothing."""
        if not self.begun:
            self.begun, self._grace_ends_at = True, self._clock.now() + self._grace
            self._log.write("stopping", reason)
            self._pool.stop_taking_jobs()

    def check(self) -> None:
        """Begins on a signal. After the grace period it stops the jobs, and later gives up the callbacks."""
        if self._signals.requested and not self.begun:
            self.begin(f"running jobs get {self._grace:g} s to finish; a second signal skips the wait")
        if self.begun and self._is_past_grace(0):
            timeout = FORCED_STOP_TIMEOUT if self._signals.forced else STOP_TIMEOUT
            self._pool.stop_where(lambda _: True, Cause.SHUTDOWN, "its worker shut down", timeout)
            if self._is_past_grace(STOP_TIMEOUT):
                self._pool.callbacks.abandon_all()

    def is_done(self) -> bool:
        """Whether shutdown has begun, and everything has ended and been stored."""
        return self.begun and not self._pool.is_busy()

    def is_out_of_time(self) -> bool:
        """Whether no job runs any more, and the wait for a database that is down is over."""
        return self._is_past_grace(STOP_TIMEOUT + OUTAGE_TIMEOUT) and not self._pool.claims()

    def _is_past_grace(self, extra: float) -> bool:
        return self._signals.forced or self._clock.now() >= self._grace_ends_at + extra

    def stop_runners(self) -> None:
        """Has every runner exit, and waits for that.

        A runner that not even SIGKILL ends, such as one stuck on a dead mount, is left behind.
        """
        pool, deadline = self._pool, self._clock.now() + QUIT_TIMEOUT + STOP_TIMEOUT
        pool.stop_taking_jobs()
        while (pool.runners or not pool.spawner.templates.is_empty()) and self._clock.now() < deadline:
            pool.callbacks.abandon_all()
            pool.retire_all()
            for runner in pool.runners:
                cannot_quit = runner.jobs.claims or not runner.ready
                if not runner.termination.killed and (cannot_quit or self._signals.forced):
                    runner.termination.kill()
            pool.tick(self._signals.wait(0.005))
