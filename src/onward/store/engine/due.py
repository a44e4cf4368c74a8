"""Acts on what has fallen due: delays, back-offs, sleeps, expiries, rates and schedules."""

from onward.model.states import State
from onward.store.concurrency import limits
from onward.store.db.transaction import Transaction
from onward.store.engine.expiry import EXPIRED
from onward.store.jobs import state, state_sql
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.schedules import scheduler
from onward.store.workflows import cancellation

_BATCH_SIZE = 1000

_UNSTARTED = "expires_at IS NOT NULL AND attempt = 0 AND ended_at IS NULL"

_NEXT = f"""
SELECT (SELECT wake_at FROM onward_jobs WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1),
    (SELECT expires_at FROM onward_jobs WHERE {_UNSTARTED} ORDER BY expires_at LIMIT 1),
    (SELECT check_at FROM onward_gates WHERE check_at IS NOT NULL ORDER BY check_at LIMIT 1)
"""


def next_due(tx: Transaction, app: str) -> float | None:
    """When `fire` next has something to do for this app, or None if nothing is waiting for a time."""
    moments = (*tx.query(_NEXT)[0], *scheduler.next_due(tx, app))
    return min((moment for moment in moments if moment is not None), default=None)


def fire(jobs: UnitOfWork, app: str) -> None:
    """Fires due schedules, cancels expired jobs, and wakes the jobs whose time has come, a batch of each."""
    scheduler.fire_due(jobs.for_direct_sql(), app)
    _expire(jobs)
    _wake(jobs)
    limits.wake_due(jobs)


def _expire(jobs: UnitOfWork) -> None:
    sql = (
        f"SELECT id FROM onward_jobs WHERE {_UNSTARTED} AND expires_at <= ? "
        f"ORDER BY expires_at LIMIT {_BATCH_SIZE} FOR UPDATE SKIP LOCKED"
    )
    for job in jobs.find(sql, jobs.tx.now):
        if not job.state.finished:
            cancellation.stop(jobs, job, EXPIRED)


def _wake(jobs: UnitOfWork) -> None:
    """Wakes a batch of due jobs. Those that concern no other row are queued without being loaded."""
    tx = jobs.tx
    rows = "FROM onward_jobs WHERE wake_at IS NOT NULL AND wake_at <= ?"
    first = f"ORDER BY wake_at, id LIMIT {_BATCH_SIZE}"
    any_has_dependents = tx.value(f"SELECT max(linked) FROM (SELECT linked {rows} {first}) due", tx.now)
    if any_has_dependents is None:
        return
    if any_has_dependents:
        # Taken before any row is locked, or another worker could skip a job and give its lock to a newer one.
        tx.take_global_lock()
    only_plain = "" if any_has_dependents else "AND linked = 0"
    sql = f"SELECT id, linked {rows} {only_plain} {first} FOR UPDATE SKIP LOCKED"
    due = [
        (job_id, has_dependents or jobs.is_loaded(job_id)) for job_id, has_dependents in tx.query(sql, tx.now)
    ]
    if plain := [job_id for job_id, needs_row in due if not needs_row]:
        state_sql.queue(jobs, plain)
    for job in jobs.load(job_id for job_id, needs_row in due if needs_row):
        if (
            job.state in (State.SCHEDULED, State.WAITING)
            and job.wake_at is not None
            and job.wake_at <= tx.now
        ):
            state.wake(jobs, job)
