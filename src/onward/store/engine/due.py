"""Acts on what has fallen due: delays, sleeps, expiries, rates, schedules, messages and deferred work."""

from collections.abc import Callable
from typing import NamedTuple

from onward.model.ids import first_id_at
from onward.model.states import State
from onward.model.task_spec import load_options
from onward.store.concurrency import gate_wakeups, limits, locks
from onward.store.db import sizes
from onward.store.db.lock_order import LockKind
from onward.store.db.migrations import IS_NEWER
from onward.store.db.transaction import Transaction
from onward.store.engine import arrivals, propagate
from onward.store.engine.batches import runner
from onward.store.engine.expiry import EXPIRED
from onward.store.jobs import deferred, state, state_sql
from onward.store.jobs.deferred import DeferredKind, DuePiece
from onward.store.jobs.unit_of_work import UnitOfWork, abridged_options
from onward.store.schedules import scheduler
from onward.store.schedules.schedule_rows import RUN_TIME
from onward.store.workflows import cancellation, deadlocks, joins
from onward.store.workflows.wait_cycles import WaitNode

_BATCH_SIZE = 1000
_MAX_PAGES = 20  # of due jobs to look through for some that no other transaction holds

_UNSTARTED = "expires_at IS NOT NULL AND attempt = 0 AND ended_at IS NULL"

_NEXT = f"""
SELECT (SELECT wake_at FROM onward_jobs WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1),
    (SELECT expires_at FROM onward_jobs WHERE {_UNSTARTED} ORDER BY expires_at LIMIT 1),
    ({gate_wakeups.NEXT_DUE}), ({deferred.NEXT_DUE}), ({scheduler.NEXT_DUE}), ({scheduler.NEXT_DUE}),
    ({arrivals.NEXT_DUE})
WHERE NOT {IS_NEWER}
"""

_DUE_JOBS = f"""
SELECT wake_at, id, linked, CASE WHEN linked = 1 THEN {sizes.if_small("options")} END FROM onward_jobs
WHERE wake_at IS NOT NULL AND wake_at <= ? AND (wake_at, id) > (?, ?) ORDER BY wake_at, id LIMIT {_BATCH_SIZE}
"""
# `coalesce` keeps the planner off the index of wake-up times, as the ids are the better way to the rows.
_STILL_DUE = """
SELECT id FROM onward_jobs WHERE id IN (?ids) AND coalesce(wake_at <= ?, false) AND linked = 0
FOR UPDATE SKIP LOCKED
"""


class DueTimes(NamedTuple):
    """When each kind of timer is next due. None if there is none of that kind."""

    job: float | None = None
    expiry: float | None = None
    gate: float | None = None
    deferred_work: float | None = None
    declared_schedule: float | None = None
    stored_schedule: float | None = None  # one that was stored at run time
    message: float | None = None

    @property
    def first(self) -> float | None:
        """When `fire` next has something to do."""
        return min((moment for moment in self if moment is not None), default=None)


def ask_times(tx: Transaction, app: str) -> Callable[[], DueTimes]:
    """Starts reading when this app's timers are due. Call the result for the answer."""
    rows = tx.query_later(_NEXT, app, RUN_TIME)

    def answer() -> DueTimes:
        times = DueTimes(*next(iter(rows()), ()))
        return times if times.gate is None else times._replace(gate=times.gate - limits.rate_lead(tx))

    return answer


def next_due(tx: Transaction, app: str) -> float | None:
    """When `fire` next has something to do for this app, or None if nothing is waiting for a time."""
    return ask_times(tx, app)().first


def fire(jobs: UnitOfWork, app: str, with_schedules: bool = True, with_deferred_work: bool = True) -> None:
    """Fires due schedules, cancels expired jobs, and wakes the jobs whose time has come, a batch of each."""
    times = ask_times(jobs.tx, app)()

    def is_due(moment: float | None) -> bool:
        return moment is not None and moment <= jobs.tx.now

    fires_schedules = with_schedules and (is_due(times.declared_schedule) or is_due(times.stored_schedule))
    if fires_schedules:
        scheduler.fire_due(jobs.for_direct_sql(), app)
    if fires_schedules or is_due(times.expiry):
        _expire(jobs)
    if fires_schedules or is_due(times.job):
        _wake(jobs)
    if is_due(times.message):
        arrivals.wake_receivers(jobs)
    if is_due(times.gate):
        gate_wakeups.note_due(jobs)
    if with_deferred_work and is_due(times.deferred_work):
        run_deferred(jobs)


