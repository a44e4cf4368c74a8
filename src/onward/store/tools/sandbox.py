"""The database operations that only the test Sandbox needs: snapshots, resets and moving its clock."""

from onward.store.db.connection import Connection
from onward.store.db.database import Database
from onward.store.db.dialect import Dialect
from onward.store.db.open import DEFAULT_TIMEOUT
from onward.store.db.sqlite.database import SQLiteDatabase
from onward.store.db.transaction import Row, Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.schedules import schedule_rows

Contents = dict[str, tuple[str, list[Row]]]  # For each table, its comma-separated columns and its rows.

_COLUMNS = {
    Dialect.SQLITE: "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c "
    "WHERE t.type = 'table' AND substr(t.name, 1, 7) = 'onward_'",
    Dialect.POSTGRES: "SELECT CAST(table_name AS text), CAST(column_name AS text) "
    "FROM information_schema.columns WHERE table_schema = current_schema() "
    "AND substr(table_name, 1, 7) = 'onward_'",
}

_NEXT_WAKE = """
SELECT (SELECT min(wake_at) FROM onward_jobs j WHERE wake_at IS NOT NULL AND (state || '' = 'scheduled'
        OR EXISTS (SELECT 1 FROM onward_records r WHERE r.job_id = j.id AND r.kind IN ('sleep', 'retry')
            AND r.status = 'waiting' AND r.until >= j.wake_at))),
    (SELECT min(check_at) FROM onward_gates WHERE check_at IS NOT NULL)
"""


class _ThrowawayDatabase(SQLiteDatabase):
    """A SQLite file that never waits for the disk."""

    def connect(self, for_user: bool = False) -> Connection:
        """Opens a connection that does not flush its commits."""
        connection = super().connect(for_user)
        connection.query("PRAGMA synchronous = OFF")
        return connection


def open_throwaway(location: DatabaseUrl) -> Database:
    """Opens a SQLite file that need not survive a power cut, and so never waits for the disk."""
    return _ThrowawayDatabase(location, True, DEFAULT_TIMEOUT)


def is_in_use(tx: Transaction) -> bool:
    """Whether the database has any job, worker or schedule."""
    tables = "onward_jobs", "onward_workers", "onward_schedules"
    return any(tx.query(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)


def tables(tx: Transaction) -> dict[str, str]:
    """Returns the comma-separated columns of each table that holds Onward's data."""
    found: dict[str, list[str]] = {}
    for table, column in tx.query(_COLUMNS[tx.dialect]):
        found.setdefault(table, []).append(column)
    return {table: ", ".join(columns) for table, columns in found.items() if table != "onward_schema"}


def contents(tx: Transaction, layout: dict[str, str]) -> Contents:
    """Returns every row of the tables in `layout`, which comes from `tables`."""
    return {table: (names, tx.query(f"SELECT {names} FROM {table}")) for table, names in layout.items()}


def replace(tx: Transaction, layout: dict[str, str], new: Contents) -> None:
    """Empties the tables, and puts `new` into them."""
    filled = " UNION ALL ".join(f"SELECT '{name}' WHERE EXISTS (SELECT 1 FROM {name})" for name in layout)
    for table in tx.column(filled):
        tx.execute(f"DELETE FROM {table}")
    for table, (columns, rows) in new.items():
        tx.insert(table, columns, rows)


def next_wake(tx: Transaction) -> float | None:
    """Returns when the first delay, back-off, sleep or wait for a rate limit ends, if there is one."""
    return min((moment for moment in tx.query(_NEXT_WAKE)[0] if moment is not None), default=None)


def next_timeout(tx: Transaction) -> float | None:
    """Returns the same as `next_wake`, but also counts the timeouts of waits for a signal."""
    timeout = tx.value("SELECT min(wake_at) FROM onward_jobs WHERE wake_at IS NOT NULL")
    return min((moment for moment in (timeout, next_wake(tx)) if moment is not None), default=None)


def skip_slots(tx: Transaction, until: float) -> None:
    """Moves each schedule that is due by `until` to its next slot after that, without firing it."""
    rows = schedule_rows.load(tx, "wake_at IS NOT NULL AND wake_at <= ?", until)
    for row in rows:
        row.plan_after(until)
    schedule_rows.save(tx, rows)


def arguments(tx: Transaction, task: str) -> dict[str, str]:
    """Returns the encoded arguments of each job of `task`, by job id."""
    return dict(tx.query("SELECT id, args FROM onward_jobs WHERE task = ?", task))
