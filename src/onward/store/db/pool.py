"""Connections that Onward owns, and a pool of them that is safe across threads and `fork`."""

import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from onward.model.errors import DatabaseUnavailable, SchemaMismatch
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl

POOL_SIZE = 8
POOL_WAIT = 60.0
FORK_WAIT = 5.0


class Disconnected(DatabaseUnavailable):
    """A connection that once worked was lost. A new one may work at once."""


def tables_are_gone(location: DatabaseUrl, reason: str) -> SchemaMismatch:
    return SchemaMismatch(f"{location} has lost Onward's tables ({reason}). Was it dropped or replaced?")


def detach_fd(descriptor: int) -> None:
    """Lets go of an inherited socket or lock, but keeps its number from being reused."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, descriptor, inheritable=False)
    os.close(nothing)


class Connection(Transaction):
    """Outside `begin` and `commit`, each statement commits by itself."""

    survives_fork: bool

    @abstractmethod
    def begin(self, with_global_lock: bool, only_adds: bool = False) -> None: ...

    @abstractmethod
    def begin_snapshot(self) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def abandon(self) -> bool:
        """Rolls back whatever is open, and says whether the connection is fit for more work."""

    @abstractmethod
    def lend(self) -> AbstractContextManager[Any]:
        """A transaction in which a task may use the driver's own connection, but cannot commit."""

    @abstractmethod
    def disown(self) -> None:
        """In a forked child: nothing done here may end the parent's transaction, or outlast the parent."""

    @abstractmethod
    def close(self) -> None: ...


class ConnectionPool:
    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._idle: list[Connection] = []
        self._busy: dict[object, tuple[int, Connection | None]] = {}
        self._lock = threading.Lock()
        self._freed = threading.Condition(self._lock)
        self._forking = False
        with _fork_lock:
            _pools.add(self)
        weakref.finalize(self, _close_all, self._idle)

    def take(self) -> Connection:
        thread, placeholder = threading.get_ident(), object()
        with self._lock:
            if not self._has_room() and not self._freed.wait_for(self._has_room, POOL_WAIT):
                raise DatabaseUnavailable(f"all {POOL_SIZE} database connections of this process stayed busy")
            if self._idle:
                connection = self._idle.pop()
                self._busy[connection] = (thread, connection)
                return connection
            self._busy[placeholder] = (thread, None)
        try:
            connection = self._connect()
            self._busy[connection] = (thread, connection)
            return connection
        finally:
            with self._lock:
                del self._busy[placeholder]
                self._freed.notify_all()

    def give_back(self, connection: Connection, reusable: bool = True) -> None:
        with self._lock:
            if self._busy.pop(connection, None) is None:
                return  # taken before a fork, and so the parent's
            if reusable:
                self._idle.append(connection)
            else:
                connection.close()
            self._freed.notify_all()

    def close_idle(self) -> None:
        with self._lock:
            _close_all(self._idle)

    def _has_room(self) -> bool:
        return len(self._busy) < POOL_SIZE and not self._forking

    def _before_fork(self) -> None:
        # A child that inherits an open SQLite handle believes it holds locks that it does not.
        def only_this_thread_holds_files() -> bool:
            others = (held for thread, held in list(self._busy.values()) if thread != threading.get_ident())
            return all(held is not None and held.survives_fork for held in others)

        self._lock.acquire()
        self._forking = True
        self._freed.wait_for(only_this_thread_holds_files, FORK_WAIT)
        if self._idle and not self._idle[0].survives_fork:
            _close_all(self._idle)

    def _after_fork_in_parent(self) -> None:
        self._forking = False
        self._freed.notify_all()
        self._lock.release()

    def _after_fork_in_child(self) -> None:
        for connection in (*self._idle, *(held for _, held in self._busy.values() if held is not None)):
            connection.disown()
            _inherited.append(connection)
        self._idle.clear()
        self._busy.clear()
        self._lock = threading.Lock()
        self._freed = threading.Condition(self._lock)
        self._forking = False


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()


_pools: "weakref.WeakSet[ConnectionPool]" = weakref.WeakSet()
_paused: list[ConnectionPool] = []
_fork_lock = threading.Lock()
_inherited: list[object] = []  # kept so that they are never closed: the parent still uses them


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