def run_deferred(jobs: UnitOfWork, only: DuePiece | None = None) -> bool:
    """Does a batch of the work that earlier transactions have left. False if none was due.

    With `only`, it does just that piece, or a batch of the cascades of its owner.
    """
    if only is not None and only.owner is not None:
        return runner.run_due(jobs, only.owner)
    suspects: list[WaitNode] = []
    joined: list[str] = []
    parked: dict[str, str] = {}
    for kind, subjects in (taken := deferred.take_due(jobs.tx, only.id if only else None)):
        match DeferredKind(kind):
            case DeferredKind.FIND_DEADLOCKS:
                suspects += map(WaitNode._make, subjects)
            case DeferredKind.CHECK_JOINED:
                joined += subjects
            case DeferredKind.WAKE_PARKED:
                parked.update(subjects)
            case DeferredKind.WAKE_AT_GATES:
                jobs.freed_gates |= dict.fromkeys(subjects, True)
            case DeferredKind.WAKE_NEXT_RUNS:
                jobs.schedules_to_check.update(subjects)
            case DeferredKind.WAKE_AT_KEYS:
                gate_wakeups.note_keys(jobs, *subjects)
    state.wake_parked(jobs, parked)
    if joined:
        propagate.catch_up(jobs)
        joins.wake_joiners(jobs, list(joins.watch(jobs, joined)))
    if suspects:
        propagate.catch_up(jobs)
        deadlocks.break_cycles(jobs, set(suspects))
    return (only is None and runner.run_due(jobs)) or bool(taken)


def _expire(jobs: UnitOfWork) -> None:
    sql = (
        f"SELECT id FROM onward_jobs WHERE {_UNSTARTED} AND expires_at <= ? "
        f"ORDER BY expires_at LIMIT {_BATCH_SIZE} FOR UPDATE SKIP LOCKED"
    )
    for job in jobs.load(jobs.tx.column(sql, jobs.tx.now), skip_locked=True):
        if not job.state.finished:
            cancellation.stop(jobs, job, EXPIRED)


def _wake(jobs: UnitOfWork) -> None:
    """Wakes a batch of due jobs, and passes over those that another transaction holds."""
    after = float("-inf"), first_id_at(0)
    for _ in range(_MAX_PAGES):
        page = jobs.tx.query(_DUE_JOBS, jobs.tx.now, *after)
        plain = [job_id for _, job_id, linked, _ in page if not (linked or jobs.is_loaded(job_id))]
        large = abridged_options(jobs.tx, [job_id for _, job_id, _, text in page if text == sizes.LEFT_OUT])
        lock_names = {
            job_id: locks.names_in(load_options(large.get(job_id, options)))
            for _, job_id, linked, options in page
            if linked or jobs.is_loaded(job_id)
        }
        if _queue_plain(jobs, plain) + _wake_loaded(jobs, lock_names) or len(page) < _BATCH_SIZE:
            return
        wake_at, job_id, _, _ = page[-1]
        after = wake_at, job_id


def _queue_plain(jobs: UnitOfWork, job_ids: list[str]) -> int:
    """Queues due jobs that concern no other row, without loading them. Returns how many."""
    if due := jobs.tx.column(_STILL_DUE, job_ids, jobs.tx.now) if job_ids else []:
        state_sql.queue(jobs, due)
    return len(due)


def _wake_loaded(jobs: UnitOfWork, lock_names: dict[str, list[str]]) -> int:
    """Wakes due jobs, each given with the names of its locks. Returns how many.

    The names are locked before the rows, or another worker could skip a job and give its lock to a newer one.
    """
    tx = jobs.tx
    locked = tx.try_lock(
        LockKind.LOCK, dict.fromkeys(name for names in lock_names.values() for name in names)
    )
    rows = jobs.load(
        (job_id for job_id, names in lock_names.items() if locked.issuperset(names)), skip_locked=True
    )
    due = [
        job
        for job in rows
        if job.state in (State.SCHEDULED, State.WAITING) and job.wake_at is not None and job.wake_at <= tx.now
    ]
    for job in due:
        state.wake(jobs, job)
    return len(due)
