"""All of a worker's use of its database, from its first heartbeat to its last."""

import os
import socket
from contextlib import suppress

from onward.model.claims import Claim, ReplayData
from onward.model.errors import DatabaseUnavailable, OnwardError, SchemaMismatch
from onward.model.failure import storable_text
from onward.model.states import Cause
from onward.model.task_spec import load_options
from onward.model.worker_config import WorkerConfig
from onward.store.db.open import open_database
from onward.store.db.url import parse_url
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.engine.workers import WorkerRecord
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.platform.polling import PollSet
from onward.worker.pool.pool import RunnerPool
from onward.worker.protocol import Manifest
from onward.worker.supervisor import banner, liveness_file
from onward.worker.supervisor.burst import BURST_CHECK_INTERVAL, BurstCheck
from onward.worker.supervisor.cycles.poller import Poller
from onward.worker.supervisor.database_calls import DatabaseCalls
from onward.worker.supervisor.maintenance.backup_heartbeat import BackupHeartbeat
from onward.worker.supervisor.maintenance.services import Maintenance
from onward.worker.supervisor.notifier import Notifier
from onward.worker.supervisor.reconnect import Outage
from onward.worker.supervisor.shutdown import OUTAGE_TIMEOUT, Shutdown

DATABASE_TIMEOUT = 10.0
MAX_PROBLEM_LENGTH = 1000
MAX_LEASE_MARGIN = 3.0  # how long before the lease ends the jobs that hold limits or locks are stopped
STUCK = "this worker has stored nothing but heartbeats for too long, so it lets others take its jobs"


