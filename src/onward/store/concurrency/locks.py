"""Enforces `lock=`: one job or workflow holds a lock until it has ended, and the others wait in line.

A job joins the line when it falls due. A transaction that reads or changes a line first locks its name.
Enqueueing takes no part, so a caller's open transaction can hold up nobody.
"""

from typing import NamedTuple

from onward.model.task_spec import JobOptions
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

# The table `onward_turns` has a row for each request. The gate of a job that waits is this and the owner.
GATE_PREFIX = "turn:"
_COLUMNS = "owner, lock, granted, since"

# A list of locks as a table, so that each costs one look at the front of its line, however long that is.
_EACH_LOCK = {"sqlite": "json_each(?)", "postgres": "(SELECT unnest(?::text[]) AS value)"}

_FIRST_IN_LINE = """
SELECT (SELECT owner FROM onward_turns WHERE lock = l.value ORDER BY since, owner LIMIT 1), l.value, NULL
FROM {locks} l
"""

_HOLDERS = """
SELECT owner, lock, holder, (SELECT 1 FROM onward_workflows w WHERE w.id = holder AND w.lock = waits.lock)
FROM (
    SELECT owner, lock, (
        SELECT owner FROM onward_turns WHERE lock = t.lock AND granted = 1 ORDER BY since, owner LIMIT 1
    ) AS holder
    FROM onward_turns t WHERE owner IN (?ids) AND granted = 0
) waits
"""


class LockRequest(NamedTuple):
    """A job's or workflow's request for a lock, whether or not it has been granted."""

    owner: str
    lock: str


class Holder(NamedTuple):
    """The job or workflow that holds a lock."""

    id: str
    lock: str
    is_workflow: bool


def _requests_of(job_id: str, workflow: str | None, options: JobOptions) -> list[LockRequest]:
    """The locks that a job needs, in the order in which it takes them."""
    wanted = [(workflow or job_id, options.get("workflow_lock")), (job_id, options.get("lock"))]
    return [LockRequest(owner, lock) for owner, lock in wanted if lock is not None]


def names_in(options: JobOptions) -> list[str]:
    """The names of the locks that a job with these options needs."""
    return [lock for _, lock in _requests_of("", None, options)]


def acquire(tx: Transaction, due: list[JobRow]) -> None:
    """Takes the locks of jobs that have fallen due.

    A job whose lock is held gets a place in the line, and a `gate` that says so.
    """
    if not (needing := [job for job in due if "lock" in job.options or "workflow_lock" in job.options]):
        return
    needing.sort(key=lambda job: (job.due_at, job.id))
    wanted = [(job, _requests_of(job.id, job.workflow, job.options)) for job in needing]
    owners = list({owner for _, requests in wanted for owner, _ in requests})
    locks = list({lock for _, requests in wanted for _, lock in requests})
    tx.lock(LockKind.LOCK, locks)
    sql = "SELECT owner, lock, granted FROM onward_turns WHERE owner IN (?ids)"
    rows = tx.query(f"{sql} UNION ALL {_first_in_line(tx)}", owners, locks)
    granted = {(owner, lock): flag for owner, lock, flag in rows if flag is not None}
    taken = {lock for owner, lock, _ in rows if owner is not None}
    new_rows = []
    for job, requests in wanted:
        for owner, lock in requests:
            if (owner, lock) not in granted:
                granted[owner, lock] = 0 if lock in taken else 1
                taken.add(lock)
                new_rows.append((owner, lock, granted[owner, lock], job.due_at))
            if not granted[owner, lock]:
                job.gate = _gate(owner)
                break
    tx.insert("onward_turns", _COLUMNS, new_rows)


def release_own(jobs: UnitOfWork, leaving: list[JobRow]) -> None:
    """Releases, or stops waiting for, the locks of these jobs. Their workflows' locks are left."""
    release(jobs, [LockRequest(job.id, job.options["lock"]) for job in leaving if "lock" in job.options])


def release_outdated(jobs: UnitOfWork, rows: list[JobRow]) -> None:
    """Withdraws the requests that jobs made before `replace=` gave them another lock or due time."""
    unstarted = {
        job.id: job for job in rows if job.has_dependents and not job.attempt and job.workflow is None
    }
    if not unstarted:
        return
    sql = "SELECT owner, lock, since FROM onward_turns WHERE owner IN (?ids)"
    outdated = [
        LockRequest(owner, lock)
        for owner, lock, since in jobs.tx.query(sql, list(unstarted))
        if (lock, since) != (unstarted[owner].options.get("lock"), unstarted[owner].due_at)
    ]
    release(jobs, outdated)


def release(jobs: UnitOfWork, requests: list[LockRequest]) -> None:
    """Removes these requests from their lines, and passes on the locks that were held."""
    if not requests:
        return
    tx, names = jobs.tx, list({lock for _, lock in requests})
    tx.lock(LockKind.LOCK, names)
    # A workflow and its last job share an id, so one of them may have a request that is to stay.
    sql = (
        "DELETE FROM onward_turns WHERE owner IN (?ids) AND CAST(owner AS TEXT) || lock IN (?names) "
        "RETURNING lock, granted"
    )
    removed = tx.query_later(
        sql, [owner for owner, _ in requests], [owner + lock for owner, lock in requests]
    )
    next_in_line = tx.query(_first_in_line(tx), names)
    freed = {lock for lock, granted in removed() if granted}
    _grant(jobs, [LockRequest(owner, lock) for owner, lock, _ in next_in_line if owner and lock in freed])


def _grant(jobs: UnitOfWork, requests: list[LockRequest]) -> None:
    """Grants these requests for free locks, and wakes their owners' jobs."""
    if not requests:
        return
    tx = jobs.tx
    grants = [(owner, lock, 1, tx.now) for owner, lock in requests]
    tx.insert("onward_turns", _COLUMNS, grants, "ON CONFLICT (owner, lock) DO UPDATE SET granted = 1")
    idle = {_gate(owner): owner for owner, *_ in grants}
    parked = tx.query("SELECT id, gate FROM onward_jobs WHERE gate IN (?names)", list(idle))
    for gate in state.wake_parked(jobs, dict(parked)):
        idle.pop(gate, None)
    # These got a lock while they wait for something else, and the whole line now waits for that too.
    jobs.deadlock_suspects.update((kind, owner) for owner in idle.values() for kind in ("job", "workflow"))


def holders(tx: Transaction, gates: list[str]) -> dict[str, Holder]:
    """Who holds the lock for which the jobs at each of these gates are waiting."""
    rows = tx.query(_HOLDERS, [gate.removeprefix(GATE_PREFIX) for gate in gates]) if gates else []
    return {
        _gate(owner): Holder(holder, lock, bool(is_workflow))
        for owner, lock, holder, is_workflow in rows
        if holder is not None
    }


def is_lock_gate(gate: str | None) -> bool:
    """Whether a job with this gate waits for a lock."""
    return gate is not None and gate.startswith(GATE_PREFIX)


def _first_in_line(tx: Transaction) -> str:
    """The query for the first owner in line at each of a list of locks. It is NULL for a free lock."""
    return _FIRST_IN_LINE.format(locks=_EACH_LOCK[tx.dialect])


def _gate(owner: str) -> str:
    """The gate of the jobs that wait for this owner's request."""
    return GATE_PREFIX + owner
