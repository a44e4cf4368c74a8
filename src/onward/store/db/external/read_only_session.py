"""Makes a user's PostgreSQL connection read-only outside the transaction of `ctx.transaction(on=...)`.

If the step's function rolls that transaction back, the server itself then refuses its later writes, however
they are sent. The setting belongs to the session, so it must be gone before the connection returns to a pool.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from onward.store.db import commit_guard

# A pooler gives its clients a made-up process id. Behind one, the setting would reach other clients.
_APPLY = (
    "SELECT set_config('default_transaction_read_only', 'on', false) "
    "WHERE pg_backend_pid() = {pid} AND current_setting('default_transaction_read_only') = 'off'"
)
# Resetting keeps the session in step with the server's configuration. If the user had overridden that, the
# override is made again.
_REMOVE = (
    "SELECT CASE WHEN set_config('default_transaction_read_only', NULL, false) = 'on' "
    "THEN set_config('default_transaction_read_only', 'off', false) END"
)


class ReadOnlySession:
    """The setting on one library's `connection`. Use `apply` and `remove_at_commit` inside `cleaning_up`.

    Its statements go beneath the library, before a listener of the user's can run `SET LOCAL`, which the
    commit of the setting would end. `discard` closes the connection for good, and `call` runs a function
    where it may use the connection.
    """

    def __init__(
        self,
        connection: Any,
        discard: Callable[[], object],
        call: Callable[[Callable[[], object]], object] = lambda function: function(),
    ) -> None:
        self._connection, self._discard, self._call = connection, discard, call
        self._dbapi: Any = None  # the connection in the form of the DB-API, while it may have the setting

    def apply(self, dbapi: Any, driver: Any) -> None:
        """Applies the setting, and leaves a fresh transaction open that may write.

        It does nothing if a transaction is open already, as what that has done must not commit yet.
        """
        if not commit_guard.is_in_postgres_transaction(driver):
            self._call(lambda: self._apply(dbapi, driver))

    def remove_at_commit(self) -> None:
        """Removes the setting if the open transaction commits."""
        if self._dbapi is not None:
            self._call(lambda: self._run(_REMOVE))

    @contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Removes the setting if the block raises. Closing the connection in the block discards it."""
        close = self._connection.close

        def discard_and_close() -> None:
            self._discard_if_applied()
            close()

        self._connection.close = discard_and_close
        try:
            yield
        except BaseException:
            if self._dbapi is not None:
                self._call(self._remove)
            raise
        finally:
            del self._connection.close

    def _apply(self, dbapi: Any, driver: Any) -> None:
        is_asyncpg = hasattr(driver, "get_server_pid")
        self._dbapi = dbapi
        try:
            pid = driver.get_server_pid() if is_asyncpg else driver.info.backend_pid
            if not self._run(_APPLY.format(pid=int(pid))):
                self._dbapi = None
            elif commit_guard.is_in_postgres_transaction(driver):  # It is not, in AUTOCOMMIT mode.
                self._run(commit_guard.POSTGRES_KEEP_SETTINGS)
        except Exception:
            if not (driver.is_closed() if is_asyncpg else driver.closed):
                raise
            self._dbapi = None  # Let the library find it lost, so that it renews its whole pool.

    def _remove(self) -> None:
        try:
            with suppress(Exception):  # The error that led here says more.
                self._dbapi.rollback()
                self._run(commit_guard.POSTGRES_WRITABLE_SESSION)
                self._dbapi.commit()
                self._run(_REMOVE)
                self._dbapi.commit()
                self._dbapi = None
        finally:
            self._discard_if_applied()

    def _discard_if_applied(self) -> None:
        if self._dbapi is not None:
            self._dbapi = None
            self._discard()

    def _run(self, sql: str) -> bool:
        """Runs a statement, and returns whether it gave a row."""
        with closing(self._dbapi.cursor()) as cursor:
            cursor.execute(sql)
            return bool(cursor.description and cursor.fetchall())
