"""Adapters for a caller's async connection.

The store's code is blocking, so it runs in a thread, which hands each statement to the connection's event
loop.
"""

import asyncio
import sqlite3
import threading
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from onward.model.own_thread import run_in_own_thread
from onward.store.db.commit_guard import Authorizer
from onward.store.db.dialect import Dialect
from onward.store.db.external.adapters import (
    ASYNC_ONLY,
    Adapter,
    Reply,
    SQLAlchemyAdapter,
    SQLiteAdapter,
    is_a,
    is_django,
    is_in_default_mode,
    is_in_pipeline,
    session_connection,
)
from onward.store.db.transaction import Row

T = TypeVar("T")


class _Interrupted(BaseException):
    """Unwinds the thread of a caller that was cancelled."""


class Relay:
    """Lets blocking code in another thread await things on the event loop on which this was created."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._statement: asyncio.Task[Any] | None = None
        self._interrupt_next = False

    def call(self, start: Callable[[], Awaitable[T]], interruptible: bool = True) -> T:
        """Awaits `start()` on the loop, and blocks the calling thread until it has the result.

        Cancelling `serve` interrupts the call only if it is `interruptible`.
        """
        if threading.get_ident() == self._loop_thread:
            raise TypeError(ASYNC_ONLY)
        result, error = asyncio.run_coroutine_threadsafe(
            self._await(start, interruptible), self._loop
        ).result()
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    @contextmanager
    def entered(self, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
        """Does what `async with manager` does, for blocking code in another thread."""
        value = self.call(manager.__aenter__, interruptible=False)
        try:
            yield value
        except BaseException as error:
            raised = type(error), error, error.__traceback__
            self.call(lambda: manager.__aexit__(*raised), interruptible=False)
            raise
        self.call(lambda: manager.__aexit__(None, None, None), interruptible=False)

    async def _await(
        self, start: Callable[[], Awaitable[Any]], interruptible: bool
    ) -> tuple[Any, BaseException | None]:
        if interruptible and self._interrupt_next:
            return None, _Interrupted()
        self._statement = asyncio.current_task() if interruptible else None
        try:
            return await start(), None
        except asyncio.CancelledError:
            return None, _Interrupted()
        finally:
            self._statement = None

    async def serve(self, work: Callable[[], T]) -> T:
        """Runs `work` in a new thread. A cancel interrupts its statement, and waits for the thread to end."""
        return await run_in_own_thread(work, "onward-enqueue", on_cancel=self._interrupt)

    def _interrupt(self) -> None:
        self._interrupt_next = True
        if self._statement is not None:
            self._statement.cancel()


class _AsyncAdapter(Adapter):
    """The base for the async PostgreSQL drivers."""

    dialect = Dialect.POSTGRES

    def __init__(self, connection: Any, relay: Relay) -> None:
        self._connection, self._relay = connection, relay

    @property
    def driver(self) -> Any:
        """The async connection itself."""
        return self._connection

    def run(self, sql: str, params: Row = ()) -> Reply:
        """Runs one statement on the loop."""
        return self._relay.call(lambda: self._send(sql, params))

    def control(self, sql: str) -> None:
        """Runs one statement on the loop, even if the caller has been cancelled."""
        self._relay.call(lambda: self._send(sql, ()), interruptible=False)

    @abstractmethod
    async def _send(self, sql: str, params: Row) -> Reply: ...


class _AsyncPsycopgAdapter(_AsyncAdapter):
    """The adapter for a `psycopg.AsyncConnection`."""

    placeholder = "%s"

    async def _send(self, sql: str, params: Row) -> Reply:
        import psycopg

        async with psycopg.AsyncCursor(self._connection, row_factory=psycopg.rows.tuple_row) as cursor:
            # The end of a nested pipeline is a sync, after which the statement has its result.
            async with self._connection.pipeline() if is_in_pipeline(self._connection) else nullcontext():
                await cursor.execute(sql, params or None)
            return Reply(await cursor.fetchall() if cursor.description else [], cursor.rowcount)


class _AsyncpgAdapter(_AsyncAdapter):
    """The adapter for an `asyncpg.Connection`."""

    placeholder = "$1"

    async def _send(self, sql: str, params: Row) -> Reply:
        if sql.lstrip().startswith(("SELECT", "WITH")) or "RETURNING" in sql:
            rows = await self._connection.fetch(sql, *params)
            return Reply(rows, len(rows))
        count = (await self._connection.execute(sql, *params)).rpartition(" ")[2]
        return Reply([], int(count) if count.isdigit() else 0)


class RelayedAdapter(Adapter):
    """Wraps a blocking adapter that works only on the loop's thread, for use from another thread.

    `run_sync` is awaited on the loop to make each call. It has the form of SQLAlchemy's
    `AsyncConnection.run_sync`.
    """

    def __init__(
        self, inner: Adapter, relay: Relay, run_sync: Callable[[Callable[..., Any]], Awaitable[Any]]
    ) -> None:
        self._inner, self._relay, self._run_sync = inner, relay, run_sync
        self.dialect, self.placeholder = inner.dialect, inner.placeholder

    def _call_on_loop(self, call: Callable[[], T], interruptible: bool = True) -> T:
        result: T = self._relay.call(lambda: self._run_sync(lambda _: call()), interruptible)
        return result

    @property
    def driver(self) -> Any:
        """The wrapped adapter's driver."""
        return self._call_on_loop(lambda: self._inner.driver)

    def run(self, sql: str, params: Row = ()) -> Reply:
        """Runs one statement on the loop."""
        return self._call_on_loop(lambda: self._inner.run(sql, params))

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        """Runs a statement for all rows, in one call on the loop."""
        return self._call_on_loop(lambda: self._inner.run_many(sql, rows))

    def control(self, sql: str) -> None:
        """Runs one statement on the loop, even if the caller has been cancelled."""
        self._call_on_loop(lambda: self._inner.control(sql), interruptible=False)

    def begins_before_writing(self) -> bool:
        """Asks sqlite3's connection, in the thread that owns it."""
        if is_a(driver := self.driver, "aiosqlite", "Connection"):  # which does not show `autocommit`
            return bool(self._relay.call(lambda: driver._execute(is_in_default_mode, driver._conn)))
        return self._call_on_loop(self._inner.begins_before_writing)

    def set_authorizer(self, driver: Any, authorizer: Authorizer | None) -> None:
        """Sets the authorizer of an aiosqlite connection, in that connection's own thread."""
        # Older versions of aiosqlite have no method for this, and so it is sent to their thread directly.
        with suppress(ValueError):  # The connection was closed.
            self._relay.call(
                lambda: driver._execute(driver._conn.set_authorizer, authorizer), interruptible=False
            )


