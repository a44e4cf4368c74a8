"""Opens a connection to PostgreSQL, and says without the password why it could not."""

import re
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from onward.model.errors import ConfigurationError, DatabaseUnavailable
from onward.store.db.postgres import refusals
from onward.store.db.url import DatabaseUrl

MIN_VERSION = 12
_ENCODINGS = ("UTF8", "SQL_ASCII")  # SQL_ASCII stores UTF-8 bytes unchanged.

_SOCKET_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    "application_name": "onward",
}

REFUSAL_TIMEOUT = 5.0

# The SQLSTATE classes of a refusal that will be repeated: a wrong login, database, right or setting.
_PERMANENT_CODES = ("28", "3D", "42", "22")
# The same in English. libpq itself and PgBouncer give no telling code, and it spares a second login.
_PERMANENT_FAILURES = (
    "authentication failed",
    "does not exist",
    "no password supplied",
    "no pg_hba.conf entry",
    "permission denied for database",
    "not permitted to log in",
    "does not support SSL",
    "unrecognized configuration parameter",
    "unsupported startup parameter",
    r"invalid (\w+ value|value for|port number|command-line)",
    "bad value",
)


def connect(location: DatabaseUrl) -> psycopg.Connection[Any]:
    """Opens a psycopg connection in autocommit mode, to a server that Onward supports.

    Raises `DatabaseUnavailable` if trying again may help, and `ConfigurationError` if not.
    """
    settings: dict[str, Any] = {**_defaults(), **_url_settings(location), "client_encoding": "utf8"}
    try:
        driver = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
    except UnicodeError:
        raise ConfigurationError(f"cannot connect to {location}: that is not a host's name") from None
    except psycopg.Error as error:
        reason = " ".join(str(error).partition("\nMultiple connection")[0].split())
        error_class = ConfigurationError if _is_permanent(error, reason, settings) else DatabaseUnavailable
        raise error_class(f"cannot connect to {location}: {location.masked(reason)}") from None
    if unsupported := _unsupported_reason(driver.info):
        driver.close()
        raise ConfigurationError(f"{location} cannot be used: {unsupported}")
    return driver


def _defaults() -> dict[str, str]:
    """Returns Onward's defaults, each replaced by what a `PG*` variable says."""
    given = {option.keyword.decode(): option.val for option in pq.Conninfo.get_defaults()}
    return {
        name: (given.get(name) or default.encode()).decode() for name, default in _SOCKET_DEFAULTS.items()
    }


def _is_permanent(error: psycopg.Error, reason: str, settings: dict[str, Any]) -> bool:
    """Whether a connection failed because of a mistake in the settings, and not because of an outage."""
    if re.search("|".join(_PERMANENT_FAILURES), reason):
        return True
    if (failed := error.pgconn) is None:  # No server was reached.
        return False
    server = {
        "host": failed.host.decode(),
        "hostaddr": failed.hostaddr.decode(),
        "port": failed.port.decode(),
    }
    code = refusals.sqlstate(make_conninfo(**settings | server), REFUSAL_TIMEOUT)
    return failed.needs_password or (code or "").startswith(_PERMANENT_CODES)


def _url_settings(location: DatabaseUrl) -> dict[str, Any]:
    try:
        return conninfo_to_dict(location.target)
    except psycopg.Error as error:
        # libpq quotes what it could not read, which may be the rest of a password.
        safe_to_quote = "query parameter" in str(error) and "password=" not in location.target
        reason = (
            str(error).strip() if safe_to_quote else "an option is unknown. In a password, write & as %26."
        )
        raise ConfigurationError(f"the PostgreSQL URL cannot be read: {reason}") from None


def _unsupported_reason(server: psycopg.ConnectionInfo) -> str | None:
    if server.server_version < MIN_VERSION * 10_000:
        return f"Onward needs PostgreSQL {MIN_VERSION} or later"
    if (encoding := server.parameter_status("server_encoding")) not in _ENCODINGS:
        return (
            f"its encoding, {encoding}, cannot hold every name and reason that a job may record. "
            "Use a database made with ENCODING 'UTF8'."
        )
    return None
