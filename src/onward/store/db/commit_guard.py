"""Keeps the function of `ctx.transaction` from committing anything apart from the step's record.

There are two dangers: the function commits, or its transaction is rolled back (by itself, or on SQLite by an
error that it catches) and its later writes commit by themselves. Checking afterwards is too late for both.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from onward.model.errors import StepMisuse
from onward.store.db import driver_hooks
from onward.store.db.transaction_ends import End, find_end

Authorizer = Callable[..., int]

_COMMITS_FOR_YOU = "ctx.transaction commits for you"
_SQLITE_READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)

# SQLite asks an authorizer only when it compiles a statement, and sqlite3 caches compiled statements.
# Rolling back a schema change makes SQLite compile them all again, so the transaction starts with one.
SQLITE_RECOMPILE_AFTER_ROLLBACK = (
    "CREATE TEMP VIEW onward_commit_guard AS SELECT 1",
    "DROP VIEW temp.onward_commit_guard",
)

# PostgreSQL runs the query of a WITH HOLD cursor at the commit. This one fails, so until it is closed the
# server turns any commit into a rollback. It needs no rights, and nothing of it outlives the transaction.
POSTGRES_FORBID_COMMIT = (
    f"DECLARE onward_commit_guard CURSOR WITH HOLD FOR SELECT concat('{_COMMITS_FOR_YOU}')::int"
)
POSTGRES_ALLOW_COMMIT = "CLOSE onward_commit_guard"
# Nothing in a transaction can guard what follows its rollback. So the session is first made read-only by
# default. This commits that setting, and begins a transaction like the old one, which could still write.
POSTGRES_KEEP_SETTINGS = "COMMIT AND CHAIN"
POSTGRES_READ_ONLY_SESSION = f"SET default_transaction_read_only = on;{POSTGRES_KEEP_SETTINGS}"
# This must come before any other statement outside the transaction. Where transactions are serializable and
# deferrable by default, a read-only one waits for all others to end.
POSTGRES_WRITABLE_SESSION = "RESET default_transaction_read_only"
_READ_ONLY_TRANSACTION = "25006"  # a SQLSTATE


def transaction_ended_error() -> StepMisuse:
    """Returns the error for a function that ended its transaction, or tried to."""
    return StepMisuse(
        f"{_COMMITS_FOR_YOU}: its function must not begin, commit or roll back (as executescript does), "
        "or go on after an error that rolled it back. Nothing was committed."
    )


@contextmanager
def sqlite_guard(driver: Any, set_authorizer: Callable[[Authorizer | None], object]) -> Iterator[None]:
    """Refuses BEGIN and COMMIT in the block, and everything but reads once the transaction has ended.

    The transaction must have run `SQLITE_RECOMPILE_AFTER_ROLLBACK`.
    """
    misused = False

    def authorize(action: int, operation: str | None, *_: object) -> int:
        nonlocal misused
        if action in _SQLITE_READS:
            return sqlite3.SQLITE_OK
        if driver.in_transaction and (action != sqlite3.SQLITE_TRANSACTION or operation == "ROLLBACK"):
            return sqlite3.SQLITE_OK
        # A library that tidies up its savepoint on the way out of an error is not the function's fault.
        if action != sqlite3.SQLITE_SAVEPOINT or operation == "BEGIN":
            misused = True
        return sqlite3.SQLITE_DENY

    set_authorizer(authorize)
    try:
        yield
    except Exception as error:
        if misused:
            raise transaction_ended_error() from error
        raise
    finally:
        set_authorizer(None)


@contextmanager
def postgres_guard(driver: Any) -> Iterator[Callable[[], None]]:
    """Refuses every statement that would follow the transaction's end, and explains a refused commit.

    The transaction must have run `POSTGRES_FORBID_COMMIT`. This changes nothing on the server, so it also
    works behind a pooler. It yields its check, for a library to call: that may use a cursor class of its own.
    """
    has_ended = False  # in a pipeline, the driver learns of that only later

    def require_transaction() -> None:
        if not is_in_postgres_transaction(driver):
            raise transaction_ended_error()

    def check(sql: str) -> None:
        nonlocal has_ended
        require_transaction()
        end = find_end(sql, driver_hooks.backslash_escapes(driver))
        is_refused = end is End.GOING_ON or (has_ended and sql != "")
        has_ended |= end is not None
        if is_refused:
            raise transaction_ended_error()

    try:
        with driver_hooks.checking_statements(driver, check):
            yield require_transaction
        if has_ended:  # even if that was refused, the function may take its earlier writes for undone
            raise transaction_ended_error()
    except Exception as error:
        if _COMMITS_FOR_YOU in str(error) and not isinstance(error, StepMisuse):
            raise transaction_ended_error() from error
        code = getattr(error.__cause__, "sqlstate", None) or getattr(error, "sqlstate", None)
        if code == _READ_ONLY_TRANSACTION and not is_in_postgres_transaction(driver):
            raise transaction_ended_error() from error
        raise


def is_in_postgres_transaction(driver: Any) -> bool:
    """Whether a connection of psycopg or asyncpg has a transaction open, even a failed one."""
    if hasattr(driver, "is_in_transaction"):
        return bool(driver.is_in_transaction())
    return bool(driver.info.transaction_status)
