"""What a running job records. Every write is fenced by its claim's token."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from onward.model.claims import COUNTS_RESET, Fence, Record, RecordKind, RecordStatus
from onward.model.write_buffer import Write
from onward.store.db.transaction import Row, Transaction

COLUMNS = "job_id, attempt, recorded_at, kind, name, status, value, style, ordinal, until, detail"
# Saving the same value again is no progress, and a write that arrives late does not undo a completion.
# A wait that is cancelled, or taken up again after that, keeps its deadline.
_OVERWRITE = (
    "ON CONFLICT (job_id, kind, name) DO UPDATE SET status = excluded.status, value = excluded.value, "
    "attempt = CASE WHEN excluded.kind = 'metadata' AND onward_records.value = excluded.value "
    "THEN onward_records.attempt ELSE excluded.attempt END, "
    "recorded_at = excluded.recorded_at, until = CASE WHEN 'cancelled' IN (excluded.status, "
    "onward_records.status) THEN coalesce(onward_records.until, excluded.until) ELSE excluded.until END, "
    "style = coalesce(excluded.style, onward_records.style), detail = excluded.detail, "
    "ordinal = excluded.ordinal "
    "WHERE onward_records.status <> 'done' OR excluded.status NOT IN ('error', 'waiting', 'cancelled')"
)

# The fence and the write in one statement, which needs no transaction around it.
_AT_ONCE_ON_POSTGRES = f"""
WITH owned AS MATERIALIZED (
    SELECT id, token FROM onward_jobs WHERE id IN (?ids) AND state || '' = 'running' ORDER BY id FOR UPDATE
), kept AS (
    INSERT INTO onward_records (job_id, attempt, recorded_at, kind, name, status, value, style, ordinal)
    SELECT (r->>0)::uuid, (r->>2)::int, date_part('epoch', statement_timestamp()),
        r->>3, r->>4, r->>5, r->>6, r->>7, (r->>8)::int
    FROM jsonb_array_elements(?::text::jsonb) r
    WHERE ((r->>0)::uuid, (r->>1)::int) IN (SELECT id, token FROM owned) {_OVERWRITE}
)
SELECT id, token FROM owned
"""
_SIMPLE_KINDS = (RecordKind.STEP.value, RecordKind.METADATA.value, RecordKind.CALL.value)
_SIMPLE_CHARS = 64 * 1024


def owned(tx: Transaction, fences: Iterable[Fence]) -> set[tuple[str, int]]:
    """The claims that still stand, locked so that they stand until the commit."""
    sql = (
        "SELECT id, token FROM onward_jobs WHERE id IN (?ids) AND state || '' = 'running' "
        "ORDER BY id FOR UPDATE"
    )
    return set(tx.query(sql, [fence.job_id for fence in fences]))


def write(tx: Transaction, writes: Sequence[Write]) -> set[tuple[str, int]]:
    """Returns the claims whose records were kept."""
    standing = owned(tx, (fence for fence, _ in writes))
    put(tx, [(fence, records) for fence, records in writes if fence[:2] in standing])
    return standing


def are_simple(writes: Sequence[Write]) -> bool:
    """Whether they are small steps and saves, each of its own name, that concern no other row."""
    names = {
        (fence.job_id, record.kind, record.name)
        for fence, records in writes
        for record in records
        if record.kind in _SIMPLE_KINDS
        and record.status != RecordStatus.ERASED
        and len(record.value or "") < _SIMPLE_CHARS
    }
    return len(names) == sum(len(records) for _, records in writes)


def write_simple(tx: Transaction, writes: Sequence[Write]) -> set[tuple[str, int]]:
    """As `write`, for `Database.write_statement`."""
    if tx.dialect != "postgres":
        return write(tx, writes)
    rows = json.dumps([fence + record for fence, records in writes for record in records], ensure_ascii=False)
    return set(tx.query(_AT_ONCE_ON_POSTGRES, [fence.job_id for fence, _ in writes], rows))


def put(tx: Transaction, writes: Sequence[Write]) -> None:
    latest: dict[Row, Row] = {}
    for fence, records in writes:
        for record in records:
            if (
                record.kind == RecordKind.SLEEP
                and record.status == RecordStatus.WAITING
                and record.value is not None
            ):
                record = record._replace(value=None, until=tx.now + float(record.value))  # it gave its length
            latest[fence.job_id, record.kind, record.name] = (fence.job_id, fence.attempt, tx.now, *record)
    tx.insert(
        "onward_records",
        COLUMNS,
        [row for row in latest.values() if row[5] != RecordStatus.ERASED],
        _OVERWRITE,
    )
    _erase(tx, [key for key, row in latest.items() if row[5] == RecordStatus.ERASED])
    if recovered := [key[0] for key in latest if key[1:] == COUNTS_RESET[:2]]:
        tx.execute(
            "UPDATE onward_jobs SET failures = 0, crashes = 0, alone = 0 WHERE id IN (?ids)", recovered
        )
    if undoable := [job_id for job_id, kind, _ in latest if kind == RecordKind.STEP_UNDO]:
        _mark_undoable(tx, undoable)


def _erase(tx: Transaction, keys: list[Row]) -> None:
    """Deletes records by job, kind and name."""
    names = defaultdict(list)
    for job_id, kind, name in keys:
        names[job_id, kind].append(name)
    for (job_id, kind), some in names.items():
        sql = "DELETE FROM onward_records WHERE job_id = ? AND kind = ? AND name IN (?names)"
        tx.execute(sql, job_id, kind, some)


def _mark_undoable(tx: Transaction, job_ids: list[str]) -> None:
    sql = (
        "SELECT w.id FROM onward_jobs j JOIN onward_workflows w ON w.id = j.workflow "
        "WHERE j.id IN (?ids) AND w.undoable = 0"
    )
    if workflow_ids := tx.column(sql, job_ids):
        tx.take_global_lock()
        tx.execute("UPDATE onward_workflows SET undoable = 1 WHERE id IN (?ids)", workflow_ids)


def get(tx: Transaction, job_id: str, kind: str, name: str) -> Record | None:
    sql = (
        "SELECT kind, name, status, value, style, ordinal, until, detail FROM onward_records "
        "WHERE job_id = ? AND kind = ? AND name = ?"
    )
    return next((Record(*row) for row in tx.query(sql, job_id, kind, name)), None)


def for_rerun(tx: Transaction, job_ids: list[str]) -> dict[str, list[Row]]:
    sql = (
        "SELECT job_id, kind, name, status, value, style, ordinal, until, detail FROM onward_records "
        "WHERE job_id IN (?ids) AND kind IN "
        "('step', 'sleep', 'receive', 'join', 'metadata', 'step_undo', 'call', 'failure')"
    )
    records = defaultdict(list)
    for row in tx.query(sql, job_ids):
        records[row[0]].append(row[1:])
    return records


def doubt_intents(tx: Transaction, job_ids: list[str]) -> None:
    """For jobs taken from a worker that is silent, but not known to be dead."""
    tx.execute(
        "UPDATE onward_records SET status = 'unproven' WHERE job_id IN (?ids) AND status = 'intent'", job_ids
    )
