"""What every worker does now and then, and is safe to do twice: beat, rescue, reconcile and prune."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from onward.model.claims import AttemptResult
from onward.model.errors import OnwardError
from onward.model.states import Cause
from onward.store.db import migrations
from onward.store.db.transaction import Transaction
from onward.store.engine import prune as removal
from onward.store.engine import workers
from onward.store.engine.rescue import rescue
from onward.store.engine.workers import Heartbeat, WorkerRecord
from onward.store.jobs import events, metrics
from onward.store.queries import queues
from onward.store.schedules import definitions
from onward.worker.log import WorkerLog
from onward.worker.platform import posix
from onward.worker.pool.event_delivery import Delivery
from onward.worker.pool.pool import LOST, RunnerPool
from onward.worker.protocol import Manifest
from onward.worker.supervisor.database_calls import OUTAGES, DatabaseCalls
from onward.worker.supervisor.lease import Lease
from onward.worker.supervisor.liveness_file import LivenessFile
from onward.worker.supervisor.poller import Poller

RECONCILE_EVERY = 5.0
PRUNE_EVERY = 30.0
AFTER_TROUBLE = 10.0
CHECK_GAP = 0.05

Standing = dict[tuple[str, int], bool]


class Maintenance:
    def __init__(
        self,
        session: DatabaseCalls,
        pool: RunnerPool,
        committer: Poller,
        log: WorkerLog,
        me: WorkerRecord,
        here: LivenessFile,
    ) -> None:
        self._session, self._pool, self._committer = session, pool, committer
        self._log, self._here = log, here
        self.me = me
        self.lease = Lease(me.id, me.lease, here, session.database.location.dialect == "sqlite")
        self._keep = 0.0
        self._peers: set[str] = set()
        self.registered = self.marked_stopping = False
        self._reconcile_at = self._prune_at = self._checked_at = 0.0
        self._check_at = float("inf")
        self._pruning: removal.PruneCursor | None = None

    def wake_at(self, pruning: bool) -> float:
        return min(self.lease.next_beat, self._check_at, self._prune_at if pruning else float("inf"))

    @property
    def is_pruning(self) -> bool:
        return self._pruning is not None or not self._prune_at

    def hinted(self) -> None:
        """The hint may be of a cancellation."""
        self._check_at = min(self._check_at, max(time.monotonic(), self._checked_at) + CHECK_GAP)

    def after_trouble(self) -> None:
        """A commit whose reply was lost may have claimed jobs."""
        self.lease.interrupted()
        self._reconcile_at = 0.0

    def announce(self, manifest: Manifest) -> None:
        digests = [definition.digest for definition in manifest.schedules]
        me = self.me._replace(tasks=list(self._committer.claim_config.tasks), schedules=digests)
        self._session.write(
            lambda tx: workers.announce(tx, me, manifest.tasks, manifest.schedules), with_global_lock=True
        )
        self.me, self._keep, self._peers, self.lease.next_beat = me, manifest.keep, set(), 0.0

    def leave(self) -> None:
        self._store_tallies()
        self._session.write(lambda tx: workers.leave(tx, self.me.id), with_global_lock=True)
        self._here.forget()

    def keep_lease(self, stopping: bool) -> None:
        now = time.monotonic()
        if now >= self._reconcile_at:
            self._reconcile()
        if now >= self.lease.next_beat or self.lease.remaining() <= 0 or stopping > self.marked_stopping:
            self._beat(stopping)
        elif now >= self._check_at and (held := self._long_running()):
            job_ids = [job for job, _ in held]
            self._enforce(held, self._session.read(lambda tx: workers.check_claims(tx, job_ids)))

    def _long_running(self) -> set[tuple[str, int]]:
        self._check_at, self._checked_at = float("inf"), time.monotonic()
        return {claim[:2] for claim in self._pool.running()}

    def _beat(self, stopping: bool) -> None:
        running, everything = self._long_running(), {claim[:2] for claim in self._pool.claims()}

        def beat(tx: Transaction) -> tuple[bool, set[tuple[str, int]], Standing, list[Heartbeat]]:
            known = workers.beat(tx, self.me, stopping)
            held = running if known and self.lease.remaining() > 0 else everything
            standing = workers.check_claims(tx, [job for job, _ in held]) if held else {}
            return known, held, standing, workers.heartbeats(tx)

        asked_at = posix.lease_clock()
        known, held, standing, pulses = self._session.write(beat)
        if self.registered and not known:
            self._log.say(
                "warning", "this worker was given up for dead; jobs that others took over are stopped here"
            )
        self.registered = True
        self.marked_stopping = any(pulse.stopping for pulse in pulses if pulse.worker == self.me.id)
        self._enforce(held, standing)  # before the runners hear that the lease holds again
        self.lease.renewed(asked_at)
        self._pool.extend_lease(self.lease.end)
        self._committer.expect_notices()
        self._mind_peers(pulses, newcomer=not known)
        self._store_tallies()

    def _mind_peers(self, pulses: list[Heartbeat], newcomer: bool) -> None:
        peers = {pulse.worker for pulse in pulses}
        for pulse, dead in self.lease.gone(pulses):
            with self._refusal_logged(f"taking over from {pulse.worker}"):
                self._rescue(pulse, dead)
                peers.discard(pulse.worker)
        if peers != self._peers or newcomer:  # who is alive decides which schedules are
            with self._refusal_logged("updating the schedules"):
                self._session.write(lambda tx: definitions.reconcile(tx, self.me.app), with_global_lock=True)
                self._peers = peers
            self._committer.hinted()

    def _store_tallies(self) -> None:
        if totals := self._committer.metrics.totals:
            with self._refusal_logged("storing figures"):
                self._session.write(lambda tx: metrics.add(tx, totals))
            totals.clear()

    @contextmanager
    def _refusal_logged(self, chore: str) -> Iterator[None]:
        """A chore that keeps failing must not keep the worker from its jobs."""
        try:
            yield
        except OUTAGES:
            raise
        except OnwardError as error:
            self._log.once("error", f"{chore} failed: {error}")

    def _enforce(self, held: set[tuple[str, int]], standing: Standing) -> None:
        if lost := held - standing.keys():
            self._pool.stop_where(lambda claim: claim[:2] in lost, Cause.SHUTDOWN, LOST, patience=0)
        if cancelled := {claim for claim, cancel_requested in standing.items() if cancel_requested}:
            self._pool.stop_where(
                lambda claim: claim[:2] in cancelled, Cause.CANCELLED, "it was stopped on request"
            )

    def _rescue(self, pulse: Heartbeat, dead: bool) -> None:
        changes = self._session.write(lambda tx: rescue(tx, pulse, dead), with_global_lock=True)
        if dead:
            self._here.forget(pulse.worker)
        self._committer.note(changes)
        self._committer.hinted()

    def _reconcile(self) -> None:
        """Hands back what the database says is ours and we do not hold."""
        pool, location = self._pool, self._session.database.location
        errands = pool.errands.unfinished()
        held = {claim[:2] for claim in pool.claims()} | pool.outbox.batch.claims()
        stored_events = {
            event for errand in errands if isinstance(errand, Delivery) for event in errand.events
        }
        stored_events |= pool.outbox.batch.event_ids()

        def look(tx: Transaction) -> tuple[set[tuple[str, int]], list[str], set[str]]:
            if self._session.database.checks_schema:
                migrations.refuse_newer(migrations.stored_version(tx), location)
            return workers.claims_of(tx, self.me.id), events.held_by(tx, self.me.id), workers.missing(tx)

        claimed, claimed_notices, missing = self._session.read(look)
        pool.outbox.batch.attempt_results += [
            AttemptResult(*claim, Cause.UNSTARTED) for claim in claimed - held
        ]
        if forgotten := [event for event in claimed_notices if event not in stored_events]:
            pool.outbox.batch.requeued += forgotten
            self._committer.expect_notices()
        if missing:
            self._session.write(lambda tx: workers.insert_placeholder(tx, missing, self.me.lease))
        self._reconcile_at = time.monotonic() + RECONCILE_EVERY

    def prune(self) -> None:
        if (began := time.monotonic()) < self._prune_at:
            return
        cursor = self._pruning or removal.PruneCursor()
        self._pruning, self._prune_at = None, began + AFTER_TROUBLE
        with self._refusal_logged("pruning"):
            self._pruning = self._session.write(lambda tx: removal.prune_some(tx, self._keep, cursor))
        now = time.monotonic()
        self._prune_at = now + (
            min(PRUNE_EVERY, max(1.0, self._keep)) if self._pruning is None else now - began
        )

    def others_may_leave_work(self) -> bool:
        """Whether jobs that this worker could run wait on a rate, or on a worker that may be dead."""
        claim_config = self._committer.claim_config

        def look(tx: Transaction) -> list[tuple[str, str]]:
            doubtful = [
                lane[:2] for lane in queues.running_task_queues(tx) if lane[2] not in self.lease.seen_alive
            ]
            return doubtful + queues.rate_limited_task_queues(tx)

        return any(claim_config.serves(*lane) for lane in self._session.read(look))
