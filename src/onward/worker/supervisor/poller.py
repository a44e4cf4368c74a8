"""A supervisor's dealings with the database, but for its chores: the cycle, and the look for new work."""

import time
from dataclasses import replace

from onward.model.capacity import TaskQueue
from onward.model.claims import AttemptResult, Claim, LoggedTransition
from onward.model.deliveries import DeliveryKind
from onward.model.errors import OnwardError
from onward.model.failure import ErrorInfo, storable_text
from onward.model.metrics import Metrics
from onward.model.states import Cause, Outcome
from onward.store.concurrency import limits
from onward.store.db.transaction import Transaction
from onward.store.engine import claim as claims
from onward.store.engine import cycle, due
from onward.store.engine.claim import ClaimConfig
from onward.store.engine.cycle import Batch, CycleRequest, CycleResult
from onward.store.jobs import records
from onward.worker.log import WorkerLog
from onward.worker.pool import outbox
from onward.worker.pool.dispatcher import RECALL_AFTER
from onward.worker.pool.event_delivery import Delivery
from onward.worker.pool.pool import RunnerPool
from onward.worker.supervisor.database_calls import OUTAGES, DatabaseCalls
from onward.worker.supervisor.event_retries import EventRetries

LOOK_SOON = 0.005
LOOK_WHILE_QUIET = 0.003  # an enqueuer that has just hinted stays quiet for a time
TIMER_RETRY = 0.005
LONGEST_TIMER_RETRY = 0.1
AFTER_REFUSAL = 1.0
STEPS_FIRST = 0.010  # how long steps may go ahead of successes and claims, while every runner has work
NEVER = float("inf")


