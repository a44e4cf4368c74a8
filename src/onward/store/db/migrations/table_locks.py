"""Gets a migration its locks on PostgreSQL without stopping other work for long.

A request for a table's lock makes every later use of that table wait behind it. So a migration that simply
waited for a transaction that someone has left open would stop all enqueues meanwhile. One that locked each
table as it came to it could deadlock with a caller's transaction, which the server might then end.
"""

import re
from collections.abc import Iterable

from onward.store.db.transaction import Transaction

# Transactions mostly take these before any other table, and in this order, so they can be waited for.
_FIRST = ("onward_workers", "onward_jobs")
# Whoever has one of the others by then may be waiting for us. This is well below the server's default
# `deadlock_timeout` of 1 s, so that the migration gives way before the server ends the other transaction.
_OTHERS_TIMEOUT = 0.2

FIRST_TIMEOUT = 0.25
# Longer than `deadlock_timeout`, after which the server stops an autovacuum that is in the way.
MAX_TIMEOUT = 2.0


def take(tx: Transaction, statements: Iterable[str], timeout: float) -> None:
    """Locks the existing tables that these statements name, or raises `LockBusy` after about `timeout`."""
    named = {name for statement in statements for name in re.findall(r"\bonward_\w+", statement)}
    named.discard("onward_receipts")  # It may belong to another role, and no migration alters it.
    sql = (
        "SELECT tablename::text FROM pg_catalog.pg_tables "
        "WHERE tablename::text IN (?names) AND schemaname = current_schema() ORDER BY 1"
    )
    tables = tx.column(sql, list(named))
    usual_timeout = tx.value("SELECT current_setting('lock_timeout')")
    for names, seconds in (
        ([name for name in _FIRST if name in tables], timeout),
        ([name for name in tables if name not in _FIRST], _OTHERS_TIMEOUT),
    ):
        if names:
            _set_lock_timeout(tx, f"{int(seconds * 1000)}ms")
            tx.execute(f"LOCK TABLE {', '.join(names)} IN ACCESS EXCLUSIVE MODE")
    _set_lock_timeout(tx, usual_timeout)


def _set_lock_timeout(tx: Transaction, value: str) -> None:
    tx.execute_later("SELECT set_config('lock_timeout', ?, true)", value)
