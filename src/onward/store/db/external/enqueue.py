"""Adds jobs inside the caller's transaction, once it is sure that this is in the app's database."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from onward.model.errors import ConfigurationError
from onward.store.db import migrations, sealing
from onward.store.db.database import LONGEST_QUIET_MS, Database, lent
from onward.store.db.external.adapters import Adapter
from onward.store.db.external.transaction import ExternalPostgres, ExternalSQLite, transaction_on
from onward.store.db.postgres.statements import CHANNEL
from onward.store.db.sqlite.database import wake_workers
from onward.store.db.transaction import Transaction

T = TypeVar("T")

HINT_GAP = 0.05  # between notifying commits of one process, once it has used up a second's worth

# No two servers start in the same microsecond, so this holds through poolers and tells a clone or replica.
_PLACE = """
SELECT (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint, current_database()::text,
    (SELECT relnamespace::regnamespace::text FROM pg_catalog.pg_class WHERE oid = to_regclass('onward_jobs'))
"""


class OtherDatabase(ConfigurationError):
    """Nothing was written."""


class _Place(NamedTuple):
    server: int
    database: str
    schema: str | None  # where the name `onward_jobs` leads


@dataclass
class _Known:
    place: _Place | None = None
    hints_spent_until: float = 0.0


_known: "WeakKeyDictionary[Database, _Known]" = WeakKeyDictionary()


def add(
    database: Database,
    handle: Adapter,
    work: Callable[[Transaction], T],
    *,
    migrate: bool,
    one_statement: bool,
) -> T:
    """`work` happens wholly or not at all, and its failure leaves the caller's transaction usable."""
    if handle.dialect != database.location.dialect:
        raise _elsewhere(database, "SQLite" if handle.dialect == "sqlite" else "PostgreSQL")
    tx = transaction_on(handle)
    tx.reset(database.clock() if database.clock else None)
    if isinstance(tx, ExternalSQLite):
        return _add_to_sqlite(database, tx, work, migrate)
    return _add_to_postgres(database, tx, work, one_statement)


def _add_to_sqlite(
    database: Database, tx: ExternalSQLite, work: Callable[[Transaction], T], migrate: bool
) -> T:
    location = database.location
    path = next(path for _, name, path in tx.query("PRAGMA database_list") if name == "main")
    if not (path and os.path.exists(location.target) and os.path.samefile(path, location.target)):
        raise _elsewhere(database, path or "a database in memory")
    tx.begin_as_the_driver_would()
    with _all_or_nothing(tx.handle):
        tx.take_write_lock()
        # Through the caller, who holds the only write lock; and looked at each time, as they may roll back.
        if not migrations.is_current(tx, location, migrate):
            migrations.apply_missing(tx, location)
        # The driver would report the seal as an IntegrityError, which callers often take for a duplicate.
        sealing.refuse_if_sealed(tx, location)
        answer = work(tx)
    with suppress(OSError):
        wake_workers(location, LONGEST_QUIET_MS)
    return answer


def _add_to_postgres(
    database: Database, tx: ExternalPostgres, work: Callable[[Transaction], T], one_statement: bool
) -> T:
    known = _known.setdefault(database, _Known())
    ours = known.place = known.place or _own_place(database)
    theirs = _place(tx)
    if theirs[:2] != ours[:2]:
        ours = known.place = _own_place(database)  # the server may have restarted
    if theirs[:2] != ours[:2]:
        server = "" if theirs.server == ours.server else " on another server"
        raise _elsewhere(database, f"the database {theirs.database!r}{server}")
    detour = theirs.schema != ours.schema
    # Changing a setting for a statement takes a transaction.
    lone = one_statement and not detour and (tx.handle.encodes_any_text() or tx.handle.in_transaction())
    # PostgreSQL slows down once a transaction has written under 64 savepoints, so a lone insert takes none.
    with nullcontext() if lone else _all_or_nothing(tx.handle):
        with tx.setting("search_path", ours.schema) if detour else nullcontext():
            answer = work(tx)
        if database.location.notify:
            _notify_at_commit(tx, known)
    return answer


def _place(tx: Transaction) -> _Place:
    return _Place(*tx.query(_PLACE)[0])


def _own_place(database: Database) -> _Place:
    """Also creates the tables, over a connection of ours, so that the caller holds no lock for that."""
    outside = lent.set(None)
    try:
        return database.read(_place)
    finally:
        lent.reset(outside)


def _elsewhere(database: Database, theirs: str) -> OtherDatabase:
    return OtherDatabase(
        f"this connection is to another database ({theirs}) than the app's ({database.location}), so no "
        "worker would find the job. Give the app that database's URL, or enqueue after the commit."
    )


@contextmanager
def _all_or_nothing(handle: Adapter) -> Iterator[None]:
    """On a connection in autocommit mode with nothing open, the transaction is ours."""
    if handle.in_transaction():
        start, keep, undo = "SAVEPOINT onward", "RELEASE SAVEPOINT onward", ["ROLLBACK TO SAVEPOINT onward"]
        undo.append(keep)
    else:
        start, keep, undo = "BEGIN", "COMMIT", ["ROLLBACK"]
    handle.control(start)
    try:
        yield
        handle.control(keep)
    except BaseException:
        with suppress(Exception):  # the connection or its transaction is gone, and the first error says why
            for statement in undo:
                handle.control(statement)
        raise


def _notify_at_commit(tx: Transaction, known: _Known) -> None:
    """Notifying commits take turns across the server, so a busy process tells workers to poll instead."""
    now = time.monotonic()
    if known.hints_spent_until > now:
        return
    known.hints_spent_until = max(known.hints_spent_until, now - 1) + HINT_GAP
    quiet_ms = LONGEST_QUIET_MS if known.hints_spent_until > now else 0
    tx.query(f"SELECT pg_notify('{CHANNEL}', '{quiet_ms}')::text")
