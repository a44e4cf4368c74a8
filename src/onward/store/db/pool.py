"""A pool of Onward's own connections that is safe across threads and `fork`."""

import os
import threading
import weakref
from collections.abc import Callable

from onward.model.errors import DatabaseUnavailable
from onward.store.db.connection import Connection

POOL_SIZE = 8
ACQUIRE_TIMEOUT = 60.0
FORK_TIMEOUT = 5.0

# A place in the pool: the thread that uses it, and its connection, which is None while that is being opened.
_Checkout = tuple[int, Connection | None]


class ConnectionPool:
    """Up to `POOL_SIZE` connections, which are opened as they are needed and then reused."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._idle: list[Connection] = []
        self._busy: dict[object, _Checkout] = {}
        self._lock = threading.Lock()
        self._released = threading.Condition(self._lock)
        self._waiters = 0  # how many threads wait for a release; notifying none would slow each enqueue
        self._forking = False
        with _fork_lock:
            _pools.add(self)
        weakref.finalize(self, _close_all, self._idle)

    def acquire(self) -> Connection:
        """Returns an idle connection or opens a new one. If all are busy, it waits for one."""
        thread = threading.get_ident()
        with self._lock:
            self._wait_for_room()
            if self._idle:
                connection = self._idle.pop()
                self._busy[connection] = thread, connection
                return connection
            self._busy[placeholder := object()] = thread, None
        try:
            connection = self._connect()
            self._busy[connection] = thread, connection
            return connection
        finally:
            with self._lock:
                del self._busy[placeholder]
                self._released.notify_all()

    def take_idle(self) -> Connection | None:
        """Returns an idle connection, or None if there is none. It never waits."""
        with self._lock:
            if not (self._idle and self._can_acquire()):
                return None
            connection = self._idle.pop()
            self._busy[connection] = threading.get_ident(), connection
            return connection

    def release(self, connection: Connection, reusable: bool = True) -> None:
        """Returns a connection to the pool, or closes it if it is not `reusable`."""
        with self._lock:
            if self._busy.pop(connection, None) is None:
                return  # It was acquired before a fork, so it belongs to the parent.
            if reusable:
                self._idle.append(connection)
            else:
                connection.close()
            if self._waiters:
                self._released.notify_all()

    def close_idle(self) -> None:
        """Closes the connections that no thread is using. The pool stays usable."""
        with self._lock:
            _close_all(self._idle)

    def _wait_for_room(self) -> None:
        """Waits, with the lock held, until a connection is idle or one more may be opened."""
        if not self._can_acquire() and not self._wait_for(self._can_acquire, ACQUIRE_TIMEOUT):
            raise DatabaseUnavailable(f"all {POOL_SIZE} database connections of this process stayed busy")

    def _wait_for(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Waits, with the lock held, until a release makes `condition` true. Returns False at the timeout."""
        self._waiters += 1
        try:
            return self._released.wait_for(condition, timeout)
        finally:
            self._waiters -= 1

    def _can_acquire(self) -> bool:
        return len(self._busy) < POOL_SIZE and not self._forking

    def _before_fork(self) -> None:
        """Locks the pool, waits for other threads' SQLite connections, and closes the idle ones.

        A child that inherits an open SQLite connection believes that it holds file locks, although it does
        not.
        """

        def is_safe_to_fork() -> bool:
            others = (held for thread, held in list(self._busy.values()) if thread != threading.get_ident())
            return all(held is not None and held.survives_fork for held in others)

        self._lock.acquire()
        self._forking = True
        self._wait_for(is_safe_to_fork, FORK_TIMEOUT)
        if self._idle and not self._idle[0].survives_fork:
            _close_all(self._idle)

    def _after_fork_in_parent(self) -> None:
        self._forking = False
        self._released.notify_all()
        self._lock.release()

    def _after_fork_in_child(self) -> None:
        for connection in (*self._idle, *(held for _, held in self._busy.values() if held is not None)):
            connection.detach_after_fork()
            _inherited.append(connection)
        self._idle.clear()
        self._busy.clear()
        self._lock = threading.Lock()
        self._released = threading.Condition(self._lock)
        self._forking = False


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()


_pools: "weakref.WeakSet[ConnectionPool]" = weakref.WeakSet()
_paused: list[ConnectionPool] = []
_fork_lock = threading.Lock()
# Connections inherited through a fork. They are kept so that they are never closed, as the parent still uses
# them.
_inherited: list[object] = []


def _pause_pools() -> None:
    _fork_lock.acquire()
    for pool in list(_pools):
        pool._before_fork()
        _paused.append(pool)


def _resume_pools(resume: Callable[[ConnectionPool], None]) -> None:
    while _paused:
        resume(_paused.pop())
    _fork_lock.release()


os.register_at_fork(
    before=_pause_pools,
    after_in_parent=lambda: _resume_pools(ConnectionPool._after_fork_in_parent),
    after_in_child=lambda: _resume_pools(ConnectionPool._after_fork_in_child),
)
