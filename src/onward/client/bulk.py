"""Acts on many jobs or undelivered events at once, for the Python API, the command line and the dashboard.

Jobs are retried, cancelled or deleted, and events are resent or discarded. They are chosen by their ids or
by a filter, and all are changed in short transactions by `write_in_batches`.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from onward.model.errors import InvalidState, JobNotFound
from onward.model.ids import id_after, parse_id
from onward.model.states import FINISHED, State
from onward.store.db.database import Database
from onward.store.db.savepoints import savepoint
from onward.store.db.transaction import Transaction, chunks
from onward.store.engine import admin
from onward.store.jobs.undelivered_events import EventAction, resend_or_discard
from onward.store.queries import search, undelivered_events
from onward.store.queries.reach import JobAction
from onward.store.queries.search import IdPage, JobFilter
from onward.store.workflows import descendants

T = TypeVar("T")

JOB_BATCH_SIZE = 50  # each transaction holds the global lock, which workers need, so it stays short
EVENT_BATCH_SIZE = 1000
PAUSE_BETWEEN_BATCHES = 0.003  # SQLite's writers poll for the lock, and would otherwise never find it free

PAST_TENSE = {
    "retry": "Retried",
    "cancel": "Cancelled",
    "delete": "Deleted",
    "resend": "Resent",
    "discard": "Discarded",
}

_CANCEL_REASON = "it was cancelled on request"
_DEFAULT_STATES = {
    "retry": (State.FAILED,),
    "cancel": tuple(state for state in State if state not in FINISHED),
    "delete": tuple(state for state in State if state is not State.RUNNING),
}


class HasDatabase(Protocol):
    """The part of an `App` that a bulk action needs."""

    @property
    def database(self) -> Database:
        """The database that holds the jobs."""


@dataclass(frozen=True, slots=True)
class BulkResult:
    """How many jobs an action has changed, and how many it had to refuse."""

    done: int = 0
    refused: int = 0
    first_refusal: str | None = None

    def plus(self, done: int, refusals: Sequence[str]) -> "BulkResult":
        """Returns this result with more changed jobs and refusals added."""
        first_refusal = self.first_refusal or next(iter(refusals), None)
        return BulkResult(self.done + done, self.refused + len(refusals), first_refusal)


@dataclass(slots=True)
class BulkProgress:
    """How far an action by filter has come. `act_on_matching` updates it, and can resume from it."""

    before: str | None = None  # the jobs below this id are still to do; None at the start and at the end
    result: BulkResult = BulkResult()


class ResultByIds(NamedTuple):
    """What an action did to jobs that were named by their ids."""

    done: list[str]
    stopping: set[str]  # those of `done` that were cancelled, but whose code is still running
    refusals: list[str]

    @property
    def totals(self) -> BulkResult:
        """The same result as counts."""
        return BulkResult().plus(len(self.done), self.refusals)


def with_default_states(action: JobAction, job_filter: JobFilter) -> JobFilter:
    """Gives a filter without states those that the action means.

    A retry means the failed jobs. The others mean every job to which they can be applied.
    """
    return job_filter if job_filter.states else replace(job_filter, states=_DEFAULT_STATES[action])


def act_on_matching(
    app: HasDatabase,
    action: JobAction,
    job_filter: JobFilter,
    progress: BulkProgress | None = None,
    timeout: float | None = None,
) -> Iterator[BulkResult]:
    """Applies an action to the jobs that match a filter, and yields the totals after each transaction.

    It goes from newest to oldest, so jobs that are enqueued meanwhile are left alone. With a `timeout` it
    stops soon after that many seconds, and `progress.before` says whether any jobs are left to search.
    """
    job_filter, progress = with_default_states(action, job_filter), progress or BulkProgress()
    write = app.database.write
    started = time.monotonic()

    def find_next(before: str | None) -> IdPage:
        if timeout is not None:
            return search.find_page(app.database, job_filter, 4 * JOB_BATCH_SIZE, before)
        ids = app.database.read(lambda tx: search.find_ids(tx, job_filter, 20 * JOB_BATCH_SIZE, before))
        return IdPage(ids, ids[-1] if ids else None)

    while True:
        page = find_next(progress.before)
        work = partial(apply_to_matching, action, job_filter)
        for done, refusals in write_in_batches(write, work, chunks(page.ids, JOB_BATCH_SIZE)):
            progress.result = progress.result.plus(done, refusals)
            yield progress.result
        progress.before = page.older
        if page.older is None or (timeout is not None and time.monotonic() - started > timeout):
            return


def act_on_ids(app: HasDatabase, action: JobAction, ids: Iterable[str]) -> ResultByIds:
    """Applies an action to the named jobs, in their order. An id that no job has counts as a refusal."""
    write = app.database.write
    batches = chunks(list(dict.fromkeys(ids)), JOB_BATCH_SIZE)
    result = ResultByIds([], set(), [])
    for batch_result in write_in_batches(write, partial(_apply_to_named, action), batches):
        result.done.extend(batch_result.done)
        result.stopping.update(batch_result.stopping)
        result.refusals.extend(batch_result.refusals)
    return result


def act_on_events(
    app: HasDatabase, action: EventAction, ids: list[str], listener: str | None, up_to: str | None = None
) -> int:
    """Resends or discards the undelivered events `ids`, or else those of `listener`, or else all.

    `up_to` leaves out the events with a later id. Returns how many there were.
    """

    def matching_batches() -> Iterator[list[str]]:
        find = partial(undelivered_events.find_ids, listener=listener, limit=EVENT_BATCH_SIZE)
        before = up_to and id_after(up_to)
        while batch := app.database.read(partial(find, before=before)):
            yield batch
            before = batch[-1]

    def work(tx: Transaction, batch: list[str]) -> int:
        return resend_or_discard(tx, action, batch)

    batches = chunks(ids, EVENT_BATCH_SIZE) if ids else matching_batches()
    return sum(write_in_batches(partial(app.database.write, repeatable=True), work, batches))


def write_in_batches(
    write: Callable[[Callable[[Transaction], T]], T],
    work: Callable[[Transaction, list[str]], T],
    batches: Iterable[Sequence[str]],
) -> Iterator[T]:
    """Runs `work` on each batch of ids in a transaction of its own, and yields what it returns."""

    def work_on(batch: Sequence[str], tx: Transaction) -> T:
        return work(tx, list(batch))

    for batch in batches:
        yield write(partial(work_on, batch))
        time.sleep(PAUSE_BETWEEN_BATCHES)


def _apply(tx: Transaction, action: JobAction, job_id: str) -> State | None:
    """Applies an action to one job, in a savepoint so that a refusal leaves the rest of the batch whole.

    A cancel returns the job's state.
    """
    with savepoint(tx):
        if action == "cancel":
            return admin.cancel(tx, job_id, _CANCEL_REASON)
        if action == "retry":
            admin.retry(tx, job_id)
        else:
            admin.delete(tx, job_id)
        return None


def _apply_to_named(action: JobAction, tx: Transaction, ids: list[str]) -> ResultByIds:
    result = ResultByIds([], set(), [])
    for given in ids:
        try:
            job_id = parse_id(given)
            if _apply(tx, action, job_id) is State.RUNNING:
                result.stopping.add(job_id)
            result.done.append(job_id)
        except (InvalidState, JobNotFound) as refusal:
            result.refusals.append(str(refusal))
    return result


def apply_to_matching(
    action: JobAction, job_filter: JobFilter, tx: Transaction, ids: list[str]
) -> tuple[int, list[str]]:
    """Applies an action to those of `ids` that still match. Returns how many changed, and the refusals."""
    done, refusals = 0, []
    matching = search.still_matching(tx, job_filter, ids)
    if action == "cancel":
        done += _cancel_ancestors_first(tx, job_filter, matching)
    # A workflow's last job is its newest, and deleting that one deletes the rest.
    for job_id in reversed(matching) if action == "delete" else matching:
        try:
            if action != "cancel" or not _is_stopping_with_parent(tx, job_id):
                _apply(tx, action, job_id)
            done += 1
        except JobNotFound:
            if action == "delete":  # it was deleted with its workflow
                done += 1
        except InvalidState as refusal:
            if search.still_matching(tx, job_filter, [job_id]):
                refusals.append(str(refusal))
            else:  # the action on an earlier job of its workflow changed this one too
                done += 1
    return done, refusals


def _cancel_ancestors_first(tx: Transaction, job_filter: JobFilter, ids: list[str]) -> int:
    """Cancels the matching ancestors of these jobs. Returns how many other matching jobs that has ended.

    Jobs come newest first. If a child went before its parent, the parent would wake and fail on its join,
    and retrying the parent would not bring the child back.
    """
    parents = {job.parent for job in descendants.with_ancestors(tx, ids) if job.parent is not None}
    if not parents or not (ancestors := search.still_matching(tx, job_filter, list(parents))):
        return 0
    below = {child.id for children in descendants.descendants(tx, ancestors).values() for child in children}
    others = search.still_matching(tx, job_filter, list(below.union(ancestors).difference(ids)))
    for job_id in sorted(set(ancestors) - below):
        with suppress(InvalidState):  # a refusal is counted when that job's own batch comes
            if not _is_stopping_with_parent(tx, job_id):
                _apply(tx, "cancel", job_id)
    return len(others) - len(search.still_matching(tx, job_filter, others))


def _is_stopping_with_parent(tx: Transaction, job_id: str) -> bool:
    """Returns whether a job is being cancelled because its parent was.

    Such a job must keep that reason, so that retrying the parent brings it back.
    """
    sql = "SELECT cancel_reason FROM onward_jobs WHERE id = ? AND ended_at IS NULL"
    return descendants.cancelled_with(tx.value(sql, job_id)) is not None
