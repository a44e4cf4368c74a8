"""A worker's one commit: record what has happened, release what that frees, and claim more."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import AttemptResult, Claim, LoggedTransition, StoredEvent, Success
from onward.model.deliveries import DeliveryKind, DeliveryResult
from onward.model.states import Cause
from onward.model.write_buffer import Write
from onward.store.db.transaction import Transaction
from onward.store.engine import claim as claims
from onward.store.engine import code_mismatches, propagate
from onward.store.engine import due as timers
from onward.store.engine.claim import ClaimConfig
from onward.store.jobs import events, records, undelivered_events
from onward.store.jobs.unit_of_work import UnitOfWork


@dataclass(slots=True)
class Batch:
    """What a worker has yet to store. Storing it twice does no harm."""

    successes: list[Success] = field(default_factory=list)
    attempt_results: list[AttemptResult] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    acked: list[str] = field(default_factory=list)  # new events that all their listeners heard, by id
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
        """All the events that it reports on."""
        return {*self.acked, *self.requeued, *(result.stored_event.id for result in self.deliveries)}

    def claims(self) -> set[tuple[str, int]]:
        """Those that have ended or written."""
        reported: tuple[tuple[Any, ...], ...] = (
            *(success[0] for success in self.successes),
            *self.attempt_results,
            *(fence for fence, _ in self.writes),
        )
        return {(claim[0], claim[1]) for claim in reported}

    def by_job(self) -> list["Batch"]:
        pieces: defaultdict[str, Batch] = defaultdict(Batch)
        for write in self.writes:
            pieces[write[0].job_id].writes.append(write)
        for success in self.successes:
            pieces[success[0].id].successes.append(success)
        for attempt_result in self.attempt_results:
            pieces[attempt_result.job_id].attempt_results.append(attempt_result)
        return [*pieces.values(), Batch(acked=self.acked, requeued=self.requeued, deliveries=self.deliveries)]


@dataclass(slots=True)
class CycleRequest:
    capacity: Capacity | None = None
    timers: bool = False
    stored_events: bool = False
    notices_of_all_tasks: bool = False  # also of those that have no listener in this code
    retries: dict[DeliveryKind, str] = field(default_factory=dict)  # of undelivered events: whose to claim


@dataclass(slots=True)
class CycleResult:
    clock_offset: float = 0.0  # from the monotonic clock to the database's
    standing: set[tuple[str, int]] = field(default_factory=set)  # the claims whose writes were kept
    plain: list[Success] = field(default_factory=list)
    changes: list[LoggedTransition] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    lanes: list[TaskQueue] | None = None  # those that may hold more, if a claim was tried
    stored_events: list[StoredEvent] = field(default_factory=list)
    retries: dict[DeliveryKind, list[StoredEvent]] = field(default_factory=dict)
    made_work: bool = False  # it queued something, or set a timer


def run(
    tx: Transaction, claim_config: ClaimConfig, batch: Batch, request: CycleRequest, clock: float
) -> CycleResult:
    """`clock` is the monotonic clock as the transaction began, by which the batch's times are read."""
    offset = tx.now - clock
    report, jobs = CycleResult(offset), UnitOfWork(tx)
    if batch.writes:
        report.standing = records.write(tx, batch.writes)
    report.plain, others = _record_plain(tx, claim_config, batch.successes, offset)
    if others or batch.attempt_results:
        returned = [
            AttemptResult(c.id, c.token, Cause.RETURNED, start, end, result)
            for c, result, start, end in others
        ]
        code_mismatches.end_claims(jobs, returned + batch.attempt_results, offset)
        propagate.propagate_changes(jobs)
    if request.timers:
        timers.fire(jobs, claim_config.app)
        propagate.propagate_changes(jobs)
    _exchange_events(tx, claim_config, batch, request, report)
    if request.capacity is not None:
        capacity = request.capacity.copy()
        if report.stored_events or report.retries:
            capacity.idle_runners = max(0, capacity.idle_runners - 1)
        report.claims, report.lanes = claims.claim(jobs, claim_config, capacity)
        propagate.propagate_changes(jobs)
    report.changes, report.made_work = jobs.changes, tx.wakes_workers
    return report


def _record_plain(
    tx: Transaction, claim_config: ClaimConfig, successes: list[Success], offset: float
) -> tuple[list[Success], list[Success]]:
    """Most jobs end here, in one update. Returns those that did, and the rest."""
    if not successes:
        return [], []
    watched = claim_config.tasks_with_success_listeners
    others = [success for success in successes if success[0].linked or success[0].task in watched]
    plain = _without(successes, others)
    missed = tx.finish_plain_jobs(plain, offset) if plain else []
    return _without(plain, missed), others + missed


def _without(successes: list[Success], some: list[Success]) -> list[Success]:
    left_out = set(map(id, some))
    return [success for success in successes if id(success) not in left_out] if some else successes


def _exchange_events(
    tx: Transaction, claim_config: ClaimConfig, batch: Batch, request: CycleRequest, report: CycleResult
) -> None:
    if batch.acked:
        events.forget(tx, batch.acked)
    if batch.requeued:
        events.hand_back(tx, claim_config.worker, batch.requeued)
    if batch.deliveries:
        undelivered_events.record(tx, claim_config.worker, batch.deliveries)
    for kind, task in request.retries.items():
        if claimed := undelivered_events.claim(tx, claim_config.worker, kind, task):
            report.retries[kind] = claimed
    if request.stored_events:
        task_names = (
            list(claim_config.tasks) if request.notices_of_all_tasks else claim_config.tasks_with_listeners
        )
        report.stored_events = events.claim(tx, claim_config.worker, task_names)
