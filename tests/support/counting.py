"""Counts the statements that Onward sends to its database, and the rows and bytes that it reads."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from onward.store.db.postgres import connection as postgres
from onward.store.db.postgres.connection import PostgresConnection
from onward.store.db.postgres.libpq import LibpqClient
from onward.store.db.sqlite.connection import SQLiteConnection
from onward.store.db.transaction import Transaction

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


@dataclass
class Reading:
    """What one transaction has read."""

    rows: int = 0
    bytes: int = 0


@contextmanager
def readings():
    """Yields a list that gains a `Reading` for each transaction that this process begins meanwhile."""
    found, reset = [Reading()], Transaction.reset

    def begin(self, *args):
        found.append(Reading())
        reset(self, *args)

    def counting(method):
        def counted(self, *args):
            rows = method(self, *args)
            found[-1].rows += len(rows)
            found[-1].bytes += sum(len(value) for row in rows for value in row if isinstance(value, str))
            return rows

        return counted

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Transaction, "reset", begin)
        patch.setattr(SQLiteConnection, "query", counting(SQLiteConnection.query))
        patch.setattr(PostgresConnection, "_rows_of", counting(PostgresConnection._rows_of))
        yield found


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
