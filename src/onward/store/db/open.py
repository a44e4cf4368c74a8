"""Chooses the dialect for a location, importing only its driver."""

from onward.model.errors import ConfigurationError
from onward.store.db.database import Database
from onward.store.db.url import DatabaseUrl

DEFAULT_TIMEOUT = 60.0


def open_database(
    location: DatabaseUrl, *, migrate: bool = True, patience: float = DEFAULT_TIMEOUT
) -> Database:
    """Nothing connects until the database is first used."""
    if location.dialect == "sqlite":
        from onward.store.db.sqlite.database import SQLiteDatabase

        return SQLiteDatabase(location, migrate, patience)
    try:
        from onward.store.db.postgres.database import PostgresDatabase
    except ImportError as error:
        raise ConfigurationError(
            f"PostgreSQL needs psycopg, which did not load ({error}). Install Onward with its postgres extra."
        ) from None
    return PostgresDatabase(location, migrate, patience)
