"""Decides when to commit and when to claim.

A cycle is one transaction that stores what the runners have done, fires due timers, and claims jobs and
events. A poll only reads whether a cycle would find work.
"""

from onward.model.capacity import TaskQueue
from onward.model.claims import LoggedTransition, unlogged_failures
from onward.model.deliveries import DeliveryKind
from onward.model.metrics import Metrics
from onward.model.states import Outcome
from onward.store.db.transaction import Transaction
from onward.store.engine import due
from onward.store.engine.claiming import start_positions, task_queues
from onward.store.engine.claiming.claim import ClaimConfig, QueueSurvey
from onward.store.engine.cycle import Batch, CycleRequest, CycleResult
from onward.store.jobs import records
from onward.worker.clock import NEVER, Clock
from onward.worker.log import WorkerLog
from onward.worker.pool.event_delivery import Delivery
from onward.worker.pool.pool import RunnerPool
from onward.worker.supervisor.cycles.committer import FIRING_TIMERS, Committer
from onward.worker.supervisor.cycles.event_retries import EventRetries
from onward.worker.supervisor.cycles.front_searcher import FrontSearcher
from onward.worker.supervisor.cycles.schedule_isolator import FIRING_SCHEDULES
from onward.worker.supervisor.database_calls import DatabaseCalls

