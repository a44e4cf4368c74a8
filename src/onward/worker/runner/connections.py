"""Keeps a runner's PostgreSQL connections within its worker's budget, and closes those that it does not need.

The supervisor grants a permit for each connection. See `pool/connection_budget.py`.
"""

import random
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from onward.client import current
from onward.model.errors import ConfigurationError, DatabaseUnavailable, OnwardError
from onward.store.db.connection import Connection
from onward.store.db.database import Database
from onward.store.db.pool import ACQUIRE_TIMEOUT, ConnectionPool
from onward.store.db.url import DatabaseUrl
from onward.worker import protocol
from onward.worker.protocol import ToSupervisor
from onward.worker.runner import threads

IDLE_TIMEOUT = 5.0
# While another runner waits, a connection is closed once it has had its turn, or has been idle for a part of
# one. Connecting costs more than most uses do, so a turn is a multiple of the time that it took.
TURN_PER_CONNECT_TIME = 10
MIN_TURN, MAX_TURN = 0.2, 3.0
IDLE_SHARE_OF_TURN = 0.25
TEND_INTERVAL = 0.04
STOP_CHECK_INTERVAL = 0.25  # how often a waiting job looks whether it is to stop
SILENCE_TIMEOUT = (
    3.0  # a supervisor that is running answers a request sooner, if only to say that it must wait
)
RETRY_DELAY = 1.0  # at most, after the server has refused a connection


class _Refused(DatabaseUnavailable):
    """The server refused a connection. It has accepted the supervisor's, so that is no mistake in the URL."""


