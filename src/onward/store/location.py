"""Database URLs: reading them, and showing them without their password."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from onward.model.errors import ConfigurationError

DEFAULT_URL = "sqlite:///onward.db"
_FORMS = "Use sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/database."
_POSTGRES_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


@dataclass(frozen=True, slots=True)
class Location:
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
        found = re.findall(r"://[^:@/]*:([^@]+)@|password=([^&]+)", self.target)
        for password in filter(None, (part for pair in found for part in pair)):
            for form in (password, unquote(password)):
                text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", text)
        return text

    @property
    def side_folder(self) -> str:
        """Holds a SQLite file's write lock and its workers' wake-up pipes."""
        return f"{self.target}-onward"


def locate(url: str | None) -> Location:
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


def _sqlite(rest: str) -> Location:
    if not rest.startswith("/") or rest == "/":
        raise ConfigurationError(f"a SQLite URL needs three slashes and then a file's path. {_FORMS}")
    if rest[1:].startswith(":memory:") or "?" in rest or "\0" in rest:
        raise ConfigurationError(
            "a SQLite URL must name a file and take no options, as workers share it from other processes. "
            "For tests, use onward.testing.Sandbox."
        )
    path = os.path.realpath(os.path.expanduser(rest[1:]))
    return Location("sqlite", path, f"sqlite:///{path}")


def _postgres(rest: str) -> Location:
    address, _, query = rest.partition("?")
    authority, _, database = address.partition("/")
    stray = any("@" in pair.partition("=")[0] for pair in query.split("&"))
    port = re.search(r":([^:,\]]*)$", authority.rpartition("@")[2])
    if authority.count("@") > 1 or "@" in database or stray or (port and not re.fullmatch(r"\d*", port[1])):
        raise ConfigurationError(
            "the PostgreSQL URL cannot be read. Its port must be a number, and @, / or ? in a password "
            "must be written %40, %2F or %3F."
        )
    switches, kept = {}, []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name.lower() not in ("notify", "prepare"):
            kept.append(pair)
        elif value.lower() in _SWITCHES:
            switches[name.lower()] = _SWITCHES[value.lower()]
        else:
            raise ConfigurationError(f"the URL option {name} must be on or off")
    target = f"postgresql://{address}{'?' if kept else ''}{'&'.join(kept)}"
    return Location("postgres", target, f"postgresql://{rest}", **switches)
