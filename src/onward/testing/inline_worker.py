"""A worker with no processes: claims one job at a time, runs it here, and moves a virtual clock."""

import itertools
import logging
import os
from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from onward.execution.hooks.listener_calls import calls_for
from onward.execution.logs.failure_log import log_failure
from onward.execution.logs.log_records import watch_log_records
from onward.model.capacity import Capacity
from onward.model.claims import AttemptResult, Claim, unlogged_failures
from onward.model.deliveries import DeliveryKind
from onward.model.errors import ConfigurationError
from onward.model.ids import new_id
from onward.model.states import Outcome
from onward.model.write_buffer import Write
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction
from onward.store.engine import cycle, due, workers
from onward.store.engine.batches import runner
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.engine.cycle import Batch, CycleRequest, CycleResult
from onward.store.jobs import undelivered_events
from onward.store.schedules import definitions
from onward.store.tools import sandbox
from onward.testing.executor import InlineExecutor
from onward.testing.inline_attempt import InlineAttempt
from onward.testing.inline_lifespans import InlineLifespans

if TYPE_CHECKING:
    from onward.app import App

MAX_CLOCK_JUMPS = 2000
LEASE = 1e10  # seconds; so long that this worker counts as alive however far the clock moves

NextStop = Callable[[Transaction], float | None]  # finds the next moment at which a job can move


