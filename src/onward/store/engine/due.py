"""Things that fall due: delays, back-offs, sleeps, expiries, rates and schedules."""

from onward.model.states import State
from onward.store.concurrency import limits
from onward.store.db.transaction import Transaction
from onward.store.engine.admission import EXPIRED
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.schedules import scheduler
from onward.store.workflows import joins

BATCH = 1000

_UNSTARTED = "expires_at IS NOT NULL AND attempt = 0 AND ended_at IS NULL"

_NEXT = f"""
SELECT (SELECT wake_at FROM onward_jobs WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1),
    (SELECT expires_at FROM onward_jobs WHERE {_UNSTARTED} ORDER BY expires_at LIMIT 1),
    (SELECT check_at FROM onward_gates WHERE check_at IS NOT NULL ORDER BY check_at LIMIT 1)
"""


def next_due(tx: Transaction, app: str) -> float | None:
    moments = (*tx.query(_NEXT)[0], *scheduler.next_due(tx, app))
    return min((moment for moment in moments if moment is not None), default=None)


def fire(jobs: UnitOfWork, app: str) -> None:
    scheduler.fire_due(jobs.tx, app)
    _expire(jobs)
    _wake(jobs)
    limits.open_due(jobs)


def _expire(jobs: UnitOfWork) -> None:
    sql = (
        f"SELECT id FROM onward_jobs WHERE {_UNSTARTED} AND expires_at <= ? "
        f"ORDER BY expires_at LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
    )
    for job in jobs.find(sql, jobs.tx.now):
        if not job.state.finished:
            joins.stop(jobs, job, EXPIRED)


def _wake(jobs: UnitOfWork) -> None:
    tx = jobs.tx
    rows = "FROM onward_jobs WHERE wake_at IS NOT NULL AND wake_at <= ?"
    first = f"ORDER BY wake_at, id LIMIT {BATCH}"
    any_linked = tx.value(f"SELECT max(linked) FROM (SELECT linked {rows} {first}) due", tx.now)
    if any_linked is None:
        return
    if any_linked:  # before any row is locked, or a rival could skip it and give a newer job its turn
        tx.take_global_lock()
    sql = f"SELECT id, linked {rows} {'' if any_linked else 'AND linked = 0'} {first} FOR UPDATE SKIP LOCKED"
    due = [(job_id, linked or jobs.holds(job_id)) for job_id, linked in tx.query(sql, tx.now)]
    if plain := [job_id for job_id, special in due if not special]:
        sql = "UPDATE onward_jobs SET state = 'queued', wake_at = NULL, gate = NULL WHERE id IN (?ids)"
        tx.execute(sql, plain)
        tx.wakes_workers = True
    for job in jobs.load(job_id for job_id, special in due if special):
        if (
            job.state in (State.SCHEDULED, State.WAITING)
            and job.wake_at is not None
            and job.wake_at <= tx.now
        ):
            jobs.release(job)