def relayed_sqlalchemy(connection: Any, relay: Relay) -> RelayedAdapter:
    """Returns the adapter for a SQLAlchemy `AsyncConnection`."""
    return RelayedAdapter(SQLAlchemyAdapter(connection.sync_connection), relay, connection.run_sync)


async def run_in_thread(connection: Any, work: Callable[[Any], T]) -> T:
    """Runs blocking `work` off the loop, giving it `connection` in a form that it can use from there."""
    if is_django(connection):
        from asgiref.sync import sync_to_async

        # This runs in the thread that holds Django's transaction.
        return await sync_to_async(work)(connection)
    if is_a(connection, "sqlalchemy.orm", "scoped_session") or is_a(
        connection, "sqlalchemy.ext.asyncio", "async_scoped_session"
    ):
        connection = connection()  # Get the session now, as its scope is the current thread or task.
    if is_a(connection, "sqlalchemy.ext.asyncio", "AsyncSession"):
        blocking = await connection.run_sync(session_connection)
        connection = await connection.connection(bind_arguments={"bind": blocking.engine})
    relay = Relay()
    return await relay.serve(lambda: work(_usable_from_thread(connection, relay)))


def _usable_from_thread(connection: Any, relay: Relay) -> Any:
    if is_a(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        return relayed_sqlalchemy(connection, relay)
    if is_a(connection, "psycopg", "AsyncConnection"):
        return _AsyncPsycopgAdapter(connection, relay)
    if is_a(connection, "asyncpg", "Connection"):
        return _AsyncpgAdapter(connection, relay)
    if isinstance(connection, sqlite3.Connection):
        try:
            connection.cursor().close()
        except sqlite3.ProgrammingError:  # The connection may be used only in the loop's thread.
            return RelayedAdapter(SQLiteAdapter(connection), relay, _call_directly)
    return connection


async def _call_directly(call: Callable[..., T]) -> T:
    return call(None)
