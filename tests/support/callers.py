"""Each kind of connection that a user's code may enqueue on, wrapped in one blocking interface."""

import asyncio
import contextlib
import inspect
import sqlite3
import sys

import asyncpg
import psycopg
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tests.support.django_sites import django_database


class Caller:
    """A user's connection. Its transaction begins as in its library, which for most is at the first
    statement.
    """

    is_async = False

    def __init__(self, url, cleanup):
        self.url, self.cleanup = url, cleanup
        self.runner = cleanup.enter_context(asyncio.Runner()) if self.is_async else None
        self.connection = self.wait(self.connect())
        cleanup.callback(lambda: self.wait(self.connection.close()))

    def wait(self, value):
        """Returns the value, after awaiting it if it is awaitable."""

        async def awaited():
            return await value

        return self.runner.run(awaited()) if self.is_async and inspect.isawaitable(value) else value

    def enqueue(self, target, *args, **kwargs):
        """Enqueues one job, with `aenqueue` if the connection is async."""
        return self.wait((target.aenqueue if self.is_async else target.enqueue)(*args, **kwargs))

    def enqueue_many(self, app, calls):
        """Enqueues calls in this connection's transaction."""
        many = app.aenqueue_many if self.is_async else app.enqueue_many
        return self.wait(many(calls, connection=self.connection))

    def begin(self):
        """Begins a transaction, if the library does not do so by itself."""

    def execute(self, sql):
        """Runs one statement."""
        self.wait(self.connection.execute(sql))

    def commit(self):
        """Commits the transaction."""
        self.wait(self.connection.commit())

    def rollback(self):
        """Rolls the transaction back."""
        self.wait(self.connection.rollback())

    @contextlib.contextmanager
    def rolled_back_savepoint(self):
        """Runs the block in a savepoint, and then rolls back to it."""
        self.execute("SAVEPOINT mine")
        yield
        self.execute("ROLLBACK TO SAVEPOINT mine")


def path_of(url):
    """Returns the file's path in a SQLite URL."""
    return url.removeprefix("sqlite:///")


class SQLite(Caller):
    """A sqlite3 connection, with unusual row and text factories that Onward must cope with."""

    def connect(self):
        connection = sqlite3.connect(path_of(self.url))
        connection.row_factory, connection.text_factory = lambda *_: {}, bytes
        return connection


class SQLiteAwaited(SQLite):
    """A sqlite3 connection that is used from async code."""

    is_async = True


class SQLiteExplicit(Caller):
    """A sqlite3 connection in autocommit mode, whose transactions are written in SQL."""

    def connect(self):
        mode = {"autocommit": True} if sys.version_info >= (3, 12) else {"isolation_level": None}
        return sqlite3.connect(path_of(self.url), **mode)

    def begin(self):
        self.execute("BEGIN")

    def commit(self):
        self.execute("COMMIT")

    def rollback(self):
        self.execute("ROLLBACK")


class Psycopg(Caller):
    """A psycopg connection, with unusual row and cursor factories that Onward must cope with."""

    def connect(self):
        unusual = {"row_factory": psycopg.rows.dict_row, "cursor_factory": psycopg.RawCursor}
        return psycopg.connect(self.url, prepare_threshold=None, **unusual)


class AsyncPsycopg(Caller):
    """An async psycopg connection."""

    is_async = True

    def connect(self):
        return psycopg.AsyncConnection.connect(self.url, prepare_threshold=None)


class Asyncpg(SQLiteExplicit):
    """An asyncpg connection with an unusual JSON codec, whose transactions are written in SQL."""

    is_async = True

    async def connect(self):
        connection = await asyncpg.connect(self.url, statement_cache_size=0)
        await connection.set_type_codec("json", encoder=repr, decoder=repr, schema="pg_catalog")
        return connection


def engine_url(url, drivers=("pysqlite", "psycopg")):
    """Returns the URL for SQLAlchemy. `drivers` names the driver for SQLite, then the one for PostgreSQL."""
    scheme, _, rest = url.partition("://")
    driver = drivers[0] if scheme == "sqlite" else drivers[1]
    return f"{scheme}+{driver}://{rest}"


class AlchemyConnection(Caller):
    """A SQLAlchemy `Connection`."""

    def engine(self):
        unprepared = {} if self.url.startswith("sqlite") else {"prepare_threshold": None}
        engine = sqlalchemy.create_engine(engine_url(self.url), connect_args=unprepared)
        self.cleanup.callback(engine.dispose)
        return engine

    def connect(self):
        return self.engine().connect()

    def execute(self, sql):
        super().execute(sqlalchemy.text(sql))

    @contextlib.contextmanager
    def rolled_back_savepoint(self):
        nested = self.wait(self.connection.begin_nested())
        yield
        self.wait(nested.rollback())


class AlchemySession(AlchemyConnection):
    """A SQLAlchemy `Session`."""

    def connect(self):
        return Session(self.engine())


class AsyncAlchemyConnection(AlchemyConnection):
    """A SQLAlchemy `AsyncConnection`, on aiosqlite or asyncpg."""

    is_async = True
    drivers = ("aiosqlite", "asyncpg")

    def engine(self):
        engine = create_async_engine(engine_url(self.url, self.drivers))
        self.cleanup.callback(lambda: self.wait(engine.dispose()))
        return engine


class AsyncAlchemySession(AsyncAlchemyConnection):
    """A SQLAlchemy `AsyncSession`, on aiosqlite or asyncpg."""

    def connect(self):
        return AsyncSession(self.engine())


class AsyncAlchemyOnPsycopg(AsyncAlchemySession):
    """A SQLAlchemy `AsyncSession` on psycopg."""

    drivers = ("aiosqlite", "psycopg")


class Django(Caller):
    """Django's default connection, whose transactions are `atomic` blocks."""

    def connect(self):
        import django
        from django.conf import settings
        from django.db import ConnectionHandler, connections

        if not settings.configured:
            settings.configure()
            django.setup()
        connections["default"] = ConnectionHandler({"default": django_database(self.url)})["default"]
        return connections["default"]

    def begin(self):
        from django.db import transaction

        self.block = transaction.atomic()
        self.block.__enter__()

    def execute(self, sql):
        self.connection.cursor().execute(sql)

    def commit(self):
        self.block.__exit__(None, None, None)

    def rollback(self):
        self.connection.set_rollback(True)
        self.commit()

    @contextlib.contextmanager
    def rolled_back_savepoint(self):
        outer = self.block
        self.begin()
        yield
        self.rollback()
        self.block = outer


_ON_BOTH_DATABASES = [
    AlchemyConnection,
    AlchemySession,
    AsyncAlchemyConnection,
    AsyncAlchemySession,
    Django,
]
KINDS = {
    "sqlite": [SQLite, SQLiteAwaited, SQLiteExplicit, *_ON_BOTH_DATABASES],
    "postgres": [
        Psycopg,
        AsyncPsycopg,
        Asyncpg,
        AsyncAlchemyOnPsycopg,
        *_ON_BOTH_DATABASES,
    ],
}
