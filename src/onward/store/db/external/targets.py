"""The user's own database, as `ctx.transaction(on=...)` names it: a SQLAlchemy engine or a Django alias."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NoReturn

from onward.model.errors import StepMisuse
from onward.model.names import suggestion
from onward.store.db import commit_guard
from onward.store.db.external.adapters import Adapter, DjangoAdapter, SQLAlchemyAdapter, is_a
from onward.store.db.external.transaction import ExternalSQLite, ExternalTransaction, transaction_on


class Target(ABC):
    name: str
    takes_coroutines = True

    @abstractmethod
    def _begin(self) -> AbstractContextManager[tuple[Adapter, Any]]: ...

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[tuple[ExternalTransaction, Any]]:
        """Ours, and the connection for the user's function. It commits if the block ends well."""
        with self._begin() as (handle, connection):
            tx = transaction_on(handle)
            if writes and isinstance(tx, ExternalSQLite):
                tx.begin_as_the_driver_would()
                tx.take_write_lock()
            yield tx, connection

    @contextmanager
    def guarded(self, handle: Adapter, connection: Any) -> Iterator[None]:
        """Nothing that the block does can commit. If it ends well, the same transaction is still open."""
        if handle.dialect == "sqlite":
            with _guarded_on_sqlite(handle):
                yield
            return
        handle.control(commit_guard.POSTGRES_FORBID_COMMIT)
        with (
            commit_guard.postgres_guard(handle.driver) as require_transaction,
            self._before_each_statement(connection, require_transaction),
        ):
            yield
            require_transaction()
            handle.control(commit_guard.POSTGRES_ALLOW_COMMIT)

    @abstractmethod
    def _before_each_statement(
        self, connection: Any, check: Callable[[], None]
    ) -> AbstractContextManager[None]:
        """Has the library call `check` before each statement that it sends in the block."""


@contextmanager
def _guarded_on_sqlite(handle: Adapter) -> Iterator[None]:
    driver = handle.driver
    for statement in commit_guard.SQLITE_RECOMPILE_AFTER_ROLLBACK:
        handle.control(statement)
    try:
        with commit_guard.sqlite_guard(driver, lambda authorizer: handle.set_authorizer(driver, authorizer)):
            yield
        if not handle.in_transaction():
            raise commit_guard.transaction_ended()
    except BaseException:
        # With autocommit=False, sqlite3 fails a rollback that finds no transaction, hiding this error.
        with suppress(Exception):
            if not driver.in_transaction:
                handle.control("BEGIN")
        raise


class _Engine(Target):
    def __init__(self, engine: Any) -> None:
        self._engine, self.name = engine, str(engine.url.set(query={}))

    @contextmanager
    def _begin(self) -> Iterator[tuple[Adapter, Any]]:
        with self._engine.begin() as connection, _commit_forbidden(connection):
            yield SQLAlchemyAdapter(connection), connection

    def _before_each_statement(
        self, connection: Any, check: Callable[[], None]
    ) -> AbstractContextManager[None]:
        return _listening(connection, "before_cursor_execute", lambda *_: check())


class _AsyncEngine(Target):
    def __init__(self, engine: Any) -> None:
        from onward.store.db.external.async_adapters import Relay

        self._engine, self.name, self._relay = engine, str(engine.url.set(query={})), Relay()

    @contextmanager
    def _begin(self) -> Iterator[tuple[Adapter, Any]]:
        from onward.store.db.external.async_adapters import relayed_sqlalchemy

        with (
            self._relay.entered(self._engine.begin()) as connection,
            _commit_forbidden(connection.sync_connection),
        ):
            yield relayed_sqlalchemy(connection, self._relay), connection

    def _before_each_statement(
        self, connection: Any, check: Callable[[], None]
    ) -> AbstractContextManager[None]:
        return _listening(connection.sync_connection, "before_cursor_execute", lambda *_: check())


class _Alias(Target):
    takes_coroutines = False  # the async ORM works in another thread, and so in another transaction

    def __init__(self, alias: str) -> None:
        from django.db import connections

        if alias not in connections:
            raise StepMisuse(f"DATABASES has no alias {alias!r}.{suggestion(alias, list(connections))}")
        self.name, self._jobs_thread = alias, threading.get_ident()

    @contextmanager
    def _begin(self) -> Iterator[tuple[Adapter, Any]]:
        from django.db import connections, transaction

        connection: Any = connections[self.name]
        if connection.errors_occurred and not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
        enclosing = [block for block in connection.atomic_blocks if not block._from_testcase]
        if enclosing or not (connection.in_atomic_block or connection.get_autocommit()):
            raise StepMisuse("ctx.transaction commits for you, so it cannot run inside atomic() or the like")
        try:
            with transaction.atomic(self.name):
                yield DjangoAdapter(connection), connection
        finally:
            if threading.get_ident() != self._jobs_thread:
                connection.close()

    @contextmanager
    def _before_each_statement(self, connection: Any, check: Callable[[], None]) -> Iterator[None]:
        def checked(execute: Callable[..., Any], *args: Any) -> Any:
            check()
            return execute(*args)

        with connection.execute_wrapper(checked):
            yield


def target_of(on: Any, awaited: bool) -> Target:
    if is_a(on, "sqlalchemy.engine", "Engine"):
        return _Engine(on)
    if is_a(on, "sqlalchemy.ext.asyncio", "AsyncEngine"):
        if not awaited:
            raise StepMisuse("this engine is async: await ctx.atransaction instead")
        return _AsyncEngine(on)
    if isinstance(on, str) and "django.db" in sys.modules and "://" not in on:
        return _Alias(on)
    raise StepMisuse(
        f"on= takes a SQLAlchemy engine or the alias of a Django database, not this {type(on).__name__}"
    )


def _commit_forbidden(connection: Any) -> AbstractContextManager[None]:
    def refuse(_: Any) -> NoReturn:
        connection.invalidate()  # SQLAlchemy would hand it back to its pool with the transaction open
        raise commit_guard.transaction_ended()

    return _listening(connection, "commit", refuse)


@contextmanager
def _listening(connection: Any, name: str, listener: Callable[..., None]) -> Iterator[None]:
    from sqlalchemy import event

    event.listen(connection, name, listener)
    try:
        yield
    finally:
        event.remove(connection, name, listener)
