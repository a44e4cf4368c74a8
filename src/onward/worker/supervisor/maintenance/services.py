"""Builds a worker's maintenance services, and runs them in the right order."""

from onward.store.engine.workers import WorkerRecord
from onward.store.jobs import metrics
from onward.store.queries.workers import server_connections
from onward.worker.clock import NEVER, Clock
from onward.worker.log import WorkerLog
from onward.worker.pool.pool import RunnerPool
from onward.worker.protocol import Manifest
from onward.worker.supervisor.cycles.poller import Poller
from onward.worker.supervisor.database_calls import DatabaseCalls, log_refusal
from onward.worker.supervisor.liveness_file import LivenessFile
from onward.worker.supervisor.maintenance.claim_checker import ClaimChecker
from onward.worker.supervisor.maintenance.heartbeat import HeartbeatSender
from onward.worker.supervisor.maintenance.pruner import Pruner
from onward.worker.supervisor.maintenance.reconciler import Reconciler
from onward.worker.supervisor.maintenance.rescuer import Rescuer
from onward.worker.supervisor.progress import Progress

SERVER_LIMIT_INTERVAL = 60.0  # between reads of how many connections the server allows


class Maintenance:
    """The maintenance services of one worker."""

    def __init__(
        self,
        database: DatabaseCalls,
        pool: RunnerPool,
        poller: Poller,
        record: WorkerRecord,
        liveness: LivenessFile,
        log: WorkerLog,
        clock: Clock,
    ) -> None:
        self._database, self._poller, self._log = database, poller, log
        self._pool, self._clock = pool, clock
        self._server_limit, self._server_limit_at = 0, 0.0
        self.claim_checker = ClaimChecker(database, pool, clock)
        self.heartbeat = HeartbeatSender(database, pool, self.claim_checker, record, log, clock)
        self.progress = Progress(pool, self.heartbeat.lease, poller.refusals, clock)
        self.rescuer = Rescuer(database, poller, record, liveness, clock)
        self.reconciler = Reconciler(database, pool, poller, record, clock)
        self.pruner = Pruner(database, log, clock)

    def due_at(self, pruning: bool) -> float:
        """Returns when a service next has something to do."""
        prune_at = self.pruner.prune_at if pruning else NEVER
        return min(self.heartbeat.lease.renew_at, self.claim_checker.check_at, prune_at)

    def adopt(self, manifest: Manifest) -> None:
        """Stores and applies what the app's code declares, at the start and whenever that changes."""
        self.heartbeat.announce(manifest, list(self._poller.claim_config.tasks))
        self.pruner.set_keep(manifest.keep)
        self.rescuer.update_schedules_soon()

    def run_due(self, stopping: bool) -> None:
        """Runs the services that are due, except the pruner: that one must not go ahead of jobs."""
        self.reconciler.run_if_due()
        if not self.heartbeat.is_due(stopping) or self.progress.is_stuck:
            self.claim_checker.run_if_due()
            return
        result = self.heartbeat.send(stopping)
        self.progress.note_heartbeat()
        self._resize_connection_budget(len(result.heartbeats))
        self._poller.expect_events()
        if result.after_gap:
            self.rescuer.restart_watch()
        if result.is_new:
            self.rescuer.update_schedules_soon()
        self.rescuer.check(result.heartbeats)
        self._store_metrics()

    def on_database_error(self) -> None:
        """Makes the services start afresh. A commit whose reply was lost may have claimed jobs."""
        self.heartbeat.lease.renew_soon()
        self.rescuer.restart_watch()
        self.reconciler.run_soon()

    def deregister(self) -> None:
        """Stores the last metrics, and removes the worker's row."""
        self._store_metrics()
        self.heartbeat.deregister()

    def _resize_connection_budget(self, workers: int) -> None:
        if self._database.is_local_file:
            return
        if (now := self._clock.now()) >= self._server_limit_at:
            self._server_limit_at = now + SERVER_LIMIT_INTERVAL
            with log_refusal(self._log, "reading the server's limit on connections"):
                self._server_limit = self._database.read(server_connections).limit
        self._pool.connections.resize(self._server_limit, workers)

    def _store_metrics(self) -> None:
        if totals := self._poller.metrics.totals:
            with log_refusal(self._log, "storing figures"):
                self._database.write(lambda tx: metrics.add(tx, totals))
            totals.clear()
