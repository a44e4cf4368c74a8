"""Lets a supervisor wait for its database and still enforce its runners' deadlines."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError, SchemaMismatch
from onward.store.db import migrations
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction
from onward.worker.log import WorkerLog
from onward.worker.supervisor.background import BackgroundCalls

T = TypeVar("T")

SLOW_CALL = 0.05
WATCHDOG_SLEEP = 0.1
WATCHDOG_CHECK_INTERVAL = 0.01

# These would happen to any transaction. Any other error is a refusal of that transaction's own work.
OUTAGES = (DatabaseUnavailable, ConfigurationError, SchemaMismatch)


@contextmanager
def log_refusal(log: WorkerLog, activity: str) -> Iterator[None]:
    """Logs and swallows any error but an outage, so that failing maintenance cannot stop the jobs."""
    try:
        yield
    except OUTAGES:
        raise
    except OnwardError as error:
        log.write_once("error", f"{activity} failed: {error}")


class DatabaseCalls:
    """The supervisor's only way to run transactions.

    The main thread does everything, so the common case needs no switch of threads. Only while a call, or a
    series of them, is slow does a watchdog thread run `check_runners` in its place.
    """

    def __init__(self, database: Database, check_runners: Callable[[], None]) -> None:
        self._database = database
        self.is_local_file = database.location.dialect.capabilities.local_file
        self._check_runners = check_runners
        self.background = BackgroundCalls()
        self._busy_since = time.monotonic()
        self._pool_lock = threading.Lock()  # its holder may use the runner pool
        self._pool_lock.acquire()
        self._watchdog_error: BaseException | None = None
        threading.Thread(target=self._watchdog_loop, name="onward-watchdog", daemon=True).start()

    def begin_series(self) -> None:
        """Notes that the main thread has just checked the runners, and may now make several calls."""
        self._busy_since = time.monotonic()

    def write(self, work: Callable[[Transaction], T], lock_timeout: float | None = None) -> T:
        """Runs `work` in a transaction that may write."""
        return self._call(lambda: self._database.write(work, lock_timeout=lock_timeout))

    def write_statement(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work`, which makes a single statement that commits by itself."""
        return self._call(lambda: self._database.write_statement(work))

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` in a transaction that only reads."""
        return self._call(lambda: self._database.read(work))

    def read_in_background(self, work: Callable[[Transaction], T]) -> "Future[T]":
        """Starts `work`, which only reads, on one snapshot. It takes a second connection."""
        return self.background.start(lambda: self._database.read(work, snapshot=True))

    def write_in_background(self, work: Callable[[Transaction], T], lock_timeout: float) -> "Future[T]":
        """Starts what `write` does. It takes a second connection. Call `wait_for` for the result."""
        return self.background.start(lambda: self._database.write(work, lock_timeout=lock_timeout))

    def wait_for(self, future: "Future[T]") -> T:
        """Returns the result of a call in the background, or raises its error."""
        return self._call(future.result)

    def check_schema(self, tx: Transaction) -> None:
        """Raises `SchemaMismatch` if a newer release has migrated the database, unless that is allowed."""
        if self._database.checks_schema:
            migrations.refuse_newer(migrations.stored_version(tx), self._database.location)

    def allow_newer_schema(self) -> None:
        """Goes on using a database that a newer release has migrated."""
        self._database.checks_schema = False

    def close(self) -> None:
        """Closes the connections."""
        self._database.close()

    def _call(self, operation: Callable[[], T]) -> T:
        """Runs `operation`, which must not touch the runner pool: the watchdog may use that meanwhile."""
        self._pool_lock.release()
        try:
            return operation()
        except OnwardError:
            raise
        except Exception as error:  # a row that cannot be read must not end the worker
            raise OnwardError(f"{type(error).__name__}: {error}"[:500]) from error
        finally:
            self._pool_lock.acquire()
            if self._watchdog_error is not None:
                raise SystemError("the supervisor's watchdog thread failed") from self._watchdog_error

    def _watchdog_loop(self) -> None:
        while self._watchdog_error is None:
            if time.monotonic() - self._busy_since < SLOW_CALL or not self._pool_lock.acquire(blocking=False):
                time.sleep(WATCHDOG_SLEEP)
                continue
            try:
                self._check_runners()
            except Exception as error:
                self._watchdog_error = error
            finally:
                self._pool_lock.release()
            time.sleep(WATCHDOG_CHECK_INTERVAL)
