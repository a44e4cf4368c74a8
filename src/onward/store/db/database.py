"""Runs transactions on a database: it connects, migrates, retries after a conflict, and wakes workers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from onward.model.errors import DatabaseUnavailable, OnwardError, SchemaMismatch, StepMisuse
from onward.store.db import migrations
from onward.store.db.connection import Connection, Disconnected, LockBusy
from onward.store.db.lock_order import LockRequests
from onward.store.db.pool import ConnectionPool
from onward.store.db.savepoints import savepoint
from onward.store.db.transaction import Conflict, Transaction
from onward.store.db.url import DatabaseUrl

T = TypeVar("T")
# Makes a pool, given a function that connects and whether the connections are for `ctx.transaction`.
PoolFactory = Callable[[Callable[[], Connection], bool], ConnectionPool]

MAX_TRIES = 8  # How often a transaction is run before its conflicts count as an outage.

# Notifications are rate-limited. After each comes a quiet period, during which workers poll instead.
MIN_QUIET_MS = 2
MAX_QUIET_MS = 128
BUSY_GAP = 0.02  # A notification within this many seconds of a quiet period's end doubles the next period.


# The open transaction of the `ctx.transaction` whose function is running in this context, by database. The
# dict is emptied at the end, because an asyncio task or a thread that was started inside keeps a copy of the
# context.
current_transactions: ContextVar[dict[DatabaseUrl, Transaction] | None] = ContextVar(
    "onward_current_transactions", default=None
)


class NotificationListener(Protocol):
    """Receives notifications that there may be new jobs. Polling finds whatever it misses."""

    def fileno(self) -> int:
        """Returns a descriptor that becomes readable when a notification arrives. Only `close` closes it."""

    def drain(self) -> int | None:
        """Reads all waiting notifications, and returns None if there were none.

        Otherwise it returns the quiet period: for how many milliseconds more jobs may arrive without a
        notification.
        """

    def idle_connection(self) -> Connection | None:
        """Returns the connection that listens, if there is one, for a short use between two `drain`s."""

    def probe(self) -> None:
        """Raises `DatabaseUnavailable` if notifications can no longer arrive."""

    def close(self) -> None:
        """Stops listening."""


class Database(ABC):
    """One database, with its connection pools. Each dialect has a subclass.

    Work is passed in as a function of a `Transaction`, so that it can be run again after a conflict or a lost
    connection.
    """

    def __init__(self, location: DatabaseUrl, migrate: bool, timeout: float) -> None:
        self.location = location
        self.timeout = timeout  # Seconds to wait for a lock or a reply.
        # The Sandbox sets this, to replace the database's clock.
        self.clock: Callable[[], float] | None = None
        # The Sandbox sets this, as it has no workers. Given a job's id, a timeout and an event loop, it runs
        # jobs until that job has finished, or raises TimeoutError. A fourth argument is another condition to
        # wait for instead.
        self.drive: Callable[[str, float | None, Any, Callable[[], bool] | None], None] | None = None
        # A worker that finds a newer schema turns this off, to store its last outcomes before it exits.
        self.checks_schema = True
        self._migrate = migrate
        self._make_pools(lambda connect, _: ConnectionPool(connect))
        self._quiet_ms = MIN_QUIET_MS
        self._quiet_until = 0.0

    @abstractmethod
    def connect(self, for_user: bool = False) -> Connection:
        """Opens a connection outside the pools, without checking the schema.

        One that is `for_user` will run a task's own SQL, so it keeps the settings that the task expects.
        """

    @abstractmethod
    def listen(self, name: str) -> NotificationListener | None:
        """Starts listening for notifications as the worker `name`. Returns None if that is not possible."""

    @abstractmethod
    def _send_notification(self, connection: Connection, quiet_ms: int) -> None:
        """Wakes the workers, and tells them how long the quiet period that follows will last."""

    def replace_pools(self, make_pool: PoolFactory) -> None:
        """Takes connections from other pools from now on."""
        self.close()
        self._make_pools(make_pool)

    def _make_pools(self, make_pool: PoolFactory) -> None:
        self._pool = make_pool(self._open, False)
        self._user_pool = make_pool(lambda: self._open(for_user=True), True)

    def _open(self, for_user: bool = False) -> Connection:
        connection = self.connect(for_user)
        try:
            if self.checks_schema:
                migrations.ensure_current(connection, self.location, self._migrate, self.timeout)
        except BaseException:
            connection.close()
            raise
        return connection

    def read(self, work: Callable[[Transaction], T], *, snapshot: bool = False) -> T:
        """Runs `work`, which only reads. With `snapshot`, all of its statements see the same moment.

        Inside `ctx.transaction` it reads through that transaction.
        """
        if (joined := self._current_transaction()) is not None:
            with joined.own_settings():
                return work(joined)

        def run_once(connection: Connection) -> T:
            if not snapshot:
                return work(connection)
            connection.begin_snapshot()
            result = work(connection)
            connection.commit()
            return result

        return self._run(run_once)

    def write(
        self,
        work: Callable[[Transaction], T],
        *,
        with_global_lock: bool = False,
        repeatable: bool = False,
        lock_timeout: float | None = None,
    ) -> T:
        """Runs `work` in one transaction, and runs it again after a conflict.

        If the connection is lost during the commit, the commit may have happened. Only `repeatable` work is
        run again then. It raises `LockBusy` after waiting `lock_timeout` for a row or a name.
        `with_global_lock` stops all other writers, and is only for work on the whole database.
        """
        self.refuse_inside_transaction("changing a job")
        return self._write(work, with_global_lock, repeatable, only_adds=False, lock_timeout=lock_timeout)

    def write_statement(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` that is safe to repeat, and that takes a single statement on PostgreSQL.

        There it runs without BEGIN and COMMIT, which saves two round trips.
        """
        return self.write(work, repeatable=True)

    def _write(
        self,
        work: Callable[[Transaction], T],
        with_global_lock: bool,
        repeatable: bool,
        only_adds: bool,
        lock_timeout: float | None = None,
    ) -> T:
        committing = False
        earlier_requests: LockRequests | None = None

        def run_once(connection: Connection) -> T:
            nonlocal earlier_requests, committing
            connection.repeated = was_committing = committing
            connection.begin(with_global_lock, only_adds, lock_timeout)
            try:
                if earlier_requests is not None:
                    connection.lock_all(earlier_requests)
                result = work(connection)
                committing = True
                connection.commit()
            except (Conflict, LockBusy) as error:
                committing, earlier_requests = was_committing, connection.lock_requests()
                if isinstance(error, LockBusy) and earlier_requests.gave_up_early:
                    raise Conflict("a lock was busy that could not be taken in order") from None
                raise
            return result

        return self._run(run_once, lambda: repeatable or not committing)

    def add(self, work: Callable[[Transaction], T], *, one_statement: bool = False) -> T:
        """Runs `work` that only adds jobs, like a repeatable `write`.

        Inside `ctx.transaction` it joins that transaction. Work of `one_statement` needs no BEGIN or COMMIT.
        """
        if (joined := self._current_transaction()) is not None:
            with joined.own_settings(), savepoint(joined):
                return work(joined)
        if not one_statement:
            return self._write(work, with_global_lock=False, repeatable=True, only_adds=True)
        sent = False

        def run_once(connection: Connection) -> T:
            nonlocal sent
            connection.repeated, sent = sent, True
            if not connection.repeated:
                return work(connection)
            # The work may find itself done. Only a commit makes sure that a standby has it too.
            connection.begin(with_global_lock=False, only_adds=True)
            result = work(connection)
            connection.commit()
            return result

        return self._run(run_once)

    @contextmanager
    def user_transaction(self) -> Iterator[tuple[Transaction, Any]]:
        """Opens the transaction of a `ctx.transaction`, which commits unless the block raises.

        It yields that transaction twice: as Onward's `Transaction`, and as the driver's connection for the
        task.
        """
        self.refuse_inside_transaction("another transaction")
        connection = self._user_pool.acquire()
        try:
            connection.reset(self.clock() if self.clock else None)
            with connection.user_transaction() as driver_connection:
                by_location: dict[DatabaseUrl, Transaction] = {self.location: connection}
                token = current_transactions.set(by_location)
                try:
                    yield connection, driver_connection
                finally:
                    by_location.clear()
                    current_transactions.reset(token)
            self._notify_if_requested(connection)
        except Conflict as error:
            raise DatabaseUnavailable(f"{self.location} is too contended: {error}") from None
        finally:
            self._user_pool.release(connection, connection.rollback())

    def is_inside_transaction(self) -> bool:
        """Whether the caller is inside `ctx.transaction`, so that what it adds is not committed yet."""
        return self._current_transaction() is not None

    def refuse_inside_transaction(self, what: str) -> None:
        """Raises `StepMisuse`, naming the action `what`, if called inside `ctx.transaction`."""
        if self._current_transaction() is not None:
            raise StepMisuse(f"{what} is not possible inside ctx.transaction; do it before or after")

    def close(self) -> None:
        """Closes the idle connections. The database connects again if it is used later."""
        self._pool.close_idle()
        self._user_pool.close_idle()

    def _current_transaction(self) -> Transaction | None:
        return by_location.get(self.location) if (by_location := current_transactions.get()) else None

    def _run(self, run_once: Callable[[Connection], T], may_repeat: Callable[[], bool] = lambda: True) -> T:
        """Calls `run_once` with a pooled connection. Retries after conflicts, and after one disconnect."""
        tries = disconnects = 0
        while True:
            tries += 1
            connection = self._pool.acquire()
            reusable = True
            try:
                connection.reset(self.clock() if self.clock else None)
                result = run_once(connection)
                reusable = self._notify_if_requested(connection)
                return result
            except BaseException as error:
                reusable = connection.rollback()
                has_gone_silent = isinstance(error, DatabaseUnavailable) and not reusable
                if has_gone_silent or isinstance(error, Disconnected | SchemaMismatch):
                    reusable = False
                    self.close()  # The idle connections are probably stale too.
                if isinstance(error, Disconnected):
                    disconnects += 1
                    if disconnects > 1 or not may_repeat():
                        raise
                elif not isinstance(error, Conflict):
                    raise
                elif tries >= MAX_TRIES:
                    raise DatabaseUnavailable(f"{self.location} is too contended: {error}") from None
            finally:
                self._pool.release(connection, reusable)

    def _notify_if_requested(self, connection: Connection) -> bool:
        """Wakes workers after a commit that asked for it, unless this is a quiet period.

        Returns whether the connection can be reused.
        """
        if not connection.wakes_workers or (now := time.monotonic()) < self._quiet_until:
            return True
        busy = now - self._quiet_until < BUSY_GAP
        self._quiet_ms = min(self._quiet_ms * 2, MAX_QUIET_MS) if busy else MIN_QUIET_MS
        self._quiet_until = now + self._quiet_ms / 1000
        try:
            self._send_notification(connection, self._quiet_ms)
        except (OnwardError, Conflict, OSError):
            return False  # The work is committed, and polling will find it.
        return True
