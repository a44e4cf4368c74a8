"""Changes many jobs or undelivered events in short transactions, each of a few round trips.

Jobs are retried, cancelled or deleted, and events are resent or discarded. `operations/plans.py` decides
which jobs.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from onward.model.errors import InvalidState
from onward.model.ids import id_after
from onward.model.states import FINISHED, State
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction, chunks
from onward.store.engine import admin
from onward.store.engine.batches import runner
from onward.store.jobs.undelivered_events import EventAction, resend_or_discard
from onward.store.queries import reach, undelivered_events
from onward.store.queries.reach import JobAction, JobStatus
from onward.store.queries.search import JobFilter
from onward.store.workflows import descendants

T = TypeVar("T")

JOB_BATCH_SIZE = 1000
EVENT_BATCH_SIZE = 1000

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


def with_default_states(action: JobAction, job_filter: JobFilter) -> JobFilter:
    """Gives a filter without states those that the action means.

    A retry means the failed jobs. The others mean every job to which they can be applied.
    """
    return job_filter if job_filter.states else replace(job_filter, states=_DEFAULT_STATES[action])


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

    done = 0
    for batch in chunks(ids, EVENT_BATCH_SIZE) if ids else matching_batches():
        done += app.database.write(partial(_resend_or_discard, action, list(batch)), repeatable=True)
        time.sleep(runner.PAUSE_BETWEEN_BATCHES)
    return done


def _resend_or_discard(action: EventAction, ids: list[str], tx: Transaction) -> int:
    return resend_or_discard(tx, action, ids)


def write_in_batches(
    database: Database, work: Callable[[Transaction, list[str]], tuple[T, list[str]]], ids: list[str]
) -> Iterator[tuple[T, list[str]]]:
    """Runs `work` on each batch of ids in a transaction of its own, and finishes what that sets off.

    `work` returns its result, and the ids for which it had no room. This yields each result, with all the
    ids that are still to do.
    """

    def work_on(batch: list[str], tx: Transaction) -> tuple[T, list[str]]:
        return work(tx, batch)

    while ids:
        result, later = runner.write(database, partial(work_on, ids[:JOB_BATCH_SIZE]))
        ids = later + ids[JOB_BATCH_SIZE:]
        yield result, ids
        time.sleep(runner.PAUSE_BETWEEN_BATCHES)


def apply(tx: Transaction, action: JobAction, jobs: list[JobStatus]) -> tuple[dict[str, str], list[str]]:
    """Applies an action to jobs that the transaction has locked.

    Returns the refusals by id, and the ids that are left for another transaction.
    """
    ids = sorted(job.id for job in jobs)
    if action == "cancel" and not (ids := _cancel_ancestors_first(tx, jobs)):
        return {}, []
    if action == "cancel":
        outcomes = admin.cancel(tx, ids, _CANCEL_REASON)
    else:
        outcomes = admin.retry(tx, ids) if action == "retry" else admin.delete(tx, ids)
    refused = [job_id for job_id, error in outcomes.refusals.items() if isinstance(error, InvalidState)]
    # The others were changed along with another job of their workflow.
    was, now = {job.id: job.state for job in jobs}, reach.load_status(tx, refused)
    refusals = {each: str(outcomes.refusals[each]) for each in sorted(now) if now[each].state == was[each]}
    return refusals, [each for each in ids if each not in outcomes.done and each not in outcomes.refusals]


def _cancel_ancestors_first(tx: Transaction, jobs: list[JobStatus]) -> list[str]:
    """Cancels those of these jobs that have spawned others of them. Returns the ids that are still to do.

    If a child went before its parent, the parent would wake and fail on its join, and retrying the parent
    would not bring the child back.
    """
    ids = sorted(job.id for job in jobs)
    if (parents := {job.parent for job in descendants.with_ancestors(tx, ids)}) == {None}:
        return ids
    unfinished = {job.id for job in jobs if not job.is_finished}
    ancestors = sorted(each for each in unfinished if each in parents)
    below = set(reach.spawned_among(tx, ancestors, ids))
    topmost = set(ancestors) - below
    cancelled = admin.cancel(tx, sorted(topmost - _stopping_with_parent(tx, topmost)), _CANCEL_REASON).done
    # What a cascade has yet to reach will have been cancelled before the next batch.
    doomed = below & unfinished if tx.cascade_owners else set()
    settled = {*cancelled, *doomed} | _stopping_with_parent(tx, ids)
    return [job_id for job_id in ids if job_id not in settled]


def _stopping_with_parent(tx: Transaction, ids: Iterable[str]) -> set[str]:
    """Returns those of these jobs that are being cancelled because their parent was.

    Such a job must keep that reason, so that retrying the parent brings it back.
    """
    sql = "SELECT id, cancel_reason FROM onward_jobs WHERE id IN (?ids) AND ended_at IS NULL"
    rows = tx.query(f"{sql} AND cancel_reason IS NOT NULL", list(ids))
    return {job_id for job_id, reason in rows if descendants.cancelled_with(reason) is not None}
