"""The transitions that are made in SQL without loading a row, mostly for many jobs at once.

A job that uses no feature needs only these: `insert_plain`, `claim` and `succeed`. Each statement matches
only rows in a state that `model.states.TRANSITIONS` allows. The other transitions are in `state`.

`state || ''` keeps the planner off the index of states where the ids are the better way to the rows.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from onward.model import tenants
from onward.model.capacity import TaskQueue
from onward.model.claims import Claim, Success
from onward.model.new_jobs import JobTemplate, NewJob
from onward.model.states import TRANSITIONS, State, TransitionKind
from onward.store.db import sizes
from onward.store.db.postgres.statements import texts_per_statement
from onward.store.db.sqlite.statements import SQLiteStatements
from onward.store.db.transaction import LaterRows, Transaction, chunks
from onward.store.jobs.unit_of_work import ForbiddenChange, UnitOfWork

StartOf = Callable[[TaskQueue], tuple[int, float]]


class NewJobRow(NamedTuple):
    """The columns that an insert gives a job. A plain job leaves those with a default to the table."""

    id: str
    args: str
    task: str
    queue: str
    priority: int
    options: str | None
    parent: str | None
    created_at: float
    due_at: float
    state: str
    wake_at: float | None = None
    expires_at: float | None = None
    has_dependents: int = 0  # its end concerns something beyond this row; the column is `has_dependents`
    pending: int = 0  # how many jobs of its workflow it waits for
    workflow: str | None = None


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


_COLUMNS = ", ".join(NewJobRow._fields).replace("has_dependents", "linked")
_PLAIN_COLUMNS = ", ".join(name for name in NewJobRow._fields if name not in NewJobRow._field_defaults)
_REQUIRED_COLUMNS = _PLAIN_COLUMNS.replace(" options, parent,", "")

_POSTGRES_INSERT_ONE = f"""
INSERT INTO onward_jobs ({_PLAIN_COLUMNS}, tenant) VALUES (?, ?, ?, ?, ?, ?, ?,
    date_part('epoch', statement_timestamp()), date_part('epoch', statement_timestamp()), 'queued', ?)
"""

# Ids and arguments travel as two long strings, because drivers adapt a list item by item, which costs more
# than the insert. Stored values are JSON on one line, so a newline can separate them.
_POSTGRES_INSERT_MANY = f"""
INSERT INTO onward_jobs ({_PLAIN_COLUMNS}, tenant)
SELECT unnest(string_to_array(?, ',')::uuid[]), unnest(string_to_array(?, chr(10))),
    ?, ?, ?, ?, ?, ?, ?, 'queued', ?
