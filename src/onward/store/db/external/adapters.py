"""Adapters that run a statement in one way on each kind of blocking connection that a caller may have."""

import sqlite3
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, assert_never

from onward.model.errors import ConfigurationError
from onward.store.db.commit_guard import Authorizer, is_in_postgres_transaction
from onward.store.db.dialect import Dialect
from onward.store.db.role_and_path import RoleAndPath
from onward.store.db.transaction import Row

ASYNC_ONLY = "this connection is async, so await aenqueue or aenqueue_many instead"
_DIALECT_BY_VENDOR = {"sqlite": Dialect.SQLITE, "postgresql": Dialect.POSTGRES}
# The drivers that Onward can use under SQLAlchemy, and how each marks a parameter.
_SQLALCHEMY_DRIVERS = {"pysqlite": "?", "aiosqlite": "?", "psycopg": "%s", "psycopg2": "%s", "asyncpg": "$1"}
# A caller's connection may stream its results, and a server-side cursor cannot run a write.
_PLAIN_EXECUTION = {"stream_results": False, "yield_per": None}

AfterCommit = Callable[[Callable[[], None]], None]  # has a function called once a transaction has committed


class Reply(NamedTuple):
    """The result of one statement: its rows, and how many rows it changed."""

    rows: Sequence[Sequence[Any]]
    changed: int


class Adapter(ABC):
    """A caller's connection, behind one interface for every driver and library."""

    dialect: Dialect
    placeholder: str  # How the driver marks a parameter: "?", "%s" or "$1".
    opened_as: RoleAndPath | None = (
        None  # In `ctx.transaction(on=...)`: the settings before its function ran.
    )

    @abstractmethod
    def run(self, sql: str, params: Row = ()) -> Reply:
        """Runs one statement, which marks its parameters with `placeholder`."""

    @property
    @abstractmethod
    def driver(self) -> Any:
        """The driver's own connection, beneath any library such as Django.

        Use it only to inspect. A statement that bypasses a library may run before that library's BEGIN.
        """

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        """Runs a statement once for each row, and returns how many rows changed in all."""
        return sum(self.run(sql, row).changed for row in rows)

    def control(self, sql: str) -> None:
        """Runs a statement that opens or closes something, and that a cancel must therefore not interrupt."""
        self.run(sql)

    def in_transaction(self) -> bool:
        """Whether the connection has a transaction open."""
        match self.dialect:
            case Dialect.SQLITE:
                return bool(self.driver.in_transaction)
            case Dialect.POSTGRES:
                return is_in_postgres_transaction(self.driver)
            case _:
                assert_never(self.dialect)

    def after_commit(self) -> AfterCommit | None:
        """Returns the library's way to act on the commit of what is written now, or None if it has none."""
        return None

    def encodes_any_text(self) -> bool:
        """Whether any text can be sent. False for psycopg 3 with a `client_encoding` other than UTF8."""
        driver = self.driver
        if not is_a(driver, "psycopg", "Connection", "AsyncConnection"):
            return True
        return bool(driver.info.parameter_status("client_encoding") == "UTF8")

    def set_authorizer(self, driver: Any, authorizer: Authorizer | None) -> None:
        """Sets the authorizer of this SQLite connection's `driver`, in a thread that may use it."""
        with suppress(sqlite3.ProgrammingError):  # The connection was closed.
            driver.set_authorizer(authorizer)

    def begins_before_writing(self) -> bool:
        """Whether this is sqlite3's default mode, where only a write such as INSERT opens a transaction."""
        return self.dialect == Dialect.SQLITE and is_in_default_mode(self.driver)


def is_in_default_mode(driver: sqlite3.Connection) -> bool:
    """Whether sqlite3 begins a transaction before a write, and ends it on `commit()`."""
    return driver.isolation_level is not None and getattr(driver, "autocommit", None) is not True