class InlineWorker:
    """The Sandbox's worker. It commits and claims through the same cycle as a real worker does."""

    def __init__(self, app: "App", database: Database, now: float, timeouts: bool) -> None:
        self.app, self.database, self.now = app, database, now
        self.executor = InlineExecutor(timeouts)
        self.lifespans = InlineLifespans(app.listeners, self.executor)
        self.new_attempt: Callable[[Claim], InlineAttempt] = lambda claim: InlineAttempt(self, claim)
        self._record = workers.WorkerRecord(
            f"sandbox-{new_id()[-8:]}", LEASE, os.getpid(), "sandbox", "", None
        )
        self._claim_config = ClaimConfig(self._record.id, "", [])
        self._announced: object = None
        self._busy = False
        database.clock = lambda: self.now

    def announce(self) -> None:
        """Stores the app's tasks and schedules, if they have changed."""
        specs, declared = self.app.tasks.specs(), self.app.schedules.definitions()
        if (specs, declared) == self._announced:
            return
        self._claim_config = ClaimConfig(self._record.id, self.app.identity, specs)
        digests = [definition.digest for definition in declared]
        record = self._record._replace(
            app=self.app.identity, tasks=list(self._claim_config.tasks), schedules=digests
        )

        def store(tx: Transaction) -> None:
            workers.send_heartbeat(tx, record, False)
            workers.store_code(tx, record, specs, declared)
            definitions.reconcile(tx, record.app)

        self.database.write(store)
        self._announced = specs, declared

    def close(self) -> None:
        """Ends the app's lifespans, and closes the event loop."""
        self.lifespans.stop()
        self.executor.close()

    @contextmanager
    def working(self, callers_loop: AbstractEventLoop | None) -> Iterator[None]:
        """Sets this process up as a runner's is, during a block that runs jobs."""
        if self._busy:
            raise ConfigurationError("this sandbox is already running jobs, so a job cannot drive it")
        self._busy, self.executor.callers_loop = True, callers_loop
        watch_log_records()
        # With no handler at all, Python would print each warning, which the job keeps anyway.
        logging.getLogger().addHandler(silencer := logging.NullHandler())
        try:
            self.announce()
            self._claim_config.mismatches.clear()  # the test may have changed a class since the last run
            self._claim_config.turn_keeper.restart()  # so that like runs start their jobs in one order
            with self.lifespans.running():
                yield
        finally:
            logging.getLogger().removeHandler(silencer)
            self._busy = False

    def run(self, next_stop: NextStop, done: Callable[[], bool] = lambda: False) -> None:
        """Runs jobs, jumping the clock to each `next_stop`, until there is none or `done()` is true.

        Schedules would never let that end, so their slots are passed over.
        """
        for _ in range(MAX_CLOCK_JUMPS):
            self._drain()
            if done() or (moment := self._next_stop(next_stop)) is None:
                return
            self.now = max(self.now, moment)
            self.database.write(lambda tx: sandbox.skip_slots(tx, self.now))
        raise TimeoutError(
            f"jobs still wait for a later time after {MAX_CLOCK_JUMPS:,} jumps of the clock. "
            "If they go on for ever, use advance(duration) instead of run()."
        )

    def advance(self, until: float, done: Callable[[], bool] = lambda: False) -> None:
        """Moves the clock to `until`, and runs all that falls due on the way.

        It stops early once `done()`.
        """
        while True:
            self._drain()
            if done():
                return
            moment = self._next_stop(lambda tx: due.next_due(tx, self._claim_config.app))
            if moment is None or moment > until:
                break
            self.now = max(self.now, moment)
        self.now = until

    def write(self, claim: Claim, writes: list[Write]) -> bool:
        """Commits an attempt's writes. False if its claim is lost."""
        return (claim.id, claim.token) in self._commit(Batch(writes=writes), CycleRequest()).current_claims

    def _next_stop(self, of_jobs: NextStop) -> float | None:
        """The next moment at which a job moves, or an undelivered event is tried again."""
        moments = [self.database.read(of_jobs), *(retry.at for retry in self._next_retries().values())]
        return min((moment for moment in moments if moment is not None), default=None)

    def _next_retries(self) -> dict[DeliveryKind, undelivered_events.NextRetry]:
        if not self._claim_config.tasks_with_listeners:
            return {}
        return self.database.read(
            lambda tx: undelivered_events.next_retries(tx, list(self._claim_config.tasks))
        )

    def _drain(self) -> None:
        """Runs jobs and delivers events until nothing more can happen at the present time."""
        batch, timers_due = Batch(), True
        while True:
            capacity = Capacity(free_threads=1, free_async=1, has_threads=True, has_loop=True)
            retries = {
                kind: retry.task for kind, retry in self._next_retries().items() if retry.at <= self.now
            }
            cycle_result = self._commit(
                batch,
                CycleRequest(
                    capacity, timers_due, bool(self._claim_config.tasks_with_listeners), retries=retries
                ),
            )
            batch = Batch()
            # A crash here is one that `check_idempotent` has staged.
            staged = (Outcome.CRASHED, Outcome.INTERRUPTED)
            for failure in unlogged_failures([c for c in cycle_result.changes if c.outcome not in staged]):
                log_failure(failure)
            stored_events = [*itertools.chain(*cycle_result.retries.values(), cycle_result.stored_events)]
            for calls in calls_for(self.app, stored_events):
                batch.add_delivery(calls.call_all())
            for claim in cycle_result.claims:
                self._execute(claim, batch)
            # A job may have enqueued one that needs a lock, which only the timers give it.
            if timers_due and not batch and not cycle_result.made_work:
                return
            timers_due = not batch

    def _execute(self, claim: Claim, batch: Batch) -> None:
        """Runs one claimed job, and adds its writes and its result to `batch`."""
        attempt = self.new_attempt(claim)
        result = attempt.final_result(self.executor.run(attempt))
        batch.writes += attempt.take_unstored_writes()
        if isinstance(result, AttemptResult):
            self._claim_config.mismatches.note(claim, result)
            batch.attempt_results.append(result._replace(started=0.0, ended=0.0))
        else:
            batch.successes.append((claim, result, 0.0, 0.0))
        if attempt.error_for_test is not None:
            self._commit(batch, CycleRequest())
            raise attempt.error_for_test

    def _commit(self, batch: Batch, request: CycleRequest) -> CycleResult:
        # By a clock that always reads zero, an attempt takes no virtual time.
        def work(tx: Transaction) -> CycleResult:
            return cycle.run(tx, self._claim_config, batch, request, 0.0)

        return runner.write(self.database, work)