"""

_PENDING = """
SELECT id FROM onward_jobs WHERE id IN (?ids) AND state || '' IN ('waiting', 'scheduled', 'queued')
"""
_REPLACED = (
    "id, task, queue, priority, options, args, parent, linked, "
    "state, due_at, wake_at, expires_at, gate, tenant"
)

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

_SQLITE_CLAIM = f"""
UPDATE onward_jobs SET {_SET_RUNNING} WHERE rowid IN (SELECT rowid {_FIRST_QUEUED}) RETURNING {_CLAIM_COLUMNS}
"""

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
_SQLITE_CLAIM_OF_TENANTS = f"""
UPDATE onward_jobs SET {_SET_RUNNING} WHERE id IN (?ids) AND state || '' = 'queued'
RETURNING tenant, {_CLAIM_COLUMNS}
"""

_CLAIM_PARKED = f"""
UPDATE onward_jobs SET {_SET_RUNNING}, gate = NULL, wake_at = NULL
WHERE id IN (?ids) AND state || '' = 'waiting' RETURNING {_CLAIM_COLUMNS}
"""

_SQLITE_SUCCEED = """
UPDATE onward_jobs SET state = 'succeeded', result = ?, started_at = ?, ended_at = ?, error = NULL
WHERE id = ? AND token = ? AND state = 'running' AND linked = 0 AND cancel_reason IS NULL
"""

# It does not join its new values: a planner that believes the table empty would read all of it for that.
# Instead `width_bucket` finds a row's position among the sorted ids, which is its position in each array.
_POSITION = "width_bucket(id, $1::uuid[])"
_POSTGRES_SUCCEED = f"""
WITH recorded AS (UPDATE onward_jobs SET state = 'succeeded', error = NULL,
    result = (SELECT string_to_array($3, chr(10)))[{_POSITION}],
    started_at = ($4::bigint[])[{_POSITION}] / 1e6::float8 + $6,
    ended_at = ($5::bigint[])[{_POSITION}] / 1e6::float8 + $6
WHERE id = ANY($1::uuid[]) AND token = ($2::int[])[{_POSITION}] AND state || '' = 'running'
    AND linked = 0 AND cancel_reason IS NULL
RETURNING 1) SELECT count(*) FROM recorded
"""
_MAX_SUCCESSES_PER_STATEMENT = 500  # finding a result takes longer the further into its array it lies

_QUEUE = """
UPDATE onward_jobs SET state = 'queued', wake_at = NULL, gate = NULL
WHERE id IN (?ids) AND state || '' IN ('waiting', 'scheduled')
"""


def insert(tx: Transaction, rows: Sequence[NewJobRow]) -> None:
    """Inserts jobs of any kind."""
    for first_state in {row.state for row in rows}:
        _require_allowed(TransitionKind.INSERT, first_state)
    tenant_of = {options: tenants.of_options(options) for options in {row.options for row in rows}}
    if any(tenant_of.values()):
        tx.insert("onward_jobs", f"{_COLUMNS}, tenant", [(*row, tenant_of[row.options]) for row in rows])
    else:
        tx.insert("onward_jobs", _COLUMNS, rows)


def insert_plain(tx: Transaction, template: JobTemplate, new: Sequence[NewJob], parent: str | None) -> None:
    """Inserts queued jobs that share a plain template. One job takes one statement, clock included."""
    tenant = tenants.of_options(template.options)
    if tx.dialect == "sqlite":
        now = tx.now
        columns = _REQUIRED_COLUMNS
        rest: tuple[object, ...] = (template.task, template.queue, template.priority, now, now, "queued")
        if template.options is not None or parent is not None:  # the driver is slow to bind a None
            columns += ", options, parent, tenant"
            rest += template.options, parent, tenant
        tx.insert("onward_jobs", columns, [(job.id, job.args, *rest) for job in new])
        return
    shared = template.task, template.queue, template.priority, template.options, parent
    if len(new) == 1 and not tx.has_read_clock:
        (job,) = new
        tx.execute(_POSTGRES_INSERT_ONE, job.id, job.args, *shared, tenant)
    else:
        for some in chunks(new, texts_per_statement([job.args for job in new])):
            ids, args = ",".join([job.id for job in some]), "\n".join([job.args for job in some])
            tx.execute_later(_POSTGRES_INSERT_MANY, ids, args, *shared, tx.now, tx.now, tenant)


def replace(tx: Transaction, rows: Sequence[NewJobRow]) -> None:
    """Overwrites the locked, unstarted jobs with these ids. They keep their creation times and workflows."""
    pending, values = set(tx.column(_PENDING, [row.id for row in rows]) if rows else ()), []
    for row in (row for row in rows if row.id in pending):
        _require_allowed(TransitionKind.REPLACE, row.state)
        call = row.task, row.queue, row.priority, row.options, row.args, row.parent, row.has_dependents
        tenant = tenants.of_options(row.options)
        values.append((row.id, *call, row.state, row.due_at, row.wake_at, row.expires_at, None, tenant))
    tx.update("onward_jobs", _REPLACED, values)


def queue(jobs: UnitOfWork, ids: list[str]) -> None:
    """Queues waiting or scheduled jobs whose time has come, and which nothing else can hold back."""
    jobs.for_direct_sql().execute_later(_QUEUE, ids)
    jobs.tx.wakes_workers = True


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
        claims += map(Claim._make, tx.query(_SQLITE_CLAIM, worker, tx.now, task, queue, count))
    claims.sort(key=attrgetter("due_at", "id"))
    claims.sort(key=attrgetter("priority"), reverse=True)
    return claims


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
        rows = tx.query(_SQLITE_CLAIM_OF_TENANTS, worker, tx.now, [*chain.from_iterable(seen.values())])
    claims = [(row[0], Claim._make(row[1:])) for row in rows]
    return sorted(claims, key=lambda pair: (pair[1].due_at, pair[1].id))


def claim_parked(jobs: UnitOfWork, worker: str, gate: str, count: int) -> list[Claim]:
    """Like `claim`, for jobs that are parked at `gate` until a worker with other code takes them."""
    tx = jobs.for_direct_sql()
    sql = f"SELECT id FROM onward_jobs WHERE gate = ? {IN_LINE_ORDER} LIMIT ? FOR UPDATE SKIP LOCKED"
    chosen = tx.column(sql, gate, count)
    claims = {each.id: each for each in map(Claim._make, tx.query(_CLAIM_PARKED, worker, tx.now, chosen))}
    return [claims[job_id] for job_id in chosen if job_id in claims]


def lock_first_queued(
    tx: Transaction, task: str, queue: str, count: int
) -> Callable[[], list[ClaimCandidate]]:
    """Locks the jobs that `claim` would take next, for `park`. Call the result for them."""
    columns = ", ".join(ClaimCandidate._fields).replace("args, options", _CALL)
    sql = f"SELECT {columns} {_FIRST_QUEUED} FOR UPDATE SKIP LOCKED"
    rows = tx.query_later(sql, task, queue, count)
    return lambda: list(map(ClaimCandidate._make, rows()))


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


def succeed(
    jobs: UnitOfWork, successes: Sequence[Success], clock_offset: float
) -> Callable[[], list[Success]]:
    """Ends running jobs with their results. Call what it returns for the successes that it could not record.

    Those are the ones whose claim is lost, or whose job has dependents or is being cancelled.
    `clock_offset` turns their times into the database's.
    """
    tx = jobs.for_direct_sql()
    if isinstance(tx, SQLiteStatements):
        recorded = _succeed_on_sqlite(tx, successes, clock_offset)
        return lambda: _unrecorded(tx, successes, recorded)
    counts = _succeed_on_postgres(tx, successes, clock_offset)
    return lambda: _unrecorded(tx, successes, sum(count for rows in counts for (count,) in rows()))


def _unrecorded(tx: Transaction, successes: Sequence[Success], recorded: int) -> list[Success]:
    if recorded == len(successes):
        return []
    claims = [each for each, _, _, _ in successes]
    sql = "SELECT id, token FROM onward_jobs WHERE id IN (?ids) AND state || '' = 'succeeded'"
    stored = set(tx.query(sql, [each.id for each in claims]))
    return [
        success
        for success, each in zip(successes, claims, strict=True)
        if (each.id, each.token) not in stored
    ]


def _succeed_on_sqlite(tx: SQLiteStatements, successes: Sequence[Success], clock_offset: float) -> int:
    rows = [
        (result, started + clock_offset, ended + clock_offset, each.id, each.token)
        for each, result, started, ended in successes
    ]
    return tx.execute_many(_SQLITE_SUCCEED, rows)


def _succeed_on_postgres(
    tx: Transaction, successes: Sequence[Success], clock_offset: float
) -> list[LaterRows]:
    counts = []
    size = min(_MAX_SUCCESSES_PER_STATEMENT, texts_per_statement([result for _, result, _, _ in successes]))
    for chunk in chunks(sorted(successes, key=_job_id), size):
        claims, results, starts, ends = zip(*chunk, strict=True)
        count = tx.query_later(
            _POSTGRES_SUCCEED,
            "{" + ",".join([each.id for each in claims]) + "}",
            _integer_array([each.token for each in claims]),
            "\n".join(results),
            _integer_array([int(moment * 1e6) for moment in starts]),
            _integer_array([int(moment * 1e6) for moment in ends]),
            clock_offset,
        )
        counts.append(count)
    return counts


def _job_id(success: Success) -> str:
    succeeded, _, _, _ = success
    return succeeded.id


def _integer_array(numbers: list[int]) -> str:
    """The numbers as a PostgreSQL array. `repr` is the fastest way to join them."""
    return "{" + repr(numbers).strip("[]") + "}"


def _require_allowed(kind: TransitionKind, after: str) -> None:
    if after not in TRANSITIONS[kind].after:
        raise ForbiddenChange(f"{kind} cannot leave a job {after}")
