"""Brings a database's tables to the version that this code needs."""

from contextlib import nullcontext

from onward.model.errors import SchemaMismatch
from onward.store.db import schemas, sealing
from onward.store.db.connection import Connection
from onward.store.db.migrations import m0001_initial, m0002_production
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl

MIGRATIONS = (m0001_initial.statements, m0002_production.statements)
VERSION = len(MIGRATIONS)


def stored_version(tx: Transaction) -> int:
    """Returns the database's schema version, which is 0 if it has none of Onward's tables."""
    if not (schemas.home(tx) if tx.dialect.capabilities.roles else tx.has_table("onward_schema")):
        return 0
    return int(tx.value("SELECT coalesce(max(version), 0) FROM onward_schema"))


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


def ensure_current(connection: Connection, location: DatabaseUrl, may_migrate: bool) -> None:
    """Migrates the database if it is out of date, in a transaction of its own."""
    if not is_current(connection, location, may_migrate):
        connection.begin(with_global_lock=True)
        apply_missing(connection, location)
        connection.commit()


def apply_missing(tx: Transaction, location: DatabaseUrl) -> None:
    """Runs the migrations that the database lacks. The caller must hold the global lock.

    The version is read again here, under the lock, as another process may have just migrated.
    """
    version = stored_version(tx)
    refuse_newer(version, location)
    # A file that `onward copy` has sealed is migrated too, so that it stays readable. Sealing it again
    # afterwards covers its new tables.
    seal = sealing.unseal(tx)
    # New tables go beside the existing ones, even if another schema comes first on this role's path.
    home = schemas.home(tx) if tx.dialect.capabilities.roles else None
    with schemas.creating_in(tx, home) if home else nullcontext():
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for statement in statements(tx.dialect):
                tx.execute(statement)
            tx.execute("INSERT INTO onward_schema (version, applied_at) VALUES (?, ?)", number, tx.now)
    if seal is not None:
        sealing.seal(tx, location, seal)
