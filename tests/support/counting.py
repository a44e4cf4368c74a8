"""Counts the statements that Onward sends to its database."""

from contextlib import contextmanager

import pytest

from onward.store.db.postgres import connection as postgres
from onward.store.db.postgres.connection import PostgresConnection
from onward.store.db.postgres.libpq import LibpqClient
from onward.store.db.sqlite.connection import SQLiteConnection

# These begin and end every transaction, whatever it does.
_POSTGRES_CONTROL = {
    postgres._BEGIN,
    postgres._START_SHARING,
    postgres._START_ADDING,
    "COMMIT",
    "DISCARD PLANS",
}


@contextmanager
def statements(app):
    """Yields a list that gains the text of each statement that is run meanwhile."""
    executed = []

    def recording(method):
        def recorded(self, sql, *params):
            if sql not in _POSTGRES_CONTROL:
                executed.append(sql)
            return method(self, sql, *params)

        return recorded

    connection = SQLiteConnection if app.location.dialect == "sqlite" else PostgresConnection
    with pytest.MonkeyPatch.context() as patch:
        for name in ("query", "execute") if connection is SQLiteConnection else ("_hold_back",):
            patch.setattr(connection, name, recording(getattr(connection, name)))
        yield executed


@contextmanager
def round_trips():
    """Yields a list that gains an item each time that this process waits for PostgreSQL's answer."""
    trips = []

    def recording(method):
        def recorded(self, commands):
            trips.append(commands)
            return method(self, commands)

        return recorded

    with pytest.MonkeyPatch.context() as patch:
        for name in ("run", "run_script"):
            patch.setattr(LibpqClient, name, recording(getattr(LibpqClient, name)))
        yield trips
