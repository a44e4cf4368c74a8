"""A worker from start to stop."""

import os
import random
import select
import signal
import socket
import time
from collections.abc import Callable

from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError, SchemaMismatch
from onward.model.specs import load_options
from onward.model.states import Cause
from onward.model.work import Claim
from onward.protocol import Manifest
from onward.store.claims import Claimant
from onward.store.dialects import open_database
from onward.store.location import locate
from onward.store.workers import Identity
from onward.supervisor import presence, stopping
from onward.supervisor.chores import Chores
from onward.supervisor.committer import Committer
from onward.supervisor.hints import Hints
from onward.supervisor.journal import Journal
from onward.supervisor.pool import Pool
from onward.supervisor.reloading import CodeWatch
from onward.supervisor.session import Session
from onward.worker_config import Config

DATABASE_PATIENCE = 10.0
LAST_CHANCE = 5.0  # for a database that is down, once all else has stopped
HURRY = 0.3  # how long jobs get to unwind after a second signal
MOST_NAMED = 30


def run(config: Config, on_ready: Callable[[], None] = lambda: None, parent: int | None = None) -> None:
    """Returns when the worker has stopped. It also stops when the pipe `parent` closes."""
    journal = Journal(config.json_logs)
    try:
        Supervisor(config, journal, on_ready, parent).run()
    finally:
        journal.close()


