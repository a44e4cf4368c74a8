"""The connection that `ctx.transaction` hands to a task."""

import sqlite3

import pytest

from onward import App, Context
from onward.testing import Sandbox


def test_foreign_keys_hold_on_sqlite():
    app = App()

    @app.task
    def orphan(ctx: Context):
        def write(connection):
            assert isinstance(connection, sqlite3.Connection) and type(connection).__module__ == "sqlite3"
            connection.execute("CREATE TABLE parents (id INTEGER PRIMARY KEY)")
            connection.execute("CREATE TABLE children (parent INTEGER REFERENCES parents)")
            with pytest.raises(sqlite3.IntegrityError):
                connection.execute("INSERT INTO children VALUES (1)")
            return "refused"

        return ctx.transaction("write", write)

    with Sandbox(app):
        assert orphan.enqueue().result() == "refused"


def test_what_one_job_sets_does_not_reach_the_next(direct_postgres_url):
    app = App()

    @app.task
    def careless(ctx: Context):
        def look_then_set(connection):
            (found,) = connection.execute("SHOW synchronous_commit").fetchone()
            connection.execute("SET synchronous_commit = remote_write")
            return found

        return ctx.transaction("set", look_then_set)

    with Sandbox(app, direct_postgres_url):
        first, second = careless.enqueue().result(), careless.enqueue().result()
    assert first == second != "remote_write"