POLL_SOON = 0.005
# Notifications are rate-limited. Each says how long the next will be held back, and workers poll this often
# during that quiet period.
QUIET_POLL_INTERVAL = 0.003
MIN_TIMER_RETRY = 0.005
MAX_TIMER_RETRY = 0.1
DELAY_AFTER_REFUSAL = 1.0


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
        self._committer = Committer(database, pool, claim_config, self._apply, log, clock)
        self.poll_interval = 0.1
        self.metrics = Metrics()
        self.recovery_at = 0.0  # when the last job that crashed or was interrupted here may run again
        self._task_queues: list[TaskQueue] = []  # those that had jobs when last seen
        self._may_have_jobs = self._may_have_events = True
        self._event_retries = EventRetries(clock)
        self._searcher = FrontSearcher(database, pool.connections, clock)
        self._events_drained_for: ClaimConfig | None = None
        self._poll_at = self._quiet_until = 0.0
        self._timers_at = self._timers_not_before = self._events_not_before = 0.0
        self._timer_retry = MIN_TIMER_RETRY
        self._timer_due = False
        self._steps, self.refusals = self._committer.steps, self._committer.refusals

    @property
    def claim_config(self) -> ClaimConfig:
        """What the worker claims with. It is replaced when the code changes."""
        return self._committer.claim_config

    @claim_config.setter
    def claim_config(self, claim_config: ClaimConfig) -> None:
        self._committer.claim_config = claim_config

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
        if (paused_until := min(self._steps.pause_until(), self._timers_at)) > self._clock.now():
            return paused_until
        if (commit_at := self._pool.outbox.due_at()) is None:
            commit_at = NEVER
        commit_at = min(commit_at, self._pool.outbox.blocked.due_at())
        if not claiming:
            return commit_at
        if self._may_have_jobs and self._pool.dispatcher.capacity():
            return 0.0
        return min(commit_at, self._poll_at, self._timers_at, self._searcher.due_at(self.claim_config))

    def is_drained(self) -> bool:
        """Polls now, and returns whether no job, timer or event is due."""
        self._event_retries.invalidate()
        self.claim_config.positions = None  # only a search from the front is sure to find every job
        self._poll()
        if self._event_retries.due() or self._task_queues or self._timer_due:
            return False
        return not (self._may_have_events and self._wants_events())

    def _wants_events(self) -> bool:
        """Whether to claim events. New code first claims all, or a removed listener's would stay for ever."""
        return (
            bool(self.claim_config.tasks_with_listeners) or self._events_drained_for is not self.claim_config
        )

    def tick(self, claiming: bool) -> None:
        """Stores what is due. If `claiming`, it also fires timers, claims and polls."""
        if self._pool.connections.wants_spare_back() and not self._database.background.is_busy:
            self._database.close()
            self._pool.connections.return_spare()
        self._committer.retry_blocked()
        self._pool.outbox.refill()
        self._store_and_claim(claiming)
        self._pool.outbox.refill()

    def _store_and_claim(self, claiming: bool) -> None:
        if claiming and self._searcher.tick(self.claim_config):
            self._may_have_jobs = True
        now, outbox = self._clock.now(), self._pool.outbox
        if min(self._steps.pause_until(), self._timers_at) > now:
            return
        writes = outbox.writes.awaited
        steps_come_first = now < self._timers_at and self._steps.steps_come_first()
        if writes and (steps_come_first or self._committer.overlaps_steps()) and records.are_simple(writes):
            if self._committer.store_steps():
                if steps_come_first:
                    return
            else:
                self._steps.end()
        self._cycle_and_poll(claiming)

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
        replies = self._pool.outbox.pending_replies
        for failed in (failed_parts := self._committer.cycle(request)):
            if failed.timers:
                self._timers_at = self._timers_not_before = self._clock.now() + DELAY_AFTER_REFUSAL
            else:
                self._events_not_before = self._clock.now() + DELAY_AFTER_REFUSAL
        self._steps.note_answered(replies)
        self._steps.note_cycle()
        if request.timers and self._committer.run_isolated_work() and not failed_parts:
            self._timer_retry = MIN_TIMER_RETRY
            self._timers_at = self._timers_not_before = self._clock.now() + MIN_TIMER_RETRY

    def _apply(self, result: CycleResult, batch: Batch, request: CycleRequest) -> None:
        """Hands what a cycle claimed to the pool, and logs what it stored."""
        now, pool = self._clock.now(), self._pool
        if result.stored_events:
            pool.callbacks.add(Delivery(DeliveryKind.NEW, result.stored_events, now))
        for kind, stored_events in result.retries.items():
            pool.callbacks.add(Delivery(kind, stored_events, now))
        if result.claims:
            pool.dispatcher.accept(result.claims)
        pool.dispatch()
        if batch.deliveries or batch.requeued or request.retries:
            self._event_retries.invalidate()
            self._poll_at = min(self._poll_at, now + POLL_SOON)
        self._schedule_next(result, request, now)
        if batch.requeued:
            self._may_have_events = True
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
        if result.made_work:
            self._searcher.search_soon()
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
        self._pool.callbacks.log_failures(unlogged_failures(transitions))
        for transition in transitions:
            if transition.delay and transition.outcome in (Outcome.CRASHED, Outcome.INTERRUPTED):
                self.recovery_at = max(self.recovery_at, self._clock.now() + transition.delay)

    def _poll(self) -> None:
        """Looks for due jobs and timers. It only reads, so it delays no writer."""

        def read(tx: Transaction) -> tuple[list[TaskQueue], float, int]:
            read_before = start_positions.count_entries_read(tx)
            survey, times = QueueSurvey(tx, self.claim_config), due.ask_times(tx, self.claim_config.app)
            read_after = start_positions.count_entries_read(tx)
            self._event_retries.refresh(tx, list(self.claim_config.tasks))
            found = list(survey.gate_of())
            until_due = NEVER if (due_at := times().first) is None else due_at - tx.now
            return found, until_due, task_queues.dead_entries(read_after() - read_before(), len(found))

        began = self._clock.now()
        self._task_queues, until_due, dead_entries = self._database.read(read)
        self._searcher.note_dead_entries(self.claim_config, dead_entries)
        now = self._clock.now()
        self._may_have_jobs = bool(self._task_queues)
        self._timers_at = max(now + until_due, self._timers_not_before)
        self._timer_due = until_due <= 0
        if not self._timer_due:
            self.refusals.clear(FIRING_TIMERS)
            self.refusals.clear(FIRING_SCHEDULES)
        self._committer.deferred.forget_done()
        is_quiet = began < self._quiet_until and not (
            self._task_queues and self._pool.dispatcher.capacity() is None
        )
        self._poll_at = now + (QUIET_POLL_INTERVAL if is_quiet else self.poll_interval)
        if self._task_queues and self._pool.dispatcher.wants_more_runners(self._task_queues):
            self._pool.spawner.grow()
