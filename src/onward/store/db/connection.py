"""The interface of a connection that Onward owns, which each dialect implements."""

import os
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from onward.model.errors import DatabaseUnavailable, SchemaMismatch
from onward.store.db.lock_order import LockRequests
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl


class Disconnected(DatabaseUnavailable):
    """A connection that once worked was lost. A new one may work at once."""


class LockBusy(DatabaseUnavailable):
    """Another transaction held a lock for longer than this one would wait."""


class Connection(Transaction):
    """A connection that Onward opened itself. Outside `begin` and `commit`, each statement commits alone."""

    survives_fork: bool  # Whether the process may fork while this connection is open.

    @abstractmethod
    def begin(
        self, with_global_lock: bool, only_adds: bool = False, lock_timeout: float | None = None
    ) -> None:
        """Starts a write transaction.

        `with_global_lock` keeps every other out, as a migration must. One that `only_adds` jobs holds up no
        worker, so it may pause for longer between statements. `lock_timeout` shortens its waits for rows and
        names.
        """

    def lock_requests(self) -> LockRequests:
        """The locks that the open transaction has asked for."""
        return LockRequests()

    def lock_all(self, earlier: LockRequests) -> None:
        """Takes, in order, the locks that an earlier try at the transaction asked for."""

    def allowing_slow_statements(self) -> AbstractContextManager[None]:
        """Runs a block whose statements may take far longer than the timeout, such as building an index."""
        return nullcontext()

    @abstractmethod
    def begin_snapshot(self) -> None:
        """Starts a transaction whose reads all see the database at one moment."""

    @abstractmethod
    def commit(self) -> None:
        """Commits the open transaction."""

    @abstractmethod
    def rollback(self) -> bool:
        """Rolls back the open transaction, if any, and returns whether the connection can be reused."""

    @abstractmethod
    def user_transaction(self) -> AbstractContextManager[Any]:
        """Opens a transaction in which a task may use the driver's own connection, but cannot commit."""

    def reset_session(self) -> None:
        """Undoes what a task has set on the connection. It raises if the connection is lost."""

    @abstractmethod
    def detach_after_fork(self) -> None:
        """Gives up the connection in a forked child, without closing it.

        The child must not end the parent's transaction, nor keep its locks after the parent has died.
        """

    @abstractmethod
    def close(self) -> None:
        """Closes the connection, which rolls back any open transaction."""


def missing_tables_error(location: DatabaseUrl, reason: str) -> SchemaMismatch:
    """Returns the error for a database whose tables disappeared after the connection was opened."""
    return SchemaMismatch(f"{location} has lost Onward's tables ({reason}). Was it dropped or replaced?")


def detach_fd(descriptor: int) -> None:
    """Drops an inherited socket or lock file, but keeps its descriptor number from being reused."""
    devnull = os.open(os.devnull, os.O_RDWR)
    os.dup2(devnull, descriptor, inheritable=False)
    os.close(devnull)
