"""A worker's one commit: record what has happened, release what that frees, and claim more."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from onward.model.deliveries import DeliveryKind, DeliveryResult
from onward.model.room import Lane, Room
from onward.model.states import Cause
from onward.model.work import Change, Claim, Ending, Notice, Success
from onward.model.write_buffer import Write
from onward.store import claims, events, lifecycle, mismatches, records, timers, undelivered
from onward.store.claims import Claimant
from onward.store.rows import JobSet
from onward.store.transaction import Transaction


@dataclass(slots=True)
class Batch:
    """What a worker has yet to store. Storing it twice does no harm."""

    successes: list[Success] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    heard: list[str] = field(default_factory=list)  # new events that all their listeners heard, by id
    unheard: list[str] = field(default_factory=list)  # events to hand back as they were, by id
    deliveries: list[DeliveryResult] = field(default_factory=list)  # all other events

    def __bool__(self) -> bool:
        return bool(
            self.successes or self.endings or self.writes or self.heard or self.unheard or self.deliveries
        )

    def add_delivery(self, result: DeliveryResult) -> None:
        """Notes what became of an event."""
        if result.missed or result.notice.listener is not None:
            self.deliveries.append(result)
        else:
            self.heard.append(result.notice.id)

    def event_ids(self) -> set[str]:
        """All the events that it reports on."""
        return {*self.heard, *self.unheard, *(result.notice.id for result in self.deliveries)}

    def claims(self) -> set[tuple[str, int]]:
        """Those that have ended or written."""
        reported: tuple[tuple[Any, ...], ...] = (
            *(success[0] for success in self.successes),
            *self.endings,
            *(fence for fence, _ in self.writes),
        )
        return {(claim[0], claim[1]) for claim in reported}

    def by_job(self) -> list["Batch"]:
        pieces: defaultdict[str, Batch] = defaultdict(Batch)
        for write in self.writes:
            pieces[write[0].job_id].writes.append(write)
        for success in self.successes:
            pieces[success[0].id].successes.append(success)
        for ending in self.endings:
            pieces[ending.job_id].endings.append(ending)
        return [*pieces.values(), Batch(heard=self.heard, unheard=self.unheard, deliveries=self.deliveries)]


@dataclass(slots=True)
class Wishes:
    room: Room | None = None
    timers: bool = False
    notices: bool = False
    notices_of_all_tasks: bool = False  # also of those that have no listener in this code
    retries: dict[DeliveryKind, str] = field(default_factory=dict)  # of undelivered events: whose to claim


@dataclass(slots=True)
class Report:
    clock_offset: float = 0.0  # from the monotonic clock to the database's
    standing: set[tuple[str, int]] = field(default_factory=set)  # the claims whose writes were kept
    plain: list[Success] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    lanes: list[Lane] | None = None  # those that may hold more, if a claim was tried
    notices: list[Notice] = field(default_factory=list)
    retries: dict[DeliveryKind, list[Notice]] = field(default_factory=dict)
    made_work: bool = False  # it queued something, or set a timer


def run(tx: Transaction, claimant: Claimant, batch: Batch, wishes: Wishes, clock: float) -> Report:
    """`clock` is the monotonic clock as the transaction began, by which the batch's times are read."""
    offset = tx.now - clock
    report, jobs = Report(offset), JobSet(tx)
    if batch.writes:
        report.standing = records.write(tx, batch.writes)
    report.plain, others = _record_plain(tx, claimant, batch.successes, offset)
    if others or batch.endings:
        returned = [
            Ending(c.id, c.token, Cause.RETURNED, start, end, result) for c, result, start, end in others
        ]
        mismatches.end_claims(jobs, returned + batch.endings, offset)
        lifecycle.settle(jobs)
    if wishes.timers:
        timers.fire(jobs, claimant.app)
        lifecycle.settle(jobs)
    _exchange_events(tx, claimant, batch, wishes, report)
    if wishes.room is not None:
        room = wishes.room.copy()
        if report.notices or report.retries:
            room.idle_runners = max(0, room.idle_runners - 1)
        report.claims, report.lanes = claims.claim(jobs, claimant, room)
        lifecycle.settle(jobs)
    report.changes, report.made_work = jobs.changes, tx.wakes_workers
    return report


def _record_plain(
    tx: Transaction, claimant: Claimant, successes: list[Success], offset: float
) -> tuple[list[Success], list[Success]]:
    """Most jobs end here, in one update. Returns those that did, and the rest."""
    if not successes:
        return [], []
    watched = claimant.watched_tasks
    others = [success for success in successes if success[0].linked or success[0].task in watched]
    plain = _without(successes, others)
    missed = tx.finish_plain_jobs(plain, offset) if plain else []
    return _without(plain, missed), others + missed


def _without(successes: list[Success], some: list[Success]) -> list[Success]:
    left_out = set(map(id, some))
    return [success for success in successes if id(success) not in left_out] if some else successes


def _exchange_events(
    tx: Transaction, claimant: Claimant, batch: Batch, wishes: Wishes, report: Report
) -> None:
    if batch.heard:
        events.forget(tx, batch.heard)
    if batch.unheard:
        events.hand_back(tx, claimant.worker, batch.unheard)
    if batch.deliveries:
        undelivered.record(tx, claimant.worker, batch.deliveries)
    for kind, task in wishes.retries.items():
        if claimed := undelivered.claim(tx, claimant.worker, kind, task):
            report.retries[kind] = claimed
    if wishes.notices:
        task_names = list(claimant.tasks) if wishes.notices_of_all_tasks else claimant.heard_tasks
        report.notices = events.claim(tx, claimant.worker, task_names)
