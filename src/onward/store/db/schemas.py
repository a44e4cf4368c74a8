"""Finds the PostgreSQL schema that holds a table, so that all roles come to the same one.

Leaving it to the search path is not enough. The server silently skips a schema that the role may not use, and
reads `$user` differently for each role.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from onward.model.errors import ConfigurationError
from onward.store.db.role_and_path import COLUMNS, RoleAndPath
from onward.store.db.transaction import Transaction

_OWN_SCHEMA = "$user"

_HOLDERS = f"""
SELECT n.nspname::text, has_schema_privilege(n.oid, 'USAGE'),
    has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
        AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE'),
    EXISTS (SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = n.nspname),
    EXISTS (SELECT 1 FROM pg_catalog.pg_class WHERE relname = 'onward_schema' AND relnamespace = n.oid),
    {COLUMNS}
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = ?::text::name AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, {COLUMNS}
"""


class Holder(NamedTuple):
    """A schema that has a table of the name that was looked for."""

    name: str
    may_use_schema: bool
    may_use_table: bool  # The role may select, insert, update and delete.
    is_personal: bool  # It has the name of a role, for which `$user` leads to it.
    is_migrated: bool  # It holds Onward's own tables.

    @property
    def is_usable(self) -> bool:
        """Whether the role has all the rights that Onward needs on the table."""
        return self.may_use_schema and self.may_use_table


class Lookup(NamedTuple):
    """Every schema that has a certain table, and the role and search path of the connection."""

    holders: dict[str, Holder]
    settings: RoleAndPath
    search_path: list[str]  # As it is written, with `$user` and with schemas that do not exist.

    @property
    def role(self) -> str:
        """The role whose rights count."""
        return self.settings.role

    @property
    def depends_on_role(self) -> bool:
        """Whether the search path leads each role to a schema of its own."""
        return _OWN_SCHEMA in self.search_path

    @property
    def path(self) -> list[str]:
        """The search path as it applies to this role."""
        return [self.role if name == _OWN_SCHEMA else name for name in self.search_path]

    @property
    def shared_path(self) -> list[str]:
        """The part of the search path that is the same for every role."""
        return [name for name in self.search_path if name != _OWN_SCHEMA]

    @property
    def personal_holders(self) -> list[Holder]:
        """The holders to which this search path leads one role or another."""
        return [holder for holder in self.holders.values() if holder.is_personal and self.depends_on_role]

    def first_on(self, path: list[str]) -> Holder | None:
        """Returns the first schema of `path` that has the table."""
        return next((self.holders[name] for name in path if name in self.holders), None)


class SchemaRights(NamedTuple):
    """What a role may do with a schema."""

    schema: str
    may_use: bool
    may_create: bool


def look_up(tx: Transaction, table: str) -> Lookup:
    """Finds a table in all schemas, whether or not the role may use them."""
    rows = tx.query(_HOLDERS, table)
    split = len(Holder._fields)
    settings = RoleAndPath(*rows[0][split:])
    holders = sorted(Holder(*row[:split]) for row in rows if row[0] is not None)
    words = re.findall(r'"((?:[^"]|"")*)"|([^,\s]+)', settings.search_path)
    names = [quoted.replace('""', '"') or bare.lower() for quoted, bare in words]
    return Lookup({holder.name: holder for holder in holders}, settings, names)


def rights_on(tx: Transaction, names: list[str]) -> list[SchemaRights]:
    """Returns the role's rights on those of the schemas that exist, in their order."""
    sql = (
        "SELECT nspname::text, has_schema_privilege(oid, 'USAGE'), has_schema_privilege(oid, 'CREATE') "
        "FROM pg_catalog.pg_namespace WHERE nspname::text IN (?names)"
    )
    return sorted(map(SchemaRights._make, tx.query(sql, names)), key=lambda row: names.index(row.schema))


def home(tx: Transaction) -> str | None:
    """Returns the schema of Onward's tables, or None if they have yet to be created.

    Raises `ConfigurationError` where this role would overlook the tables that others use. It would then
    create a second set, whose jobs no worker runs.
    """
    lookup = look_up(tx, "onward_schema")
    if (holder := lookup.first_on(lookup.path)) is not None:
        if not holder.may_use_schema:
            raise _no_usage_error(lookup.role, holder.name)
        return holder.name
    if others := lookup.personal_holders:
        raise ConfigurationError(
            f"Onward's tables are in the schema {quoted(others[0].name)}, which is on the search_path of "
            "that role alone. Name a schema in the URL with ?options=-csearch_path%3DNAME: that one to share "
            "its jobs, or another to keep jobs apart."
        )
    for name, may_use, _ in rights_on(tx, lookup.path)[:1]:
        if not may_use:
            raise _no_usage_error(lookup.role, name)
    return None


def _no_usage_error(role: str, schema: str) -> ConfigurationError:
    return ConfigurationError(
        f"the role {quoted(role)} has no USAGE right on {quoted(schema)}, the schema for Onward's tables. "
        f"Run GRANT USAGE ON SCHEMA {quoted(schema)} TO {quoted(role)}."
    )


@contextmanager
def creating_in(tx: Transaction, schema: str) -> Iterator[None]:
    """Has the block create its tables in `schema`. It must run in a transaction."""
    previous = tx.value("SELECT current_setting('search_path')")
    tx.query("SELECT set_config('search_path', ?, true)", quoted(schema))
    yield
    tx.query("SELECT set_config('search_path', ?, true)", previous)


def quoted(name: str) -> str:
    """Returns the name of a schema or role as it is written in SQL."""
    return '"' + name.replace('"', '""') + '"'


def qualified(schema: str, table: str) -> str:
    """Returns a table's full name for a statement. Signs are escaped, as `?`, `$` and `%` mark parameters."""
    escaped = "".join(c if c.isalnum() or c == "_" or not c.isascii() else f"\\{ord(c):04X}" for c in schema)
    return f'{"U&" if escaped != schema else ""}"{escaped}".{table}'