class Poller:
    def __init__(
        self, session: DatabaseCalls, pool: RunnerPool, log: WorkerLog, claim_config: ClaimConfig
    ) -> None:
        self._session, self._pool, self._log = session, pool, log
        self.claim_config = claim_config
        self.poll_interval = 0.1
        self.metrics = Metrics()
        self.lanes: list[TaskQueue] = []  # those that had jobs when last seen
        self.recovery_at = 0.0  # when the last job that was cut off here may run again
        self._news = self._notices = True
        self._event_retries = EventRetries()
        self._swept_for: ClaimConfig | None = None
        self._look_at = self._quiet_until = 0.0
        self._timers_at = self._timers_not_before = self._notices_not_before = 0.0
        self._timer_retry = TIMER_RETRY
        self._steps_first_until = 0.0
        self._coordinated = self._timer_due = False

    def hinted(self, quiet: float = 0.0) -> None:
        now = time.monotonic()
        self._news = self._notices = True
        self._quiet_until = max(self._quiet_until, now + quiet)
        self._look_at = min(self._look_at, now + LOOK_WHILE_QUIET)

    def expect_notices(self) -> None:
        self._notices = True

    def wake_at(self, claiming: bool) -> float:
        if not self._pool.outbox.requests and self._steps_come_first():
            return self._steps_first_until
        due_at = self._pool.outbox.due_at()
        own = NEVER if due_at is None else due_at
        if not claiming:
            return own
        if self._news and self._pool.dispatcher.capacity():
            return 0.0
        return min(own, self._look_at, self._timers_at)

    def is_drained(self) -> bool:
        """Looks afresh, and says whether nothing is due."""
        self._event_retries.expire()
        self._look()
        if self._event_retries.due():
            return False
        return not self.lanes and not self._timer_due and not (self._notices and self._wants_events())

    def _wants_events(self) -> bool:
        """New code first claims the events of all its tasks, lest a removed listener's stay unseen."""
        return bool(self.claim_config.tasks_with_listeners) or self._swept_for is not self.claim_config

    def _steps_come_first(self) -> bool:
        """Runners wait for their steps, and nothing waits for the rest, which is cheaper in batches."""
        if (
            time.monotonic() >= min(self._steps_first_until, self._timers_at)
            or not self._pool.outbox.can_wait
        ):
            return False
        return self._pool.dispatcher.keeps_all_busy()

    def turn(self, claiming: bool) -> None:
        writes = self._pool.outbox.writes.awaited
        if not self._steps_come_first() or not records.are_simple(writes):
            self._turn_in_full(claiming)
        elif writes:
            self._store_steps()

    def _store_steps(self) -> None:
        batch, requests = self._pool.outbox.take_writes()
        try:
            standing = self._session.write_statement(lambda tx: records.write_simple(tx, batch.writes))
        except OnwardError as error:
            self._pool.outbox.put_back(batch, requests)
            self._steps_first_until = 0.0  # a full cycle finds out whose write it was
            if isinstance(error, OUTAGES):
                raise
        else:
            outbox.answer(requests, standing)

    def _turn_in_full(self, claiming: bool) -> None:
        now, pool = time.monotonic(), self._pool
        if pool.freed:
            pool.freed, self._news = False, self._news or bool(self.lanes)
        batch, due_at = pool.outbox.batch, pool.outbox.due_at()
        request = CycleRequest()
        if claiming:
            request.timers = now >= self._timers_at
            ends = bool(batch.successes or batch.attempt_results or request.timers)
            if self._wants_events() and (self._notices or ends) and now >= self._notices_not_before:
                request.stored_events = pool.errands.takes(DeliveryKind.NEW)
                request.notices_of_all_tasks = self._swept_for is not self.claim_config
            if now >= self._notices_not_before:
                request.retries = self._event_retries.due(pool.errands.takes)
            if self._news or ends:
                request.capacity = pool.dispatcher.capacity()
        wants_events = request.stored_events or request.retries
        if request.capacity or request.timers or wants_events or (due_at is not None and now >= due_at):
            self._cycle(request)
        if claiming and time.monotonic() >= self._look_at:
            self._look()

    def _cycle(self, request: CycleRequest) -> None:
        batch, requests = self._pool.outbox.take()
        try:
            report = self._commit(batch, request)
        except OUTAGES:
            self._pool.outbox.put_back(batch, requests)
            raise
        except OnwardError as error:
            self._log.once("error", f"a commit was refused, and is tried again in parts: {error}")
            self._cycle_in_parts(batch, requests, request)
        else:
            outbox.answer(requests, report.standing)
            self._act_on(report, request)
            self._steps_first_until = time.monotonic() + STEPS_FIRST if requests else 0.0

    def _commit(self, batch: Batch, request: CycleRequest) -> CycleResult:
        began = 0.0

        def work(tx: Transaction) -> CycleResult:
            nonlocal began
            began = time.monotonic()
            return cycle.run(tx, self.claim_config, batch, request, began)

        with_global_lock = self._coordinated or any(success[0].linked for success in batch.successes)
        report = self._session.write(work, with_global_lock)
        if batch.deliveries or batch.requeued or request.retries:
            self._event_retries.expire()
            self._look_at = min(self._look_at, time.monotonic() + LOOK_SOON)
        self._notices |= bool(batch.requeued)
        self._coordinated = any(claim.linked for claim in report.claims) and not batch.writes
        if any(claim.linked for claim in report.claims):
            report.claims = self._still_within_rate(report.claims, time.monotonic() - began)
        return report

    def _still_within_rate(self, claimed: list[Claim], lag: float) -> list[Claim]:
        """After a slow commit a start would fall outside the place that it was given under its rate."""
        late, tasks = lag + RECALL_AFTER > self.claim_config.start_slack, self.claim_config.tasks
        self.claim_config.start_slack = limits.START_SLACK + 2 * lag
        rated = {
            claim.id for claim in claimed if late and any(gate.window for gate in tasks[claim.task].gates)
        }
        self._pool.outbox.hand_back(claim for claim in claimed if claim.id in rated)
        return [claim for claim in claimed if claim.id not in rated]

    def _cycle_in_parts(self, batch: Batch, requests: list[outbox.Request], request: CycleRequest) -> None:
        """One write, timer or event that the database refuses must not keep the others from it."""
        standing: set[tuple[str, int]] = set()
        try:
            for piece in batch.by_job():
                self._act_on(report := self._commit_or_fail(piece), CycleRequest())
                standing |= report.standing
        except OnwardError:
            self._pool.outbox.put_back(batch, requests)
            raise
        outbox.answer(requests, standing)
        if request.timers and not self._grant(CycleRequest(timers=True)):
            self._timers_at = self._timers_not_before = time.monotonic() + AFTER_REFUSAL
        events = replace(request, capacity=None, timers=False)
        if (request.stored_events or request.retries) and not self._grant(events):
            self._notices_not_before = time.monotonic() + AFTER_REFUSAL
        if request.capacity is not None:
            claim = CycleRequest(capacity=self._pool.dispatcher.capacity())
            self._act_on(self._commit(Batch(), claim), claim)

    def _grant(self, wish: CycleRequest) -> bool:
        try:
            self._act_on(self._commit(Batch(), wish), wish)
        except OUTAGES:
            raise
        except OnwardError:
            return False
        return True

    def _commit_or_fail(self, piece: Batch) -> CycleResult:
        try:
            return self._commit(piece, CycleRequest())
        except OUTAGES:
            raise
        except OnwardError as error:
            why = storable_text(f"the database refused what this attempt reported: {error}", 1000)
            refusal = ErrorInfo("OutcomeRefused", why)
            failures = [
                AttemptResult(*claim, Cause.RAISED, error=refusal, summary=refusal.message)
                for claim in piece.claims()
            ]
            return self._commit(Batch(attempt_results=failures), CycleRequest())

    def _act_on(self, report: CycleResult, request: CycleRequest) -> None:
        now, pool = time.monotonic(), self._pool
        if report.stored_events:
            pool.errands.waiting.append(Delivery(DeliveryKind.NEW, report.stored_events))
        for kind, stored_events in report.retries.items():
            pool.errands.waiting.append(Delivery(kind, stored_events))
        if report.claims:
            pool.dispatcher.accept(report.claims)
        pool.place()
        self._notices = (
            bool(report.stored_events) if request.stored_events else self._notices or report.made_work
        )
        if request.stored_events and not report.stored_events:
            self._swept_for = self.claim_config
        if report.lanes is not None:
            self.lanes = report.lanes
            self._news = bool(report.lanes) and (bool(report.claims) or report.made_work)
        else:
            self._news |= report.made_work
        if request.timers:
            # A timer that stays due, as another transaction holds its row, must not make the worker spin.
            moved = report.made_work or report.changes
            self._timer_retry = TIMER_RETRY if moved else min(2 * self._timer_retry, LONGEST_TIMER_RETRY)
            self._timers_at = self._timers_not_before = now + self._timer_retry
            self._look_at = 0.0
        elif report.made_work or (
            self.lanes and pool.spawner.may_grow() and pool.dispatcher.wants_more_runners(self.lanes)
        ):
            self._look_at = min(self._look_at, now + LOOK_SOON)
        if report.plain:
            self._log.succeeded(report.plain)
            self.metrics.add_successes(report.plain, report.clock_offset)
        self.note(report.changes)

    def note(self, changes: list[LoggedTransition]) -> None:
        if not changes:
            return
        self.metrics.add_changes(changes)
        self._log.changed(*changes)
        for change in changes:
            if change.delay and change.outcome in (Outcome.CRASHED, Outcome.INTERRUPTED):
                self.recovery_at = max(self.recovery_at, time.monotonic() + change.delay)

    def _look(self) -> None:
        """Reads, and so costs other writers nothing."""

        def look(tx: Transaction) -> tuple[list[TaskQueue], float]:
            self._event_retries.refresh(tx, list(self.claim_config.tasks))
            due_at = due.next_due(tx, self.claim_config.app)
            return claims.open_lanes(tx, self.claim_config), NEVER if due_at is None else due_at - tx.now

        began = time.monotonic()
        self.lanes, until_due = self._session.read(look)
        now = time.monotonic()
        self._news = bool(self.lanes)
        self._timers_at = max(now + until_due, self._timers_not_before)
        self._timer_due = until_due <= 0
        quiet = began < self._quiet_until and not (self.lanes and self._pool.dispatcher.capacity() is None)
        self._look_at = now + (LOOK_WHILE_QUIET if quiet else self.poll_interval)
        if self.lanes and self._pool.dispatcher.wants_more_runners(self.lanes):
            self._pool.spawner.grow()
