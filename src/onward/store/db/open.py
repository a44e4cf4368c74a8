"""Opens the right kind of `Database` for a URL, and imports only that database's driver."""

from typing import assert_never

from onward.model.errors import ConfigurationError
from onward.store.db.database import Database
from onward.store.db.dialect import Dialect
from onward.store.db.url import DatabaseUrl

DEFAULT_TIMEOUT = 60.0


def open_database(
    location: DatabaseUrl, *, migrate: bool = True, timeout: float = DEFAULT_TIMEOUT
) -> Database:
    """Returns the database at `location`. Nothing connects until it is first used.

    With `migrate`, connecting creates or upgrades the tables. A wait for a lock or a reply times out after
    the given number of seconds.
    """
    return _database_class(location.dialect)(location, migrate, timeout)


def _database_class(dialect: Dialect) -> type[Database]:
    match dialect:
        case Dialect.SQLITE:
            from onward.store.db.sqlite.database import SQLiteDatabase

            return SQLiteDatabase
        case Dialect.POSTGRES:
            try:
                from onward.store.db.postgres.database import PostgresDatabase
            except ImportError as error:
                raise ConfigurationError(
                    f"PostgreSQL needs psycopg, which did not load ({error}). "
                    "Install Onward with its postgres extra."
                ) from None
            return PostgresDatabase
        case _:
            assert_never(dialect)
