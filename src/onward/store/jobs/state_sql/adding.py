"""Inserts jobs, replaces those that have not started, and queues those whose time has come."""

from collections.abc import Sequence
from typing import NamedTuple

from onward.model import tenants
from onward.model.new_jobs import JobTemplate, NewJob
from onward.model.states import TRANSITIONS, TransitionKind
from onward.store.db.postgres.statements import texts_per_statement
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs.unit_of_work import ForbiddenChange, UnitOfWork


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


def _require_allowed(kind: TransitionKind, after: str) -> None:
    if after not in TRANSITIONS[kind].after:
        raise ForbiddenChange(f"{kind} cannot leave a job {after}")
