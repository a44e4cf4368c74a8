"""Splits a change that reaches many jobs, a cascade, over several transactions.

A transaction changes about `BATCH_SIZE` jobs beyond those that it was asked about, and copies about
`BATCH_BYTES`. It stores the rest as deferred work, which commits with it and so survives a crash.
`engine/batches/` does that work, and meanwhile keeps the jobs that it has yet to reach from starting.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model.ids import new_ids
from onward.store.db.transaction import Row, Transaction

BATCH_SIZE = 1000
BATCH_BYTES = 8 * 1024 * 1024
_MAX_ROUNDS = 50  # however few jobs each round of queries finds, a transaction makes no more rounds than this

# The owner of work on spawned jobs, which can be in any number of workflows. Other work is owned by its
# workflow, or by its job if that is in none.
FAMILIES = "families"
NOT_YET = 1e18  # the due time of work that comes after other work

_COLUMNS = "id, due_at, kind, owner, alone, subjects"


class Cascade(StrEnum):
    """What is left to do. The values are stored."""

    FOLLOW_EDGES = "follow_edges"  # its subjects are finished jobs with open edges
    STOP_MEMBERS = "stop_members"  # a `cancellation.Stop`
    CANCEL_DESCENDANTS = "cancel_descendants"  # `cancellation.Branch`es
    CANCEL_HELD = "cancel_held"  # a `cancellation.HeldChild`, which is also the owner
    START_HANDLERS = "start_handlers"  # jobs whose failure handlers are due
    CONCLUDE = "conclude"  # a workflow whose undos wait for other cascades
    PREPARE_UNDOS = "prepare_undos"  # a `rollback.Preparation`
    FORGET_RUN = "forget_run"  # a job that has restarted, and has records of its last run left
    RETRY = "retry"  # a `RetryBatch`
    DELETE = "delete"  # a job to delete, with its workflow if it is the last job
    REMOVE_ROWS = "remove_rows"  # deleted jobs that have records left


class Remainder(NamedTuple):
    """A piece of a cascade, for a later transaction."""

    owner: str
    subjects: Sequence[Any]  # they must fit in JSON
    # It fills a batch by itself. Other pieces share one, and would otherwise wait until this one is done.
    alone: bool = False


class CascadeUnderWay(Exception):
    """An action must wait until these owners' cascades are finished. It is to be rolled back until then."""

    def __init__(self, owners: set[str]) -> None:
        super().__init__(owners)
        self.owners = owners


class ReadFirst(Exception):
    """An action needs a read that is too long to make while it holds locks. It is to be rolled back.

    When it runs again, it finds the answer in `tx.read_ahead[key]`, and must check that it still holds.
    """

    def __init__(self, key: str, read: Callable[[Transaction], object]) -> None:
        super().__init__(key)
        self.key, self.read = key, read


def history_batch_size() -> int:
    """How many records or attempts make a batch. They are cheaper to remove than jobs are to change."""
    return 10 * BATCH_SIZE


def room(tx: Transaction) -> int:
    """How many more jobs this transaction's cascades may change."""
    return 0 if tx.cascade_bytes >= BATCH_BYTES else max(0, BATCH_SIZE - tx.cascade_jobs)


