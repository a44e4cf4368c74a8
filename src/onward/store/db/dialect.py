"""The kinds of database that Onward supports, and what each of them can do.

Code that differs between databases asks for a capability, rather than for a database by name. Code that
picks a whole implementation uses `match` with `assert_never`, so mypy points to it when a dialect is added.
"""

from enum import StrEnum
from typing import NamedTuple


class Capabilities(NamedTuple):
    """The differences between databases that matter outside their own folders."""

    local_file: bool  # It is a file with one writer at a time, and all of its workers are on this machine.
    advisory_locks: bool  # A transaction can lock a number of its choice.
    asynchronous_commit: bool  # A setting can let a commit return before it is on disk.
    writable_ctes: bool  # A WITH clause can write, so several changes fit in one statement.
    roles: bool  # It has roles with rights, and schemas in which a search path finds the tables.
    reliable_notifications: bool  # A notification that is sent in a transaction arrives after its commit.


class Dialect(StrEnum):
    """A kind of database. It compares equal to its name."""

    SQLITE = "sqlite"
    POSTGRES = "postgres"

    @property
    def display_name(self) -> str:
        """The name that messages and pages use."""
        return _DISPLAY_NAMES[self]

    @property
    def capabilities(self) -> Capabilities:
        """What this kind of database can do."""
        return _CAPABILITIES[self]


_DISPLAY_NAMES = {Dialect.SQLITE: "SQLite", Dialect.POSTGRES: "PostgreSQL"}

_CAPABILITIES = {
    Dialect.SQLITE: Capabilities(
        local_file=True,
        advisory_locks=False,
        asynchronous_commit=False,
        writable_ctes=False,
        roles=False,
        reliable_notifications=False,
    ),
    Dialect.POSTGRES: Capabilities(
        local_file=False,
        advisory_locks=True,
        asynchronous_commit=True,
        writable_ctes=True,
        roles=True,
        reliable_notifications=True,
    ),
}
