"""What only a sandbox does to its database."""

from onward.store.db.database import Database
from onward.store.db.open import DEFAULT_TIMEOUT
from onward.store.db.pool import Connection
from onward.store.db.sqlite.database import SQLiteDatabase
from onward.store.db.transaction import Row, Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.schedules import definitions

Contents = dict[str, tuple[str, list[Row]]]  # by table: its columns and its rows

_COLUMNS = {
    "sqlite": "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c "
    "WHERE t.type = 'table' AND substr(t.name, 1, 7) = 'onward_'",
    "postgres": "SELECT CAST(table_name AS text), CAST(column_name AS text) FROM information_schema.columns "
    "WHERE table_schema = current_schema() AND substr(table_name, 1, 7) = 'onward_'",
}

_NEXT_WAKE = """
SELECT (SELECT min(wake_at) FROM onward_jobs j WHERE wake_at IS NOT NULL AND (state || '' = 'scheduled'
        OR EXISTS (SELECT 1 FROM onward_records r WHERE r.job_id = j.id AND r.kind = 'sleep'
            AND r.status = 'waiting' AND r.until >= j.wake_at))),
    (SELECT min(check_at) FROM onward_gates WHERE check_at IS NOT NULL)
"""


class _Throwaway(SQLiteDatabase):
    def connect(self, for_user: bool = False) -> Connection:
        connection = super().connect(for_user)
        connection.query("PRAGMA synchronous = OFF")
        return connection


def throwaway(location: DatabaseUrl) -> Database:
    """A SQLite file that need not outlast a power cut, and so never waits for the disk."""
    return _Throwaway(location, True, DEFAULT_TIMEOUT)


def is_in_use(tx: Transaction) -> bool:
    tables = "onward_jobs", "onward_workers", "onward_schedules"
    return any(tx.query(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)


def tables(tx: Transaction) -> dict[str, str]:
    """The columns of each table that holds Onward's data."""
    found: dict[str, list[str]] = {}
    for table, column in tx.query(_COLUMNS["sqlite" if tx.dialect == "sqlite" else "postgres"]):
        found.setdefault(table, []).append(column)
    return {table: ", ".join(columns) for table, columns in found.items() if table != "onward_schema"}


def contents(tx: Transaction, layout: dict[str, str]) -> Contents:
    return {table: (names, tx.query(f"SELECT {names} FROM {table}")) for table, names in layout.items()}


def replace(tx: Transaction, layout: dict[str, str], new: Contents) -> None:
    """Empties the tables, and puts `new` into them."""
    filled = " UNION ALL ".join(f"SELECT '{name}' WHERE EXISTS (SELECT 1 FROM {name})" for name in layout)
    for table in tx.column(filled):
        tx.execute(f"DELETE FROM {table}")
    for table, (columns, rows) in new.items():
        tx.insert(table, columns, rows)


def next_wake(tx: Transaction) -> float | None:
    """The end of the first delay, back-off, sleep or wait for a rate."""
    return min((moment for moment in tx.query(_NEXT_WAKE)[0] if moment is not None), default=None)


def next_timeout(tx: Transaction) -> float | None:
    """Like `next_wake`, and counts the timeouts of signals too."""
    timeout = tx.value("SELECT min(wake_at) FROM onward_jobs WHERE wake_at IS NOT NULL")
    return min((moment for moment in (timeout, next_wake(tx)) if moment is not None), default=None)


def pass_over_slots(tx: Transaction, until: float) -> None:
    """Plans each schedule from `until` on, without firing it."""
    rows = definitions.load(tx, "wake_at IS NOT NULL AND wake_at <= ?", until)
    for row in rows:
        row.plan_after(until)
    definitions.save(tx, rows)


def arguments(tx: Transaction, task: str) -> dict[str, str]:
    return dict(tx.query("SELECT id, args FROM onward_jobs WHERE task = ?", task))
