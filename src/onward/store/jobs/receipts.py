"""Receipts: rows that commit with a step's work in the user's own database, and so prove that it happened.

A receipt is also the step's lock. It is inserted before the work, so a second run waits for the first. Once
the step is recorded in Onward's database, its receipt can be removed.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.store.db.postgres.statements import FLUSH_COMMIT
from onward.store.db.role_and_path import switched_to
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import records
from onward.store.jobs.receipt_tables import ReceiptTables

# How many receipts one sweep looks at. It picks them at random, as some must stay for a long time.
MAX_SWEPT = 200

StepKey = tuple[str, str]  # A job's id and a step's name.


class Receipt(NamedTuple):
    """The proof that an earlier run committed a step's work."""

    # The step's encoded result. None if the receipt was committed before the step had finished.
    result: str | None


def take(tx: Transaction, tables: ReceiptTables, key: StepKey) -> Receipt | None:
    """Returns an earlier run's receipt. If there is none, inserts a blank one and returns None."""
    for table in tables.names:
        insert = f"INSERT INTO {table} (job_id, step) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        while not tx.query(insert, *key):
            if found := tx.query(f"SELECT result FROM {table} WHERE job_id = ? AND step = ?", *key):
                return Receipt(*found[0])
    return None


def fill(tx: Transaction, tables: ReceiptTables, key: StepKey, owner: str, result: str) -> None:
    """Completes the blank receipt that this transaction holds."""
    # Flush this commit. The step is recorded next, so a server crash must not lose its work.
    flush = f" RETURNING {FLUSH_COMMIT}" if tx.dialect.capabilities.asynchronous_commit else ""
    with switched_to(tx, tables.opened_as):
        for table in tables.names:
            # Unlike an UPDATE, this reads no other row, so steps do not fail each other under SERIALIZABLE.
            sql = (
                f"INSERT INTO {table} (job_id, step, owner, result) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (job_id, step) DO UPDATE SET owner = excluded.owner, result = excluded.result"
            )
            tx.query(sql + flush, *key, owner, result)


def remove(tx: Transaction, tables: ReceiptTables, keys: Sequence[StepKey]) -> None:
    """Deletes receipts, of which there may be as many as `owned_by` gives."""
    for table in tables.names:
        for some in chunks(sorted(keys), MAX_SWEPT):
            condition = " OR ".join(["(job_id = ? AND step = ?)"] * len(some))
            tx.execute(f"DELETE FROM {table} WHERE {condition}", *chain.from_iterable(some))


def owned_by(tx: Transaction, tables: ReceiptTables, owner: str) -> list[StepKey]:
    """Returns the keys of receipts that the jobs of one Onward database have left, up to `MAX_SWEPT`."""
    sql = "SELECT job_id, step FROM {} WHERE owner = ? ORDER BY random() LIMIT " + str(MAX_SWEPT)
    return [key for table in tables.names for key in tx.query(sql.format(table), owner)]


# The functions above run on the user's database. Those below read Onward's.


def owner(tx: Transaction) -> str:
    """Returns an id for this Onward database that does not depend on its URL.

    Several Onward databases may keep receipts in one table.
    """
    return f"{tx.value('SELECT applied_at FROM onward_schema WHERE version = 1'):.4f}"


def is_claim_current(tx: Transaction, fence: Fence) -> bool:
    """Whether the job is still running under the claim that `fence` identifies."""
    rows = tx.query("SELECT token, state FROM onward_jobs WHERE id = ?", fence.job_id)
    return rows == [(fence.token, "running")]


def recorded(tx: Transaction, key: StepKey) -> Record | None:
    """Returns the step's record, if the step is recorded as done."""
    job_id, step = key
    record = records.get(tx, job_id, RecordKind.STEP.value, step)
    return record if record is not None and record.status == RecordStatus.DONE else None


def obsolete(tx: Transaction, keys: Sequence[StepKey]) -> list[StepKey]:
    """Returns those of the receipts that no run can need any more.

    A failed or cancelled job may be retried, so it keeps the receipt of a step that is not recorded.
    """
    sql = "SELECT id FROM onward_jobs WHERE id IN (?ids) AND state || '' <> 'succeeded'"
    may_run = set(tx.column(sql, [job_id for job_id, _ in keys]))
    sql = (
        "SELECT job_id, name FROM onward_records "
        "WHERE job_id IN (?ids) AND kind = 'step' AND name IN (?names) AND status = 'done'"
    )
    done = set(tx.query(sql, list(may_run), list({step for _, step in keys})))
    return [(job_id, step) for job_id, step in keys if job_id not in may_run or (job_id, step) in done]
