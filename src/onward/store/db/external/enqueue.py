"""Adds jobs inside the caller's transaction, after checking that it is on the app's own database."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from onward.model.errors import ConfigurationError
from onward.store.db import migrations, savepoints, sealing
from onward.store.db.database import MAX_QUIET_MS, Database, current_transactions
from onward.store.db.external.adapters import Adapter
from onward.store.db.external.transaction import ExternalPostgres, ExternalSQLite, transaction_on
from onward.store.db.postgres.statements import CHANNEL
from onward.store.db.role_and_path import switched_to
from onward.store.db.sqlite.database import wake_workers
from onward.store.db.transaction import Transaction

T = TypeVar("T")

# Seconds between one process's notifications, once it has used up a burst of one second's worth.
NOTIFY_INTERVAL = 0.05

# A server is identified by its start time, as no two start in the same microsecond. That works through
# poolers, and tells a clone or a replica from the original.
_IDENTITY = """
SELECT (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint, current_database()::text,
    (SELECT relnamespace::regnamespace::text FROM pg_catalog.pg_class WHERE oid = to_regclass('onward_jobs'))
"""


class OtherDatabase(ConfigurationError):
    """The caller's connection is to another database than the app's. Nothing was written."""


class _DatabaseIdentity(NamedTuple):
    """Where a PostgreSQL connection leads, however its URL is spelled."""

    server: int  # When the server started, in microseconds.
    database: str
    schema: str | None  # The schema in which the connection finds `onward_jobs`, if it does.

    def is_same_database(self, other: "_DatabaseIdentity") -> bool:
        """Whether both are the same database on the same server, whatever their schemas."""
        return self.server == other.server and self.database == other.database


@dataclass
class _DatabaseState:
    """What this process remembers about one of its apps' PostgreSQL databases."""

    identity: _DatabaseIdentity | None = None
    next_notify_at: float = 0.0


_states: "WeakKeyDictionary[Database, _DatabaseState]" = WeakKeyDictionary()


def add(
    database: Database,
    adapter: Adapter,
    work: Callable[[Transaction], T],
    *,
    migrate: bool,
    one_statement: bool,
) -> T:
    """Runs `work`, which adds jobs, on the caller's connection.

    The work happens wholly or not at all, and its failure leaves the caller's transaction usable.
    """
    if adapter.dialect != database.location.dialect:
        raise _other_database_error(database, adapter.dialect.display_name)
    tx = transaction_on(adapter)
    tx.reset(database.clock() if database.clock else None)
    if isinstance(tx, ExternalSQLite):
        return _add_to_sqlite(database, tx, work, migrate)
    with switched_to(tx, adapter.opened_as):
        return _add_to_postgres(database, tx, work, one_statement)


def _add_to_sqlite(
    database: Database, tx: ExternalSQLite, work: Callable[[Transaction], T], migrate: bool
) -> T:
    location = database.location
    path = next(path for _, name, path in tx.query("PRAGMA database_list") if name == "main")
    if not (path and os.path.exists(location.target) and os.path.samefile(path, location.target)):
        raise _other_database_error(database, path or "a database in memory")
    tx.begin_as_the_driver_would()
    with _all_or_nothing(tx.adapter):
        tx.take_write_lock()
        # Migrate through the caller's connection, because it holds the only write lock. Check every time,
        # because the caller may roll the migration back.
        if not migrations.is_current(tx, location, migrate):
            migrations.apply_missing(tx, location)
        # The driver would report the seal as an IntegrityError, which callers often take for a duplicate.
        sealing.refuse_if_sealed(tx, location)
        result = work(tx)
    with suppress(OSError):
        wake_workers(location, MAX_QUIET_MS)
    return result


def _add_to_postgres(
    database: Database, tx: ExternalPostgres, work: Callable[[Transaction], T], one_statement: bool
) -> T:
    state = _states.setdefault(database, _DatabaseState())
    ours = state.identity = state.identity or _read_own_identity(database)
    theirs = _read_identity(tx)
    if not theirs.is_same_database(ours):
        ours = state.identity = _read_own_identity(database)  # The server may have restarted.
    if not theirs.is_same_database(ours):
        server = "" if theirs.server == ours.server else " on another server"
        raise _other_database_error(database, f"the database {theirs.database!r}{server}")
    other_schema = theirs.schema != ours.schema
    # A single statement is atomic by itself, unless a setting must be changed for it, which takes a
    # transaction.
    already_atomic = (
        one_statement and not other_schema and (tx.adapter.encodes_any_text() or tx.adapter.in_transaction())
    )
    # PostgreSQL slows down once a transaction has written under 64 savepoints, so a lone insert takes none.
    with nullcontext() if already_atomic else _all_or_nothing(tx.adapter):
        with tx.setting("search_path", ours.schema) if other_schema else nullcontext():
            result = work(tx)
        if database.location.notify:
            _notify_at_commit(tx, state)
    return result


def _read_identity(tx: Transaction) -> _DatabaseIdentity:
    return _DatabaseIdentity(*tx.query(_IDENTITY)[0])


def _read_own_identity(database: Database) -> _DatabaseIdentity:
    """Reads the identity of the app's database, on a pooled connection even inside `ctx.transaction`.

    Connecting also creates the tables, so the caller's transaction holds no lock for that.
    """
    token = current_transactions.set(None)
    try:
        return database.read(_read_identity)
    finally:
        current_transactions.reset(token)


def _other_database_error(database: Database, theirs: str) -> OtherDatabase:
    return OtherDatabase(
        f"this connection is to another database ({theirs}) than the app's ({database.location}), so no "
        "worker would find the job. Give the app that database's URL, or enqueue after the commit."
    )


def _all_or_nothing(adapter: Adapter) -> AbstractContextManager[None]:
    """Makes a block atomic, with a savepoint, or with its own transaction if the caller has none open."""
    statements = savepoints.SAVEPOINT if adapter.in_transaction() else savepoints.TRANSACTION
    # The caller's driver raises its own errors, so any of them may mean that the transaction is gone.
    return savepoints.atomic(adapter.control, statements, may_end_transaction=BaseException)


def _notify_at_commit(tx: Transaction, state: _DatabaseState) -> None:
    """Has the caller's commit wake the workers, unless this process has done so too often.

    Commits that notify share one lock across the server, so a busy process tells workers to poll instead.
    """
    now = time.monotonic()
    if state.next_notify_at > now:
        return
    state.next_notify_at = max(state.next_notify_at, now - 1) + NOTIFY_INTERVAL
    quiet_ms = MAX_QUIET_MS if state.next_notify_at > now else 0
    tx.query(f"SELECT pg_notify('{CHANNEL}', '{quiet_ms}')::text")
