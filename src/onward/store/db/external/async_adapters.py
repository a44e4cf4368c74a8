"""Async connections. The store's blocking code runs in a thread, which hands each statement to their loop."""

import asyncio
import sqlite3
import threading
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any, TypeVar

from onward.model.own_thread import run_in_own_thread
from onward.store.db.commit_guard import Authorizer
from onward.store.db.external.adapters import (
    ASYNC_ONLY,
    Adapter,
    Reply,
    SQLAlchemyAdapter,
    SQLiteAdapter,
    is_a,
    is_django,
)
from onward.store.db.transaction import Row

T = TypeVar("T")


class _Interrupted(BaseException):
    """Unwinds the thread of a caller that was cancelled."""


class Relay:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loops_thread = threading.get_ident()
        self._statement: asyncio.Task[Any] | None = None
        self._interrupt_next = False

    def call(self, start: Callable[[], Awaitable[T]], interruptible: bool = True) -> T:
        """From the thread: awaits `start()` on the loop."""
        if threading.get_ident() == self._loops_thread:
            raise TypeError(ASYNC_ONLY)
        answer, error = asyncio.run_coroutine_threadsafe(
            self._await(start, interruptible), self._loop
        ).result()
        if error is not None:
            raise error
        return answer  # type: ignore[no-any-return]

    @contextmanager
    def entered(self, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
        """`async with`, from the thread."""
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
        return await run_in_own_thread(work, "onward-enqueue", on_cancel=self._interrupt)

    def _interrupt(self) -> None:
        self._interrupt_next = True
        if self._statement is not None:
            self._statement.cancel()


class _AsyncHandle(Adapter):
    dialect = "postgres"

    def __init__(self, connection: Any, relay: Relay) -> None:
        self._connection, self._relay = connection, relay

    @property
    def driver(self) -> Any:
        return self._connection

    def run(self, sql: str, params: Row = ()) -> Reply:
        return self._relay.call(lambda: self._send(sql, params))

    def control(self, sql: str) -> None:
        self._relay.call(lambda: self._send(sql, ()), interruptible=False)

    @abstractmethod
    async def _send(self, sql: str, params: Row) -> Reply: ...


class _AsyncPsycopgHandle(_AsyncHandle):
    placeholder = "%s"

    async def _send(self, sql: str, params: Row) -> Reply:
        import psycopg

        async with psycopg.AsyncCursor(self._connection, row_factory=psycopg.rows.tuple_row) as cursor:
            await cursor.execute(sql, params or None)
            return Reply(await cursor.fetchall() if cursor.description else [], cursor.rowcount)


class _AsyncpgHandle(_AsyncHandle):
    placeholder = "$1"

    async def _send(self, sql: str, params: Row) -> Reply:
        if sql.lstrip().startswith(("SELECT", "WITH")) or "RETURNING" in sql:
            rows = await self._connection.fetch(sql, *params)
            return Reply(rows, len(rows))
        count = (await self._connection.execute(sql, *params)).rpartition(" ")[2]
        return Reply([], int(count) if count.isdigit() else 0)


class RelayedHandle(Adapter):
    """A blocking handle whose calls `carry` makes on the loop's side."""

    def __init__(
        self, inner: Adapter, relay: Relay, carry: Callable[[Callable[..., Any]], Awaitable[Any]]
    ) -> None:
        self._inner, self._relay, self._carry = inner, relay, carry
        self.dialect, self.placeholder = inner.dialect, inner.placeholder

    def there(self, call: Callable[[], T], interruptible: bool = True) -> T:
        answer: T = self._relay.call(lambda: self._carry(lambda _: call()), interruptible)
        return answer

    @property
    def driver(self) -> Any:
        return self.there(lambda: self._inner.driver)

    def run(self, sql: str, params: Row = ()) -> Reply:
        return self.there(lambda: self._inner.run(sql, params))

    def run_many(self, sql: str, rows: Sequence[Row]) -> int:
        return self.there(lambda: self._inner.run_many(sql, rows))

    def control(self, sql: str) -> None:
        self.there(lambda: self._inner.control(sql), interruptible=False)

    def begins_before_writing(self) -> bool:
        return self.there(self._inner.begins_before_writing)

    def set_authorizer(self, driver: Any, authorizer: Authorizer | None) -> None:
        # Older versions of aiosqlite have no method for this, and so it is sent to their thread directly.
        with suppress(ValueError):  # it was closed
            self._relay.call(
                lambda: driver._execute(driver._conn.set_authorizer, authorizer), interruptible=False
            )


def relayed_sqlalchemy(connection: Any, relay: Relay) -> RelayedHandle:
    return RelayedHandle(SQLAlchemyAdapter(connection.sync_connection), relay, connection.run_sync)


async def run_in_thread(connection: Any, work: Callable[[Any], T]) -> T:
    """Runs blocking `work` off the loop, giving it `connection` in a form that it can use from there."""
    if is_django(connection):
        from asgiref.sync import sync_to_async

        return await sync_to_async(work)(connection)  # the thread that Django's transactions live in
    if is_a(connection, "sqlalchemy.orm", "scoped_session") or is_a(
        connection, "sqlalchemy.ext.asyncio", "async_scoped_session"
    ):
        connection = connection()  # its scope is this thread or task
    if is_a(connection, "sqlalchemy.ext.asyncio", "AsyncSession"):
        connection = await connection.connection()
    relay = Relay()
    return await relay.serve(lambda: work(_usable_here(connection, relay)))


def _usable_here(connection: Any, relay: Relay) -> Any:
    if is_a(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        return relayed_sqlalchemy(connection, relay)
    if is_a(connection, "psycopg", "AsyncConnection"):
        return _AsyncPsycopgHandle(connection, relay)
    if is_a(connection, "asyncpg", "Connection"):
        return _AsyncpgHandle(connection, relay)
    if isinstance(connection, sqlite3.Connection):
        try:
            connection.cursor().close()
        except sqlite3.ProgrammingError:  # it is tied to the loop's thread
            return RelayedHandle(SQLiteAdapter(connection), relay, _at_once)
    return connection


async def _at_once(call: Callable[..., T]) -> T:
    return call(None)
