"""One transaction of a worker: records what has happened, acts on what is due, and claims more jobs."""

from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import TypeVar

from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import AttemptResult, Claim, LoggedTransition, StoredEvent, Success
from onward.model.deliveries import DeliveryKind, DeliveryResult
from onward.model.states import Cause
from onward.model.write_buffer import Write
from onward.store.concurrency import gate_wakeups
from onward.store.concurrency.breakers import BreakerUpdate
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import FAR_AWAY, Transaction
from onward.store.engine import code_mismatches, due, propagate
from onward.store.engine.claiming.claim import ClaimConfig, QueueSurvey, claim
from onward.store.jobs import events, records, state_sql, undelivered_events
from onward.store.jobs.unit_of_work import UnitOfWork

T = TypeVar("T")


@dataclass(slots=True)
class Batch:
    """What a worker has yet to store. Storing it twice does no harm."""

    successes: list[Success] = field(default_factory=list)
    attempt_results: list[AttemptResult] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    acked: list[str] = field(default_factory=list)  # new events that reached all their listeners, by id
    requeued: list[str] = field(default_factory=list)  # events to hand back as they were, by id
    deliveries: list[DeliveryResult] = field(default_factory=list)  # all other events

    def __bool__(self) -> bool:
        return bool(
            self.successes
            or self.attempt_results
            or self.writes
            or self.acked
            or self.requeued
            or self.deliveries
        )

    def add_delivery(self, result: DeliveryResult) -> None:
        """Notes what became of an event."""
        if result.missed or result.stored_event.listener is not None:
            self.deliveries.append(result)
        else:
            self.acked.append(result.stored_event.id)

    def event_ids(self) -> set[str]:
        """The ids of all the events that it reports on."""
        return {*self.acked, *self.requeued, *(result.stored_event.id for result in self.deliveries)}

    def claims(self) -> set[tuple[str, int]]:
        """The job id and token of each claim that has ended or written something."""
        return {
            *((ended.id, ended.token) for ended, _, _, _ in self.successes),
            *((result.job_id, result.token) for result in self.attempt_results),
            *((fence.job_id, fence.token) for fence, _ in self.writes),
        }

    def job_ids(self) -> set[str]:
        """The ids of the jobs that have ended or written something."""
        return {job_id for job_id, _ in self.claims()}

    def ids_with_consequences(self) -> set[str]:
        """The ids of the jobs whose ends may change other rows than their own."""
        with_dependents = {ended.id for ended, _, _, _ in self.successes if ended.has_dependents}
        return with_dependents | {result.job_id for result in self.attempt_results}

    def take_jobs(self, job_ids: Container[str]) -> "Batch":
        """Removes all that it has of these jobs, and returns that as a batch of its own."""
        taken = Batch()
        self.writes, taken.writes = _partition(self.writes, lambda write: write[0].job_id in job_ids)
        self.successes, taken.successes = _partition(self.successes, lambda success: success[0].id in job_ids)
        self.attempt_results, taken.attempt_results = _partition(
            self.attempt_results, lambda result: result.job_id in job_ids
        )
        return taken

    def extend(self, later: "Batch") -> None:
        """Adds what another batch has, behind its own."""
        for name in self.__slots__:
            getattr(self, name).extend(getattr(later, name))

    def by_job(self) -> list["Batch"]:
        """Splits it into a batch for each job and one for the events, so that each can be stored alone."""
        pieces: defaultdict[str, Batch] = defaultdict(Batch)
        for fence, written in self.writes:
            pieces[fence.job_id].writes.append((fence, written))
        for success in self.successes:
            ended, _, _, _ = success
            pieces[ended.id].successes.append(success)
        for attempt_result in self.attempt_results:
            pieces[attempt_result.job_id].attempt_results.append(attempt_result)
        return [*pieces.values(), Batch(acked=self.acked, requeued=self.requeued, deliveries=self.deliveries)]


def _partition(items: list[T], matches: Callable[[T], bool]) -> tuple[list[T], list[T]]:
    """The items that do not match, and those that do."""
    return [item for item in items if not matches(item)], list(filter(matches, items))


@dataclass(slots=True)
class CycleRequest:
    """What a worker wants from a cycle, besides having its batch stored."""

    capacity: Capacity | None = None  # claim jobs for this much
    timers: bool = False  # act on what has fallen due
    stored_events: bool = False  # claim new events for listeners
    events_of_all_tasks: bool = False  # also the events of tasks that have no listener in this code
    retries: dict[DeliveryKind, str] = field(default_factory=dict)  # claim a task's undelivered events
    skips_busy: bool = False  # leave out the claims and wake-ups whose locks others hold
    with_schedules: bool = True  # the timers include schedules
    with_deferred_work: bool = True  # the timers include deferred work and cascades


@dataclass(slots=True)
class CycleResult:
    """What a cycle has stored and claimed."""

    clock_offset: float = 0.0  # from the monotonic clock to the database's
    current_claims: set[tuple[str, int]] = field(default_factory=set)  # the claims whose writes were kept
    plain: list[Success] = field(default_factory=list)  # the successes that one update recorded
    changes: list[LoggedTransition] = field(default_factory=list)  # the other transitions
    claims: list[Claim] = field(default_factory=list)
    task_queues: list[TaskQueue] | None = (
        None  # the task queues that may have more jobs, if a claim was tried
    )
    stored_events: list[StoredEvent] = field(default_factory=list)
    retries: dict[DeliveryKind, list[StoredEvent]] = field(default_factory=dict)
    spare_slots: dict[str, int] = field(default_factory=dict)  # as in `claim.Claimed`
    round_trip: float = 0.0  # as in `Transaction`
    made_work: bool = False  # it queued something, or set a timer