class Supervisor:
    def __init__(
        self, config: Config, journal: Journal, on_ready: Callable[[], None], parent: int | None
    ) -> None:
        self._config, self._journal, self._on_ready, self._parent = config, journal, on_ready, parent
        self._poller = select.poll()
        self._pool = Pool(config, journal, self._poller)
        self._code = CodeWatch(config.target) if config.reload else None
        self._signals = 0
        self._stop_at: float | None = None
        self._failure: OnwardError | None = None
        self._served: Manifest | None = None
        self._outage: str | None = None
        self._outage_since = self._retry_at = self._touch_at = self._burst_check_at = 0.0
        self._wake, wake_writer = os.pipe()
        os.set_blocking(wake_writer, False)
        signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        for pipe in filter(None, (self._wake, parent)):
            self._poller.register(pipe, select.POLLIN)

    def _on_signal(self, *_: object) -> None:
        self._signals += 1

    def run(self) -> None:
        try:
            if manifest := self._first_manifest():
                self._serve(manifest)
        finally:
            self._dismiss_runners()
        if self._failure is not None:
            raise self._failure

    def _first_manifest(self) -> Manifest | None:
        pool, told = self._pool, None
        while pool.manifest is None and not self._signals:
            if pool.broken is not None and self._code is None:
                raise ConfigurationError(pool.broken)
            if pool.broken != told:
                self._journal.say("error", f"{(told := pool.broken)}; waiting for a change")
            pool.place()
            self._wait(pool.pause())
            self._reload_if_changed()
        return pool.manifest

    def _serve(self, manifest: Manifest) -> None:
        location, worker = locate(manifest.url), presence.new_worker_id()
        database = open_database(location, migrate=manifest.migrate, patience=DATABASE_PATIENCE)
        if location.dialect == "sqlite":
            database.connect().close()  # a wrong path fails here, before anything is made beside it
        self._here = presence.Presence(location, worker)
        self._pool.share_presence(self._here.descriptor)
        self._session = Session(database, self._mind_runners)
        self._committer = Committer(
            self._session, self._pool, self._journal, Claimant(worker, manifest.name, [])
        )
        me = Identity(
            worker,
            self._config.lease,
            os.getpid(),
            socket.gethostname(),
            manifest.name,
            self._config.queues,
        )
        self._chores = Chores(self._session, self._pool, self._committer, self._journal, me, self._here)
        self._hints = Hints(self._session, self._poller, worker)
        try:
            while not self._is_over():
                self._turn()
            self._leave()
        finally:
            self._hints.close()
            database.close()

    def _turn(self) -> None:
        claiming = self._stop_at is None
        wake_at = (
            self._retry_at
            if self._outage
            else min(self._committer.wake_at(claiming), self._chores.wake_at(claiming))
        )
        readable = self._wait(min(self._pool.pause(), wake_at - time.monotonic()))
        if (quiet := self._hints.hear(readable)) is not None:
            self._committer.hinted(quiet)
            self._chores.hinted()
        self._mind_deadlines()
        self._reload_if_changed()
        if time.monotonic() < self._retry_at:
            return
        try:
            self._use_database()
        except OnwardError as error:
            self._note_trouble(error)
        else:
            if self._outage is not None:
                self._journal.say("database", "it works again")
                self._outage = None

    def _wait(self, seconds: float) -> set[int]:
        readable = {descriptor for descriptor, _ in self._poller.poll(max(0.0, seconds) * 1000)}
        if self._wake in readable:
            os.read(self._wake, 512)
        if self._parent is not None and self._parent in readable:
            self._poller.unregister(self._parent)
            self._parent, self._signals = None, max(1, self._signals)
        self._pool.pump(readable)
        return readable

    def _use_database(self) -> None:
        if (manifest := self._pool.manifest) is not None and manifest is not self._served:
            self._adopt(manifest)
        was_registered = self._chores.registered
        self._chores.keep_lease(stopping=self._stop_at is not None)
        if self._hints.tend():
            self._committer.hinted()
        if not was_registered:
            self._on_ready()
        self._committer.poll_interval = self._hints.poll_interval
        self._committer.turn(claiming=self._stop_at is None and self._chores.lease.remaining() > 0)
        if self._stop_at is None:
            self._chores.prune()
            if self._config.burst and self._is_drained():
                self._begin_stopping("nothing is left to do")

    def _adopt(self, manifest: Manifest) -> None:
        config, me = self._config, self._chores.me
        self._committer.claimant = Claimant(me.id, me.app, manifest.tasks, config.queues)
        self._chores.announce(manifest)
        self._committer.hinted()
        if self._served is None:
            slots = f"processes {config.processes}, threads {config.threads}, async jobs {config.async_jobs}"
            self._journal.say("worker", f"{me.id} serves {manifest.name} ({slots})")
            self._journal.say("database", str(self._session.database.location))
            self._journal.say("queues", ", ".join(config.queues) if config.queues else _all_queues(manifest))
        if self._served is None or self._served.tasks != manifest.tasks:
            self._journal.say("tasks", _task_names(manifest))
        if manifest.schedules and (self._served is None or self._served.schedules != manifest.schedules):
            self._journal.say("schedules", _some([definition.name for definition in manifest.schedules]))
        self._served = manifest

    def _note_trouble(self, error: OnwardError) -> None:
        now, starting = time.monotonic(), not self._chores.registered
        self._outage_since = self._outage_since if self._outage else now
        impatient = self._config.burst and now - self._outage_since > LAST_CHANCE
        if starting and (impatient or not isinstance(error, DatabaseUnavailable)):
            raise error
        if isinstance(error, SchemaMismatch):
            self._failure = error
            self._begin_stopping(str(error))
        elif self._outage is None:
            self._journal.say("database", f"{error}; trying again until it works")
        self._outage = str(error)
        self._retry_at = now + random.uniform(0.5, 1.0) * min(
            self._chores.lease.interval, 0.05 + now - self._outage_since
        )
        self._chores.after_trouble()
        self._committer.hinted()

    def _mind_runners(self) -> None:
        self._pool.pump()
        self._mind_deadlines()

    def _mind_deadlines(self) -> None:
        now, lease = time.monotonic(), self._chores.lease
        if now >= self._touch_at:
            self._touch_at = now + lease.interval
            self._here.touch()
        if self._signals:
            self._begin_stopping(
                f"running jobs get {self._config.grace:g} s to finish; a second signal skips the wait"
            )
        if self._stop_at is not None and (now >= self._stop_at or self._signals > 1):
            patience = HURRY if self._signals > 1 else stopping.PATIENCE
            self._pool.stop_where(lambda _: True, Cause.SHUTDOWN, "its worker shut down", patience)
        # On SQLite, a worker that cannot write cannot be rescued either.
        margin = min(3.0, lease.length / 4)
        if lease.remaining() < margin and self._session.database.location.dialect != "sqlite":
            self._pool.stop_where(
                self._holds_a_limit,
                Cause.SHUTDOWN,
                "it holds a limit, and its worker lost the database",
                margin / 2,
            )

    def _holds_a_limit(self, claim: Claim) -> bool:
        task = self._committer.claimant.tasks.get(claim.task)
        limited = task is not None and any(gate.window is None for gate in task.gates)
        return limited or "exclusive" in load_options(claim.options)

    def _reload_if_changed(self) -> None:
        if self._code is not None and (path := self._code.changed_file()) and self._stop_at is None:
            self._journal.say("reloading", f"{os.path.relpath(path)} changed")
            self._pool.retire_all()

    def _is_drained(self) -> bool:
        now = time.monotonic()
        if (
            self._pool.is_busy()
            or self._chores.is_pruning
            or now < max(self._committer.recovery_at, self._burst_check_at)
        ):
            return False
        self._burst_check_at = now + 0.02
        return not self._chores.others_may_leave_work() and self._committer.is_drained()

    def _begin_stopping(self, why: str) -> None:
        if self._stop_at is None:
            self._stop_at = time.monotonic() + self._config.grace
            self._journal.say("stopping", why)
            self._pool.stop_taking_jobs()
            self._chores.lease.next_beat = 0.0

    def _is_over(self) -> bool:
        if self._stop_at is None:
            return False
        now = time.monotonic()
        if now > self._stop_at + stopping.PATIENCE or self._signals > 1:
            self._pool.abandon_errands()
        if not self._pool.is_busy():
            return True
        out_of_time = (
            now > self._stop_at + stopping.PATIENCE + LAST_CHANCE
            or self._signals > 1
            or self._failure is not None
        )
        if self._outage is not None and out_of_time and not self._pool.claims():
            self._failure = self._failure or DatabaseUnavailable(
                f"stopped with outcomes unrecorded, so those jobs will run again: {self._outage}"
            )
            return True
        return False

    def _leave(self) -> None:
        """With anything unrecorded, the row and the lock file stay for a rescuer to find."""
        if self._failure is None and self._outage is None and self._chores.registered:
            try:
                self._chores.leave()
            except DatabaseUnavailable:
                return
            self._here.forget()
        elif not self._chores.registered:
            self._here.forget()

    def _dismiss_runners(self) -> None:
        pool = self._pool
        pool.stop_taking_jobs()
        pool.abandon_errands()
        pool.retire_all()
        for child in pool.children:
            if child.held or not child.ready or self._signals > 1:
                child.kill()
        while pool.children:
            self._wait(0.005)
        if self._served is not None:
            self._journal.say("stopped", self._chores.me.id)


def _all_queues(manifest: Manifest) -> str:
    named = sorted({task.queue for task in manifest.tasks})
    return f"all ({', '.join(named)})" if named else "all"


def _task_names(manifest: Manifest) -> str:
    none = "none. If they are in other modules, list those in App(include=[...])."
    return _some(sorted(task.name for task in manifest.tasks)) or none


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (
        f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    )
