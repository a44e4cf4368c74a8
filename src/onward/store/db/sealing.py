"""Seals a SQLite file whose jobs have been copied elsewhere, so that it refuses every write.

Triggers do the refusing. They are part of the file, so they also bind connections that are already open,
callers' own connections and older versions of Onward.
"""

import shlex
from typing import NamedTuple

from onward.model.errors import ConfigurationError
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl

TRIGGER_PREFIX = "onward_sealed_"

_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'onward_*' "
    "AND name <> 'onward_receipts' ORDER BY name"  # those belong with the user's own tables
)
_TRIGGERS = f"SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB '{TRIGGER_PREFIX}*'"


class Seal(NamedTuple):
    """The row of `onward_copies` that says why a file is sealed."""

    id: str  # of the copy. The row is copied too, so the destination has it exactly if the copy committed
    destination: str  # its URL, without a password
    destination_id: str  # tells that database from others, however its URL is spelled
    finished: bool


def tables(tx: Transaction) -> list[str]:
    """The names of all tables that hold Onward's data in a SQLite file."""
    return tx.column(_TABLES)


def current(tx: Transaction) -> Seal | None:
    """The seal of this database, if it has one."""
    if tx.dialect != "sqlite" or not tx.has_table("onward_copies"):
        return None
    rows = tx.query("SELECT id, destination, destination_id, finished FROM onward_copies")
    return Seal(*rows[0])._replace(finished=bool(rows[0][3])) if rows else None


def seal(tx: Transaction, location: DatabaseUrl, new: Seal) -> None:
    """Seals the file, replacing any earlier seal."""
    unseal(tx)
    tx.insert("onward_copies", ", ".join(Seal._fields), [new])
    message = refusal(new, location).replace("'", "''")
    for table in tables(tx):
        for event in ("insert", "update", "delete"):
            tx.execute(
                f'CREATE TRIGGER "{TRIGGER_PREFIX}{table}_{event}" BEFORE {event} ON "{table}" '
                f"BEGIN SELECT RAISE(ABORT, '{message}'); END"
            )


def unseal(tx: Transaction) -> Seal | None:
    """Lets the file take writes again, and returns the seal that it had."""
    if (old := current(tx)) is not None:
        for trigger in tx.column(_TRIGGERS):
            tx.execute(f'DROP TRIGGER "{trigger}"')
        tx.execute("DELETE FROM onward_copies")
    return old


def refuse_if_sealed(tx: Transaction, location: DatabaseUrl) -> None:
    """Raises what a write would, for a connection whose errors do not pass through Onward's."""
    if (found := current(tx)) is not None:
        raise ConfigurationError(refusal(found, location))


def is_refusal(message: str) -> bool:
    """Whether a trigger's error message is one of `refusal`'s."""
    return " takes no writes, because `onward copy` " in message


def refusal(seal: Seal, location: DatabaseUrl) -> str:
    """The message with which a sealed file refuses a write."""
    return f"{cause(seal, location)}. {fix(seal, location)}"


def cause(seal: Seal, location: DatabaseUrl) -> str:
    """Says where the data went."""
    verb = "moved" if seal.finished else "began to move"
    return f"{location} takes no writes, because `onward copy` {verb} its jobs to {seal.destination}"


def fix(seal: Seal, location: DatabaseUrl) -> str:
    """Says how to go on, and how to go back."""
    forward = "Use that database." if seal.finished else "If the copy was cut off, run it again to finish."
    return f"{forward} To go back to this file, run `onward reopen --url {shlex.quote(str(location))}`."
