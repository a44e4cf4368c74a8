"""Opens a connection to PostgreSQL, and says without the password why it could not."""

import os
import re
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo, timeout_from_conninfo

from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError
from onward.store.db.postgres import hosts, refusals
from onward.store.db.postgres.failover_watch import FailoverWatch, WatchedConnection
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
_ONLY_PRIMARY = ("read-write", "primary")  # the values of target_session_attrs that refuse a standby
_STANDBY_REFUSAL = "session is read-only|server is in hot standby mode"  # in libpq's words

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
        driver = _open(location, settings)
    except UnicodeError:
        raise ConfigurationError(f"cannot connect to {location}: that is not a host's name") from None
    except psycopg.Error as error:
        raise _connection_error(location, [error], settings) from None
    except hosts.NoPrimary as error:
        raise _connection_error(location, error.failures, settings) from None
    if unsupported := _unsupported_reason(driver.info):
        driver.close()
        raise ConfigurationError(f"{location} cannot be used: {unsupported}")
    return driver


def _open(location: DatabaseUrl, settings: dict[str, Any]) -> psycopg.Connection[Any]:
    """Connects to the URL's host or, if it has several, to the one that accepts writes."""
    has_several = "," in _setting(settings, "host") + _setting(settings, "hostaddr")
    # libpq's own default is the first host that answers, even if that is a standby.
    wanted = _setting(settings, "target_session_attrs") or "read-write"
    if not (has_several and wanted in _ONLY_PRIMARY):
        return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
    all_hosts = conninfo_attempts(settings | {"target_session_attrs": wanted})
    pgconn, address = hosts.connect_to_primary(all_hosts, timeout_from_conninfo(settings), _names_a_mistake)
    driver = WatchedConnection(pgconn)
    driver.watch = FailoverWatch(location, all_hosts, address)
    driver.autocommit, driver.prepare_threshold = True, None
    return driver


def _setting(settings: dict[str, Any], name: str) -> str:
    """Returns what the URL says, or else the setting's `PG*` variable, or else an empty string."""
    return str(settings.get(name) or os.environ.get(f"PG{name.replace('_', '').upper()}", ""))


def _defaults() -> dict[str, str]:
    """Returns Onward's defaults, each replaced by what a `PG*` variable says."""
    given = {option.keyword.decode(): option.val for option in pq.Conninfo.get_defaults()}
    return {
        name: (given.get(name) or default.encode()).decode() for name, default in _SOCKET_DEFAULTS.items()
    }


def _connection_error(
    location: DatabaseUrl, failures: list[psycopg.Error], settings: dict[str, Any]
) -> OnwardError:
    """Returns the error that gives each host's reason. One mistake is enough to make it permanent."""
    is_permanent = any(map(_names_a_mistake, failures)) or any(
        _has_permanent_code(error, settings) for error in failures
    )
    error_class = ConfigurationError if is_permanent else DatabaseUnavailable
    return error_class(f"cannot connect to {location}: {location.masked('; '.join(map(_reason, failures)))}")


def _reason(error: psycopg.Error) -> str:
    return " ".join(str(error).partition("\nMultiple connection")[0].split())


def _names_a_mistake(error: psycopg.Error) -> bool:
    """Whether the text of a failed connection tells of a mistake in the settings, and not of an outage."""
    return re.search("|".join(_PERMANENT_FAILURES), _reason(error)) is not None


def _has_permanent_code(error: psycopg.Error, settings: dict[str, Any]) -> bool:
    """Whether the server, asked once more, refuses with the code of a mistake in the settings."""
    if (failed := error.pgconn) is None:  # No server was reached.
        return False
    if re.search(_STANDBY_REFUSAL, _reason(error)):  # The login worked, so there is no code to ask for.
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
