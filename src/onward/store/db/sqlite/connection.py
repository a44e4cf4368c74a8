"""One connection to a SQLite file."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from onward.model.errors import DatabaseUnavailable, StepMisuse
from onward.store.db import commit_guard
from onward.store.db.connection import Connection
from onward.store.db.sqlite import settings
from onward.store.db.sqlite.driver import CursorTrackingConnection
from onward.store.db.sqlite.errors import translate_error
from onward.store.db.sqlite.statements import SQLiteStatements, bind, translate
from onward.store.db.sqlite.write_lock import WriteLock
from onward.store.db.transaction import Conflict, Row
from onward.store.db.url import DatabaseUrl

DROP_STATISTICS_TIMEOUT = 0.2


class SQLiteConnection(SQLiteStatements, Connection):
    """A connection to a SQLite file, which holds the file's `WriteLock` whenever it writes."""

    survives_fork = False

    def __init__(self, location: DatabaseUrl, timeout: float) -> None:
        super().__init__()
        settings.check_version()
        self._location = location
        self._detached = False
        self._decode: Callable[[bytes], Any] = str
        self._write_lock = WriteLock(location, timeout)
        try:
            self._driver = sqlite3.connect(
                location.target,
                timeout=timeout,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
                factory=CursorTrackingConnection,
            )
        except sqlite3.Error as error:
            self._write_lock.close()
            raise translate_error(error, location) from None
        # Onward's own cursor keeps returning tuples, whatever row factory a task sets on the connection.
        self._cursor = sqlite3.Cursor(self._driver)
        try:
            settings.configure(self, self._write_lock)
            self._drop_statistics()
        except BaseException:
            self.close()
            raise

    def _drop_statistics(self) -> None:
        """Deletes the planner's statistics on Onward's tables, unless the file is busy.

        If a user has run `ANALYZE` while a queue was short, SQLite would scan that queue even once it is
        long.
        """
        onward_rows = "FROM sqlite_stat1 WHERE tbl GLOB 'onward_*'"
        if not self.has_table("sqlite_stat1") or not self.query(f"SELECT 1 {onward_rows} LIMIT 1"):
            return
        timeout = self._write_lock.timeout
        # Wait only briefly, because the writer that is in the way may be our own caller.
        self._set_timeout(DROP_STATISTICS_TIMEOUT)
        try:
            self.begin(with_global_lock=True)
            self.execute(f"DELETE {onward_rows}")
            if self.has_table("sqlite_stat4"):  # Some builds of SQLite keep samples too.
                self.execute("DELETE FROM sqlite_stat4 WHERE tbl GLOB 'onward_*'")
            self.execute("ANALYZE sqlite_master")  # This makes SQLite reload its statistics.
            self.commit()
        except DatabaseUnavailable:
            self.rollback()
        self._set_timeout(timeout)

    def _set_timeout(self, timeout: float) -> None:
        self._write_lock.timeout = timeout
        self.query(f"PRAGMA busy_timeout = {int(timeout * 1000)}")

    def query(self, sql: str, *params: object) -> list[Row]:
        """Runs a statement and returns its rows."""
        # A task may have set its own text factory, so swap ours in for this statement.
        tasks_text_factory, self._driver.text_factory = self._driver.text_factory, self._decode
        try:
            return self._cursor.execute(translate(sql), bind(params)).fetchall()
        except sqlite3.Error as error:
            # One corrupt row must not stop every claim, so have the work run again with a decoder that cannot
            # fail.
            if str(error).startswith("Could not decode"):
                self._decode = _decode_or_mark_corrupt
                raise Conflict("a stored value is not text") from None
            raise translate_error(error, self._location) from None
        finally:
            self._driver.text_factory = tasks_text_factory

    def execute(self, sql: str, *params: object) -> int:
        """Runs a statement and returns how many rows it changed."""
        if self._write_lock.held and not self._driver.in_transaction and sql.startswith("SAVEPOINT"):
            # A task has ended the transaction of its `ctx.transaction`. Releasing this savepoint would commit
            # its writes without the step's record.
            raise commit_guard.transaction_ended_error()
        try:
            return self._cursor.execute(translate(sql), bind(params)).rowcount
        except sqlite3.Error as error:
            raise translate_error(error, self._location) from None

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        """Runs a statement once for each row, and returns how many rows changed in all."""
        try:
            return self._cursor.executemany(sql, rows).rowcount
        except sqlite3.Error as error:
            raise translate_error(error, self._location) from None

    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Inserts under the write lock, which it takes itself if no transaction holds it."""
        if self._write_lock.held:
            super().insert(table, columns, rows, on_conflict)
            return
        self._write_lock.acquire()
        try:
            super().insert(table, columns, rows, on_conflict)
        finally:
            self._write_lock.release()

    def begin(
        self, with_global_lock: bool, only_adds: bool = False, lock_timeout: float | None = None
    ) -> None:
        """Takes the write lock and begins. With one writer at a time, that is the global lock too."""
        self._write_lock.acquire()
        self.execute("BEGIN IMMEDIATE")

    def begin_snapshot(self) -> None:
        """Begins a transaction that reads, without the write lock."""
        self.execute("BEGIN")

    def commit(self) -> None:
        """Commits, and releases the write lock."""
        if self._detached:
            raise StepMisuse("a forked process cannot commit its parent's transaction")
        self.execute("COMMIT")
        if self._write_lock.held:
            self._write_lock.release()

    def rollback(self) -> bool:
        """Rolls back and releases the write lock. Returns whether the connection can be reused."""
        if self._detached:
            return False
        try:
            if self._driver.in_transaction:
                self._driver.execute("ROLLBACK")
        except sqlite3.Error:
            return False
        finally:
            # Release it even if it is not marked as held. A signal's exception may have come between taking
            # the lock and marking it.
            self._write_lock.release()
        return True

    @contextmanager
    def user_transaction(self) -> Iterator[Any]:
        """Yields the sqlite3 connection inside a write transaction, which only this method can commit."""
        self.begin(with_global_lock=True)
        for statement in commit_guard.SQLITE_RECOMPILE_AFTER_ROLLBACK:
            self.execute(statement)
        try:
            with commit_guard.sqlite_guard(self._driver, self._driver.set_authorizer):
                yield self._driver
        finally:
            if not self._detached:
                self._driver.close_cursors()
            self._driver.row_factory, self._driver.text_factory = None, str
        self.commit()

    def detach_after_fork(self) -> None:
        """Drops the child's share of the write lock, and keeps the connection from ever being closed."""
        import ctypes

        self._detached = True
        self._write_lock.detach_after_fork()
        # Leak a reference. Closing the connection, even as the interpreter exits, would roll back the
        # parent's journal.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def close(self) -> None:
        """Closes the connection and its lock file."""
        self._driver.close()
        self._write_lock.close()


def _decode_or_mark_corrupt(data: bytes) -> str:
    """Decodes UTF-8, or returns a marker that is not valid JSON.

    It attempts no repair, because that could silently alter a job's argument.
    """
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "<not UTF-8>"
