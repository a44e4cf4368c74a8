"""The user's own database, as `ctx.transaction(on=...)` names it: a SQLAlchemy engine or a Django alias."""

import logging
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, NoReturn, assert_never

from onward.model.errors import StepMisuse
from onward.model.names import suggestion
from onward.store.db import commit_guard
from onward.store.db.dialect import Dialect
from onward.store.db.external.adapters import Adapter, DjangoAdapter, SQLAlchemyAdapter, is_a
from onward.store.db.external.read_only_session import ReadOnlySession
from onward.store.db.external.transaction import ExternalSQLite, ExternalTransaction, transaction_on


class Target(ABC):
    """A database of the user's, on which a step can run a transaction."""

    name: str  # How messages refer to it. It holds no password.
    takes_coroutines = True  # Whether the step's function may be async.

    @abstractmethod
    def _begin(self, for_step: bool) -> AbstractContextManager[tuple[Adapter, Any]]:
        """Begins a transaction through the library, and yields an adapter and the library's connection."""

    @contextmanager
    def transaction(
        self, writes: bool = True, for_step: bool = False
    ) -> Iterator[tuple[ExternalTransaction, Any]]:
        """Opens a transaction, which commits unless the block raises.

        It yields that transaction twice: as Onward's `Transaction`, and as the connection for the user's
        function. One that is `for_step` has a `ReadOnlySession` around it where that is possible.
        """
        with self._begin(for_step) as (adapter, connection):
            tx = transaction_on(adapter)
            if writes and isinstance(tx, ExternalSQLite):
                tx.begin_as_the_driver_would()
                tx.take_write_lock()
            yield tx, connection

    def guarded(self, adapter: Adapter, connection: Any) -> AbstractContextManager[None]:
        """Keeps a block from committing. Unless the block raises, the same transaction is open after it."""
        match adapter.dialect:
            case Dialect.SQLITE:
                return _guarded_on_sqlite(adapter)
            case Dialect.POSTGRES:
                return self._guarded_on_postgres(adapter, connection)
            case _:
                assert_never(adapter.dialect)

    @contextmanager
    def _guarded_on_postgres(self, adapter: Adapter, connection: Any) -> Iterator[None]:
        adapter.control(commit_guard.POSTGRES_FORBID_COMMIT)
        with (
            commit_guard.postgres_guard(adapter.driver) as require_transaction,
            self._before_each_statement(connection, require_transaction),
        ):
            yield
            require_transaction()
            adapter.control(commit_guard.POSTGRES_ALLOW_COMMIT)

    @abstractmethod
    def _before_each_statement(
        self, connection: Any, check: Callable[[], None]
    ) -> AbstractContextManager[None]:
        """Has the library call `check` before each statement that it sends in the block."""


@contextmanager
def _guarded_on_sqlite(adapter: Adapter) -> Iterator[None]:
    driver = adapter.driver
    for statement in commit_guard.SQLITE_RECOMPILE_AFTER_ROLLBACK:
        adapter.control(statement)
    try:
        with commit_guard.sqlite_guard(driver, lambda authorizer: adapter.set_authorizer(driver, authorizer)):
            yield
        if not adapter.in_transaction():
            raise commit_guard.transaction_ended_error()
    except BaseException:
        # With autocommit=False, sqlite3 fails a rollback that finds no transaction, hiding this error.
        with suppress(Exception):
            if not driver.in_transaction:
                adapter.control("BEGIN")
        raise


class _EngineTarget(Target):
    """A blocking SQLAlchemy engine."""

    def __init__(self, engine: Any) -> None:
        self._engine, self.name = engine, str(engine.url.set(query={}))

    @contextmanager
    def _begin(self, for_step: bool) -> Iterator[tuple[Adapter, Any]]:
        with self._engine.connect() as connection:
            adapter, session = (
                SQLAlchemyAdapter(connection),
                ReadOnlySession(connection, connection.invalidate),
            )
            with session.cleaning_up():
                if for_step and adapter.dialect is Dialect.POSTGRES:
                    session.apply(connection.connection.dbapi_connection, adapter.driver)
                with connection.begin(), _commit_forbidden(connection):
                    yield adapter, connection
                    session.remove_at_commit()

    def _before_each_statement(
        self, connection: Any, check: Callable[[], None]
    ) -> AbstractContextManager[None]:
        return _listening(connection, "before_cursor_execute", lambda *_: check())