def spend(tx: Transaction, jobs: int) -> None:
    """Counts a round of queries that found this many jobs."""
    if jobs:
        tx.cascade_jobs += max(jobs, BATCH_SIZE // _MAX_ROUNDS)


def count_fitting(sizes: Iterable[int]) -> int:
    """How many of the first values with these sizes make up a batch. The first always does."""
    count = total = 0
    for size in sizes:
        total += size
        if count and total > BATCH_BYTES:
            break
        count += 1
    return count


def leave(tx: Transaction, kind: Cascade, remainders: Iterable[Remainder]) -> None:
    """Stores work for later transactions, in any order."""
    pieces = list(remainders)
    _insert(tx, kind, [(each, tx.now) for each in pieces], new_ids(len(pieces)))
    tx.cascade_owners.update(each.owner for each in pieces)


def leave_to_workers(tx: Transaction, kind: Cascade, remainders: Sequence[Remainder], delay: float) -> None:
    """Like `leave`, for work that may be held up for any time. A client does not wait for it."""
    _insert(tx, kind, [(each, tx.now + delay) for each in remainders], new_ids(len(remainders)))


def leave_in_order(tx: Transaction, kind: Cascade, remainders: Sequence[Remainder]) -> None:
    """Like `leave`, for pieces that take turns. Each gets the next one's id, or None, as a last subject.

    Whoever has done a piece passes that to `start_next`.
    """
    ids = new_ids(len(remainders))
    pieces = [
        (each._replace(subjects=[*each.subjects, next_id], alone=True), NOT_YET if position else tx.now)
        for position, (each, next_id) in enumerate(zip(remainders, [*ids[1:], None], strict=True))
    ]
    _insert(tx, kind, pieces, ids)
    tx.cascade_owners.update(each.owner for each in remainders)


def start_next(tx: Transaction, next_id: str) -> None:
    """Makes the piece due that was waiting for its turn."""
    sql = "UPDATE onward_deferred SET due_at = ? WHERE id = ? RETURNING owner"
    tx.cascade_owners.update(tx.column(sql, tx.now, next_id))
    tx.wakes_workers = True


def _insert(tx: Transaction, kind: Cascade, pieces: list[tuple[Remainder, float]], ids: list[str]) -> None:
    rows = [
        (work_id, due_at, kind.value, each.owner, int(each.alone), json.dumps(each.subjects))
        for work_id, (each, due_at) in zip(ids, pieces, strict=True)
    ]
    tx.insert("onward_deferred", _COLUMNS, rows)
    tx.wakes_workers |= bool(rows)


def under_way(tx: Transaction, owners: Iterable[str], kinds: Iterable[Cascade] = Cascade) -> set[str]:
    """Those of these owners that have work of these kinds left."""
    sql = "SELECT DISTINCT owner FROM onward_deferred WHERE owner IN (?names) AND kind IN (?names)"
    return set(tx.column(sql, list(set(owners)), [kind.value for kind in kinds]))


def require_finished(tx: Transaction, owners: Iterable[str], kinds: Iterable[Cascade] = Cascade) -> None:
    """Raises `CascadeUnderWay` if any of these owners has work of these kinds left."""
    if busy := under_way(tx, owners, kinds):
        raise CascadeUnderWay(busy)


Cursor = Sequence[Any] | None  # the key of the last row that was read, or None before the first


class Listing(NamedTuple):
    """The rows that belong to each of some jobs or workflows, in an order that an index gives."""

    source: str  # what follows FROM, up to the end of a WHERE clause
    owner: str
    key: tuple[str, ...]
    columns: str
    descending: bool = True


class Page:
    """The next rows of a listing. Each has its owner, its key, and then the other columns."""

    def __init__(self, tx: Transaction, listing: Listing, cursors: Mapping[str, Cursor]) -> None:
        """Reads as many rows as the transaction has room for, in one query. `cursors` is by owner."""
        self._listing, self._cursors, self._limit = listing, cursors, room(tx)
        begun = [(owner, cursor) for owner, cursor in cursors.items() if cursor is not None]
        self._asked = {begun[0][0]} if begun else set(cursors)
        direction, beyond = ("DESC", "<") if listing.descending else ("ASC", ">")
        params: list[object]
        if begun:
            owner, cursor = begun[0]
            # The comparison of the first two columns alone is one that an index can start from.
            where = f"{listing.owner} = ? AND {_compared(listing.key[:2], beyond + '=')}"
            where += f" AND {_compared(listing.key, beyond)}"
            params = [owner, *cursor[:2], *cursor]
        else:
            where, params = f"{listing.owner} IN (?ids)", [list(cursors)]
        order = (listing.owner, *listing.key)
        sql = (
            f"SELECT {', '.join(order)}, {listing.columns} FROM {listing.source} AND {where} "
            f"ORDER BY {', '.join(f'{column} {direction}' for column in order)} LIMIT ?"
        )
        found = tx.query(sql, *params, self._limit + 1)
        self.rows: list[Row] = found[: self._limit]
        self._first_unread = found[self._limit] if len(found) > self._limit else None
        spend(tx, len(self.rows))

    def keep(self, count: int) -> None:
        """Leaves all but the first `count` rows to the next page."""
        if count < len(self.rows):
            self._first_unread, self.rows = self.rows[count], self.rows[:count]

    def rest(self) -> dict[str, Cursor]:
        """The cursors of the owners that may have more rows."""
        rest = {owner: cursor for owner, cursor in self._cursors.items() if owner not in self._asked}
        if self._first_unread is not None:
            edge = self._first_unread[0]
            for owner in self._asked:
                if owner == edge or (owner < edge) == self._listing.descending:
                    rest[owner] = self._cursors[owner]
            if self.rows and self.rows[-1][0] == edge:
                rest[edge] = self.rows[-1][1 : 1 + len(self._listing.key)]
        return rest


def _compared(columns: Sequence[str], operator: str) -> str:
    return f"({', '.join(columns)}) {operator} ({', '.join('?' * len(columns))})"
