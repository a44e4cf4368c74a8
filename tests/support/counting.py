"""Counts the statements that Onward sends to its database."""

from contextlib import contextmanager

import pytest

from onward.store.db.postgres.connection import PostgresConnection
from onward.store.db.sqlite.connection import SQLiteConnection


@contextmanager
def statements(app):
    """Yields a list that gains the text of each statement that is run meanwhile."""
    executed = []

    def recording(method):
        def recorded(self, sql, *params):
            executed.append(sql)
            return method(self, sql, *params)

        return recorded

    connection = SQLiteConnection if app.location.dialect == "sqlite" else PostgresConnection
    with pytest.MonkeyPatch.context() as patch:
        for name in ("query", "execute"):
            patch.setattr(connection, name, recording(getattr(connection, name)))
        yield executed
