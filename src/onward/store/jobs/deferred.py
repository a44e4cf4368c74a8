"""Work that one transaction leaves to a later one, which any worker runs with its timers.

It commits with the change that calls for it, so it survives a crash. `engine/due.py` runs it. The rows that
have an owner are pieces of cascades: see `workflows/cascades.py`.
"""

import json
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model.ids import new_id
from onward.store.db.transaction import Transaction

NEXT_DUE = "SELECT due_at FROM onward_deferred ORDER BY due_at LIMIT 1"


class DeferredKind(StrEnum):
    """What is to be done. The values are stored."""

    FIND_DEADLOCKS = "find_deadlocks"  # its subjects are wait nodes
    WAKE_PARKED = "wake_parked"  # its subjects are jobs, each with the gate at which it may still wait
    WAKE_AT_GATES = "wake_at_gates"  # its subjects are the names of gates
    WAKE_NEXT_RUNS = "wake_next_runs"  # its subjects are the ids of schedules
    WAKE_AT_KEYS = "wake_at_keys"  # its subjects are two names, between which those of the gates lie


class DeferredWork(NamedTuple):
    """One piece of work, and what it is about."""

    kind: str
    subjects: list[Any]


def add(tx: Transaction, kind: DeferredKind, subjects: Iterable[object], delay: float = 0.0) -> None:
    """Stores work that is due after `delay`. Its subjects must fit in JSON."""
    row = new_id(), tx.now + delay, kind.value, json.dumps(list(subjects))
    tx.insert("onward_deferred", "id, due_at, kind, subjects", [row])
    tx.wakes_workers = True


def take_due(tx: Transaction, limit: int) -> list[DeferredWork]:
    """Removes and returns the work that has been due longest. It is back if the transaction rolls back."""
    sql = "SELECT id, kind, subjects FROM onward_deferred WHERE due_at <= ? AND owner IS NULL"
    rows = tx.query(f"{sql} ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED", tx.now, limit)
    tx.execute_later("DELETE FROM onward_deferred WHERE id IN (?ids)", [work_id for work_id, _, _ in rows])
    return [DeferredWork(kind, json.loads(subjects)) for _, kind, subjects in rows]
