"""One connection to a SQLite file, and the lock that its writes take."""

import fcntl
import os
import random
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from onward.model.errors import ConfigurationError, DatabaseUnavailable, StepMisuse
from onward.store.db import commit_guard, sealing
from onward.store.db.pool import Connection, detach_fd, tables_are_gone
from onward.store.db.sqlite.statements import SQLiteStatements, bind, translate
from onward.store.db.transaction import Conflict, Row
from onward.store.db.url import DatabaseUrl

OLDEST_VERSION = (3, 37)
TIDYING_PATIENCE = 0.2
_PASSING = (
    "SQLITE_BUSY",
    "SQLITE_LOCKED",
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_READONLY",
    "SQLITE_PROTOCOL",
)
_UNUSABLE = ("SQLITE_NOTADB", "SQLITE_CANTOPEN", "SQLITE_CORRUPT", "SQLITE_PERM")


def has_wal_reset_bug(version: tuple[int, ...] = sqlite3.sqlite_version_info) -> bool:
    """Whether a commit that overlaps another connection's checkpoint can be lost."""
    return not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45))


def explain(error: sqlite3.Error, location: DatabaseUrl) -> Exception:
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith("SQLITE_BUSY"):
        return DatabaseUnavailable(
            f"{location} stayed locked by another transaction. If it is this program's own, "
            "commit it first, or enqueue inside it with using(connection=...)."
        )
    if code.startswith(_PASSING):
        return DatabaseUnavailable(f"{location} cannot be used now: {error}")
    if code.startswith(_UNUSABLE):
        return ConfigurationError(f"{location} cannot be used: {error}. Check the URL and the file.")
    if code == "SQLITE_CONSTRAINT_TRIGGER" and sealing.is_refusal(str(error)):
        return ConfigurationError(str(error))
    if str(error).startswith("no such table: onward_"):
        return tables_are_gone(location, str(error))
    return error


class _Driver(sqlite3.Connection):
    """Knows its cursors, as one that is half read keeps its lock and snapshot past the transaction's end."""

    __module__ = "sqlite3"  # code that serves several drivers often tells them apart by this

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cursors = weakref.WeakSet[sqlite3.Cursor]()

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        self._cursors.add(cursor := super().cursor(*args, **kwargs))
        return cursor

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self.cursor().execute(sql, parameters)

    def close_cursors(self) -> None:
        while self._cursors:
            self._cursors.pop().close()


