"""Reads the ONWARD setting, and makes a URL for the project's database from Django's settings."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string

from onward.model.errors import ConfigurationError
from onward.model.names import suggestion

_KEYS = ("DATABASE", "URL", "NAME", "INCLUDE", "KEEP", "MIGRATE", "DEFAULTS", "PROPAGATE", "ASYNC_THREADS")
_LIBPQ_NAMES = {"USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}


def options() -> Mapping[str, Any]:
    """Returns the ONWARD setting, or raises `ConfigurationError` if it is malformed."""
    try:
        given = getattr(settings, "ONWARD", {})
    except ImproperlyConfigured:
        raise ConfigurationError(
            "Django's settings are not loaded. Use `manage.py onward ...`, or set DJANGO_SETTINGS_MODULE."
        ) from None
    if not isinstance(given, Mapping):
        raise ConfigurationError(f"the ONWARD setting must be a dict, not {type(given).__name__}")
    for key in given.keys() - _KEYS:
        hint = suggestion(str(key).upper(), _KEYS)
        raise ConfigurationError(f"the ONWARD setting has no key {key!r}.{hint} Keys: {', '.join(_KEYS)}")
    return given


def propagated_variables() -> list[Any]:
    """Returns the context variables of ONWARD["PROPAGATE"], which may be given by their dotted paths."""
    given = options().get("PROPAGATE", ())
    try:
        return [
            import_string(variable) if isinstance(variable, str) else variable
            for variable in ([given] if isinstance(given, str | ContextVar) else given)
        ]
    except ImportError as error:
        raise ConfigurationError(f"ONWARD['PROPAGATE'] names what cannot be imported: {error}") from error


def async_threads() -> int:
    """Returns how many threads a runner may have for the sync calls of async jobs."""
    count = options().get("ASYNC_THREADS", 10)
    if type(count) is not int or count < 1:
        raise ConfigurationError(f"ONWARD['ASYNC_THREADS'] must be a whole number from 1 up, not {count!r}")
    return count


def alias() -> str:
    """Returns the key in DATABASES of the database that holds the jobs."""
    chosen: str = options().get("DATABASE", DEFAULT_DB_ALIAS)
    if chosen not in connections:
        raise ConfigurationError(
            f"ONWARD['DATABASE'] is {chosen!r}, which DATABASES lacks.{suggestion(chosen, list(connections))}"
        )
    return chosen


def url() -> str | None:
    """Returns the URL of the database that holds the jobs, or None for SQLite in memory.

    It is not cached, as Django's test runner changes the database's name.
    """
    if (given := options().get("URL")) is not None:
        return str(given)
    connection: Any = connections[alias()]
    if connection.vendor == "sqlite":
        return None if connection.is_in_memory_db() else _sqlite_url(connection.settings_dict["NAME"])
    if connection.vendor == "postgresql":
        return _postgres_url(connection.settings_dict)
    raise ConfigurationError(
        f"the database {connection.alias!r} is {connection.display_name}, and Onward needs SQLite or "
        "PostgreSQL. Name another with ONWARD['DATABASE'] or ONWARD['URL']."
    )


def _sqlite_url(name: Any) -> str:
    """Returns the URL for a SQLite database's NAME, which is a path or a `file:` URI."""
    path = os.fspath(name)
    if path.startswith("file:"):
        path = path.removeprefix("file:").partition("?")[0]
    return f"sqlite:///{path}"


@cache
def _libpq_options() -> set[str]:
    """Returns the options that libpq accepts. A database's OPTIONS also hold Django's and the driver's."""
    try:
        from psycopg.pq import Conninfo
    except ImportError:
        raise ConfigurationError("Onward needs psycopg 3. Install it with its postgres extra.") from None
    return {option.keyword.decode() for option in Conninfo.get_defaults()}


def _postgres_url(database: Mapping[str, Any]) -> str:
    """Returns the URL for a PostgreSQL entry of DATABASES."""
    query = {name: value for name, value in database["OPTIONS"].items() if name in _libpq_options()}
    query |= {name: database[key] for key, name in _LIBPQ_NAMES.items() if database[key]}
    if role := database["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        query["options"] = f"{query.get('options', '')} -c role={escaped}".strip()
    address = ""
    host = str(query.get("host", ""))
    # A list of hosts or a socket's folder cannot be the URL's address, so it stays in the query.
    if "host" in query and "," not in host and "/" not in host:
        host = f"[{query.pop('host')}]" if ":" in host else query.pop("host")
        address = f"{host}:{query.pop('port')}" if "port" in query else host
    path = quote(database["NAME"] or "", safe="")
    return f"postgresql://{address}/{path}?{urlencode(query, quote_via=quote)}".removesuffix("?")