class BudgetedPool(ConnectionPool):
    """A pool that opens a connection only with a permit, and waits while the server refuses one."""

    def __init__(
        self, connect: Callable[[], Connection], for_user: bool, send: Callable[[ToSupervisor], None]
    ) -> None:
        super().__init__(self._connect_and_report)
        self._open, self._for_user, self._send = connect, for_user, send
        self.lender: BudgetedPool | None = None  # whose idle connections this may use while they are scarce
        self._borrowed: set[Connection] = set()
        self._permits = 0
        self._has_asked = self._is_tended = self._is_forked = False
        self._share_until = self._retry_at = self._asked_at = 0.0
        self._turn = MIN_TURN
        self._refusal: str | None = None
        self._opened_at: WeakKeyDictionary[Connection, float] = WeakKeyDictionary()
        self._released_at: WeakKeyDictionary[Connection, float] = WeakKeyDictionary()

    def acquire(self) -> Connection:
        """Returns a connection. It waits for a permit, and tries again while the server refuses."""
        if (borrowed := self._borrow()) is not None:
            return borrowed
        deadline = time.monotonic() + ACQUIRE_TIMEOUT
        while True:
            try:
                return super().acquire()
            except _Refused as refusal:
                if time.monotonic() > deadline:
                    raise DatabaseUnavailable(str(refusal)) from None

    def release(self, connection: Connection, reusable: bool = True) -> None:
        """Keeps the connection for reuse, unless another runner waits and this one has had its turn."""
        if self.lender is not None and connection in self._borrowed:
            self._borrowed.remove(connection)
            self.lender.release(connection, reusable)
            return
        now = self._released_at[connection] = time.monotonic()
        has_had_turn = now < self._share_until and now - self._opened_at.get(connection, now) > self._turn
        super().release(connection, reusable and not has_had_turn and (self._permits > 0 or self._is_forked))
        if has_had_turn:
            with self._lock:
                self._return_permits(keep=len(self._busy) + len(self._idle))

    def grant(self) -> None:
        """Adds a permit."""
        with self._lock:
            self._permits, self._has_asked = self._permits + 1, False
            self._released.notify_all()
            if not self._is_tended:
                self._is_tended = True
                threads.start("connections", self._tend)

    def share_until(self, until: float) -> None:
        """Notes that until then, by the monotonic clock, another runner needs a connection."""
        self._share_until = until

    def _wait_for_room(self) -> None:
        if self._is_forked:  # a job's child process has no way to the supervisor
            super()._wait_for_room()
            return
        deadline, attempt = time.monotonic() + ACQUIRE_TIMEOUT, current.attempt.get()
        self._waiters += 1
        try:
            while not (self._can_acquire() and (self._idle or self._may_open())):
                if time.monotonic() > deadline or (attempt is not None and attempt.stop_asked):
                    raise DatabaseUnavailable(
                        self._refusal or "all of this worker's database connections stayed busy"
                    )
                if self._can_acquire() and self._permits <= len(self._busy) and not self._has_asked:
                    self._has_asked, self._asked_at = True, time.monotonic()
                    self._send(protocol.WantConnection(self._for_user))
                self._released.wait(STOP_CHECK_INTERVAL)
        finally:
            self._waiters -= 1

    def _may_open(self) -> bool:
        """Whether there is a permit to use, or the supervisor is frozen and so cannot give one.

        A job then gets a single connection to learn whether it still has its claim. It may hold a lock that
        its next attempt needs.
        """
        now = time.monotonic()
        is_silent = self._has_asked and now > max(self._asked_at, self._share_until) + SILENCE_TIMEOUT
        return now >= self._retry_at and max(self._permits, int(is_silent)) > len(self._busy)

    def _connect_and_report(self) -> Connection:
        if self._is_forked:
            return self._open()
        began = time.monotonic()
        try:
            connection = self._open()
        except (DatabaseUnavailable, ConfigurationError) as error:
            self._refusal = str(error)
            self._retry_at = time.monotonic() + random.uniform(0.25, 1.0) * RETRY_DELAY
            has_none = all(held is None for _, held in list(self._busy.values())) and not self._idle
            self._send(protocol.ConnectionRefused(self._refusal, has_none))
            raise _Refused(self._refusal) from None
        now = self._opened_at[connection] = time.monotonic()
        self._refusal, self._turn = None, min(MAX_TURN, max(MIN_TURN, TURN_PER_CONNECT_TIME * (now - began)))
        self._send(protocol.ConnectionOpened())
        return connection

    def _borrow(self) -> Connection | None:
        """Takes an idle connection of the lender, which would lose it during a wait for a second one."""
        if self.lender is None or self._idle or time.monotonic() > self._share_until + IDLE_TIMEOUT:
            return None
        if (connection := self.lender.take_idle()) is None:
            return None
        try:
            connection.reset_session()
        except BaseException as error:
            self.lender.release(connection, reusable=False)
            if isinstance(error, OnwardError):
                return None
            raise
        self._borrowed.add(connection)
        return connection

    def _tend(self) -> None:
        """Closes idle connections and returns spare permits, for as long as this pool has any."""
        while True:
            time.sleep(TEND_INTERVAL)
            with self._lock:
                is_shared = (now := time.monotonic()) < self._share_until
                unused_since = now - (IDLE_SHARE_OF_TURN * self._turn if is_shared else IDLE_TIMEOUT)
                while self._idle and self._released_at[self._idle[0]] < unused_since:
                    self._idle.pop(0).close()
                self._return_permits(keep=len(self._busy) + max(len(self._idle), self._waiters))
                if not self._permits:
                    self._is_tended = False
                    return

    def _return_permits(self, keep: int) -> None:
        if (spare := self._permits - keep) > 0:
            self._permits = keep
            self._send(protocol.ReturnConnections(self._for_user, spare))

    def _after_fork_in_child(self) -> None:
        super()._after_fork_in_child()
        self._is_forked, self._share_until, self._permits = True, 0.0, 0


class RunnerConnections:
    """A runner's two pools: for Onward's own statements, and for `ctx.transaction`."""

    def __init__(self, send: Callable[[ToSupervisor], None]) -> None:
        self._send = send
        self._location: DatabaseUrl | None = None
        self._pools: dict[bool, BudgetedPool] = {}

    def govern(self, database: Database) -> None:
        """Puts the app's database under the budget. Connections to a SQLite file need none."""
        self._location = self._location or database.location
        if database.location != self._location:
            return
        # The supervisor checks the schema. After a newer release has migrated, it lets running jobs finish,
        # for which they must be able to connect again.
        database.checks_schema = False
        if database.location.dialect.capabilities.local_file:
            return

        def make_pool(connect: Callable[[], Connection], for_user: bool) -> BudgetedPool:
            # Two threads may each open the database at once, and then share the pools.
            return self._pools.setdefault(for_user, BudgetedPool(connect, for_user, self._send))

        database.replace_pools(make_pool)
        self._pools[False].lender = self._pools[True]

    def handle(self, message: protocol.ConnectionOrder) -> None:
        """Acts on the supervisor's message."""
        if isinstance(message, protocol.GrantConnection):
            self._pools[message.for_user].grant()
        else:
            for pool in list(self._pools.values()):
                pool.share_until(message.until)