class SQLiteConnection(SQLiteStatements, Connection):
    """Every write, and with it every checkpoint, happens under one lock on a side file.

    That keeps our commits clear of the WAL reset bug, and spares writers the busy handler's long sleeps.
    """

    survives_fork = False

    def __init__(self, location: DatabaseUrl, patience: float) -> None:
        super().__init__()
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise ConfigurationError(
                f"Onward needs SQLite 3.37 or later, and Python has {sqlite3.sqlite_version}"
            )
        self._location, self._patience = location, patience
        self._locked = self._disowned = False
        self._decode: Callable[[bytes], Any] = str
        self._lock_file = _open_lock_file(location)
        try:
            self._driver = sqlite3.connect(
                location.target,
                timeout=patience,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
                factory=_Driver,
            )
        except sqlite3.Error as error:
            os.close(self._lock_file)
            raise explain(error, location) from None
        self._cursor = sqlite3.Cursor(self._driver)  # keeps its plain rows, whatever a task sets
        try:
            self._configure()
            self._forget_statistics()
        except BaseException:
            self.close()
            raise

    def _configure(self) -> None:
        if sqlite3.sqlite_version_info < (3, 38) and ("ENABLE_JSON1",) not in self.query(
            "PRAGMA compile_options"
        ):
            raise ConfigurationError("Onward needs SQLite's JSON functions, which Python's SQLite lacks")
        self.query("PRAGMA fullfsync = ON")
        self.query("PRAGMA journal_size_limit = 67108864")
        self._choose_journal()
        # With a rollback journal, a commit is the journal's removal, and only EXTRA flushes that.
        self.query(
            f"PRAGMA synchronous = {'FULL' if self.value('PRAGMA journal_mode') == 'wal' else 'EXTRA'}"
        )

    def _forget_statistics(self) -> None:
        """A user's `ANALYZE` of a short queue would have later statements read all of a long one."""
        ours = "FROM sqlite_stat1 WHERE tbl GLOB 'onward_*'"
        if not self.has_table("sqlite_stat1") or not self.query(f"SELECT 1 {ours} LIMIT 1"):
            return
        patience = self._patience
        self._wait_at_most(TIDYING_PATIENCE)  # the writer that is in the way may be our own caller
        try:
            self.begin(with_global_lock=True)
            self.execute(f"DELETE {ours}")
            if self.has_table("sqlite_stat4"):  # some builds keep samples too
                self.execute("DELETE FROM sqlite_stat4 WHERE tbl GLOB 'onward_*'")
            self.execute("ANALYZE sqlite_master")  # reads them again
            self.commit()
        except DatabaseUnavailable:
            self.abandon()
        self._wait_at_most(patience)

    def _wait_at_most(self, patience: float) -> None:
        self._patience = patience
        self.query(f"PRAGMA busy_timeout = {int(patience * 1000)}")

    def _choose_journal(self) -> None:
        if self.value("PRAGMA journal_mode") == "wal":
            return
        # The user's own connections do not take our lock, so WAL would expose their file to the bug.
        if has_wal_reset_bug() and self.value("PRAGMA page_count"):
            return
        deadline = time.monotonic() + self._patience
        while True:
            self._lock()
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except DatabaseUnavailable:  # openers that race are refused at once, whatever the timeout
                if time.monotonic() > deadline:
                    raise
            finally:
                self._unlock()
            time.sleep(random.uniform(0.001, 0.02))

    def query(self, sql: str, *params: object) -> list[Row]:
        theirs, self._driver.text_factory = self._driver.text_factory, self._decode  # a task may set its own
        try:
            return self._cursor.execute(translate(sql), bind(params)).fetchall()
        except sqlite3.Error as error:
            if str(error).startswith("Could not decode"):  # one corrupt row must not stop every claim
                self._decode = _text_or_corrupt
                raise Conflict("a stored value is not text") from None
            raise explain(error, self._location) from None
        finally:
            self._driver.text_factory = theirs

    def execute(self, sql: str, *params: object) -> int:
        if self._locked and not self._driver.in_transaction and sql.startswith("SAVEPOINT"):
            # Releasing it would commit, apart from the step whose transaction this was.
            raise commit_guard.transaction_ended()
        try:
            return self._cursor.execute(translate(sql), bind(params)).rowcount
        except sqlite3.Error as error:
            raise explain(error, self._location) from None

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        try:
            return self._cursor.executemany(sql, rows).rowcount
        except sqlite3.Error as error:
            raise explain(error, self._location) from None

    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Inserts under the write lock, which it takes itself if no transaction holds it."""
        if self._locked:
            super().insert(table, columns, rows, on_conflict)
            return
        self._lock()
        try:
            super().insert(table, columns, rows, on_conflict)
        finally:
            self._unlock()

    def begin(self, with_global_lock: bool, only_adds: bool = False) -> None:
        self._lock()
        self.execute("BEGIN IMMEDIATE")

    def begin_snapshot(self) -> None:
        self.execute("BEGIN")

    def commit(self) -> None:
        if self._disowned:
            raise StepMisuse("a forked process cannot commit its parent's transaction")
        self.execute("COMMIT")
        self._unlock()

    def abandon(self) -> bool:
        if self._disowned:
            return False
        self._locked = True  # a signal's exception may have come between taking the lock and noting it
        try:
            if self._driver.in_transaction:
                self._driver.execute("ROLLBACK")
        except sqlite3.Error:
            return False
        finally:
            self._unlock()
        return True

    @contextmanager
    def lend(self) -> Iterator[Any]:
        self.begin(with_global_lock=True)
        for statement in commit_guard.SQLITE_RECOMPILE_AFTER_ROLLBACK:
            self.execute(statement)
        try:
            with commit_guard.sqlite_guard(self._driver, self._driver.set_authorizer):
                yield self._driver
        finally:
            if not self._disowned:
                self._driver.close_cursors()
            self._driver.row_factory, self._driver.text_factory = None, str
        self.commit()

    def disown(self) -> None:
        import ctypes

        self._disowned = True
        detach_fd(self._lock_file)
        # Even as the interpreter exits, closing it would roll back the parent's journal.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def close(self) -> None:
        self._driver.close()
        os.close(self._lock_file)

    def _lock(self) -> None:
        pause, deadline = 0.0001, None
        while True:
            try:
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._locked = True
                return
            except BlockingIOError:  # a blocking flock could not be given up
                deadline = deadline or time.monotonic() + self._patience
            if time.monotonic() > deadline:
                raise DatabaseUnavailable(
                    f"{self._location} stayed locked for {self._patience:g} s, "
                    "by a slow ctx.transaction or a frozen process"
                )
            time.sleep(pause)
            pause = min(pause * 1.2, 0.002)

    def _unlock(self) -> None:
        if self._locked:
            self._locked = False
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)


def _text_or_corrupt(data: bytes) -> str:
    """No repair, which could alter an argument: what comes back instead is never valid JSON."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "<not UTF-8>"


def _open_lock_file(location: DatabaseUrl) -> int:
    if os.path.isdir(location.target):
        raise ConfigurationError(f"{location} is a folder. Name a file in it.")
    try:
        if not os.path.isdir(os.path.dirname(location.target)):
            raise FileNotFoundError(0, "its folder does not exist")
        os.makedirs(location.side_folder, exist_ok=True)
        return os.open(os.path.join(location.side_folder, "write.lock"), os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise ConfigurationError(f"{location} cannot be opened: {error.strerror}. Check the URL.") from None