class DatabaseLoop:
    """Runs the poller and the maintenance services in each pass of the main loop, and rides out outages."""

    def __init__(
        self,
        config: WorkerConfig,
        manifest: Manifest,
        pool: RunnerPool,
        shutdown: Shutdown,
        poll_set: PollSet,
        log: WorkerLog,
        clock: Clock,
    ) -> None:
        self._config, self._pool, self._shutdown = config, pool, shutdown
        self._log, self._clock = log, clock
        self._url, self._app_name = parse_url(manifest.url), manifest.name
        self.worker_id = liveness_file.new_worker_id()
        database = open_database(self._url, migrate=manifest.migrate, timeout=DATABASE_TIMEOUT)
        if self._url.dialect.capabilities.local_file:
            with suppress(DatabaseUnavailable):
                database.connect().close()  # a wrong path fails here, before anything is made beside it
        self._liveness = liveness_file.LivenessFile(self._url, self.worker_id)
        pool.spawner.share_liveness_lock(self._liveness.descriptor)
        pool.dispatcher.waiting_list_prefix = self._liveness.waiting_list_prefix
        self._database = DatabaseCalls(database, self._check_runners)
        self._poller = Poller(
            self._database, pool, ClaimConfig(self.worker_id, manifest.name, []), log, clock
        )
        record = WorkerRecord(
            id=self.worker_id,
            lease=config.lease,
            pid=os.getpid(),
            host=socket.gethostname(),
            app=manifest.name,
            queues=config.queues,
            mismatches=pool.mismatches.causes,
        )
        self._maintenance = Maintenance(
            self._database, pool, self._poller, record, self._liveness, log, clock
        )
        self._lease = self._maintenance.heartbeat.lease
        self._burst = BurstCheck(self._database, pool, self._poller, self._maintenance, clock)
        self._notifier = Notifier(database, poll_set, self.worker_id, clock)
        self._backup_heartbeat = BackupHeartbeat(database, self._notifier, pool, self._lease, clock)
        self._progress = self._maintenance.progress
        self._outage = Outage(self._lease.interval, log, clock)
        self._adopted: Manifest | None = None
        self._schema_mismatch: SchemaMismatch | None = None
        self._touch_at = 0.0

    @property
    def is_registered(self) -> bool:
        """Whether the first heartbeat has been stored."""
        return self._maintenance.heartbeat.is_registered

    def time_until_due(self) -> float:
        """Returns how long `tick` can wait, unless something happens."""
        if self._outage.reason is not None:
            return self._outage.retry_at - self._clock.now()
        is_active = not self._shutdown.begun
        due_at = min(self._poller.due_at(claiming=is_active), self._maintenance.due_at(pruning=is_active))
        seconds = due_at - self._clock.now()
        return min(seconds, BURST_CHECK_INTERVAL) if self._config.burst else seconds

    def tick(self, ready: set[int]) -> None:
        """Does all that is due. `ready` is the descriptors that polling found ready."""
        if (quiet_period := self._notifier.receive(ready)) is not None:
            self._poller.expect_work(quiet_period)
            self._maintenance.claim_checker.on_notification()
        self._check_lease()
        if self._clock.now() < self._outage.retry_at:
            return
        self._database.begin_series()
        self._progress.begin_pass()
        try:
            self._use_database()
        except OnwardError as error:
            self._progress.end_pass(error)
            self._on_database_error(error)
        else:
            self._progress.end_pass(None)
            self._outage.end()

    def is_finished(self) -> bool:
        """Whether shutdown is complete, or has waited long enough for a database that is down."""
        is_held_up = self._outage.reason is not None or bool(self._pool.outbox.blocked.pieces)
        return self._shutdown.is_done() or (is_held_up and self._shutdown.is_out_of_time())

    def deregister(self) -> None:
        """Removes the worker's row and lock file, and raises if it did not stop cleanly.

        If any result is not stored, both stay, so that another worker rescues those jobs.
        """
        if self._pool.is_busy():
            reason = self._outage.reason or "another transaction holds a lock that they need"
            raise DatabaseUnavailable(
                f"stopped with outcomes unrecorded, so those jobs will run again: {reason}"
            )
        if self.is_registered and self._outage.reason is None:
            with suppress(OnwardError):
                self._maintenance.deregister()
                self._liveness.remove()
        if self._schema_mismatch is not None:
            raise self._schema_mismatch

    def close(self) -> None:
        """Closes the connections, and removes the lock file of a worker that never registered."""
        if not self.is_registered:
            self._liveness.remove()
        self._notifier.close()
        self._database.close()

    def _use_database(self) -> None:
        if (manifest := self._pool.spawner.manifest) is not None and manifest is not self._adopted:
            self._adopt(manifest)
        self._maintenance.run_due(stopping=self._shutdown.begun)
        if self._maintenance.heartbeat.is_marked_stopping:
            self._shutdown.begin(f"on request; running jobs get {self._config.grace:g} s to finish")
        if self._notifier.check_connection():
            self._poller.expect_work()
        self._poller.poll_interval = self._notifier.poll_interval
        self._poller.tick(claiming=not self._shutdown.begun and self._lease.remaining() > 0)
        if not self._shutdown.begun:
            self._maintenance.pruner.run_if_due()
            if self._config.burst and self._burst.is_drained():
                self._shutdown.begin("nothing is left to do")

    def _adopt(self, manifest: Manifest) -> None:
        """Starts to serve the tasks and schedules of newly loaded code."""
        self._poller.claim_config = ClaimConfig(
            self.worker_id, self._app_name, manifest.tasks, self._config.queues, self._pool.mismatches
        )
        self._maintenance.adopt(manifest)
        self._poller.expect_work()
        if self._adopted is None:
            banner.describe_worker(self._log, self._config, self.worker_id, self._url, manifest)
        banner.describe_code(self._log, manifest, self._adopted)
        self._adopted = manifest

    def _on_database_error(self, error: OnwardError) -> None:
        burst_timed_out = self._config.burst and self._outage.length() > OUTAGE_TIMEOUT
        if not self.is_registered and (burst_timed_out or not isinstance(error, DatabaseUnavailable)):
            raise error
        if isinstance(error, SchemaMismatch) and self._schema_mismatch is None:
            # Migrations only add, so the running jobs' results can still be stored, and none runs twice.
            self._schema_mismatch = error
            self._database.allow_newer_schema()
            self._shutdown.begin(str(error))
            return
        self._outage.note_failure(error)
        self._maintenance.on_database_error()
        self._poller.expect_work()

    def _check_runners(self) -> None:
        """Does what cannot wait for a slow database call. The watchdog thread calls it."""
        self._shutdown.check()
        self._pool.tick()
        self._check_lease()

    def _check_lease(self) -> None:
        """Gives signs of life, and stops jobs that hold limits or locks if the lease is about to end."""
        if self._backup_heartbeat.collect():
            self._progress.note_heartbeat()
        is_stuck = self._progress.is_stuck
        if (now := self._clock.now()) >= self._touch_at:
            self._touch_at = now + self._lease.interval
            self._report_problem(self._progress.check())
            if not is_stuck:
                self._liveness.touch()
        if is_stuck:
            self._log.write_once("error", STUCK)
        elif self.is_registered:
            self._backup_heartbeat.send_if_late(self._maintenance.heartbeat.record)
        margin = min(MAX_LEASE_MARGIN, self._lease.length / 4)
        # On SQLite, a worker that cannot write is not given up while it touches its lock file.
        is_safe = self._database.is_local_file and self._liveness.descriptor and not is_stuck
        if self._lease.remaining() < margin and not is_safe:
            reason = "it holds a limit or a lock, and its worker lost the database"
            self._pool.stop_where(self._excludes_others, Cause.SHUTDOWN, reason, margin / 2)

    def _report_problem(self, problem: str | None) -> None:
        """Tells `onward health` and `onward doctor`, in the worker's row and in its lock file."""
        problem = problem and storable_text(problem, MAX_PROBLEM_LENGTH)
        if problem != (previous := self._maintenance.heartbeat.record.problem):
            self._maintenance.heartbeat.set_problem(problem)
            self._liveness.report(problem)
            if previous is None:
                self._log.write("warning", f"this worker cannot make progress: {problem}")

    def _excludes_others(self, claim: Claim) -> bool:
        """Whether the job holds a limit, a lock or its schedule's overlap lock, which a rescue would free."""
        task = self._pool.spawner.known_tasks.get(claim.task)
        limited = task is not None and any(limit.window is None for limit in task.gates)
        options = load_options(claim.options)
        locked = any(name in options for name in ("lock", "workflow_lock", "exclusive"))
        return limited or locked or ReplayData(*claim.replay_data or ()).under_workflow_lock
