"""Keeps this worker's row in the database: registers it, sends its heartbeats, and removes it."""

from typing import NamedTuple

from onward.store.db.transaction import Transaction
from onward.store.engine import workers
from onward.store.engine.workers import Heartbeat, WorkerRecord
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.pool.pool import RunnerPool
from onward.worker.protocol import Manifest
from onward.worker.supervisor.database_calls import DatabaseCalls
from onward.worker.supervisor.lease import Lease
from onward.worker.supervisor.maintenance.claim_checker import ClaimChecker, ValidClaims, claim_keys


class HeartbeatResult(NamedTuple):
    """What a worker learns from sending a heartbeat."""

    heartbeats: list[Heartbeat]  # of all workers, this one included
    is_new: bool  # it had no row: it has just started, or was given up for dead
    after_gap: bool  # it missed several heartbeats before this one


class HeartbeatSender:
    """Renews the lease, checks this worker's claims, and reads the others' heartbeats."""

    def __init__(
        self,
        database: DatabaseCalls,
        pool: RunnerPool,
        claim_checker: ClaimChecker,
        record: WorkerRecord,
        log: WorkerLog,
        clock: Clock,
    ) -> None:
        self._database, self._pool, self._claim_checker = database, pool, claim_checker
        self.record, self._log, self._clock = record, log, clock
        self.lease = Lease(record.lease, clock)
        self.is_registered = False
        self._has_new_row = False  # which no `HeartbeatResult` has told of yet
        self.is_marked_stopping = False  # in its row, by itself or by an operator

    def announce(self, manifest: Manifest, task_names: list[str]) -> None:
        """Stores the tasks and schedules that the worker's code has, and makes a heartbeat due."""
        digests = [definition.digest for definition in manifest.schedules]
        record = self.record._replace(tasks=task_names, schedules=digests)
        self._database.write(lambda tx: workers.store_code(tx, record, manifest.tasks, manifest.schedules))
        self.record = record._replace(problem=self.record.problem)
        self.lease.renew_soon()

    def set_problem(self, problem: str | None) -> None:
        """Sets why the worker cannot make progress, for the next heartbeats to store."""
        self.record = self.record._replace(problem=problem)

    def is_due(self, stopping: bool) -> bool:
        """Whether to send a heartbeat now. One is due at once when the worker begins to stop."""
        return self.lease.is_renewal_due() or (stopping and not self.is_marked_stopping)

    def send(self, stopping: bool) -> HeartbeatResult:
        """Sends a heartbeat, stops the jobs that were lost or cancelled, and extends the runners' lease."""
        running, all_held = self._claim_checker.begin_check(), claim_keys(self._pool.claims())

        requested_at, record = self._clock.lease_time(), self.record
        # This commits by itself. If a read below is blocked, the row must be free for the backup heartbeat.
        had_row = self._database.write(lambda tx: workers.send_heartbeat(tx, record, stopping))
        # Once the lease has lapsed, even jobs that have not started may belong to another worker.
        checked = running if had_row and self.lease.remaining() > 0 else all_held
        if self.is_registered and not had_row:
            self._log.write(
                "warning", "this worker was given up for dead; jobs that others took over are stopped here"
            )
        self.is_registered = True
        self._has_new_row |= not had_row

        def read(tx: Transaction) -> tuple[ValidClaims, list[Heartbeat]]:
            valid = workers.check_claims(tx, [job_id for job_id, _ in checked]) if checked else {}
            return valid, workers.heartbeats(tx)

        valid, heartbeats = self._database.read(read)
        self.is_marked_stopping = any(row.stopping for row in heartbeats if row.worker == self.record.id)
        self._claim_checker.stop_invalid(checked, valid)  # before the runners learn that the lease holds
        after_gap = self.lease.renew(requested_at)
        self._pool.extend_lease(self.lease.end)
        is_new, self._has_new_row = self._has_new_row, False
        return HeartbeatResult(heartbeats, is_new, after_gap)

    def deregister(self) -> None:
        """Removes the worker's row."""
        self._database.write(lambda tx: workers.unregister(tx, self.record.id))
