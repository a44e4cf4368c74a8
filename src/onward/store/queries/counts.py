"""Counting the jobs in one state, up to a cap or in full."""

from typing import NamedTuple

from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.queries.search import state_is

# These pile up, and only their total is of interest, which the index alone can give.
HISTORY = (State.SUCCEEDED, State.CANCELLED)


class Lane(NamedTuple):
    task: str  # empty, like the queue, for the states of `HISTORY`
    queue: str
    jobs: int
    oldest_due: float | None


def lanes(tx: Transaction, state: State, cap: int | None = None) -> list[Lane]:
    columns = "1" if state in HISTORY else "task, queue, due_at"
    limit = "" if cap is None else f"LIMIT {cap:d}"
    rows = f"(SELECT {columns} FROM onward_jobs WHERE {state_is(state)} {limit}) counted"
    if state in HISTORY:
        return [Lane("", "", tx.value(f"SELECT count(*) FROM {rows}"), None)]
    sql = f"SELECT task, queue, count(*), min(due_at) FROM {rows} GROUP BY task, queue"
    return [Lane(*row) for row in tx.query(sql)]
