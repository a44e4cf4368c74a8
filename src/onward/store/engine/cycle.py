"""One transaction of a worker: records what has happened, acts on what is due, and claims more jobs."""

from collections import defaultdict
from dataclasses import dataclass, field

from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import AttemptResult, Claim, LoggedTransition, StoredEvent, Success
from onward.model.deliveries import DeliveryKind, DeliveryResult
from onward.model.states import Cause
from onward.model.write_buffer import Write
from onward.store.db.transaction import Transaction
from onward.store.engine import code_mismatches, due, propagate
from onward.store.engine.claim import ClaimConfig, claim
from onward.store.jobs import events, records, state_sql, undelivered_events
from onward.store.jobs.unit_of_work import UnitOfWork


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


@dataclass(slots=True)
class CycleRequest:
    """What a worker wants from a cycle, besides having its batch stored."""

    capacity: Capacity | None = None  # claim jobs for this much
    timers: bool = False  # act on what has fallen due
    stored_events: bool = False  # claim new events for listeners
    events_of_all_tasks: bool = False  # also the events of tasks that have no listener in this code
    retries: dict[DeliveryKind, str] = field(default_factory=dict)  # claim a task's undelivered events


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
    made_work: bool = False  # it queued something, or set a timer


def run(
    tx: Transaction, claim_config: ClaimConfig, batch: Batch, request: CycleRequest, clock: float
) -> CycleResult:
    """Stores a batch and serves a request, in one transaction.

    `clock` is the monotonic clock as the transaction began, by which the batch's times are read.
    """
    offset = tx.now - clock
    result = CycleResult(offset)
    if batch.writes:
        result.current_claims = records.write(tx, batch.writes)
    if batch.successes or batch.attempt_results:
        with propagate.unit_of_work(tx) as jobs:
            result.plain, others = _record_plain_successes(jobs, claim_config, batch.successes, offset)
            if ended := [*map(_as_attempt_result, others), *batch.attempt_results]:
                code_mismatches.end_claims(jobs, ended, offset)
        result.changes += jobs.changes
    if request.timers:
        with propagate.unit_of_work(tx) as jobs:
            due.fire(jobs, claim_config.app)
        result.changes += jobs.changes
    _exchange_events(tx, claim_config, batch, request, result)
    if request.capacity is not None:
        capacity = request.capacity.copy()
        if result.stored_events or result.retries:  # their listeners need a runner too
            capacity.idle_runners = max(0, capacity.idle_runners - 1)
        with propagate.unit_of_work(tx) as jobs:
            result.claims, result.task_queues = claim(jobs, claim_config, capacity)
        result.changes += jobs.changes
    result.made_work = tx.wakes_workers
    return result


def _record_plain_successes(
    jobs: UnitOfWork, claim_config: ClaimConfig, successes: list[Success], offset: float
) -> tuple[list[Success], list[Success]]:
    """Records in one update the successes from which nothing follows. Returns those, and the rest."""
    with_listeners = claim_config.tasks_with_success_listeners
    others = []
    for success in successes:
        ended, _, _, _ = success
        if ended.has_dependents or ended.task in with_listeners:
            others.append(success)
    plain = _without(successes, others)
    missed = state_sql.succeed(jobs, plain, offset) if plain else []
    return _without(plain, missed), others + missed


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
