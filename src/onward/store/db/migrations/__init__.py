"""Brings a database's tables to the version that this code needs.

`onward_schema` has a row for each migration. Release 0.1.0 reads the greatest version there on each new
connection, and raises if it is newer. That would fail a job which one of its workers is still finishing. So
while such workers are left, the version is stored as a negative number, which they overlook.
"""

import time
from contextlib import nullcontext

from onward.model.errors import DatabaseUnavailable, SchemaMismatch
from onward.store.db import schemas, sealing
from onward.store.db.connection import Connection, LockBusy
from onward.store.db.migrations import m0001_initial, m0002_production, table_locks
from onward.store.db.transaction import Conflict, Transaction
from onward.store.db.url import DatabaseUrl

MIGRATIONS = (m0001_initial.statements, m0002_production.statements)
VERSION = len(MIGRATIONS)
# A SQL condition that holds once a newer release has migrated the database. The queries that find work
# include it, because a worker takes some seconds to notice, and must not act on the newer data meanwhile.
IS_NEWER = f"EXISTS (SELECT 1 FROM onward_schema WHERE abs(version) > {VERSION})"

# Later workers fill in `mismatches` with each heartbeat.
_FORMAT_1_WORKERS = "SELECT 1 FROM onward_workers WHERE mismatches IS NULL"


def stored_version(tx: Transaction) -> int:
    """Returns the database's schema version, which is 0 if it has none of Onward's tables."""
    if not (schemas.home(tx) if tx.dialect.capabilities.roles else tx.has_table("onward_schema")):
        return 0
    return int(tx.value("SELECT coalesce(max(abs(version)), 0) FROM onward_schema"))


def refuse_newer(version: int, location: DatabaseUrl) -> None:
    """Raises `SchemaMismatch` if `version` is newer than this code knows."""
    if version > VERSION:
        raise SchemaMismatch(
            f"{location} has schema version {version}, which is newer than the version {VERSION} "
            "that this Onward knows. Upgrade Onward."
        )


def is_current(tx: Transaction, location: DatabaseUrl, may_migrate: bool) -> bool:
    """Whether the schema is up to date. Raises `SchemaMismatch` if it is not and cannot be migrated."""
    version = stored_version(tx)
    refuse_newer(version, location)
    if version < VERSION and not may_migrate:
        raise SchemaMismatch(
            f"{location} has schema version {version}, and this Onward needs {VERSION}. Run `onward migrate`."
        )
    return version == VERSION


def ensure_current(connection: Connection, location: DatabaseUrl, may_migrate: bool, timeout: float) -> None:
    """Migrates the database if it is out of date, in a transaction of its own.

    It tries for `timeout` seconds to get its locks. The migration itself may take longer.
    """
    give_up_at, lock_timeout = time.monotonic() + timeout, table_locks.FIRST_TIMEOUT
    while not is_current(connection, location, may_migrate):
        try:
            connection.begin(with_global_lock=True)
            with connection.allowing_slow_statements():
                apply_missing(connection, location, lock_timeout)
                connection.commit()
            return
        except (LockBusy, Conflict):
            connection.rollback()
            connection.reset()
        if time.monotonic() + lock_timeout > give_up_at:
            raise DatabaseUnavailable(
                f"{location} could not be migrated, because other transactions kept using Onward's tables "
                f"for {timeout:g} s. End any that was left open, or wait for a backup or for another "
                "process's migration to finish. Then try again."
            )
        time.sleep(lock_timeout)  # Those that waited behind our request get as long again to catch up.
        lock_timeout = min(2 * lock_timeout, table_locks.MAX_TIMEOUT)


def apply_missing(
    tx: Transaction, location: DatabaseUrl, lock_timeout: float = table_locks.MAX_TIMEOUT
) -> None:
    """Runs the migrations that the database lacks. The caller must hold the global lock.

    The version is read again here, under the lock, as another process may have just migrated.
    """
    version = stored_version(tx)
    refuse_newer(version, location)
    missing = [statements(tx.dialect) for statements in MIGRATIONS[version:]]
    # A file that `onward copy` has sealed is migrated too, so that it stays readable. Sealing it again
    # afterwards covers its new tables.
    seal = sealing.unseal(tx)
    # New tables go beside the existing ones, even if another schema comes first on this role's path.
    home = schemas.home(tx) if tx.dialect.capabilities.roles else None
    with schemas.creating_in(tx, home) if home else nullcontext():
        if home and missing:
            table_locks.take(tx, (each for statements in missing for each in statements), lock_timeout)
        sign = -1 if version == 1 and _has_live_workers(tx) else 1
        for number, statements in enumerate(missing, version + 1):
            for statement in statements:
                tx.execute(statement)
            tx.execute("INSERT INTO onward_schema (version, applied_at) VALUES (?, ?)", sign * number, tx.now)
    if seal is not None:
        sealing.seal(tx, location, seal)


def _has_live_workers(tx: Transaction) -> bool:
    return bool(tx.query("SELECT 1 FROM onward_workers WHERE seen_at + lease > ? LIMIT 1", tx.now))


def is_version_hidden(tx: Transaction) -> bool:
    """Whether release 0.1.0 still takes the database for one of format 1."""
    return bool(tx.query("SELECT 1 FROM onward_schema WHERE version < 0"))


def reveal_version(tx: Transaction) -> None:
    """Has release 0.1.0 refuse the database from now on, unless one of its workers is still there."""
    # A role need not have the right to change this table. The next `onward migrate` then does it.
    if tx.dialect.capabilities.roles and not tx.value(
        "SELECT has_table_privilege('onward_schema', 'UPDATE')"
    ):
        return
    if not tx.query(f"{_FORMAT_1_WORKERS} LIMIT 1"):
        tx.execute("UPDATE onward_schema SET version = -version WHERE version < 0")