def is_in_pipeline(driver: Any) -> bool:
    """Whether a psycopg connection is in pipeline mode, where a statement has no result until a sync.

    With autocommit, a sync would commit the caller's earlier statements without the job, so that is refused.
    """
    if not driver.pgconn.pipeline_status:
        return False
    if driver.autocommit and not driver._num_transactions:
        raise ConfigurationError(
            "this connection is in a pipeline with autocommit on, so there is no transaction for the job to "
            "join. Put the pipeline's work inside `with connection.transaction():`."
        )
    return True


class _CursorAdapter(Adapter):
    """The base for connections that have DB-API cursors."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @property
    def driver(self) -> Any:
        """The connection itself."""
        return self._connection

    @abstractmethod
    def _cursor(self) -> AbstractContextManager[Any]: ...

    def _waiting_for_results(self) -> AbstractContextManager[Any]:
        """Returns a block after which the statements in it have their results."""
        return nullcontext()

    def run(self, sql: str, params: Row = ()) -> Reply:
        """Runs one statement on a new cursor."""
        with self._cursor() as cursor:
            with self._waiting_for_results():
                if params:
                    cursor.execute(sql, params)
                else:  # Given parameters, even none, some drivers would read each % as a placeholder.
                    cursor.execute(sql)
            return Reply(cursor.fetchall() if cursor.description else [], cursor.rowcount)

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        """Runs a statement for all rows with the cursor's `executemany`."""
        with self._cursor() as cursor:
            cursor.executemany(sql, rows)
            return int(cursor.rowcount)


class SQLiteAdapter(_CursorAdapter):
    """The adapter for a `sqlite3.Connection`."""

    dialect, placeholder = Dialect.SQLITE, "?"

    def _cursor(self) -> AbstractContextManager[Any]:
        cursor = self._connection.cursor()
        cursor.row_factory = None
        return closing(cursor)


class PsycopgAdapter(_CursorAdapter):
    """The adapter for a blocking psycopg 3 connection."""

    dialect, placeholder = Dialect.POSTGRES, "%s"

    def _cursor(self) -> AbstractContextManager[Any]:
        import psycopg

        # Avoid `connection.cursor()`, because the caller may have changed its row type or its placeholders.
        return psycopg.Cursor(self._connection, row_factory=psycopg.rows.tuple_row)

    def _waiting_for_results(self) -> AbstractContextManager[Any]:
        # The end of a nested pipeline is a sync.
        return self._connection.pipeline() if is_in_pipeline(self._connection) else nullcontext()


class DjangoAdapter(_CursorAdapter):
    """The adapter for one of Django's database connections."""

    placeholder = "%s"

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.dialect = _dialect_of(connection.vendor)

    @property
    def driver(self) -> Any:
        """The driver's connection that Django wraps, which is opened if need be."""
        self._connection.ensure_connection()
        return self._connection.connection

    def after_commit(self) -> AfterCommit | None:
        """Returns Django's `on_commit`, which does not work with autocommit off."""
        connection = self._connection
        works = connection.commit_on_exit if connection.in_atomic_block else connection.get_autocommit()
        return connection.on_commit if works else None

    def _cursor(self) -> AbstractContextManager[Any]:
        return closing(self._connection.cursor())


class SQLAlchemyAdapter(Adapter):
    """The adapter for a blocking SQLAlchemy `Connection`."""

    def __init__(self, connection: Any) -> None:
        self._connection, dialect = connection, connection.dialect
        self.dialect = _dialect_of(dialect.name)
        if dialect.driver not in _SQLALCHEMY_DRIVERS:
            raise ConfigurationError(
                f"Onward cannot use the driver {dialect.driver}. Use one of {', '.join(_SQLALCHEMY_DRIVERS)}."
            )
        self.placeholder = _SQLALCHEMY_DRIVERS[dialect.driver]

    @property
    def driver(self) -> Any:
        """The driver's connection that SQLAlchemy wraps."""
        return self._connection.connection.driver_connection

    def run(self, sql: str, params: Row = ()) -> Reply:
        """Runs one statement through SQLAlchemy, without compiling it."""
        with _parameters_hidden():
            result = self._connection.exec_driver_sql(sql, [params] if params else None, _PLAIN_EXECUTION)
            return Reply(result.fetchall(), 0) if result.returns_rows else Reply([], result.rowcount)

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        """Runs a statement for all rows in one call to SQLAlchemy."""
        with _parameters_hidden():
            return int(self._connection.exec_driver_sql(sql, list(rows), _PLAIN_EXECUTION).rowcount)


