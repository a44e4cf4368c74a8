"""Brings a database's tables to the version that this code needs."""

from onward.model.errors import SchemaMismatch
from onward.store.db import sealing
from onward.store.db.migrations import m0001_initial, m0002_production
from onward.store.db.pool import Connection
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl

MIGRATIONS = (m0001_initial.statements, m0002_production.statements)
VERSION = len(MIGRATIONS)


def stored_version(tx: Transaction) -> int:
    if not tx.has_table("onward_schema"):
        return 0
    return int(tx.value("SELECT coalesce(max(version), 0) FROM onward_schema"))


def refuse_newer(version: int, location: DatabaseUrl) -> None:
    if version > VERSION:
        raise SchemaMismatch(
            f"{location} has schema version {version}, which is newer than the version {VERSION} "
            "that this Onward knows. Upgrade Onward."
        )


def is_current(tx: Transaction, location: DatabaseUrl, may_migrate: bool) -> bool:
    version = stored_version(tx)
    refuse_newer(version, location)
    if version < VERSION and not may_migrate:
        raise SchemaMismatch(
            f"{location} has schema version {version}, and this Onward needs {VERSION}. Run `onward migrate`."
        )
    return version == VERSION


def ensure_current(connection: Connection, location: DatabaseUrl, may_migrate: bool) -> None:
    if not is_current(connection, location, may_migrate):
        connection.begin(with_global_lock=True)
        apply_missing(connection, location)
        connection.commit()


def apply_missing(tx: Transaction, location: DatabaseUrl) -> None:
    """The version is read again here, under the lock, as another process may have just migrated."""
    version = stored_version(tx)
    refuse_newer(version, location)
    seal = sealing.unseal(tx)  # a file that was copied must stay readable, and its new tables be sealed too
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        for statement in statements(tx.dialect):
            tx.execute(statement)
        tx.execute("INSERT INTO onward_schema (version, applied_at) VALUES (?, ?)", number, tx.now)
    if seal is not None:
        sealing.seal(tx, location, seal)