def run(
    tx: Transaction, claim_config: ClaimConfig, batch: Batch, request: CycleRequest, clock: float
) -> CycleResult:
    """Stores a batch and serves a request, in one transaction.

    `clock` is the monotonic clock as the transaction began, by which the batch's times are read.
    """
    tx.skips_busy = request.skips_busy
    plain, ended = _split_successes(claim_config, batch)
    if ended and batch.writes:  # all at once, to keep to the order of locks
        tx.lock(LockKind.WORKFLOW, ended_ids := [attempt_result.job_id for attempt_result in ended])
        tx.lock(LockKind.JOB, [*ended_ids, *(fence.job_id for fence, _ in batch.writes)])
    # If nothing here queues or holds back a job, the queues can be read in the very first round trip. Far
    # from the database that is worth a try even for successes with dependents, which often only free a slot.
    may_change_queues = ended and (batch.attempt_results or tx.round_trip < FAR_AWAY)
    reads_early = request.capacity is not None and not (may_change_queues or request.timers)
    survey = QueueSurvey(tx, claim_config, request.capacity) if reads_early else None
    current_claims = records.write_later(tx, batch.writes) if batch.writes else set
    breakers = None
    if claim_config.has_breakers:
        breakers = BreakerUpdate(tx, claim_config.tasks, batch.successes, batch.attempt_results)
    with propagate.unit_of_work(tx) as jobs:
        jobs.load(attempt_result.job_id for attempt_result in ended)
        result = CycleResult(tx.now - clock, round_trip=tx.round_trip)
        find_missed = state_sql.succeed(jobs, plain, result.clock_offset) if plain else list
        if ended:
            _end_claims(jobs, ended, breakers, result.clock_offset)
        if tx.dialect.capabilities.local_file:  # the answer is at hand, and what it frees can be claimed
            _end_missed(jobs, plain, find_missed(), result)
        if request.timers:
            due.fire(jobs, claim_config.app, request.with_schedules, request.with_deferred_work)
            propagate.catch_up(jobs)
        gate_wakeups.wake_where_awaited(jobs)
        _exchange_events(tx, claim_config, batch, request, result)
        if request.capacity is not None:
            is_stale = tx.wakes_workers or tx.cascade_owners
            _claim(jobs, claim_config, request.capacity.copy(), None if is_stale else survey, result)
        if not tx.dialect.capabilities.local_file:
            _end_missed(jobs, plain, find_missed(), result)
        if (
            breakers is not None and not ended
        ):  # by now their states have come, with no round trip of their own
            breakers.apply(jobs, [])
    result.current_claims, result.changes, result.made_work = current_claims(), jobs.changes, tx.wakes_workers
    return result


def _split_successes(claim_config: ClaimConfig, batch: Batch) -> tuple[list[Success], list[AttemptResult]]:
    """Returns the successes from which nothing follows, and all the other ends of attempts."""
    with_listeners = claim_config.tasks_with_success_listeners
    others = []
    for success in batch.successes:
        ended, _, _, _ = success
        if ended.has_dependents or ended.task in with_listeners:
            others.append(success)
    return _without(batch.successes, others), [*map(_as_attempt_result, others), *batch.attempt_results]


def _end_claims(
    jobs: UnitOfWork, ended: list[AttemptResult], breakers: BreakerUpdate | None, clock_offset: float
) -> None:
    code_mismatches.end_claims(jobs, ended if breakers is None else breakers.apply(jobs, ended), clock_offset)
    if breakers is not None:
        breakers.hold_failed_probes(jobs)
    propagate.catch_up(jobs)


def _end_missed(jobs: UnitOfWork, plain: list[Success], missed: list[Success], result: CycleResult) -> None:
    """Ends the successes that seemed plain, but whose jobs were joined or cancelled after their claim."""
    result.plain = _without(plain, missed)
    if missed:
        _end_claims(jobs, list(map(_as_attempt_result, missed)), None, result.clock_offset)


def _claim(
    jobs: UnitOfWork,
    claim_config: ClaimConfig,
    capacity: Capacity,
    survey: QueueSurvey | None,
    result: CycleResult,
) -> None:
    if result.stored_events or result.retries:  # their listeners need a runner too
        capacity.idle_runners = max(0, capacity.idle_runners - 1)
    claimed = claim(jobs, claim_config, capacity, survey or QueueSurvey(jobs.tx, claim_config, capacity))
    result.claims, result.task_queues = claimed.claims, claimed.may_have_more
    result.spare_slots = claimed.spare_slots


def _as_attempt_result(success: Success) -> AttemptResult:
    ended, value, started_at, ended_at = success
    return AttemptResult(ended.id, ended.token, Cause.RETURNED, started_at, ended_at, value)


def _without(successes: list[Success], some: list[Success]) -> list[Success]:
    left_out = set(map(id, some))
    return [success for success in successes if id(success) not in left_out] if some else successes


def _exchange_events(
    tx: Transaction, claim_config: ClaimConfig, batch: Batch, request: CycleRequest, result: CycleResult
) -> None:
    """Stores what became of the events that the worker had, and claims more."""
    if batch.acked:
        events.delete(tx, batch.acked)
    if batch.requeued:
        events.requeue(tx, claim_config.worker, batch.requeued)
    if batch.deliveries:
        undelivered_events.record(tx, claim_config.worker, batch.deliveries)
    for kind, task in request.retries.items():
        if claimed := undelivered_events.claim(tx, claim_config.worker, kind, task):
            result.retries[kind] = claimed
    if request.stored_events:
        task_names = (
            list(claim_config.tasks) if request.events_of_all_tasks else claim_config.tasks_with_listeners
        )
        result.stored_events = events.claim(tx, claim_config.worker, task_names)
