"""One way to run a statement on each kind of blocking connection."""

import sqlite3
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any, NamedTuple

from onward.model.errors import ConfigurationError
from onward.store.db.commit_guard import Authorizer, is_in_postgres_transaction
from onward.store.db.transaction import Row

ASYNC_ONLY = "this connection is async, so await aenqueue or aenqueue_many instead"
_DIALECTS = {"sqlite": "sqlite", "postgresql": "postgres"}
_SQLALCHEMY_DRIVERS = ("pysqlite", "aiosqlite", "psycopg", "psycopg2", "asyncpg")


class Reply(NamedTuple):
    rows: Sequence[Sequence[Any]]
    changed: int


class Adapter(ABC):
    dialect: str
    placeholder: str  # "?", "%s" or "$1"

    @abstractmethod
    def run(self, sql: str, params: Row = ()) -> Reply: ...

    @property
    @abstractmethod
    def driver(self) -> Any:
        """Only to look at: a statement sent past a library may run before that library's BEGIN."""

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        return sum(self.run(sql, row).changed for row in rows)

    def control(self, sql: str) -> None:
        """For a statement that opens or closes something, and so must not be interrupted."""
        self.run(sql)

    def in_transaction(self) -> bool:
        if self.dialect == "sqlite":
            return bool(self.driver.in_transaction)
        return is_in_postgres_transaction(self.driver)

    def encodes_any_text(self) -> bool:
        """False for a psycopg 3 connection whose `client_encoding` is not UTF8."""
        driver = self.driver
        if not is_a(driver, "psycopg", "Connection", "AsyncConnection"):
            return True
        return bool(driver.info.parameter_status("client_encoding") == "UTF8")

    def set_authorizer(self, driver: Any, authorizer: Authorizer | None) -> None:
        """Sets the authorizer of this SQLite connection's `driver`, in a thread that may use it."""
        with suppress(sqlite3.ProgrammingError):  # it was closed
            driver.set_authorizer(authorizer)

    def begins_before_writing(self) -> bool:
        """Whether this is sqlite3's default mode, where only INSERT and its kin open a transaction."""
        return (
            self.dialect == "sqlite"
            and self.driver.isolation_level is not None
            and getattr(self.driver, "autocommit", None) is not True
        )


class _CursorHandle(Adapter):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def driver(self) -> Any:
        return self._connection

    @abstractmethod
    def _cursor(self) -> AbstractContextManager[Any]: ...

    def run(self, sql: str, params: Row = ()) -> Reply:
        with self._cursor() as cursor:
            cursor.execute(sql, *[params] * bool(params))
            return Reply(cursor.fetchall() if cursor.description else [], cursor.rowcount)

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        with self._cursor() as cursor:
            cursor.executemany(sql, rows)
            return int(cursor.rowcount)


class SQLiteAdapter(_CursorHandle):
    dialect, placeholder = "sqlite", "?"

    def _cursor(self) -> AbstractContextManager[Any]:
        cursor = self._connection.cursor()
        cursor.row_factory = None
        return closing(cursor)


class PsycopgAdapter(_CursorHandle):
    dialect, placeholder = "postgres", "%s"

    def _cursor(self) -> AbstractContextManager[Any]:
        import psycopg

        # Not `connection.cursor()`, whose kind of rows and of placeholders the caller may have changed.
        return psycopg.Cursor(self._connection, row_factory=psycopg.rows.tuple_row)


class DjangoAdapter(_CursorHandle):
    placeholder = "%s"

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.dialect = _dialect(connection.vendor)

    @property
    def driver(self) -> Any:
        self._connection.ensure_connection()
        return self._connection.connection

    def _cursor(self) -> AbstractContextManager[Any]:
        return closing(self._connection.cursor())


class SQLAlchemyAdapter(Adapter):
    def __init__(self, connection: Any) -> None:
        self._connection, dialect = connection, connection.dialect
        self.dialect = _dialect(dialect.name)
        if dialect.driver not in _SQLALCHEMY_DRIVERS:
            raise ConfigurationError(
                f"Onward cannot use the driver {dialect.driver}. Use one of {', '.join(_SQLALCHEMY_DRIVERS)}."
            )
        self.placeholder = "?" if self.dialect == "sqlite" else "$1" if dialect.driver == "asyncpg" else "%s"

    @property
    def driver(self) -> Any:
        return self._connection.connection.driver_connection

    def run(self, sql: str, params: Row = ()) -> Reply:
        with _parameters_hidden():
            result = self._connection.exec_driver_sql(sql, [params] if params else None)
            return Reply(result.fetchall(), 0) if result.returns_rows else Reply([], result.rowcount)

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        with _parameters_hidden():
            return int(self._connection.exec_driver_sql(sql, list(rows)).rowcount)


@contextmanager
def _parameters_hidden() -> Iterator[None]:
    """SQLAlchemy's errors quote them, and they hold a job's arguments."""
    from sqlalchemy.exc import StatementError

    try:
        yield
    except StatementError as error:
        error.hide_parameters = True
        raise


def _dialect(vendor: str) -> str:
    if vendor not in _DIALECTS:
        raise ConfigurationError(f"this connection is to {vendor}, and Onward works on SQLite and PostgreSQL")
    return _DIALECTS[vendor]


def is_a(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def is_django(connection: object) -> bool:
    return is_a(connection, "django.db.backends.base.base", "BaseDatabaseWrapper") or is_a(
        connection, "django.utils.connection", "ConnectionProxy"
    )


def is_async(connection: object) -> bool:
    return (
        is_a(connection, "psycopg", "AsyncConnection")
        or is_a(connection, "asyncpg", "Connection")
        or is_a(
            connection, "sqlalchemy.ext.asyncio", "AsyncConnection", "AsyncSession", "async_scoped_session"
        )
    )


def is_blocking(connection: object) -> bool:
    return (
        is_a(connection, "sqlite3", "Connection")
        or is_a(connection, "psycopg", "Connection")
        or is_a(connection, "sqlalchemy.engine", "Connection")
        or is_a(connection, "sqlalchemy.orm", "Session", "scoped_session")
        or is_django(connection)
    )


def check(connection: object) -> None:
    if not (is_blocking(connection) or is_async(connection)):
        raise TypeError(
            "connection must be the one that holds your transaction: a connection of sqlite3, psycopg, "
            f"asyncpg, SQLAlchemy or Django, or a SQLAlchemy session, not {type(connection).__name__}"
        )


def adapter_for(connection: Any) -> Adapter:
    if isinstance(connection, Adapter):
        return connection
    check(connection)
    if is_async(connection):
        raise TypeError(ASYNC_ONLY)
    if is_a(connection, "sqlite3", "Connection"):
        return SQLiteAdapter(connection)
    if is_a(connection, "psycopg", "Connection"):
        return PsycopgAdapter(connection)
    if is_django(connection):
        return DjangoAdapter(connection)
    is_session = not is_a(connection, "sqlalchemy.engine", "Connection")
    return SQLAlchemyAdapter(connection.connection() if is_session else connection)
