"""What the rest of the store may ask of a connection, whichever database it is to.

SQL is written once, with `?` for a parameter and `IN (?ids)` or `IN (?names)` for a list of ids or of
other text. `FOR UPDATE` and `SKIP LOCKED` mean nothing on SQLite, which has one writer at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from onward.model.claims import Success
from onward.model.new_jobs import JobTemplate
from onward.store.db.dialect import Dialect

Row = tuple[Any, ...]
T = TypeVar("T")

# What a claim returns, in the order of `Claim`'s fields.
CLAIM_COLUMNS = (
    "id, token, attempt, task, queue, priority, due_at, args, options, failures, outcome, alone, linked, NULL"
)


class Conflict(Exception):
    """The transaction lost a race, and should be run again."""


class Transaction(ABC):
    dialect: Dialect

    def __init__(self) -> None:
        self.reset()

    def reset(self, now: float | None = None) -> None:
        self._now = now
        self.wakes_workers = False
        self.repeated = False  # an earlier try at this same work may have committed

    @property
    def now(self) -> float:
        """The database's clock, read once per transaction."""
        if self._now is None:
            self._now = self._read_clock()
        return self._now

    @abstractmethod
    def _read_clock(self) -> float: ...

    @abstractmethod
    def query(self, sql: str, *params: object) -> list[Row]: ...

    @abstractmethod
    def execute(self, sql: str, *params: object) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def insert(self, table: str, columns: str, rows: Sequence[Row], on_conflict: str = "") -> None: ...

    @abstractmethod
    def update(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        """Sets `columns` by the first of them, which is the table's key."""

    @abstractmethod
    def insert_plain_jobs(
        self,
        template: JobTemplate,
        ids: Sequence[str],
        args: Sequence[str],
        parent: str | None,
        now: float | None,
    ) -> None:
        """A single job takes one statement, and so no transaction; without `now` it reads the clock too."""

    @abstractmethod
    def claim_lane(self, worker: str, task: str, queue: str, count: int) -> list[Row]:
        """Marks the first `count` jobs of a lane as running, and returns their `CLAIM_COLUMNS` in order."""

    @abstractmethod
    def finish_plain_jobs(self, successes: Sequence[Success], clock_offset: float) -> list[Success]:
        """Records those that are still owned and unlinked, and returns the others."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def take_global_lock(self) -> None:
        """Takes the one lock under which jobs affect each other: edges, joins, limits and turns."""

    def value(self, sql: str, *params: object) -> Any:
        rows = self.query(sql, *params)
        return rows[0][0] if rows else None

    def column(self, sql: str, *params: object) -> list[Any]:
        return [row[0] for row in self.query(sql, *params)]


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
