"""What the rest of the store may ask of a connection, whichever database it is to.

SQL is written once, with `?` for a parameter and `IN (?ids)` or `IN (?names)` for a list of ids or of
other text. `FOR UPDATE` and `SKIP LOCKED` mean nothing on SQLite, which has one writer at a time.
`octet_length` gives a value's size without sending the value.

Across a network, each wait for an answer costs a round trip. So `execute_later`, `query_later`, `insert`,
`update` and `lock` may hold their statements back, until an answer is needed or the transaction commits.
Statements still run in the order of the calls, but the error of one may be raised by a later call.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from onward.model.clocks import lease_clock
from onward.store.db.dialect import Dialect
from onward.store.db.lock_order import LockKind

Row = tuple[Any, ...]
LaterRows = Callable[[], list[Row]]  # returns a query's rows, and waits for them if they have not come
T = TypeVar("T")

FAR_AWAY = 0.0005  # the round trip, in seconds, from which a database counts as being across a network


class Conflict(Exception):
    """The transaction lost a race, and should be run again."""


class Transaction(ABC):
    """Runs SQL in one transaction, on either database."""

    dialect: Dialect

    def __init__(self) -> None:
        self.reset()

    def reset(self, now: float | None = None) -> None:
        """Prepares for a new transaction. `now` is the database's clock, if it is already known."""
        self._now = now
        self.now_seen_at = 0.0  # on this host's lease clock; the database's clock had passed `now` by then
        self.has_virtual_clock = now is not None
        self.wakes_workers = False  # workers are to be notified when it commits
        self.repeated = False  # an earlier try at this same work may have committed
        # Its answer is that another transaction has done the work, so a standby must have that one too.
        self.relies_on_earlier_commit = False
        self.task_specs: dict[str, LaterRows] = {}  # the queries that have asked for each task's spec
        # What its cascades have used of a batch, and whose are left to finish. See `workflows/cascades.py`.
        self.cascade_jobs = self.cascade_bytes = 0
        self.cascade_owners: set[str] = set()
        self.read_ahead: dict[str, object] = {}  # see `cascades.ReadFirst`
        self.skips_busy = False  # work whose lock is busy is to be put off, where that is possible

    @property
    def now(self) -> float:
        """The database's clock, read once per transaction."""
        if self._now is None:
            self._now, self.now_seen_at = self._read_clock(), lease_clock()
        return self._now

    @property
    def round_trip(self) -> float:
        """The least time in which the database has lately answered, in seconds. It is 0 for a file."""
        return 0.0

    @property
    def has_read_clock(self) -> bool:
        """Whether `now` is already known, so that asking for it costs no statement."""
        return self._now is not None

    @abstractmethod
    def _read_clock(self) -> float:
        """Asks the database for the time, in seconds since the epoch."""

    @abstractmethod
    def query(self, sql: str, *params: object) -> list[Row]:
        """Runs a statement, and returns all its rows."""

    @abstractmethod
    def execute(self, sql: str, *params: object) -> int:
        """Runs a statement, and returns how many rows it changed."""

    @abstractmethod
    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Inserts any number of rows. `columns` is a list with ", " between the names."""

    @abstractmethod
    def update(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        """Updates any number of rows, each found by the first of `columns`, which is the table's key."""

    @abstractmethod
    def has_table(self, name: str) -> bool:
        """Whether the database has a table of this name."""

    def own_settings(self) -> AbstractContextManager[None]:
        """Runs a block of Onward's statements unaffected by a role or schema that a task has switched to."""
        return nullcontext()

    def execute_later(self, sql: str, *params: object) -> None:
        """Runs a statement whose outcome the caller does not need."""
        self.execute(sql, *params)

    def query_later(self, sql: str, *params: object) -> LaterRows:
        """Starts a query, so that it shares a round trip with the statements that follow."""
        rows = self.query(sql, *params)
        return lambda: rows

    # With one writer at a time there is nothing to lock, so by default these do nothing.

    def lock(self, kind: LockKind, keys: Collection[str]) -> None:  # noqa: B027
        """Locks the rows with these ids, or these names, until the transaction ends."""

    def before_locking(self, kind: LockKind, keys: Collection[str]) -> None:  # noqa: B027
        """Says that the next statement itself locks the rows with these ids."""

    def try_lock(self, kind: LockKind, names: Collection[str]) -> set[str]:
        """Locks those of these names that are free, and returns them. It may stop after some hundreds."""
        return set(names)

    def lock_unless_busy(self, kind: LockKind, names: Collection[str]) -> set[str]:
        """Like `lock`, or with `skips_busy` like `try_lock`. Returns the names that it has locked."""
        if self.skips_busy and names:
            return self.try_lock(kind, names)
        self.lock(kind, names)
        return set(names)

    def value(self, sql: str, *params: object) -> Any:
        """The first column of a query's first row, or None if it has no row."""
        rows = self.query(sql, *params)
        return rows[0][0] if rows else None

    def column(self, sql: str, *params: object) -> list[Any]:
        """The first column of each of a query's rows."""
        return [row[0] for row in self.query(sql, *params)]


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Splits `items` into consecutive slices of at most `size`."""
    return (items[start : start + size] for start in range(0, len(items), size))
