"""Seals a SQLite file whose jobs have been copied elsewhere, so that it refuses every write.

Triggers do the refusing. They are part of the file, so they also bind connections that are already open,
callers' own connections and older versions of Onward.
"""

from typing import NamedTuple

from onward.model.errors import ConfigurationError
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl

TRIGGER_PREFIX = "onward_sealed_"

_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'onward_*' "
    "AND name <> 'onward_receipts' ORDER BY name"  # Receipts belong with the user's own tables.
)
_TRIGGERS = f"SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB '{TRIGGER_PREFIX}*'"


class Seal(NamedTuple):
    """The row of `onward_copies` that says why a file is sealed."""

    # Identifies the copy. This row is copied too, so the destination has it only if the copy committed.
    id: str
    destination: str  # The destination's URL, without a password.
    destination_id: str  # Identifies that database, however its URL is spelled.
    finished: bool


def tables(tx: Transaction) -> list[str]:
    """The names of all tables that hold Onward's data in a SQLite file."""
    return tx.column(_TABLES)


def current(tx: Transaction) -> Seal | None:
    """The seal of this database, if it has one."""
    if not tx.dialect.capabilities.local_file or not tx.has_table("onward_copies"):
        return None
    rows = tx.query("SELECT id, destination, destination_id, finished FROM onward_copies")
    if not rows:
        return None
    copy_id, destination, destination_id, finished = rows[0]
    return Seal(copy_id, destination, destination_id, bool(finished))


def seal(tx: Transaction, location: DatabaseUrl, new: Seal) -> None:
    """Seals the file, replacing any earlier seal."""
    unseal(tx)
    tx.insert("onward_copies", ", ".join(Seal._fields), [new])
    message = refusal_message(new, location).replace("'", "''")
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
    """Raises `ConfigurationError` if the file is sealed.

    It is for a caller's own connection, where a write would raise the driver's error instead of Onward's.
    """
    if (found := current(tx)) is not None:
        raise ConfigurationError(refusal_message(found, location))


def is_refusal(message: str) -> bool:
    """Whether a trigger's error message came from `refusal_message`."""
    return " takes no writes, because `onward copy` " in message


def refusal_message(seal: Seal, location: DatabaseUrl) -> str:
    """The message with which a sealed file refuses a write."""
    return f"{describe_cause(seal, location)}. {describe_fix(seal, location)}"


def describe_cause(seal: Seal, location: DatabaseUrl) -> str:
    """Returns a sentence that says why the file is sealed, and where its data went."""
    verb = "moved" if seal.finished else "began to move"
    return f"{location} takes no writes, because `onward copy` {verb} its jobs to {seal.destination}"


def describe_fix(seal: Seal, location: DatabaseUrl) -> str:
    """Returns advice on how to go on with the copy, and how to go back to this file."""
    import shlex

    forward = "Use that database." if seal.finished else "If the copy was cut off, run it again to finish."
    return f"{forward} To go back to this file, run `onward reopen --url {shlex.quote(str(location))}`."
