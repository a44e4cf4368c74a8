"""Decides when to commit and when to claim.

A cycle is one transaction that stores what the runners have done, fires due timers, and claims jobs and
events. A poll only reads whether a cycle would find work. The database refuses a commit if it fails for
any reason but an outage.
"""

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
from onward.store.engine import cycle, due
from onward.store.engine.claim import ClaimConfig, claimable_task_queues
from onward.store.engine.cycle import Batch, CycleRequest, CycleResult
from onward.store.jobs import records
from onward.worker.clock import NEVER, Clock
from onward.worker.log import WorkerLog
from onward.worker.pool.dispatcher import RECALL_AFTER
from onward.worker.pool.event_delivery import Delivery
from onward.worker.pool.outbox import PendingReply, send_replies
from onward.worker.pool.pool import RunnerPool
from onward.worker.supervisor.database_calls import OUTAGES, DatabaseCalls
from onward.worker.supervisor.event_retries import EventRetries

POLL_SOON = 0.005
# Notifications are rate-limited. Each says how long the next will be held back, and workers poll this often
# during that quiet period.
QUIET_POLL_INTERVAL = 0.003
MIN_TIMER_RETRY = 0.005
MAX_TIMER_RETRY = 0.1
DELAY_AFTER_REFUSAL = 1.0
STEPS_FIRST_FOR = 0.010  # how long steps may go ahead of successes and claims, while every runner has work


