"""Stores and reads what a running job records: steps, waits, metadata, progress and logs.

A runner's write is fenced: it is kept only if its claim's token is still the job's.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from onward.model.messages import CLOSE_STYLE, winner_of
from onward.model.records import COUNTS_RESET, Fence, Record, RecordKind, RecordStatus
from onward.model.write_buffer import Write
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs.messaging import mailboxes, streams

# A record's own columns are the fields of `Record`. Before them come its job, its attempt and its time.
_RECORD_COLUMNS = ", ".join(Record._fields)
COLUMNS = f"job_id, attempt, recorded_at, {_RECORD_COLUMNS}"

# A rerun needs to know that a step has an undo, but not the undo's call.
REPLAYED_VALUE = "CASE WHEN kind <> 'step_undo' THEN value END"
REPLAYED_COLUMNS = _RECORD_COLUMNS.replace("value", REPLAYED_VALUE)
REPLAYED_KINDS = """('step', 'sleep', 'receive', 'join', 'message', 'first', 'metadata', 'step_undo', 'call',
    'failure', 'retry', 'step_timeout', 'patch', 'unmatched', 'stream')"""

# The fence: the current claims of some jobs, locked so that they stay current until the commit.
_CURRENT_CLAIMS = (
    "SELECT id, token FROM onward_jobs WHERE id IN (?ids) AND state || '' = 'running' ORDER BY id FOR UPDATE"
)

# Saving the same value again is no progress, and a write that arrives late does not undo a completion.
# A wait that is cancelled, or taken up again after that, keeps its deadline.
_OVERWRITE = (
    "ON CONFLICT (job_id, kind, name) DO UPDATE SET status = excluded.status, value = excluded.value, "
    "attempt = CASE WHEN excluded.kind = 'metadata' AND onward_records.value = excluded.value "
    "THEN onward_records.attempt ELSE excluded.attempt END, "
    "recorded_at = excluded.recorded_at, until = CASE WHEN 'cancelled' IN (excluded.status, "
    "onward_records.status) THEN coalesce(onward_records.until, excluded.until) ELSE excluded.until END, "
    "style = coalesce(excluded.style, onward_records.style), detail = excluded.detail, "
    "ordinal = excluded.ordinal, within_step = coalesce(excluded.within_step, onward_records.within_step) "
    "WHERE onward_records.status <> 'done' OR excluded.status NOT IN ('error', 'waiting', 'cancelled')"
)

# The fence and the write in one statement, which needs no transaction around it.
# Each element of the JSON array holds the fields of a `Fence` (0 to 2), and then those of a `Record`.
_POSTGRES_FENCED_WRITE = f"""
WITH owned AS MATERIALIZED ({_CURRENT_CLAIMS} {{skip}}), kept AS (
    INSERT INTO onward_records ({COLUMNS})
    SELECT (r->>0)::uuid, (r->>2)::int, date_part('epoch', statement_timestamp()),
        r->>3, r->>4, r->>5, r->>6, r->>7, (r->>8)::int, (r->>9)::float8, r->>10, r->>11
    FROM jsonb_array_elements(?::text::jsonb) r
    WHERE ((r->>0)::uuid, (r->>1)::int) IN (SELECT id, token FROM owned) {_OVERWRITE}
)
SELECT id, token FROM owned
"""
_FENCED_WRITE = _POSTGRES_FENCED_WRITE.format(skip="")
_FENCED_WRITE_UNLESS_LOCKED = _POSTGRES_FENCED_WRITE.format(skip="SKIP LOCKED")
_SIMPLE_KINDS = (RecordKind.STEP.value, RecordKind.METADATA.value, RecordKind.CALL.value)
_MAX_SIMPLE_CHARS = 64 * 1024
# While one of these waits, a write gives its length as the value.
_DELAY_KINDS = (RecordKind.SLEEP, RecordKind.RETRY)
_READING_KINDS = (RecordKind.MESSAGE, RecordKind.FIRST)  # once these are done, they may have read a message


class _Key(NamedTuple):
    """What identifies a record."""

    job_id: str
    kind: str
    name: str


def lock_current_claims(tx: Transaction, fences: Iterable[Fence]) -> set[tuple[str, int]]:
    """The id and token of each of these jobs that is running, locked until the commit."""
    job_ids = [fence.job_id for fence in fences]
    tx.before_locking(LockKind.JOB, job_ids)
    return set(tx.query(_CURRENT_CLAIMS, job_ids))


def write(tx: Transaction, writes: Sequence[Write]) -> set[tuple[str, int]]:
    """Stores the writes whose claims are still current, and returns those claims."""
    current = lock_current_claims(tx, (fence for fence, _ in writes))
    put(tx, [(fence, records) for fence, records in writes if (fence.job_id, fence.token) in current])
    return current


def write_later(tx: Transaction, writes: Sequence[Write]) -> Callable[[], set[tuple[str, int]]]:
    """Like `write`, but simple writes share a round trip with what follows. Call the result for claims."""
    if not (tx.dialect.capabilities.writable_ctes and are_simple(writes)):
        current = write(tx, writes)
        return lambda: current
    job_ids = [fence.job_id for fence, _ in writes]
    tx.before_locking(LockKind.JOB, job_ids)
    rows = tx.query_later(_FENCED_WRITE, job_ids, _as_json(writes))
    return lambda: set(rows())


def are_simple(writes: Sequence[Write]) -> bool:
    """Whether `write_simple` may store these: small steps and saves, each with a name of its own.

    Such records concern no other row.
    """
    names = {
        (fence.job_id, record.kind, record.name)
        for fence, records in writes
        for record in records
        if record.kind in _SIMPLE_KINDS
        and record.status != RecordStatus.ERASED
        and record.style != CLOSE_STYLE
        and len(record.value or "") < _MAX_SIMPLE_CHARS
    }
    return len(names) == sum(len(records) for _, records in writes)


def write_simple(tx: Transaction, writes: Sequence[Write]) -> set[tuple[str, int]]:
    """Does what `write` does, in one statement on PostgreSQL, which saves a transaction's round trips.

    It is for `Database.write_statement`, and only for writes that pass `are_simple`. It waits for no lock,
    so a claim that it does not return may still be current. Give such writes to `write`.
    """
    if not tx.dialect.capabilities.writable_ctes:
        return write(tx, writes)
    job_ids = [fence.job_id for fence, _ in writes]
    return set(tx.query(_FENCED_WRITE_UNLESS_LOCKED, job_ids, _as_json(writes)))


def _as_json(writes: Sequence[Write]) -> str:
    return json.dumps([fence + record for fence, records in writes for record in records], ensure_ascii=False)


def put(tx: Transaction, writes: Sequence[Write]) -> None:
    """Stores or erases records without checking the claim. Of several with one name, the last counts."""
    rows: dict[_Key, Row | None] = {}  # None for a record that is to be erased
    stream_items, read_messages = [], []
    for fence, records in writes:
        for record in records:
            if record.kind == RecordKind.STREAM_ITEM:
                stream_items.append((fence, record))
                continue
            if record.kind in _DELAY_KINDS and record.status == RecordStatus.WAITING and record.value:
                record = record._replace(value=None, until=tx.now + float(record.value))
            elif record.kind in _READING_KINDS and record.status == RecordStatus.DONE:
                read_messages.append(winner_of(record).message_id)
            elif record.style == CLOSE_STYLE and record.status == RecordStatus.DONE and record.detail:
                mailboxes.remove_rest(tx, fence.job_id, *json.loads(record.detail))
            row = (fence.job_id, fence.attempt, tx.now, *record)
            is_erased = record.status == RecordStatus.ERASED
            rows[_Key(fence.job_id, record.kind, record.name)] = None if is_erased else row
    tx.insert("onward_records", COLUMNS, [kept for kept in rows.values() if kept is not None], _OVERWRITE)
    _erase(tx, [key for key, kept in rows.items() if kept is None])
    mailboxes.remove(tx, filter(None, read_messages))
    streams.append(tx, stream_items)
    if recovered := [
        key.job_id for key in rows if key.kind == COUNTS_RESET.kind and key.name == COUNTS_RESET.name
    ]:
        tx.execute_later(
            "UPDATE onward_jobs SET failures = 0, crashes = 0, alone = 0 WHERE id IN (?ids)", recovered
        )
    if undoable := [key.job_id for key in rows if key.kind == RecordKind.STEP_UNDO]:
        _mark_undoable(tx, undoable)


def _erase(tx: Transaction, keys: list[_Key]) -> None:
    """Deletes records by job, kind and name."""
    names = defaultdict(list)
    for job_id, kind, name in keys:
        names[job_id, kind].append(name)
    for (job_id, kind), some in names.items():
        sql = "DELETE FROM onward_records WHERE job_id = ? AND kind = ? AND name IN (?names)"
        tx.execute_later(sql, job_id, kind, some)


def _mark_undoable(tx: Transaction, job_ids: list[str]) -> None:
    """Notes that the workflows of these jobs now have something to undo."""
    sql = (
        "UPDATE onward_workflows SET undoable = 1 "
        "WHERE id IN (SELECT workflow FROM onward_jobs WHERE id IN (?ids)) AND undoable = 0"
    )
    tx.before_locking(LockKind.WORKFLOW, job_ids)
    tx.execute_later(sql, job_ids)


def get(tx: Transaction, job_id: str, kind: str, name: str) -> Record | None:
    """One record of a job, or None if it has none of that kind and name."""
    sql = f"SELECT {_RECORD_COLUMNS} FROM onward_records WHERE job_id = ? AND kind = ? AND name = ?"
    return next((Record(*row) for row in tx.query(sql, job_id, kind, name)), None)


def completed_steps(tx: Transaction, job_id: str, names: list[str]) -> dict[str, Record]:
    """The records of those of these steps that are done, by name."""
    sql = (
        f"SELECT {_RECORD_COLUMNS} FROM onward_records "
        "WHERE job_id = ? AND kind = 'step' AND name IN (?names) AND status = 'done'"
    )
    return {record.name: record for record in map(Record._make, tx.query(sql, job_id, names))}


def for_rerun(tx: Transaction, job_ids: list[str]) -> dict[str, list[Row]]:
    """The records that each of these jobs replays in its next attempt, as bare tuples of `Record` fields."""
    sql = f"SELECT job_id, {REPLAYED_COLUMNS} FROM onward_records WHERE job_id IN (?ids)"
    records = defaultdict(list)
    for job_id, *fields in tx.query(f"{sql} AND kind IN {REPLAYED_KINDS}", job_ids):
        records[job_id].append(tuple(fields))
    return records


def doubt_intents(tx: Transaction, job_ids: list[str]) -> None:
    """Marks the begun `once` steps of these jobs as possibly still running.

    It is for jobs taken from a worker that is silent, but not known to be dead.
    """
    tx.execute(
        "UPDATE onward_records SET status = 'unproven' WHERE job_id IN (?ids) AND status = 'intent'", job_ids
    )
