"""Turns the errors of sqlite3 into Onward's own, which say whether trying again can help."""

import sqlite3

from onward.model.errors import ConfigurationError, DatabaseUnavailable
from onward.store.db import sealing
from onward.store.db.connection import missing_tables_error
from onward.store.db.url import DatabaseUrl

_TRANSIENT_CODES = (
    "SQLITE_BUSY",
    "SQLITE_LOCKED",
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_READONLY",
    "SQLITE_PROTOCOL",
)
_PERMANENT_CODES = ("SQLITE_NOTADB", "SQLITE_CANTOPEN", "SQLITE_CORRUPT", "SQLITE_PERM")


def translate_error(error: sqlite3.Error, location: DatabaseUrl) -> Exception:
    """Returns the error to raise for `error`, which is `error` itself if Onward has none for it."""
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith("SQLITE_BUSY"):
        return DatabaseUnavailable(
            f"{location} stayed locked by another transaction. If it is this program's own, "
            "commit it first, or enqueue inside it with using(connection=...)."
        )
    if code.startswith(_TRANSIENT_CODES):
        return DatabaseUnavailable(f"{location} cannot be used now: {error}")
    if code.startswith(_PERMANENT_CODES):
        return ConfigurationError(f"{location} cannot be used: {error}. Check the URL and the file.")
    if code == "SQLITE_CONSTRAINT_TRIGGER" and sealing.is_refusal(str(error)):
        return ConfigurationError(str(error))
    if str(error).startswith("no such table: onward_"):
        return missing_tables_error(location, str(error))
    return error
