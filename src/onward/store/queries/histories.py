"""Reads the unfinished jobs that have records, with all that a rerun of each would be given."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onward.model.ids import first_id_at
from onward.model.records import REPLAYED_KINDS, Record
from onward.model.task_spec import dump_options, load_options
from onward.store.db.database import Database
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction
from onward.store.jobs import records
from onward.store.queries.redaction import secrets
from onward.store.schedules import scheduler
from onward.store.workflows import dependencies

PAGE_JOBS = 500
PAGE_BYTES = 16 * 1024 * 1024  # a read ends with the job that reaches this size
MAX_JOB_BYTES = 512 * 1024 * 1024  # a larger history is not read

_LENGTH = {Dialect.SQLITE: "length", Dialect.POSTGRES: "octet_length"}

# One statement for all states, so that a job which changes its state meanwhile is still found.
_IN_STATE = f"""
SELECT * FROM (
    SELECT id FROM onward_jobs WHERE state = '{{state}}' {{index}} AND id > ? AND attempt > 0
    ORDER BY id LIMIT {PAGE_JOBS}
) in_{{state}}
"""
_PARTS = [
    _IN_STATE.format(state=state, index="" if state == "queued" else "AND state <> 'queued'")
    for state in ("waiting", "scheduled", "queued", "running", "in_doubt")
]
_BEGUN = f"{' UNION ALL '.join(_PARTS)} ORDER BY 1 LIMIT {PAGE_JOBS}"

_SIZES = """
SELECT id, task, {length}(args)
    + coalesce((SELECT sum(coalesce({length}(value), 0) + 100) FROM onward_records WHERE job_id = j.id), 0)
    + coalesce((
        SELECT sum({length}(p.result)) FROM onward_edges e JOIN onward_jobs p ON p.id = e.parent
        WHERE e.child = j.id AND e.position >= 0
    ), 0)
FROM onward_jobs j WHERE id IN (?ids) ORDER BY id
"""


class History(NamedTuple):
    """A job that is under way. The field names are the keys of an exported file."""

    id: str
    task: str
    attempt: int = 0
    args: str | None = None  # None if the history is too large to read
    options: str | None = None
    inputs: Sequence[str] = ()
    previous_result: str | None = None
    records: Sequence[Record] = ()


def read_all(database: Database) -> Iterator[History]:
    """Yields each unfinished job that has recorded a step or wait. No transaction outlasts one page."""
    after = first_id_at(0)
    while ids := database.read(lambda tx: tx.column(_BEGUN, *[after] * len(_PARTS))):  # noqa: B023
        after, batch, batch_bytes = ids[-1], list[str](), 0
        for job_id, task, size in database.read(lambda tx: _sizes(tx, ids)):
            if size > MAX_JOB_BYTES:
                yield History(job_id, task)
                continue
            batch.append(job_id)
            if (batch_bytes := batch_bytes + size) >= PAGE_BYTES:
                yield from _read(database, batch)
                batch, batch_bytes = [], 0
        yield from _read(database, batch)


def _sizes(tx: Transaction, ids: list[str]) -> list[tuple[str, str, int]]:
    rows = tx.query(_SIZES.format(length=_LENGTH[tx.dialect]), ids)
    return [(job_id, task, int(size)) for job_id, task, size in rows]


def _read(database: Database, ids: list[str]) -> list[History]:
    return database.read(lambda tx: _load(tx, ids), snapshot=True) if ids else []


def _load(tx: Transaction, ids: list[str]) -> list[History]:
    recorded = {job_id: list(map(Record._make, rows)) for job_id, rows in records.for_rerun(tx, ids).items()}
    with_calls = [
        job_id for job_id, some in recorded.items() if any(each.kind in REPLAYED_KINDS for each in some)
    ]
    sql = "SELECT id, task, attempt, args, options FROM onward_jobs WHERE id IN (?ids) AND ended_at IS NULL"
    jobs = [History(*row) for row in tx.query(f"{sql} ORDER BY id", with_calls)]
    options = {job.id: load_options(job.options) for job in jobs}
    inputs = dependencies.inputs_of(tx, [job.id for job in jobs if options[job.id].get("inputs")])
    schedules = {given["schedule_id"] for given in options.values() if "schedule_id" in given}
    previous = scheduler.previous_results(tx, list(schedules))
    for job_id, defaults in secrets.ask_stored_defaults(tx, list(options))().items():
        options[job_id] = {**options[job_id], "secrets": [*options[job_id].get("secrets", ()), *defaults]}
    return [
        job._replace(
            options=dump_options(options[job.id]) or job.options,
            inputs=inputs.get(job.id, ()),
            previous_result=previous.get(options[job.id].get("schedule_id", "")),
            records=recorded[job.id],
        )
        for job in jobs
    ]