class _AsyncEngineTarget(Target):
    """An async SQLAlchemy engine. Create this on the event loop, and use it from another thread."""

    def __init__(self, engine: Any) -> None:
        from onward.store.db.external.async_adapters import Relay

        self._engine, self.name, self._relay = engine, str(engine.url.set(query={})), Relay()

    @contextmanager
    def _begin(self, for_step: bool) -> Iterator[tuple[Adapter, Any]]:
        from onward.store.db.external.async_adapters import relayed_sqlalchemy

        def call_on_loop(function: Callable[[], object]) -> None:
            self._relay.call(lambda: connection.run_sync(lambda _: function()), interruptible=False)

        with self._relay.entered(self._engine.connect()) as connection:
            adapter, blocking = relayed_sqlalchemy(connection, self._relay), connection.sync_connection
            session = ReadOnlySession(blocking, blocking.invalidate, call_on_loop)
            with session.cleaning_up():
                if for_step and adapter.dialect is Dialect.POSTGRES:
                    session.apply(blocking.connection.dbapi_connection, adapter.driver)
                with self._relay.entered(connection.begin()), _commit_forbidden(blocking):
                    yield adapter, connection
                    session.remove_at_commit()

    def _before_each_statement(
        self, connection: Any, check: Callable[[], None]
    ) -> AbstractContextManager[None]:
        return _listening(connection.sync_connection, "before_cursor_execute", lambda *_: check())


class _DjangoTarget(Target):
    """An alias in Django's `DATABASES`."""

    takes_coroutines = False  # Django's async ORM works in another thread, and so in another transaction.

    def __init__(self, alias: str) -> None:
        from django.db import connections

        if alias not in connections:
            raise StepMisuse(f"DATABASES has no alias {alias!r}.{suggestion(alias, list(connections))}")
        self.name, self._job_thread = alias, threading.get_ident()

    @contextmanager
    def _begin(self, for_step: bool) -> Iterator[tuple[Adapter, Any]]:
        from django.db import connections, transaction

        connection: Any = connections[self.name]
        if connection.errors_occurred and not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
        enclosing = [block for block in connection.atomic_blocks if not block._from_testcase]
        if enclosing or not (connection.in_atomic_block or connection.get_autocommit()):
            raise StepMisuse("ctx.transaction commits for you, so it cannot run inside atomic() or the like")

        def discard() -> None:
            connection.connection.close()
            connection.close()

        adapter, session = DjangoAdapter(connection), ReadOnlySession(connection, discard)
        in_test_case = connection.in_atomic_block
        try:
            with session.cleaning_up(), transaction.atomic(self.name):
                if for_step and adapter.dialect is Dialect.POSTGRES and not in_test_case:
                    session.apply(adapter.driver, adapter.driver)
                yield adapter, connection
                session.remove_at_commit()
                if not in_test_case:  # where the test decides whether they run
                    connection.run_on_commit[:] = [
                        (savepoints, partial(_call_logging_errors, callback), robust)
                        for savepoints, callback, robust in connection.run_on_commit
                    ]
        finally:
            # A connection that is still in a transaction is a `TestCase`'s, which all threads share.
            if threading.get_ident() != self._job_thread and not connection.in_atomic_block:
                connection.close()

    @contextmanager
    def _before_each_statement(self, connection: Any, check: Callable[[], None]) -> Iterator[None]:
        def checked(execute: Callable[..., Any], *args: Any) -> Any:
            check()
            return execute(*args)

        with connection.execute_wrapper(checked):
            yield


def _call_logging_errors(callback: Callable[[], Any]) -> None:
    """Calls one of a step's `on_commit` callbacks.

    The step has committed and will not run again. So an error must neither tell the task that the step
    failed, nor keep the later callbacks from their only chance to run.
    """
    try:
        callback()
    except Exception:
        logging.getLogger("onward").exception("an on_commit callback failed after its step had committed")


def target_of(on: Any, awaited: bool) -> Target:
    """Returns the target that `on=` names. `awaited` is true for `ctx.atransaction`."""
    if is_a(on, "sqlalchemy.engine", "Engine"):
        return _EngineTarget(on)
    if is_a(on, "sqlalchemy.ext.asyncio", "AsyncEngine"):
        if not awaited:
            raise StepMisuse("this engine is async: await ctx.atransaction instead")
        return _AsyncEngineTarget(on)
    if isinstance(on, str) and "django.db" in sys.modules and "://" not in on:
        return _DjangoTarget(on)
    raise StepMisuse(
        f"on= takes a SQLAlchemy engine or the alias of a Django database, not this {type(on).__name__}"
    )


def _commit_forbidden(connection: Any) -> AbstractContextManager[None]:
    """Makes `commit()` on a SQLAlchemy connection raise inside the block."""

    def refuse(_: Any) -> NoReturn:
        connection.invalidate()  # Otherwise SQLAlchemy would return it to its pool with the transaction open.
        raise commit_guard.transaction_ended_error()

    return _listening(connection, "commit", refuse)


@contextmanager
def _listening(connection: Any, name: str, listener: Callable[..., None]) -> Iterator[None]:
    """Has SQLAlchemy call `listener` on each of the connection's `name` events inside the block."""
    from sqlalchemy import event

    event.listen(connection, name, listener)
    try:
        yield
    finally:
        event.remove(connection, name, listener)
