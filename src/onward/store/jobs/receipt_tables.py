"""Finds or creates `onward_receipts` in the user's database.

A rerun must see the receipt of the run before it, even if it connects as another role. So the table is never
simply left to PostgreSQL's search path, whose `$user` would give each role one of its own.
"""

from typing import NamedTuple

from onward.model.errors import ConfigurationError
from onward.store.db import schemas
from onward.store.db.role_and_path import RoleAndPath
from onward.store.db.schemas import Holder, Lookup, quoted
from onward.store.db.transaction import Transaction

NAME = "onward_receipts"

_COLUMNS = "job_id TEXT NOT NULL, step TEXT NOT NULL, owner TEXT, result TEXT, PRIMARY KEY (job_id, step)"
_CREATION_LOCK = 0x6F6E7772637074  # An advisory lock's key: "onwrcpt" in ASCII.
_RIGHTS = "SELECT, INSERT, UPDATE, DELETE"
_COMMAND = "`onward migrate --receipts --url URL`"


class NoReceiptTable(ConfigurationError):
    """The table or a right on it is missing. An administrator may add it before the job's next attempt."""


class ReceiptTables(NamedTuple):
    """Where a connection keeps receipts."""

    # There are several if roles have tables in their own schemas, which an earlier run may have used.
    names: list[str]
    opened_as: RoleAndPath | None = None  # The connection's settings when they were found, on PostgreSQL.


def find(tx: Transaction) -> ReceiptTables | None:
    """Returns the tables for receipts, or None if `create` must make one."""
    if not tx.dialect.capabilities.roles:
        return ReceiptTables([NAME]) if tx.has_table(NAME) else None
    lookup = schemas.look_up(tx, NAME)
    names = [schemas.qualified(holder.name, NAME) for holder in _choose(tx, lookup)]
    return ReceiptTables(names, lookup.settings) if names else None


def _choose(tx: Transaction, lookup: Lookup) -> list[Holder]:
    personal = lookup.personal_holders
    if (shared := lookup.first_on(lookup.shared_path)) is not None:
        if not shared.is_usable:
            raise NoReceiptTable(
                f"the role {quoted(lookup.role)} may not use {quoted(shared.name)}.{NAME}. Grant it USAGE on "
                f"that schema, and {_RIGHTS} on the table."
            )
        return [shared, *(holder for holder in personal if holder.is_usable and holder != shared)]
    if hidden := [holder for holder in personal if not holder.is_usable]:
        if (own := lookup.holders.get(lookup.role)) is not None and own.is_migrated:
            return [own]  # Each role has jobs of its own.
        raise NoReceiptTable(
            f"{quoted(hidden[0].name)}.{NAME} may prove that this step has been done, and the role "
            f"{quoted(lookup.role)} may not read it. Make one table for all roles with {_COMMAND}, and grant "
            f"them {_RIGHTS} on it."
        )
    if personal or _creatable(tx, lookup.shared_path):
        return personal
    return [holder for holder in lookup.holders.values() if holder.is_migrated and holder.is_usable][:1]


def create(tx: Transaction) -> None:
    """Creates the table for a job that needs it. Raises `NoReceiptTable` where a job must not."""
    if not tx.dialect.capabilities.roles:
        _create(tx, NAME)
        return
    lookup = _look_up_under_lock(tx)
    if (schema := _creatable(tx, lookup.shared_path) or _creatable(tx, lookup.path)) is not None:
        _create(tx, schemas.qualified(schema, NAME))
    elif any(_is_published(tx, name) for name in lookup.path):
        raise NoReceiptTable(
            f"this database has no table {NAME}, and a new one would join a publication and stop its "
            f"subscribers. Run {_COMMAND} on each of those, and then on this database."
        )
    else:
        raise NoReceiptTable(
            f"this database has no table {NAME}, and the role {quoted(lookup.role)} may not create it. Run "
            f"{_COMMAND} as a role that may, and grant this one {_RIGHTS} on the table."
        )


def migrate(tx: Transaction) -> bool:
    """Creates one table for all roles, on an administrator's request. Returns False if it existed."""
    if not tx.dialect.capabilities.roles:
        existed = tx.has_table(NAME)
        _create(tx, NAME)
        return not existed
    lookup = _look_up_under_lock(tx)
    if lookup.first_on(lookup.shared_path) is not None:
        return False
    existing = schemas.rights_on(tx, lookup.shared_path)
    _create(tx, schemas.qualified(existing[0].schema, NAME) if existing else NAME)
    return True


def _look_up_under_lock(tx: Transaction) -> Lookup:
    """IF NOT EXISTS alone fails when two transactions create the table at once."""
    tx.query(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})::text")
    return schemas.look_up(tx, NAME)


def _create(tx: Transaction, table: str) -> None:
    tx.execute(f"CREATE TABLE IF NOT EXISTS {table} ({_COLUMNS})")


def _creatable(tx: Transaction, path: list[str]) -> str | None:
    """Returns the first existing schema of `path`, if a job may create the table there."""
    for schema, may_use, may_create in schemas.rights_on(tx, path)[:1]:
        if may_use and may_create and not _is_published(tx, schema):
            return schema
    return None


def _is_published(tx: Transaction, schema: str) -> bool:
    """Whether logical replication would send the rows of a new table, whose definition it never sends."""
    if tx.query("SELECT 1 FROM pg_catalog.pg_publication WHERE puballtables"):
        return True
    by_schema = (
        "SELECT 1 FROM pg_catalog.pg_publication_namespace JOIN pg_catalog.pg_namespace n "
        "ON n.oid = pnnspid WHERE nspname::text = ?"
    )
    has_catalogue = tx.value("SELECT to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL")
    return bool(has_catalogue and tx.query(by_schema, schema))
