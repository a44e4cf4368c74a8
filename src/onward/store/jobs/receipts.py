"""Receipts, which commit with a step's work in the user's own database, and what Onward's says of them.

A receipt's row is also the step's lock: it is inserted before the work, so a second run waits for the first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onward.model.claims import Fence, Record, RecordKind, RecordStatus
from onward.store.db.postgres.statements import FLUSH_COMMIT
from onward.store.db.transaction import Transaction
from onward.store.jobs import records

_CREATION_LOCK = 0x6F6E7772637074  # "onwrcpt"
_TABLE = """
CREATE TABLE IF NOT EXISTS onward_receipts (
    job_id TEXT NOT NULL, step TEXT NOT NULL, owner TEXT, result TEXT, PRIMARY KEY (job_id, step)
)
"""

Name = tuple[str, str]  # a job's id and a step's name


class Receipt(NamedTuple):
    result: str | None  # None if it was committed before its step had finished


def table_exists(tx: Transaction) -> bool:
    return tx.has_table("onward_receipts")


def create_table(tx: Transaction) -> None:
    if tx.dialect == "postgres":  # IF NOT EXISTS alone fails when two create it at once
        tx.query(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})::text")
    tx.execute(_TABLE)


def take(tx: Transaction, name: Name) -> Receipt | None:
    """An earlier run's receipt; or None, and then this transaction holds a blank one."""
    insert = "INSERT INTO onward_receipts (job_id, step) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
    while not tx.query(insert, *name):
        if found := tx.query("SELECT result FROM onward_receipts WHERE job_id = ? AND step = ?", *name):
            return Receipt(*found[0])
    return None


def fill(tx: Transaction, name: Name, owner: str, result: str) -> None:
    """Completes the blank receipt that this transaction holds."""
    # Unlike an UPDATE, this reads no other row, so steps do not fail each other under SERIALIZABLE.
    sql = (
        "INSERT INTO onward_receipts (job_id, step, owner, result) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (job_id, step) DO UPDATE SET owner = excluded.owner, result = excluded.result"
    )
    if tx.dialect == "postgres":  # the step is recorded next, so a server crash must not lose its work
        sql += f" RETURNING {FLUSH_COMMIT}"
    tx.query(sql, *name, owner, result)


def remove(tx: Transaction, names: Sequence[Name]) -> None:
    for name in sorted(names):
        tx.execute("DELETE FROM onward_receipts WHERE job_id = ? AND step = ?", *name)


def owned_by(tx: Transaction, owner: str) -> list[Name]:
    if not table_exists(tx):
        return []
    return tx.query("SELECT job_id, step FROM onward_receipts WHERE owner = ?", owner)


# The rest read Onward's database.


def owner(tx: Transaction) -> str:
    """Names this database, whatever its URL, as several may keep receipts in one table."""
    return f"{tx.value('SELECT applied_at FROM onward_schema WHERE version = 1'):.4f}"


def claim_stands(tx: Transaction, fence: Fence) -> bool:
    rows = tx.query("SELECT token, state FROM onward_jobs WHERE id = ?", fence.job_id)
    return rows == [(fence.token, "running")]


def recorded(tx: Transaction, name: Name) -> Record | None:
    known = records.get(tx, name[0], RecordKind.STEP.value, name[1])
    return known if known is not None and known.status == RecordStatus.DONE else None


def spent(tx: Transaction, names: Sequence[Name]) -> list[Name]:
    """Those that no run can need. A failed or cancelled job may be retried, so it keeps an unrecorded one."""
    sql = "SELECT id FROM onward_jobs WHERE id IN (?ids) AND state || '' <> 'succeeded'"
    may_run = set(tx.column(sql, [job_id for job_id, _ in names]))
    return [name for name in names if name[0] not in may_run or recorded(tx, name)]
