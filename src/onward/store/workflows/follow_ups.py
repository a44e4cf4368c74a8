"""Makes jobs of stored undos and failure handlers, which are together called follow-ups.

A follow-up's job gets a copy of the results that it refers to. So they are read by their sizes first, and
only as many at a time as make up a batch.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from onward.model.new_jobs import FollowUp
from onward.model.records import RecordKind
from onward.model.states import State
from onward.model.task_spec import JobOptions, dump_options, load_options, shown_queue
from onward.model.values import MAX_BYTES
from onward.store.db.transaction import Transaction
from onward.store.jobs import events, insert, state
from onward.store.jobs.state_sql import NewJobRow
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.workflows import cascades

_SMALL_BYTES = 4096  # a value up to this size comes with its size


def sized(column: str) -> str:
    """SQL for two columns: a value's size, and the value if it is small."""
    size = f"octet_length({column})"
    return f"coalesce({size}, 0), CASE WHEN {size} <= {_SMALL_BYTES} THEN {column} END"


# The columns of a `Stored` after its name, for a query that calls the record `r`.
STORED_COLUMNS = f"""{sized("r.value")}, CASE r.kind
    WHEN 'call_undo' THEN (SELECT octet_length(result) FROM onward_jobs WHERE id = r.job_id)
    WHEN 'step_undo' THEN (SELECT octet_length(value) FROM onward_records
        WHERE job_id = r.job_id AND kind = 'step' AND name = r.name AND status = 'done')
END"""

_RESULTS = "SELECT id, result FROM onward_jobs WHERE id IN (?ids) AND result IS NOT NULL"
# A job may have 100,000 records, and many jobs the same names. So the pairs are listed, to look each one up.
_PAIRS = {
    "sqlite": "(SELECT substr(value, 1, 36) AS job_id, substr(value, 37) AS name FROM json_each(?))",
    "postgres": "(SELECT substr(v, 1, 36)::uuid AS job_id, substr(v, 37) AS name FROM unnest(?::text[]) v)",
}
_VALUES = """
SELECT job_id, name, (SELECT value FROM onward_records WHERE job_id = p.job_id AND kind = ? AND name = p.name)
FROM {pairs} p
"""


class Stored(NamedTuple):
    """The record of a follow-up, as a query finds it."""

    job_id: str
    kind: str
    name: str
    size: int
    value: str | None  # None if it is large
    undone_size: int | None  # of the result of the work that it takes back, if there is one


class Loaded(NamedTuple):
    """A follow-up with the results that it refers to."""

    call: FollowUp
    given: list[str] | None  # the results that its arguments refer to, or None if they are past the limit
    undone_result: str


def load_batch(tx: Transaction, stored: Sequence[Stored]) -> list[Loaded]:
    """Reads as many of the first of these follow-ups as make up a batch, and at least one."""
    stored = stored[: cascades.count_fitting(each.size + (each.undone_size or 0) for each in stored)]
    values = _record_values(tx, [each[:3] for each in stored if each.value is None])
    calls = [FollowUp(*json.loads(each.value or values[each[:3]])) for each in stored]
    sizes = _result_sizes(tx, {source for call in calls for source in call.inputs})
    given_sizes = [sum(sizes.get(source, 0) for source in call.inputs) for call in calls]
    totals = [
        each.size + (each.undone_size or 0) + (size if size <= MAX_BYTES else 0)
        for each, size in zip(stored, given_sizes, strict=True)
    ]
    count = cascades.count_fitting(totals)
    tx.cascade_bytes += sum(totals[:count])
    batch = [(stored[n], calls[n], given_sizes[n] <= MAX_BYTES) for n in range(count)]
    with_result = [each for each, _, _ in batch if each.undone_size is not None]
    sources = {source for _, call, fits in batch if fits for source in call.inputs}
    sources.update(each.job_id for each in with_result if each.kind == RecordKind.CALL_UNDO)
    result_rows = tx.query_later(_RESULTS, list(sources)) if sources else list
    steps = _record_values(
        tx, [(each.job_id, "step", each.name) for each in with_result if each.kind == RecordKind.STEP_UNDO]
    )
    results: dict[str, str] = dict(result_rows())

    def undone_result(each: Stored) -> str:
        if each.kind == RecordKind.CALL_UNDO:
            return results.get(each.job_id, "null")
        return steps.get((each.job_id, "step", each.name), "null")

    return [
        Loaded(call, [results.get(n, "null") for n in call.inputs] if fits else None, undone_result(each))
        for each, call, fits in batch
    ]


def _result_sizes(tx: Transaction, job_ids: set[str]) -> dict[str, int]:
    sql = "SELECT id, octet_length(result) FROM onward_jobs WHERE id IN (?ids) AND result IS NOT NULL"
    return dict(tx.query(sql, list(job_ids))) if job_ids else {}


def _record_values(tx: Transaction, keys: list[tuple[str, str, str]]) -> dict[tuple[str, str, str], str]:
    """The values of records, each given by its job, kind and name, in one round trip."""
    sql = _VALUES.format(pairs=_PAIRS[tx.dialect])
    asked = {
        kind: tx.query_later(sql, kind, [job_id + name for job_id, each, name in keys if each == kind])
        for kind in {kind for _, kind, _ in keys}
    }
    return {(job_id, kind, name): value for kind, rows in asked.items() for job_id, name, value in rows()}


def new_row(
    tx: Transaction,
    job_id: str,
    follow_up: Loaded,
    extra_options: JobOptions,
    *,
    pending: int = 0,
    workflow: str | None = None,
    parent: str | None = None,
) -> NewJobRow:
    """The row of a follow-up's job."""
    call = follow_up.call
    options: JobOptions = {**load_options(call.options), **extra_options}
    if follow_up.given is None:
        options["given_too_large"] = True
    elif follow_up.given:
        options["given"] = follow_up.given
    return NewJobRow(
        id=job_id,
        args=call.args,
        task=call.task,
        queue=call.queue,
        priority=call.priority,
        options=dump_options(options),
        parent=parent,
        created_at=tx.now,
        due_at=tx.now,
        state=State.WAITING.value,
        has_dependents=1 if workflow else 0,
        pending=pending,
        workflow=workflow,
    )


def start(jobs: UnitOfWork, rows: list[NewJobRow]) -> None:
    """Inserts the jobs, and wakes those that wait for no other."""
    labels = [(label, row.id) for row in rows for label in load_options(row.options).get("labels", ())]
    insert.insert_rows(jobs.tx, rows, labels)
    events.store(
        jobs.tx,
        [
            ("enqueued", row.id, row.task, row.queue, 0, None, shown_queue(row.queue, row.options))
            for row in rows
        ],
    )
    for job in jobs.load(row.id for row in rows if not row.pending):
        state.wake(jobs, job)
