"""Database URLs: reading them, and showing them without their password."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

from onward.model.errors import ConfigurationError
from onward.store.db.dialect import Dialect

DEFAULT_URL = "sqlite:///onward.db"
_URL_EXAMPLES = (
    "Use sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/database."
)
_SQLALCHEMY_SCHEME = "postgresql+psycopg"
_POSTGRES_SCHEMES = ("postgresql", "postgres", _SQLALCHEMY_SCHEME)
_BOOLEANS = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}
_HOST = re.compile(r"(\[[\w:.%]+\]|([\w.~-]|%[2-7][0-9a-fA-F])*)(:[0-9]{0,5})?")


@dataclass(frozen=True, slots=True)
class DatabaseUrl:
    """A parsed database URL. Its `str` and `repr` never show the password."""

    dialect: Dialect
    target: str = field(repr=False)  # What the driver opens: a file's absolute path, or a URL for libpq.
    url: str = field(repr=False)  # Parses back to this same database, from any working directory.
    notify: bool = True  # Whether to wake workers with PostgreSQL's NOTIFY.
    prepare: bool = True  # Whether to use PostgreSQL's prepared statements.

    def __str__(self) -> str:
        if self.dialect.capabilities.local_file:
            return f"{self.dialect}:///{self.target}"
        scheme, _, rest = self.target.partition("://")
        credentials, at, address = rest.partition("?")[0].rpartition("@")
        user, colon, _ = credentials.partition(":")
        return f"{scheme}://{user}{colon and ':***'}{at}{address}"

    def masked(self, text: str) -> str:
        """Returns `text`, such as a driver's error message, with this URL's passwords replaced by ***."""
        from urllib.parse import unquote

        found = re.findall(r"://[^:@/]*:([^@/]+)@|password=([^&]+)", self.target)
        for password in filter(None, (part for pair in found for part in pair)):
            for form in (password, unquote(password)):
                text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", text)
        return text

    @property
    def side_folder(self) -> str:
        """The folder beside a SQLite file that holds its write lock and its workers' wake-up pipes."""
        return f"{self.target}-onward"


def parse_url(url: str | None) -> DatabaseUrl:
    """Parses a database URL. None stands for `ONWARD_URL`, or `DEFAULT_URL` if that is not set."""
    if url is None:
        url = os.environ.get("ONWARD_URL", "").strip() or DEFAULT_URL
    if not isinstance(url, str):
        raise TypeError(f"the database URL must be a string, not {type(url).__name__}. {_URL_EXAMPLES}")
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if separator and scheme == "sqlite":
        return _parse_sqlite(rest)
    if separator and scheme in _POSTGRES_SCHEMES:
        return _parse_postgres(rest, plus_is_space=scheme == _SQLALCHEMY_SCHEME)
    # The rest of a URL that cannot be read may hold a password anywhere, so only its scheme is shown.
    named = (
        f"the scheme {scheme!r}" if separator and re.fullmatch(r"[\w+]{1,30}", scheme) else "no known scheme"
    )
    raise ConfigurationError(f"the database URL has {named}. {_URL_EXAMPLES}")


def _parse_sqlite(rest: str) -> DatabaseUrl:
    if not rest.startswith("/") or rest.endswith("/"):
        raise ConfigurationError(f"a SQLite URL needs three slashes and then a file's path. {_URL_EXAMPLES}")
    if rest[1:].startswith(":memory:") or "?" in rest or "\0" in rest:
        raise ConfigurationError(
            "a SQLite URL must name a file and take no options, as workers share it from other processes. "
            "For tests, use onward.testing.Sandbox."
        )
    path = os.path.realpath(os.path.expanduser(rest[1:]))
    return DatabaseUrl(Dialect.SQLITE, path, f"sqlite:///{path}")


def _parse_postgres(rest: str, plus_is_space: bool) -> DatabaseUrl:
    """Parses what follows `://` in a PostgreSQL URL.

    Each part is escaped afresh, so that libpq splits the URL in the same way, and never quotes a piece of the
    password in an error.
    """
    address, _, query = rest.partition("?")
    authority, slash, database = address.partition("/")
    credentials, at, hosts = authority.rpartition("@")
    # An @ further on means that a / or ? in the password may have cut the URL short.
    after_host = re.sub(r"(^|&)(user|password)=[^&]*", "", query) if slash else query
    if "@" in database + after_host or not all(map(_HOST.fullmatch, hosts.split(","))):
        raise ConfigurationError(
            "the PostgreSQL URL cannot be read. It needs a host's name and a numeric port, as in "
            "user:password@host:5432/database. In a password, write / as %2F and ? as %3F; "
            "after the host, write @ as %40."
        )
    login = ":".join(map(_normalize_escapes, credentials.split(":", 1)))
    base = f"postgresql://{login}{at}{hosts}{slash}{_normalize_escapes(database)}"
    options = _parse_options(query.replace("+", " ") if plus_is_space else query)
    libpq_options = {name: value for name, value in options.items() if name not in ("notify", "prepare")}
    onward_options = {
        name: _parse_boolean(name, value) for name, value in options.items() if name not in libpq_options
    }
    return DatabaseUrl(
        Dialect.POSTGRES, _with_options(base, libpq_options), _with_options(base, options), **onward_options
    )


def _parse_options(query: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigurationError(
            "each option in a PostgreSQL URL must be name=value. In a password, write & as %26."
        )
    options: dict[str, str] = {}
    hosts, ports = [], []
    for written_name, _, value in pairs:
        name = _normalize_escapes(written_name.strip().lower())
        if name == "options":  # For libpq a + is no space, but beside a flag it can mean nothing else.
            value = re.sub(r"(?<=-c)\+|\+(?=-)", " ", value)
        options[name] = _normalize_escapes(value)
        if name == "host":
            hosts.append(options[name])
        elif name == "port":
            ports.append(options[name])
    return options | _merge_hosts(hosts, ports)


def _merge_hosts(hosts: list[str], ports: list[str]) -> dict[str, str]:
    """Turns SQLAlchemy's `host=a:1&host=b:2` into libpq's `host=a,b&port=1,2`. All values are escaped."""
    with_port = [re.fullmatch(r"([\w.-]*)%3A(\d*)", host) for host in hosts]
    if any(with_port):
        if ports:
            raise ConfigurationError("the PostgreSQL URL has both host=name:port and port=. Use one of them.")
        hosts = [found[1] if found else host for found, host in zip(with_port, hosts, strict=True)]
        ports = [found[2] if found else "" for found in with_port]
    return {name: "%2C".join(values) for name, values in (("host", hosts), ("port", ports)) if values}


def _with_options(base: str, options: dict[str, str]) -> str:
    return f"{base}?{'&'.join(map('='.join, options.items()))}" if options else base


def _parse_boolean(name: str, value: str) -> bool:
    if value.lower() not in _BOOLEANS:
        raise ConfigurationError(f"the URL option {name} must be on or off")
    return _BOOLEANS[value.lower()]


def _normalize_escapes(part: str) -> str:
    from urllib.parse import quote, unquote

    with suppress(UnicodeError):
        if "\0" not in (text := unquote(part, errors="strict")):
            return quote(text, safe="")
    raise ConfigurationError(
        "the PostgreSQL URL holds a NUL, or something that is not UTF-8. In a password, write % as %25."
    )
