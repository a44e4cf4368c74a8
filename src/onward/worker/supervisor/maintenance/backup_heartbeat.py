"""Sends heartbeats from another thread while the supervisor's own connection is busy or blocked."""

import threading
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass

from onward.model.errors import OnwardError
from onward.store.db.database import Database, NotificationListener
from onward.store.db.transaction import Conflict
from onward.store.engine import workers
from onward.store.engine.workers import WorkerRecord
from onward.worker.clock import Clock
from onward.worker.pool.pool import RunnerPool
from onward.worker.supervisor.lease import Lease
from onward.worker.supervisor.notifier import Notifier


@dataclass
class _Beat:
    """One heartbeat on its way."""

    requested_at: float  # by the lease clock
    listener: NotificationListener | None  # lent by the notifier
    stored: bool = False
    failed: bool = True


class BackupHeartbeat:
    """Keeps the lease from lapsing when a heartbeat is late. It uses the connection that listens, if any.

    It is driven by the same code that enforces the jobs' deadlines, so the heartbeats stop when that does.
    It checks no claims, so it only extends a lease that has never lapsed: then no job can have been taken.
    """

    def __init__(
        self, database: Database, notifier: Notifier, pool: RunnerPool, lease: Lease, clock: Clock
    ) -> None:
        self._database, self._notifier, self._pool = database, notifier, pool
        self._lease, self._clock = lease, clock
        self._in_flight: tuple[threading.Thread, _Beat] | None = None
        self._not_before = 0.0

    def send_if_late(self, record: WorkerRecord) -> None:
        """Starts a heartbeat if the regular one is late. It never waits."""
        now = self._clock.now()
        if self._in_flight is None and now >= self._not_before and self._lease.is_renewal_late():
            self._not_before = now + self._lease.interval
            beat = _Beat(self._clock.lease_time(), self._notifier.lend())
            thread = threading.Thread(
                target=self._send, args=(record, beat), name="onward-heartbeat", daemon=True
            )
            self._in_flight = thread, beat
            thread.start()

    def collect(self) -> bool:
        """Acts on a heartbeat that has ended, and returns whether one was stored. It never waits."""
        if self._in_flight is None or self._in_flight[0].is_alive():
            return False
        (_, beat), self._in_flight = self._in_flight, None
        self._notifier.take_back(is_broken=beat.failed)
        if beat.stored and self._lease.remaining() > 0:
            self._lease.extend(beat.requested_at)
            self._pool.extend_lease(self._lease.end)
        return beat.stored

    def _send(self, record: WorkerRecord, beat: _Beat) -> None:
        with suppress(OnwardError, Conflict):  # the regular heartbeat reports an outage
            lent = None if beat.listener is None else beat.listener.idle_connection()
            with closing(self._database.connect()) if lent is None else nullcontext(lent) as connection:
                connection.reset()
                connection.begin(with_global_lock=False, only_adds=True)  # so it waits for no shared lock
                has_row = workers.renew(connection, record)
                connection.commit()
            beat.stored, beat.failed = has_row, False
