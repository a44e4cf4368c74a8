"""Notices that a worker is up but gets nothing done, and says why."""

from onward.model.errors import OnwardError
from onward.worker.clock import NEVER, Clock
from onward.worker.pool.pool import RunnerPool
from onward.worker.supervisor.cycles.refusals import Refusals
from onward.worker.supervisor.lease import Lease

STALLED_AFTER = 10.0  # seconds of one trouble, after which the worker reports it
STUCK_AFTER_LEASES = 20  # how long heartbeats may go on for a worker that stores nothing else


class Progress:
    """Watches the passes of the database loop, and the runners. A pass does all the work that is due."""

    def __init__(self, pool: RunnerPool, lease: Lease, refusals: Refusals, clock: Clock) -> None:
        self._pool, self._lease, self._refusals, self._clock = pool, lease, refusals, clock
        self._unfinished_since: float | None = None  # no pass has ended well since then
        self._error: str | None = None  # of the latest such pass
        self._kept_alive_for = 0.0  # seconds for which heartbeats alone have worked
        self._last_heartbeat_at = self._had_runner_at = clock.now()
        self._unblocked_at, self._jobs_started = clock.now(), 0
        self._lapsed_since = NEVER  # since then, each heartbeat was stored too late to give a lease

    @property
    def is_stuck(self) -> bool:
        """Whether to stop sending heartbeats, so that other workers take this one's jobs.

        Only time in which heartbeats worked counts. An outage hits all workers alike, and must move no job.
        """
        return self._kept_alive_for > STUCK_AFTER_LEASES * self._lease.length

    def begin_pass(self) -> None:
        """Notes that a pass begins."""
        if self._unfinished_since is None:
            self._unfinished_since = self._clock.now()

    def end_pass(self, error: OnwardError | None) -> None:
        """Notes how a pass has ended."""
        if error is None:
            self._unfinished_since = None
        self._error = None if error is None else str(error)
        # A worker that only fails to claim holds nobody up, so it keeps the jobs that it is running.
        if error is None or self._pool.outbox.due_at() is None:
            self._kept_alive_for = 0.0

    def note_heartbeat(self) -> None:
        """Notes that a heartbeat was stored."""
        now = self._clock.now()
        self._kept_alive_for += min(now - self._last_heartbeat_at, self._lease.length)
        self._last_heartbeat_at = now
        self._lapsed_since = NEVER if self._lease.remaining() > 0 else min(self._lapsed_since, now)

    def check(self) -> str | None:
        """Returns why the worker cannot make progress, or None if it can. Call it about once a second."""
        now, pool = self._clock.now(), self._pool
        if any(runner.ready for runner in pool.runners):
            self._had_runner_at = now
        started = sum(runner.jobs.total for runner in pool.runners)
        if not pool.outbox.blocked.pieces or started != self._jobs_started or pool.dispatcher.capacity():
            self._unblocked_at, self._jobs_started = now, started
        if self._unfinished_since is not None and now - self._unfinished_since > STALLED_AFTER:
            return self._error or f"its work in the database has not ended in over {STALLED_AFTER:g} s"
        if now - self._unblocked_at > STALLED_AFTER:
            return "it has no free slot, and another transaction holds a lock that its jobs need"
        if now - self._had_runner_at > STALLED_AFTER and (failure := pool.spawner.start_failure):
            return f"it has no runner: {failure}"
        if now - self._had_runner_at > 6 * STALLED_AFTER:
            return f"it has no runner: importing the app has taken over {6 * STALLED_AFTER:g} s"
        if (refusal := pool.connections.refused_for(STALLED_AFTER)) is not None:
            return f"its jobs get no connection: {refusal}"
        if self._last_heartbeat_at - self._lapsed_since > STALLED_AFTER:
            return f"each heartbeat takes longer than its --lease of {self._lease.length:g} s"
        return self._refusals.lasting(STALLED_AFTER)