class Poller:
    """Runs a cycle whenever there is something to store or to claim, and polls for work in between."""

    def __init__(
        self,
        database: DatabaseCalls,
        pool: RunnerPool,
        claim_config: ClaimConfig,
        log: WorkerLog,
        clock: Clock,
    ) -> None:
        self._database, self._pool, self._log, self._clock = database, pool, log, clock
        self.claim_config = claim_config
        self.poll_interval = 0.1
        self.metrics = Metrics()
        self.recovery_at = 0.0  # when the last job that crashed or was interrupted here may run again
        self._task_queues: list[TaskQueue] = []  # those that had jobs when last seen
        self._may_have_jobs = self._may_have_events = True
        self._event_retries = EventRetries(clock)
        self._events_drained_for: ClaimConfig | None = None
        self._poll_at = self._quiet_until = 0.0
        self._timers_at = self._timers_not_before = self._events_not_before = 0.0
        self._timer_retry = MIN_TIMER_RETRY
        self._timer_due = False
        self._steps_first_until = 0.0
        self._expects_global_lock = False  # the last cycle needed it for its claims, so the next may too

    def expect_work(self, quiet_period: float = 0.0) -> None:
        """Notes that jobs or events may be waiting, and that more may come unannounced for `quiet_period`."""
        now = self._clock.now()
        self._may_have_jobs = self._may_have_events = True
        self._quiet_until = max(self._quiet_until, now + quiet_period)
        self._poll_at = min(self._poll_at, now + QUIET_POLL_INTERVAL)

    def expect_events(self) -> None:
        """Notes that events for listeners may be waiting."""
        self._may_have_events = True

    def due_at(self, claiming: bool) -> float:
        """Returns when `tick` next has something to do."""
        if not self._pool.outbox.pending_replies and self._steps_come_first():
            return self._steps_first_until
        if (commit_at := self._pool.outbox.due_at()) is None:
            commit_at = NEVER
        if not claiming:
            return commit_at
        if self._may_have_jobs and self._pool.dispatcher.capacity():
            return 0.0
        return min(commit_at, self._poll_at, self._timers_at)

    def is_drained(self) -> bool:
        """Polls now, and returns whether no job, timer or event is due."""
        self._event_retries.invalidate()
        self._poll()
        if self._event_retries.due() or self._task_queues or self._timer_due:
            return False
        return not (self._may_have_events and self._wants_events())

    def _wants_events(self) -> bool:
        """Whether to claim events. New code first claims all, or a removed listener's would stay for ever."""
        return (
            bool(self.claim_config.tasks_with_listeners) or self._events_drained_for is not self.claim_config
        )

    def _steps_come_first(self) -> bool:
        """Whether to store only steps for now. Jobs wait for those, and the rest is cheaper in batches."""
        if (
            self._clock.now() >= min(self._steps_first_until, self._timers_at)
            or not self._pool.outbox.rest_can_wait
        ):
            return False
        return self._pool.dispatcher.all_slots_busy()

    def tick(self, claiming: bool) -> None:
        """Stores what is due. If `claiming`, it also fires timers, claims and polls."""
        writes = self._pool.outbox.writes.awaited
        if not self._steps_come_first() or not records.are_simple(writes):
            self._cycle_and_poll(claiming)
        elif writes:
            self._store_steps()

    def _store_steps(self) -> None:
        batch, replies = self._pool.outbox.take_awaited_writes()
        try:
            valid_claims = self._database.write_statement(lambda tx: records.write_simple(tx, batch.writes))
        except OnwardError as error:
            self._pool.outbox.put_back(batch, replies)
            self._steps_first_until = 0.0  # a full cycle finds out whose write it was
            if isinstance(error, OUTAGES):
                raise
        else:
            send_replies(replies, valid_claims)

    def _cycle_and_poll(self, claiming: bool) -> None:
        now, pool = self._clock.now(), self._pool
        if pool.take_capacity_freed() and self._task_queues:
            self._may_have_jobs = True
        batch, due_at = pool.outbox.batch, pool.outbox.due_at()
        request = CycleRequest()
        if claiming:
            request.timers = now >= self._timers_at
            may_free_work = bool(batch.successes or batch.attempt_results or request.timers)
            if (
                self._wants_events()
                and (self._may_have_events or may_free_work)
                and now >= self._events_not_before
            ):
                request.stored_events = pool.callbacks.has_room_for(DeliveryKind.NEW)
                request.events_of_all_tasks = self._events_drained_for is not self.claim_config
            if now >= self._events_not_before:
                request.retries = self._event_retries.due(pool.callbacks.has_room_for)
            if self._may_have_jobs or may_free_work:
                request.capacity = pool.dispatcher.capacity()
        wants_events = request.stored_events or request.retries
        if request.capacity or request.timers or wants_events or (due_at is not None and now >= due_at):
            self._cycle(request)
        if claiming and self._clock.now() >= self._poll_at:
            self._poll()

    def _cycle(self, request: CycleRequest) -> None:
        batch, replies = self._pool.outbox.take_all()
        try:
            result = self._commit(batch, request)
        except OUTAGES:
            self._pool.outbox.put_back(batch, replies)
            raise
        except OnwardError as error:
            self._log.write_once("error", f"a commit was refused, and is tried again in parts: {error}")
            self._cycle_in_parts(batch, replies, request)
        else:
            send_replies(replies, result.current_claims)
            self._apply(result, request)
            self._steps_first_until = self._clock.now() + STEPS_FIRST_FOR if replies else 0.0

    def _commit(self, batch: Batch, request: CycleRequest) -> CycleResult:
        began = 0.0

        def work(tx: Transaction) -> CycleResult:
            nonlocal began
            began = self._clock.now()
            return cycle.run(tx, self.claim_config, batch, request, began)

        with_global_lock = self._expects_global_lock or any(
            claim.has_dependents for claim, _, _, _ in batch.successes
        )
        result = self._database.write(work, with_global_lock=with_global_lock)
        if batch.deliveries or batch.requeued or request.retries:
            self._event_retries.invalidate()
            self._poll_at = min(self._poll_at, self._clock.now() + POLL_SOON)
        if batch.requeued:
            self._may_have_events = True
        any_has_dependents = any(claim.has_dependents for claim in result.claims)
        self._expects_global_lock = any_has_dependents and not batch.writes
        if any_has_dependents:
            result.claims = self._still_within_rate(result.claims, self._clock.now() - began)
        return result

    def _still_within_rate(self, claimed: list[Claim], lag: float) -> list[Claim]:
        """Hands back jobs with a rate after a slow commit, as they would start later than the rate allowed.

        Returns the other claims.
        """
        late, tasks = lag + RECALL_AFTER > self.claim_config.start_slack, self.claim_config.tasks
        self.claim_config.start_slack = limits.START_SLACK + 2 * lag
        too_late = {
            claim.id for claim in claimed if late and any(limit.window for limit in tasks[claim.task].gates)
        }
        self._pool.outbox.hand_back(claim for claim in claimed if claim.id in too_late)
        return [claim for claim in claimed if claim.id not in too_late]

    def _cycle_in_parts(self, batch: Batch, replies: list[PendingReply], request: CycleRequest) -> None:
        """Repeats a refused cycle in parts, so that one bad write, timer or event cannot block the rest."""
        valid_claims: set[tuple[str, int]] = set()
        try:
            for part in batch.by_job():
                self._apply(result := self._commit_or_fail(part), CycleRequest())
                valid_claims |= result.current_claims
        except OnwardError:
            self._pool.outbox.put_back(batch, replies)
            raise
        send_replies(replies, valid_claims)
        if request.timers and not self._try_cycle(CycleRequest(timers=True)):
            self._timers_at = self._timers_not_before = self._clock.now() + DELAY_AFTER_REFUSAL
        event_request = replace(request, capacity=None, timers=False)
        if (request.stored_events or request.retries) and not self._try_cycle(event_request):
            self._events_not_before = self._clock.now() + DELAY_AFTER_REFUSAL
        if request.capacity is not None:
            claim_request = CycleRequest(capacity=self._pool.dispatcher.capacity())
            self._apply(self._commit(Batch(), claim_request), claim_request)

    def _try_cycle(self, request: CycleRequest) -> bool:
        """Runs a cycle that stores no results. Returns False if the database refused it."""
        try:
            self._apply(self._commit(Batch(), request), request)
        except OUTAGES:
            raise
        except OnwardError:
            return False
        return True

    def _commit_or_fail(self, part: Batch) -> CycleResult:
        """Stores one job's part of a batch. If that is refused, it stores a failed attempt instead."""
        try:
            return self._commit(part, CycleRequest())
        except OUTAGES:
            raise
        except OnwardError as error:
            reason = storable_text(f"the database refused what this attempt reported: {error}", 1000)
            refusal = ErrorInfo("OutcomeRefused", reason)
            failures = [
                AttemptResult(job_id, token, Cause.RAISED, error=refusal, summary=refusal.message)
                for job_id, token in part.claims()
            ]
            return self._commit(Batch(attempt_results=failures), CycleRequest())

    def _apply(self, result: CycleResult, request: CycleRequest) -> None:
        """Hands what a cycle claimed to the pool, and logs what it stored."""
        now, pool = self._clock.now(), self._pool
        if result.stored_events:
            pool.callbacks.add(Delivery(DeliveryKind.NEW, result.stored_events, now))
        for kind, stored_events in result.retries.items():
            pool.callbacks.add(Delivery(kind, stored_events, now))
        if result.claims:
            pool.dispatcher.accept(result.claims)
        pool.dispatch()
        self._schedule_next(result, request, now)
        if result.plain:
            self._log.succeeded(result.plain)
            self.metrics.add_successes(result.plain, result.clock_offset)
        self.report_transitions(result.changes)

    def _schedule_next(self, result: CycleResult, request: CycleRequest, now: float) -> None:
        """Infers from a cycle whether more is waiting, and when to poll or fire timers again."""
        pool = self._pool
        if request.stored_events:
            self._may_have_events = bool(result.stored_events)
            if not result.stored_events:
                self._events_drained_for = self.claim_config
        elif result.made_work:
            self._may_have_events = True
        if result.task_queues is not None:
            self._task_queues = result.task_queues
            self._may_have_jobs = bool(result.task_queues) and (bool(result.claims) or result.made_work)
        elif result.made_work:
            self._may_have_jobs = True
        if request.timers:
            # A timer that stays due, as another transaction holds its row, must not make the worker spin.
            made_progress = result.made_work or result.changes
            self._timer_retry = (
                MIN_TIMER_RETRY if made_progress else min(2 * self._timer_retry, MAX_TIMER_RETRY)
            )
            self._timers_at = self._timers_not_before = now + self._timer_retry
            self._poll_at = 0.0
        elif result.made_work or (
            self._task_queues
            and pool.spawner.may_grow()
            and pool.dispatcher.wants_more_runners(self._task_queues)
        ):
            self._poll_at = min(self._poll_at, now + POLL_SOON)

    def report_transitions(self, transitions: list[LoggedTransition]) -> None:
        """Logs and counts changes of state that were committed."""
        if not transitions:
            return
        self.metrics.add_transitions(transitions)
        self._log.transitions(*transitions)
        for transition in transitions:
            if transition.delay and transition.outcome in (Outcome.CRASHED, Outcome.INTERRUPTED):
                self.recovery_at = max(self.recovery_at, self._clock.now() + transition.delay)

    def _poll(self) -> None:
        """Looks for due jobs and timers. It only reads, so it delays no writer."""

        def read(tx: Transaction) -> tuple[list[TaskQueue], float]:
            self._event_retries.refresh(tx, list(self.claim_config.tasks))
            due_at = due.next_due(tx, self.claim_config.app)
            return claimable_task_queues(tx, self.claim_config), NEVER if due_at is None else due_at - tx.now

        began = self._clock.now()
        self._task_queues, until_due = self._database.read(read)
        now = self._clock.now()
        self._may_have_jobs = bool(self._task_queues)
        self._timers_at = max(now + until_due, self._timers_not_before)
        self._timer_due = until_due <= 0
        is_quiet = began < self._quiet_until and not (
            self._task_queues and self._pool.dispatcher.capacity() is None
        )
        self._poll_at = now + (QUIET_POLL_INTERVAL if is_quiet else self.poll_interval)
        if self._task_queues and self._pool.dispatcher.wants_more_runners(self._task_queues):
            self._pool.spawner.grow()
