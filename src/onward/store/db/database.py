"""Runs units of work on a database: connects, migrates, repeats what lost a race, and wakes workers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from onward.model.errors import DatabaseUnavailable, OnwardError, SchemaMismatch, StepMisuse
from onward.store.db import migrations
from onward.store.db.pool import Connection, ConnectionPool, Disconnected
from onward.store.db.transaction import Conflict, Transaction
from onward.store.db.url import DatabaseUrl

T = TypeVar("T")

MAX_TRIES = 8
SHORTEST_QUIET_MS = 2
LONGEST_QUIET_MS = 128
BUSY_GAP = 0.02

# The transaction of the `ctx.transaction` whose function is running here, by where it is. It is emptied
# at the end, because a task or thread that was started inside keeps a copy of the context.
lent: ContextVar[dict[DatabaseUrl, Transaction] | None] = ContextVar("onward_lent", default=None)


class NotificationListener(Protocol):
    """Hears hints that there may be work. Polling finds whatever it misses."""

    def fileno(self) -> int: ...

    def drain(self) -> int | None:
        """For how many milliseconds more work may come without a hint; None if no hint came."""

    def probe(self) -> None:
        """Raises `DatabaseUnavailable` if it has gone deaf."""

    def close(self) -> None: ...


class Database(ABC):
    def __init__(self, location: DatabaseUrl, migrate: bool, patience: float) -> None:
        self.location = location
        self.patience = patience  # how long to wait for a lock or a reply
        self.clock: Callable[[], float] | None = None  # stands in for the database's own
        # Stands in for workers: runs jobs until this one has settled, or raises TimeoutError.
        self.drive: Callable[[str, float | None, Any], None] | None = None
        self.checks_schema = True  # but for a worker that is leaving a newer schema, with outcomes to store
        self._migrate = migrate
        self._pool = ConnectionPool(self._open)
        self._lending_pool = ConnectionPool(lambda: self._open(for_user=True))
        self._quiet_ms = SHORTEST_QUIET_MS
        self._quiet_until = 0.0

    @abstractmethod
    def connect(self, for_user: bool = False) -> Connection: ...

    @abstractmethod
    def listen(self, name: str) -> NotificationListener | None: ...

    @abstractmethod
    def _send_hint(self, connection: Connection, quiet_ms: int) -> None: ...

    def _open(self, for_user: bool = False) -> Connection:
        connection = self.connect(for_user)
        try:
            if self.checks_schema:
                migrations.ensure_current(connection, self.location, self._migrate)
        except BaseException:
            connection.close()
            raise
        return connection

    def read(self, work: Callable[[Transaction], T], *, snapshot: bool = False) -> T:
        if (joined := self._lent_here()) is not None:
            return work(joined)

        def unit(connection: Connection) -> T:
            if not snapshot:
                return work(connection)
            connection.begin_snapshot()
            answer = work(connection)
            connection.commit()
            return answer

        return self._run(unit)

    def write(
        self, work: Callable[[Transaction], T], *, with_global_lock: bool = False, repeatable: bool = False
    ) -> T:
        """Runs `work` in one transaction. `repeatable` work is run again when a commit's fate is unknown."""
        self.refuse_inside_transaction("changing a job")
        return self._write(work, with_global_lock, repeatable, only_adds=False)

    def write_statement(self, work: Callable[[Transaction], T]) -> T:
        """For work that is safe to repeat, and is a single statement where that spares round trips."""
        return self.write(work, repeatable=True)

    def _write(
        self, work: Callable[[Transaction], T], with_global_lock: bool, repeatable: bool, only_adds: bool
    ) -> T:
        committing = False

        def unit(connection: Connection) -> T:
            nonlocal with_global_lock, committing
            connection.repeated = committing
            connection.begin(with_global_lock, only_adds and not with_global_lock)
            try:
                answer = work(connection)
            except Conflict:
                with_global_lock = True
                raise
            committing = True
            connection.commit()
            return answer

        return self._run(unit, lambda: repeatable or not committing)

    def add(self, work: Callable[[Transaction], T], *, one_statement: bool = False) -> T:
        """Like a repeatable `write`, for work that only adds jobs and so may join a `ctx.transaction`."""
        if (joined := self._lent_here()) is not None:
            with savepoint(joined):
                return work(joined)
        if not one_statement:
            return self._write(work, with_global_lock=False, repeatable=True, only_adds=True)
        sent = False

        def unit(connection: Connection) -> T:
            nonlocal sent
            connection.repeated, sent = sent, True
            return work(connection)

        return self._run(unit)

    @contextmanager
    def lend(self) -> Iterator[tuple[Transaction, Any]]:
        """One transaction, as ours and as the driver's connection, that commits if the block ends well."""
        self.refuse_inside_transaction("another transaction")
        connection = self._lending_pool.take()
        try:
            connection.reset(self.clock() if self.clock else None)
            with connection.lend() as driver_connection:
                loan: dict[DatabaseUrl, Transaction] = {self.location: connection}
                token = lent.set(loan)
                try:
                    yield connection, driver_connection
                finally:
                    loan.clear()
                    lent.reset(token)
            self._hint_if_asked(connection)
        except Conflict as error:
            raise DatabaseUnavailable(f"{self.location} is too contended: {error}") from None
        finally:
            self._lending_pool.give_back(connection, connection.abandon())

    def refuse_inside_transaction(self, what: str) -> None:
        if self._lent_here() is not None:
            raise StepMisuse(f"{what} is not possible inside ctx.transaction; do it before or after")

    def close(self) -> None:
        self._pool.close_idle()
        self._lending_pool.close_idle()

    def _lent_here(self) -> Transaction | None:
        return loan.get(self.location) if (loan := lent.get()) else None

    def _run(self, unit: Callable[[Connection], T], may_repeat: Callable[[], bool] = lambda: True) -> T:
        tries = losses = 0
        while True:
            tries += 1
            connection = self._pool.take()
            reusable = True
            try:
                connection.reset(self.clock() if self.clock else None)
                answer = unit(connection)
                reusable = self._hint_if_asked(connection)
                return answer
            except BaseException as error:
                reusable = connection.abandon()
                if isinstance(error, Disconnected | SchemaMismatch):
                    reusable = False
                    self.close()  # the others are as old as this one
                if isinstance(error, Disconnected):
                    losses += 1
                    if losses > 1 or not may_repeat():
                        raise
                elif not isinstance(error, Conflict):
                    raise
                elif tries >= MAX_TRIES:
                    raise DatabaseUnavailable(f"{self.location} is too contended: {error}") from None
            finally:
                self._pool.give_back(connection, reusable)

    def _hint_if_asked(self, connection: Connection) -> bool:
        """Hints after the commit, then stays quiet for a time through which workers poll instead."""
        if not connection.wakes_workers or (now := time.monotonic()) < self._quiet_until:
            return True
        busy = now - self._quiet_until < BUSY_GAP
        self._quiet_ms = min(self._quiet_ms * 2, LONGEST_QUIET_MS) if busy else SHORTEST_QUIET_MS
        self._quiet_until = now + self._quiet_ms / 1000
        try:
            self._send_hint(connection, self._quiet_ms)
        except (OnwardError, Conflict, OSError):
            return False  # the work is committed, and polling will find it
        return True


@contextmanager
def savepoint(tx: Transaction) -> Iterator[None]:
    """Keeps our failure from spoiling a transaction that is someone else's."""
    tx.execute("SAVEPOINT onward")
    try:
        yield
    except BaseException as error:
        # A full disk or a lost connection may have ended the transaction, savepoint and all.
        with suppress(Exception) if isinstance(error, DatabaseUnavailable) else nullcontext():
            tx.execute("ROLLBACK TO SAVEPOINT onward")
            tx.execute("RELEASE SAVEPOINT onward")
        raise
    tx.execute("RELEASE SAVEPOINT onward")


@contextmanager
def kept_open(tx: Transaction) -> Iterator[None]:
    """Finds out if the user's code in the block has ended the transaction."""
    tx.execute("SAVEPOINT onward_step")
    yield
    try:
        tx.execute("RELEASE SAVEPOINT onward_step")
    except DatabaseUnavailable:
        raise
    except Exception as error:
        raise StepMisuse(
            "the function of ctx.transaction ended the transaction, or swallowed an error that did"
        ) from error
