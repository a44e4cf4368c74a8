"""What the rest of the store may ask of a connection, whichever database it is to.

SQL is written once, with `?` for a parameter and `IN (?ids)` or `IN (?names)` for a list of ids or of
other text. `FOR UPDATE` and `SKIP LOCKED` mean nothing on SQLite, which has one writer at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from onward.store.db.dialect import Dialect

Row = tuple[Any, ...]
T = TypeVar("T")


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
        self.wakes_workers = False  # workers are to be notified when it commits
        self.repeated = False  # an earlier try at this same work may have committed

    @property
    def now(self) -> float:
        """The database's clock, read once per transaction."""
        if self._now is None:
            self._now = self._read_clock()
        return self._now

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

    @abstractmethod
    def take_global_lock(self) -> None:
        """Takes the one lock under which jobs affect each other: by edges, joins, limits and locks."""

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
