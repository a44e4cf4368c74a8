"""Work that one transaction leaves to a later one, which any worker runs with its timers.

It commits with the change that calls for it, so it survives a crash. `engine/due.py` runs it. The rows that
have an owner are pieces of cascades: see `workflows/cascades.py`.
"""

import json
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model.ids import new_id, new_ids
from onward.store.db.transaction import Transaction, chunks

NEXT_DUE = "SELECT due_at FROM onward_deferred ORDER BY due_at LIMIT 1"
PIECES_PER_BATCH = 20  # that one transaction takes
SUBJECTS_PER_PIECE = 50  # for `add_in_pieces`
RETRY_HELD_AFTER = 0.1  # seconds until a job is tried again whose row a caller's transaction holds

_BATCH_CHARS = (
    64 * 1024
)  # of subjects, which is about a thousand jobs. The piece that passes this is the last
_UNLESS_LOCKED = "FOR UPDATE SKIP LOCKED"


class DeferredKind(StrEnum):
    """What is to be done. The values are stored."""

    FIND_DEADLOCKS = "find_deadlocks"  # its subjects are wait nodes
    CHECK_JOINED = "check_joined"  # its subjects are jobs that others have joined, and that may have ended
    WAKE_PARKED = "wake_parked"  # its subjects are jobs, each with the gate at which it may still wait
    WAKE_AT_GATES = "wake_at_gates"  # its subjects are the names of gates
    WAKE_NEXT_RUNS = "wake_next_runs"  # its subjects are the ids of schedules
    WAKE_AT_KEYS = "wake_at_keys"  # its subjects are two names, between which those of the gates lie


class DeferredWork(NamedTuple):
    """One piece of work, and what it is about."""

    kind: str
    subjects: list[Any]


class DuePiece(NamedTuple):
    """Names a piece of work of any kind. That of a cascade has an owner."""

    id: str
    kind: str
    owner: str | None


def add(tx: Transaction, kind: DeferredKind, subjects: Iterable[object], delay: float = 0.0) -> None:
    """Stores work that is due after `delay`. Its subjects must fit in JSON."""
    row = new_id(), tx.now + delay, kind.value, json.dumps(list(subjects))
    tx.insert("onward_deferred", "id, due_at, kind, subjects", [row])
    tx.wakes_workers = True


def add_in_pieces(
    tx: Transaction, kind: DeferredKind, subjects: Sequence[object], delay: float = 0.0
) -> None:
    """Like `add`, for any number of subjects. They are spread over as many transactions as they need."""
    pieces = list(chunks(subjects, SUBJECTS_PER_PIECE))
    rows = [
        (work_id, tx.now + delay, kind.value, json.dumps(piece))
        for work_id, piece in zip(new_ids(len(pieces)), pieces, strict=True)
    ]
    tx.insert("onward_deferred", "id, due_at, kind, subjects", rows)
    tx.wakes_workers |= bool(rows)


def batch_size() -> int:
    """How many subjects of `add_in_pieces` one transaction takes."""
    return PIECES_PER_BATCH * SUBJECTS_PER_PIECE


def take_due(tx: Transaction, only: str | None = None) -> list[DeferredWork]:
    """Removes and returns the work that has been due longest, or the piece with the id `only`.

    It is back if the transaction rolls back.
    """
    sql = "SELECT id, length(subjects) FROM onward_deferred WHERE due_at <= ? AND owner IS NULL"
    sql += f" ORDER BY due_at LIMIT ? {_UNLESS_LOCKED}"
    due = [(only, 0)] if only else tx.query(sql, tx.now, PIECES_PER_BATCH)
    chosen, total = [], 0
    for work_id, size in due:
        if total < _BATCH_CHARS:
            chosen.append(work_id)
            total += size
    sql = "DELETE FROM onward_deferred WHERE id IN (?ids) RETURNING due_at, kind, subjects"
    rows = sorted(tx.query(sql, chosen)) if chosen else []
    return [DeferredWork(kind, json.loads(subjects)) for _, kind, subjects in rows]


def lock_first_due(tx: Transaction) -> DuePiece | None:
    """Locks and returns the piece that has been due longest, of those that no other transaction has."""
    sql = "SELECT id, kind, owner FROM onward_deferred WHERE due_at <= ? ORDER BY due_at, id LIMIT 1"
    return next(map(DuePiece._make, tx.query(f"{sql} {_UNLESS_LOCKED}", tx.now)), None)


def postpone(tx: Transaction, piece: DuePiece, delay: float) -> None:
    """Makes a piece due after `delay` at the earliest, and with it the others of its owner."""
    which = "id = ?" if piece.owner is None else "owner = ?"
    chosen = f"SELECT id FROM onward_deferred WHERE {which} AND due_at < ? {_UNLESS_LOCKED}"
    sql = f"UPDATE onward_deferred SET due_at = ? WHERE id IN ({chosen})"
    tx.execute(sql, tx.now + delay, piece.owner or piece.id, tx.now + delay)


def still_stored(tx: Transaction, ids: list[str]) -> set[str]:
    """Those of these pieces that nobody has done yet."""
    return set(tx.column("SELECT id FROM onward_deferred WHERE id IN (?ids)", ids))
