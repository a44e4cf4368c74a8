"""A worker's dealings with its database, from its first heartbeat to its last."""

import os
import select
import socket
import time
from contextlib import suppress

from onward.model.claims import Claim, ReplayData
from onward.model.errors import DatabaseUnavailable, OnwardError, SchemaMismatch
from onward.model.states import Cause
from onward.model.task_spec import load_options
from onward.store.db.open import open_database
from onward.store.db.url import parse_url
from onward.store.engine.claim import ClaimConfig
from onward.store.engine.workers import WorkerRecord
from onward.worker.config import WorkerConfig
from onward.worker.log import WorkerLog
from onward.worker.pool.pool import RunnerPool
from onward.worker.protocol import Manifest
from onward.worker.supervisor import banner, liveness_file
from onward.worker.supervisor.database_calls import DatabaseCalls
from onward.worker.supervisor.maintenance import Maintenance
from onward.worker.supervisor.notifier import Notifier
from onward.worker.supervisor.poller import Poller
from onward.worker.supervisor.reconnect import Outage
from onward.worker.supervisor.shutdown import LAST_CHANCE, Shutdown

DATABASE_PATIENCE = 10.0
BURST_CHECK_GAP = 0.02


class DatabaseLoop:
    def __init__(
        self,
        config: WorkerConfig,
        manifest: Manifest,
        pool: RunnerPool,
        shutdown: Shutdown,
        log: WorkerLog,
        poller: "select.poll",
    ) -> None:
        self._config, self._pool, self._shutdown, self._log = config, pool, shutdown, log
        self._location, self.worker = parse_url(manifest.url), liveness_file.new_worker_id()
        database = open_database(self._location, migrate=manifest.migrate, patience=DATABASE_PATIENCE)
        if self._location.dialect == "sqlite":
            with suppress(DatabaseUnavailable):
                database.connect().close()  # a wrong path fails here, before anything is made beside it
        self._here = liveness_file.LivenessFile(self._location, self.worker)
        pool.spawner.share_presence(self._here.descriptor)
        self._session = session = DatabaseCalls(database, self._mind_runners)
        self._committer = Poller(session, pool, log, ClaimConfig(self.worker, manifest.name, []))
        me = WorkerRecord(
            self.worker, config.lease, os.getpid(), socket.gethostname(), manifest.name, config.queues
        )
        me = me._replace(mismatches=pool.mismatches.causes)
        self._chores = Maintenance(session, pool, self._committer, log, me, self._here)
        self._hints = Notifier(session, poller, self.worker)
        self._outage = Outage(log, self._chores.lease.interval)
        self._served: Manifest | None = None
        self._mismatch: SchemaMismatch | None = None
        self._touch_at = self._burst_check_at = 0.0

    @property
    def is_registered(self) -> bool:
        return self._chores.registered

    def pause(self) -> float:
        """How long the database can be left alone, unless something happens."""
        if self._outage.reason is not None:
            return self._outage.retry_at - time.monotonic()
        claiming = not self._shutdown.begun
        pause = min(self._committer.wake_at(claiming), self._chores.wake_at(claiming)) - time.monotonic()
        return min(pause, BURST_CHECK_GAP) if self._config.burst else pause

    def turn(self, readable: set[int]) -> None:
        if (quiet := self._hints.hear(readable)) is not None:
            self._committer.hinted(quiet)
            self._chores.hinted()
        self._mind_lease()
        if time.monotonic() < self._outage.retry_at:
            return
        try:
            self._use_database()
        except OnwardError as error:
            self._note_trouble(error)
        else:
            self._outage.end()

    def is_over(self) -> bool:
        return self._shutdown.is_done() or (
            self._outage.reason is not None and self._shutdown.is_out_of_time()
        )

    def leave(self) -> None:
        """With anything unrecorded, the row and the lock file stay for a rescuer to find."""
        if self._pool.is_busy():
            raise DatabaseUnavailable(
                f"stopped with outcomes unrecorded, so those jobs will run again: {self._outage.reason}"
            )
        if self.is_registered and self._outage.reason is None:
            with suppress(OnwardError):
                self._chores.leave()
        if self._mismatch is not None:
            raise self._mismatch

    def close(self) -> None:
        if not self.is_registered:
            self._here.forget()
        self._hints.close()
        self._session.database.close()

    def _use_database(self) -> None:
        if (manifest := self._pool.spawner.manifest) is not None and manifest is not self._served:
            self._adopt(manifest)
        self._chores.keep_lease(stopping=self._shutdown.begun)
        if self._chores.marked_stopping:
            self._shutdown.begin(f"on request; running jobs get {self._config.grace:g} s to finish")
        if self._hints.tend():
            self._committer.hinted()
        self._committer.poll_interval = self._hints.poll_interval
        self._committer.turn(claiming=not self._shutdown.begun and self._chores.lease.remaining() > 0)
        if not self._shutdown.begun:
            self._chores.prune()
            if self._config.burst and self._is_drained():
                self._shutdown.begin("nothing is left to do")

    def _adopt(self, manifest: Manifest) -> None:
        app = self._chores.me.app
        self._committer.claim_config = ClaimConfig(
            self.worker, app, manifest.tasks, self._config.queues, self._pool.mismatches
        )
        self._chores.announce(manifest)
        self._committer.hinted()
        if self._served is None:
            banner.introduce(self._log, self._config, self.worker, self._location, manifest)
        banner.describe_code(self._log, manifest, self._served)
        self._served = manifest

    def _note_trouble(self, error: OnwardError) -> None:
        impatient = self._config.burst and self._outage.length() > LAST_CHANCE
        if not self.is_registered and (impatient or not isinstance(error, DatabaseUnavailable)):
            raise error
        if isinstance(error, SchemaMismatch) and self._mismatch is None:
            # Migrations only add, so what is running can still be recorded, and need not run twice.
            self._mismatch, self._session.database.checks_schema = error, False
            self._shutdown.begin(str(error))
            return
        self._outage.note(error)
        self._chores.after_trouble()
        self._committer.hinted()

    def _mind_runners(self) -> None:
        self._shutdown.mind()
        self._pool.pump()
        self._mind_lease()

    def _mind_lease(self) -> None:
        now, lease = time.monotonic(), self._chores.lease
        if now >= self._touch_at:
            self._touch_at = now + lease.interval
            self._here.touch()
        margin = min(3.0, lease.length / 4)
        # On SQLite, a worker that cannot write is not given up while it touches its lock file.
        if lease.remaining() < margin and (self._location.dialect != "sqlite" or not self._here.descriptor):
            reason = "it holds a limit or a lock, and its worker lost the database"
            self._pool.stop_where(self._excludes_others, Cause.SHUTDOWN, reason, margin / 2)

    def _excludes_others(self, claim: Claim) -> bool:
        """Whether the job holds a limit, a lock or its schedule's turn, which its rescuer would take too."""
        task = self._pool.spawner.known.get(claim.task)
        limited = task is not None and any(gate.window is None for gate in task.gates)
        options = load_options(claim.options)
        locked = any(name in options for name in ("lock", "workflow_lock", "exclusive"))
        return limited or locked or ReplayData(*claim.replay_data or ()).under_workflow_lock

    def _is_drained(self) -> bool:
        now = time.monotonic()
        too_soon = now < max(self._committer.recovery_at, self._burst_check_at)
        if too_soon or self._pool.is_busy() or self._chores.is_pruning:
            return False
        self._burst_check_at = now + BURST_CHECK_GAP
        return not self._chores.others_may_leave_work() and self._committer.is_drained()