@contextmanager
def _parameters_hidden() -> Iterator[None]:
    """Keeps a statement's parameters out of SQLAlchemy's errors, because they hold a job's arguments."""
    from sqlalchemy.exc import StatementError

    try:
        yield
    except StatementError as error:
        error.hide_parameters = True
        raise


def _dialect_of(vendor: str) -> Dialect:
    if vendor not in _DIALECT_BY_VENDOR:
        raise ConfigurationError(f"this connection is to {vendor}, and Onward works on SQLite and PostgreSQL")
    return _DIALECT_BY_VENDOR[vendor]


def is_a(value: object, module: str, *classes: str) -> bool:
    """Whether `value` is an instance of one of the `classes` of `module`, which this never imports."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def is_django(connection: object) -> bool:
    """Whether this is one of Django's connections, or the proxy `django.db.connection`."""
    return is_a(connection, "django.db.backends.base.base", "BaseDatabaseWrapper") or is_a(
        connection, "django.utils.connection", "ConnectionProxy"
    )


def is_async(connection: object) -> bool:
    """Whether this is an async connection or session that Onward supports."""
    return (
        is_a(connection, "psycopg", "AsyncConnection")
        or is_a(connection, "asyncpg", "Connection")
        or is_a(
            connection, "sqlalchemy.ext.asyncio", "AsyncConnection", "AsyncSession", "async_scoped_session"
        )
    )


def is_blocking(connection: object) -> bool:
    """Whether this is a blocking connection or session that Onward supports."""
    return (
        is_a(connection, "sqlite3", "Connection")
        or is_a(connection, "psycopg", "Connection")
        or is_a(connection, "sqlalchemy.engine", "Connection")
        or is_a(connection, "sqlalchemy.orm", "Session", "scoped_session")
        or is_django(connection)
    )


def check_supported(connection: object) -> None:
    """Raises `TypeError` unless Onward supports this kind of connection."""
    if not (is_blocking(connection) or is_async(connection)):
        raise TypeError(
            "connection must be the one that holds your transaction: a connection of sqlite3, psycopg, "
            f"asyncpg, SQLAlchemy or Django, or a SQLAlchemy session, not {type(connection).__name__}"
        )


def adapter_for(connection: Any) -> Adapter:
    """Returns the adapter for a blocking connection or session. Raises `TypeError` for anything else."""
    if isinstance(connection, Adapter):
        return connection
    check_supported(connection)
    if is_async(connection):
        raise TypeError(ASYNC_ONLY)
    if is_a(connection, "sqlite3", "Connection"):
        return SQLiteAdapter(connection)
    if is_a(connection, "psycopg", "Connection"):
        return PsycopgAdapter(connection)
    if is_django(connection):
        return DjangoAdapter(connection)
    is_session = not is_a(connection, "sqlalchemy.engine", "Connection")
    return SQLAlchemyAdapter(session_connection(connection) if is_session else connection)


def session_connection(session: Any) -> Any:
    """Returns the `Connection` that holds the transaction of a SQLAlchemy session, or of a scoped one."""
    from sqlalchemy.exc import UnboundExecutionError

    session = session() if is_a(session, "sqlalchemy.orm", "scoped_session") else session
    with suppress(UnboundExecutionError):
        return session.connection()
    # It binds each model or table by itself. SQLAlchemy 2.0 keeps those under a private name.
    engines = set((getattr(session, "binds", None) or getattr(session, "_Session__binds", {})).values())
    if len(engines) != 1:
        raise ConfigurationError(
            f"this session has {len(engines)} engines, so it is unclear which one the job is to join. "
            'Pass session.connection(bind_arguments={"mapper": Model}), with a model in the app\'s database.'
        )
    return session.connection(bind_arguments={"bind": engines.pop()})
