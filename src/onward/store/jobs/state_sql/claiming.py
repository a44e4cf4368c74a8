"""Marks queued jobs as running, and parks or puts back those that may not start after all."""

from collections.abc import Callable, Collection, Mapping
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from onward.model.capacity import TaskQueue
from onward.model.claims import Claim
from onward.model.states import State
from onward.store.db import sizes
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs.unit_of_work import UnitOfWork

StartOf = Callable[[TaskQueue], tuple[int, float]]


class ClaimCandidate(NamedTuple):
    """A job that is about to start, with what decides whether a limit, rate or schedule holds it back."""

    id: str
    task: str
    token: int
    args: str
    options: str | None
    workflow: str | None
    tenant: str


class TenantQueue(NamedTuple):
    """The queued jobs of one tenant in one task queue, at one priority."""

    task: str
    queue: str
    priority: int
    tenant: str


class WantedQueues(NamedTuple):
    """Task queues as a table for PostgreSQL, and the condition for the queued jobs of each row."""

    table: str
    condition: str
    params: list[list[str]]

    @classmethod
    def of(cls, counts: Mapping[TaskQueue, int], start_of: StartOf | None) -> "WantedQueues":
        """`counts` says how many jobs are wanted, and `start_of` at which priority and due time to begin."""
        columns = {
            "of_task": [task for task, _ in counts],
            "in_queue": [queue for _, queue in counts],
            "count": list(map(str, counts.values())),
        }
        condition = "state = 'queued' AND task = of_task AND queue = in_queue"
        if start_of is not None:
            starts = list(map(start_of, counts))
            columns["at_priority"] = [str(priority) for priority, _ in starts]
            columns["from_due"] = [repr(due_at) for _, due_at in starts]
            condition += " AND priority = at_priority::int AND tenant = '' AND due_at >= from_due::float8"
        arrays = ", ".join("?::text[]" for _ in columns)
        table = f"unnest({arrays}) WITH ORDINALITY wanted ({', '.join(columns)}, number)"
        return cls(table, condition, list(columns.values()))


_CALL = f"{sizes.if_small('args')}, {sizes.if_small('options')}"  # see `payloads/inline.py`
# In the order of `Claim`'s fields.
_CLAIM_COLUMNS = (
    f"id, token, attempt, task, queue, priority, due_at, {_CALL}, failures, outcome, alone, linked, NULL"
)
_SET_RUNNING = "state = 'running', worker = ?, started_at = ?, token = token + 1, attempt = attempt + 1"
IN_LINE_ORDER = "ORDER BY priority DESC, tenant, due_at, id"
_FIRST_QUEUED = f"FROM onward_jobs WHERE state = 'queued' AND task = ? AND queue = ? {IN_LINE_ORDER} LIMIT ?"

_FIRST_OF_TENANT = """
FROM onward_jobs WHERE state = 'queued' AND task = ? AND queue = ? AND priority = ? AND tenant = ?
ORDER BY due_at, id LIMIT ? FOR UPDATE SKIP LOCKED
"""

# SQLite is quicker to read the rows and then update them than to return them from the update.
_SQLITE_READ_CLAIMS = f"""
SELECT id, token + 1, attempt + 1, priority, due_at, {_CALL}, failures, outcome, alone, linked {_FIRST_QUEUED}
"""
_SQLITE_CLAIM = f"UPDATE onward_jobs SET {_SET_RUNNING} WHERE rowid IN (SELECT rowid {_FIRST_QUEUED})"

# The choice is made once. As a plain subquery it could run again and claim more than the limit.
_POSTGRES_CLAIM = f"""
WITH chosen AS MATERIALIZED (
    SELECT id FROM {{wanted}}, LATERAL (
        SELECT id FROM onward_jobs WHERE {{of_wanted}} {IN_LINE_ORDER}
        LIMIT count::int FOR UPDATE SKIP LOCKED
    ) front
), claimed AS (
    UPDATE onward_jobs SET {_SET_RUNNING}
    WHERE id = ANY(ARRAY(SELECT id FROM chosen))
    RETURNING {_CLAIM_COLUMNS}
)
SELECT * FROM claimed ORDER BY priority DESC, due_at, id
"""

_POSTGRES_CLAIM_OF_TENANTS = f"""
WITH chosen AS MATERIALIZED (
    SELECT id FROM unnest(?::text[], ?::text[], ?::text[], ?::text[], ?::text[])
        wanted (of_task, in_queue, at_priority, of_tenant, count),
    LATERAL (
        SELECT id FROM onward_jobs WHERE state = 'queued' AND task = of_task AND queue = in_queue
            AND priority = at_priority::int AND tenant = of_tenant
        ORDER BY due_at, id LIMIT count::int FOR UPDATE SKIP LOCKED
    ) front
)
UPDATE onward_jobs SET {_SET_RUNNING} WHERE id = ANY(ARRAY(SELECT id FROM chosen))
RETURNING tenant, {_CLAIM_COLUMNS}
"""
_STILL_QUEUED = "id IN (?ids) AND state || '' = 'queued'"
_STILL_PARKED = "id IN (?ids) AND state || '' = 'waiting'"


def claim(
    jobs: UnitOfWork, worker: str, counts: Mapping[TaskQueue, int], start_of: StartOf | None = None
) -> list[Claim]:
    """Marks as running the first so many queued jobs of each task and queue, and returns them in order."""
    tx = jobs.for_direct_sql()
    if tx.dialect == "postgres":
        wanted = WantedQueues.of(counts, start_of)
        sql = _POSTGRES_CLAIM.format(wanted=wanted.table, of_wanted=wanted.condition)
        rows = tx.query(sql, *wanted.params, worker, tx.now)
        return list(map(Claim._make, rows))
    claims: list[Claim] = []
    for (task, queue), count in counts.items():
        claims += _claim_on_sqlite(tx, worker, task, queue, count)
    claims.sort(key=attrgetter("due_at", "id"))
    claims.sort(key=attrgetter("priority"), reverse=True)
    return claims


