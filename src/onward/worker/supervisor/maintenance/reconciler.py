"""Hands back the jobs and events that the database says this worker holds, and that it does not.

They come from a commit that succeeded but whose reply was lost.
"""

from onward.model.claims import AttemptResult
from onward.model.states import Cause
from onward.store.db import migrations
from onward.store.db.transaction import Transaction
from onward.store.engine import workers
from onward.store.engine.workers import WorkerRecord
from onward.store.jobs import events
from onward.worker.clock import Clock
from onward.worker.pool.event_delivery import Delivery
from onward.worker.pool.pool import RunnerPool
from onward.worker.supervisor.cycles.poller import Poller
from onward.worker.supervisor.database_calls import DatabaseCalls
from onward.worker.supervisor.maintenance.claim_checker import ClaimKey, claim_keys

RECONCILE_INTERVAL = 5.0
BLOATED_INTERVAL = 600.0  # while dead index entries make the comparison slow
LATE_COMMIT_WINDOW = 60.0  # after an error, how long a commit that got no reply may still take effect


class Reconciler:
    """Compares what the worker holds with the database. It also notices a newer schema, and lost workers."""

    def __init__(
        self, database: DatabaseCalls, pool: RunnerPool, poller: Poller, record: WorkerRecord, clock: Clock
    ) -> None:
        self._database, self._pool, self._poller = database, pool, poller
        self._record, self._clock = record, clock
        self._reconcile_at = self._bloated_at = self._suspect_until = 0.0
        self._is_version_hidden = True  # or not yet known not to be

    def run_soon(self) -> None:
        """Makes the next comparison due at once."""
        self._reconcile_at = self._bloated_at = 0.0
        self._suspect_until = self._clock.now() + LATE_COMMIT_WINDOW

    def run_if_due(self) -> None:
        """Compares, if it is time, and puts what must be handed back in the outbox."""
        if self._clock.now() < self._reconcile_at:
            return
        self._reveal_version()
        if self._poller.claim_config.positions is not None and self._clock.now() < self._bloated_at:
            self._database.read(self._database.check_schema)
            self._reconcile_at = self._clock.now() + RECONCILE_INTERVAL
            return
        outbox, worker = self._pool.outbox, self._record.id
        unstored = outbox.unstored()
        held_claims = claim_keys(self._pool.claims()) | unstored.claims() | outbox.overflow.claims()
        held_events = unstored.event_ids()
        for callback in self._pool.callbacks.unfinished():
            if isinstance(callback, Delivery):
                held_events.update(callback.events)

        def read(tx: Transaction) -> tuple[set[ClaimKey], list[str], set[str]]:
            self._database.check_schema(tx)
            return workers.claims_held_by(tx, worker), events.held_by(tx, worker), workers.missing_workers(tx)

        stored_claims, stored_event_ids, workers_without_row = self._database.read(read)
        for job_id, token in stored_claims - held_claims:
            outbox.add_result(AttemptResult(job_id, token, Cause.UNSTARTED))
        for event_id in stored_event_ids:
            if event_id not in held_events:
                outbox.requeue_event(event_id)
                self._poller.expect_events()
        if workers_without_row:  # with a row, each is rescued like any other silent worker
            self._database.write(
                lambda tx: workers.insert_placeholder(tx, workers_without_row, self._record.lease)
            )
        self._reconcile_at = self._clock.now() + RECONCILE_INTERVAL
        if self._clock.now() >= self._suspect_until:
            self._bloated_at = self._clock.now() + BLOATED_INTERVAL

    def _reveal_version(self) -> None:
        """Completes an upgrade from format 1, once the last of its workers has gone."""
        if self._is_version_hidden:
            self._is_version_hidden = self._database.read(migrations.is_version_hidden)
        if self._is_version_hidden:
            self._database.write(migrations.reveal_version)
