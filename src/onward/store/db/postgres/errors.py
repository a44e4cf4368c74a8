"""Turns PostgreSQL's errors into Onward's own, which say whether trying again can help."""

from psycopg import pq
from psycopg.pq.abc import PGconn, PGresult

from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError
from onward.store.db.connection import Disconnected, LockBusy, missing_tables_error
from onward.store.db.transaction import Conflict
from onward.store.db.url import DatabaseUrl

# These are SQLSTATE codes. A shorter one stands for every code that starts with it.
SERIALIZATION_FAILURE = "40001"
READ_ONLY_TRANSACTION = "25006"
_UNDEFINED_TABLE = "42P01"
_LOCK_TIMEOUT = "55P03"
_CONFLICT_CODES = (SERIALIZATION_FAILURE, "40P01", "23505")  # The others: deadlock and duplicate key.
# The session has ended or is no longer of use, but a new one may work.
_RECONNECT_CODES = ("08", "57P", READ_ONLY_TRANSACTION, "25P03", "26000", "42P05", "0A000")
# The server is short of resources, or a wait timed out.
_TRANSIENT_CODES = ("53", "57014", "58", "55000")
_ADVICE_BY_CODE = {
    "42501": "Grant this role the right, or run `onward migrate` as a role that has it.",
    "3F000": "Create the first schema that the search_path names.",
}


def disconnected_error(location: DatabaseUrl, reason: str) -> Disconnected:
    """Returns the error for a lost connection, with the first line of `reason` and no password."""
    reason = location.masked(reason.strip().partition("\n")[0])
    return Disconnected(f"lost the connection to {location}: {reason}")


def translate_error(result: PGresult | None, pgconn: PGconn, location: DatabaseUrl) -> Exception:
    """Returns the error to raise for a statement that failed, or that got no result at all."""
    if result is None or not (code := (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()):
        return disconnected_error(location, pgconn.error_message.decode(errors="replace"))
    # Use only the primary message. The detail quotes the row, which may hold a job's arguments.
    message = (result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"").decode(errors="replace")
    if code in _CONFLICT_CODES:
        return Conflict(message)
    if code.startswith(_RECONNECT_CODES):
        return disconnected_error(location, message)
    if code == _LOCK_TIMEOUT:
        return LockBusy(f"{location} cannot be used now: {message}")
    if code.startswith(_TRANSIENT_CODES):
        return DatabaseUnavailable(f"{location} cannot be used now: {message}")
    if code in _ADVICE_BY_CODE:
        return ConfigurationError(f"{location} cannot be used: {message}. {_ADVICE_BY_CODE[code]}")
    if code == _UNDEFINED_TABLE:
        return missing_tables_error(location, message)
    return OnwardError(f"{location} refused a statement: {message} (SQLSTATE {code})")