def _claim_on_sqlite(tx: Transaction, worker: str, task: str, queue: str, count: int) -> list[Claim]:
    if rows := tx.query(_SQLITE_READ_CLAIMS, task, queue, count):
        tx.execute(_SQLITE_CLAIM, worker, tx.now, task, queue, count)
    # This runs for each job, and `tuple.__new__` is much quicker than calling the class.
    new, task_queue = tuple.__new__, (task, queue)
    return [new(Claim, row[:3] + task_queue + row[3:] + (None,)) for row in rows]


def _claim_by_id(tx: Transaction, worker: str, condition: str, ids: list[str]) -> list[Row]:
    """Claims those of these jobs that meet a condition. Each row has a tenant, and then a claim's fields."""
    update = f"UPDATE onward_jobs SET {_SET_RUNNING}, gate = NULL, wake_at = NULL WHERE {condition}"
    if tx.dialect == "postgres":
        return tx.query(f"{update} RETURNING tenant, {_CLAIM_COLUMNS}", worker, tx.now, ids)
    # With RETURNING, SQLite would keep a copy of all the rows in memory, arguments included.
    columns = _CLAIM_COLUMNS.replace("token, attempt", "token + 1, attempt + 1")
    if rows := tx.query(f"SELECT tenant, {columns} FROM onward_jobs WHERE {condition}", ids):
        tx.execute(update, worker, tx.now, ids)
    return rows


def claim_of_tenants(
    jobs: UnitOfWork, worker: str, seen: Mapping[TenantQueue, list[str]]
) -> list[tuple[str, Claim]]:
    """Like `claim`, for the jobs that were seen first in tenants' queues. Each comes with its tenant.

    In place of a job that another worker has locked meanwhile, it takes that tenant's next.
    """
    tx = jobs.for_direct_sql()
    if tx.dialect == "postgres":
        wanted = [(*each, len(job_ids)) for each, job_ids in seen.items()]
        columns = [list(map(str, column)) for column in zip(*wanted, strict=True)]
        rows = tx.query(_POSTGRES_CLAIM_OF_TENANTS, *columns, worker, tx.now)
    else:
        rows = _claim_by_id(tx, worker, _STILL_QUEUED, [*chain.from_iterable(seen.values())])
    claims = [(row[0], Claim._make(row[1:])) for row in rows]
    return sorted(claims, key=lambda pair: (pair[1].due_at, pair[1].id))


def claim_parked(jobs: UnitOfWork, worker: str, gate: str, count: int) -> list[Claim]:
    """Like `claim`, for jobs that are parked at `gate` until a worker with other code takes them."""
    tx = jobs.for_direct_sql()
    sql = f"SELECT id FROM onward_jobs WHERE gate = ? {IN_LINE_ORDER} LIMIT ? FOR UPDATE SKIP LOCKED"
    chosen = tx.column(sql, gate, count)
    claims = {row[1]: Claim._make(row[1:]) for row in _claim_by_id(tx, worker, _STILL_PARKED, chosen)}
    return [claims[job_id] for job_id in chosen if job_id in claims]


def lock_first_queued(
    tx: Transaction, task: str, queue: str, count: int
) -> Callable[[], list[ClaimCandidate]]:
    """Locks the jobs that `claim` would take next, for `park`. Call the result for them."""
    columns = ", ".join(ClaimCandidate._fields).replace("args, options", _CALL)
    sql = f"SELECT {columns} {_FIRST_QUEUED} FOR UPDATE SKIP LOCKED"
    rows = tx.query_later(sql, task, queue, count)
    return lambda: list(map(ClaimCandidate._make, rows()))


def put_back(jobs: UnitOfWork, claims: Collection[Claim]) -> None:
    """Takes back claims that this transaction made. Their jobs keep their places in their queues."""
    if claims:
        rows = [(each.id, State.QUEUED.value, each.attempt - 1, None, None) for each in claims]
        jobs.for_direct_sql().update("onward_jobs", "id, state, attempt, started_at, worker", rows)


def park_claimed(jobs: UnitOfWork, gates: Mapping[Claim, str | None], until: float | None = None) -> None:
    """Takes back claims that this transaction made, and parks their jobs, at most `until` a time."""
    rows = [
        (each.id, State.WAITING.value, gate, until, each.attempt - 1, None, None)
        for each, gate in gates.items()
    ]
    jobs.for_direct_sql().update("onward_jobs", "id, state, gate, wake_at, attempt, started_at, worker", rows)


def park(jobs: UnitOfWork, gates: Mapping[ClaimCandidate, str]) -> None:
    """Makes jobs from `lock_first_queued` wait, each for the limit, rate or schedule that its gate names."""
    rows = [(job.id, State.WAITING.value, gate) for job, gate in gates.items()]
    jobs.for_direct_sql().update("onward_jobs", "id, state, gate", rows)


def park_of_tenant(jobs: UnitOfWork, queued: TenantQueue, count: int, gate: str) -> None:
    """Makes the first `count` of a paused tenant's queued jobs wait at its gate."""
    sql = f"UPDATE onward_jobs SET state = 'waiting', gate = ? WHERE id IN (SELECT id {_FIRST_OF_TENANT})"
    if jobs.tx.dialect == "postgres":  # as a plain subquery it could be joined to the whole table
        sql = sql.replace("IN (SELECT", "= ANY(ARRAY(SELECT") + ")"
    jobs.for_direct_sql().execute_later(sql, gate, *queued, count)
