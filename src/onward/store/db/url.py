"""Database URLs: reading them, and showing them without their password."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from onward.model.errors import ConfigurationError

DEFAULT_URL = "sqlite:///onward.db"
_FORMS = "Use sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/database."
_POSTGRES_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}
_HOST = re.compile(r"(\[[\w:.%]+\]|([\w.~-]|%[2-7][0-9a-fA-F])*)(:[0-9]{0,5})?")


@dataclass(frozen=True, slots=True)
class DatabaseUrl:
    dialect: str
    target: str = field(repr=False)  # a file's absolute path, or a URL for libpq
    url: str = field(repr=False)  # reads back as this same location from any folder
    notify: bool = True
    prepare: bool = True

    def __str__(self) -> str:
        if self.dialect == "sqlite":
            return f"sqlite:///{self.target}"
        scheme, _, rest = self.target.partition("://")
        credentials, at, address = rest.partition("?")[0].rpartition("@")
        user, colon, _ = credentials.partition(":")
        return f"{scheme}://{user}{colon and ':***'}{at}{address}"

    def masked(self, text: str) -> str:
        """`text`, from a driver, without this location's passwords."""
        found = re.findall(r"://[^:@/]*:([^@/]+)@|password=([^&]+)", self.target)
        for password in filter(None, (part for pair in found for part in pair)):
            for form in (password, unquote(password)):
                text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", text)
        return text

    @property
    def side_folder(self) -> str:
        """Holds a SQLite file's write lock and its workers' wake-up pipes."""
        return f"{self.target}-onward"


def parse_url(url: str | None) -> DatabaseUrl:
    if url is None:
        url = os.environ.get("ONWARD_URL", "").strip() or DEFAULT_URL
    if not isinstance(url, str):
        raise TypeError(f"the database URL must be a string, not {type(url).__name__}. {_FORMS}")
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if separator and scheme == "sqlite":
        return _sqlite(rest)
    if separator and scheme in _POSTGRES_SCHEMES:
        return _postgres(rest)
    # The rest of a URL that cannot be read may hold a password anywhere, so only its scheme is shown.
    named = (
        f"the scheme {scheme!r}" if separator and re.fullmatch(r"[\w+]{1,30}", scheme) else "no known scheme"
    )
    raise ConfigurationError(f"the database URL has {named}. {_FORMS}")


def _sqlite(rest: str) -> DatabaseUrl:
    if not rest.startswith("/") or rest.endswith("/"):
        raise ConfigurationError(f"a SQLite URL needs three slashes and then a file's path. {_FORMS}")
    if rest[1:].startswith(":memory:") or "?" in rest or "\0" in rest:
        raise ConfigurationError(
            "a SQLite URL must name a file and take no options, as workers share it from other processes. "
            "For tests, use onward.testing.Sandbox."
        )
    path = os.path.realpath(os.path.expanduser(rest[1:]))
    return DatabaseUrl("sqlite", path, f"sqlite:///{path}")


def _postgres(rest: str) -> DatabaseUrl:
    """Escapes each part afresh, so that libpq splits the URL as we do and has no part of it to quote."""
    address, _, query = rest.partition("?")
    authority, slash, database = address.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    # An @ further on means that a / or ? in the password may have cut the URL short.
    later = re.sub(r"(^|&)(user|password)=[^&]*", "", query) if slash else query
    if "@" in database + later or not all(map(_HOST.fullmatch, hosts.split(","))):
        raise ConfigurationError(
            "the PostgreSQL URL cannot be read. It needs a host's name and a numeric port, as in "
            "user:password@host:5432/database. In a password, write / as %2F and ? as %3F; "
            "after the host, write @ as %40."
        )
    login = ":".join(map(_escaped, credentials.split(":", 1)))
    base = f"postgresql://{login}{at}{hosts}{slash}{_escaped(database)}"
    options = _options(query)
    theirs = {name: value for name, value in options.items() if name not in ("notify", "prepare")}
    switches = {name: _switch(name, value) for name, value in options.items() if name not in theirs}
    return DatabaseUrl("postgres", _with_options(base, theirs), _with_options(base, options), **switches)


def _options(query: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigurationError(
            "each option in a PostgreSQL URL must be name=value. In a password, write & as %26."
        )
    return {_escaped(name.strip().lower()): _escaped(value) for name, _, value in pairs}


def _with_options(base: str, options: dict[str, str]) -> str:
    return f"{base}?{'&'.join(map('='.join, options.items()))}" if options else base


def _switch(name: str, value: str) -> bool:
    if value.lower() not in _SWITCHES:
        raise ConfigurationError(f"the URL option {name} must be on or off")
    return _SWITCHES[value.lower()]


def _escaped(part: str) -> str:
    with suppress(UnicodeError):
        if "\0" not in (text := unquote(part, errors="strict")):
            return quote(text, safe="")
    raise ConfigurationError(
        "the PostgreSQL URL holds a NUL, or something that is not UTF-8. In a password, write % as %25."
    )
