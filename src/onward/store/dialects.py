"""Chooses the dialect for a location, importing only its driver."""

from onward.model.errors import ConfigurationError
from onward.store.database import Database
from onward.store.location import Location

PATIENCE = 60.0


def open_database(location: Location, *, migrate: bool = True, patience: float = PATIENCE) -> Database:
    """Nothing connects until the database is first used."""
    if location.dialect == "sqlite":
        from onward.store.sqlite.database import SQLiteDatabase

        return SQLiteDatabase(location, migrate, patience)
    try:
        from onward.store.postgres.database import PostgresDatabase
    except ImportError as error:
        raise ConfigurationError(
            f"PostgreSQL needs psycopg, which did not load ({error}). Install Onward with its postgres extra."
        ) from None
    return PostgresDatabase(location, migrate, patience)
