"""Counts jobs: in all by state, or within one state by task and queue."""

from typing import NamedTuple

from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.queries.indexes import LAST_ID, newest_in, state_is

# Jobs pile up in these states. Only their total is of interest, which the index alone can give.
TOTAL_ONLY_STATES = (State.SUCCEEDED, State.CANCELLED)


class TaskQueueCount(NamedTuple):
    """How many jobs of one task, in one queue, are in some state."""

    task: str  # empty, like the queue, for `TOTAL_ONLY_STATES`
    queue: str
    jobs: int
    oldest_due: float | None
    sample: str = ""  # the id of one of them, unless they are in the default queue


def count_by_state(tx: Transaction) -> dict[State, int]:
    """Counts all jobs by state, in one statement that needs only the indexes."""
    rows = tx.query(
        "SELECT state, count(*) FROM onward_jobs WHERE state <> 'queued' GROUP BY state "
        "UNION ALL SELECT 'queued', count(*) FROM onward_jobs WHERE state = 'queued'"
    )
    return dict.fromkeys(State, 0) | {State(state): count for state, count in rows}


class RunningJob(NamedTuple):
    """A job that a worker has claimed."""

    id: str
    task: str
    queue: str
    worker: str


def running_jobs(tx: Transaction, cap: int) -> list[RunningJob]:
    """Returns the newest `cap` running jobs."""
    sql = f"SELECT id, task, queue, worker FROM onward_jobs WHERE {newest_in(State.RUNNING)} LIMIT ?"
    return list(map(RunningJob._make, tx.query(sql, LAST_ID, cap)))


def count_by_task_queue(tx: Transaction, state: State, cap: int | None = None) -> list[TaskQueueCount]:
    """Counts the jobs in `state` by task and queue. It reads at most `cap` jobs, if that is given."""
    limit = "" if cap is None else f"LIMIT {cap:d}"
    rows = f"FROM onward_jobs WHERE {state_is(state)} {limit}"
    if state in TOTAL_ONLY_STATES:
        return [TaskQueueCount("", "", tx.value(f"SELECT count(*) FROM (SELECT 1 {rows}) counted"), None)]
    sample = "coalesce(min(CASE WHEN queue <> 'default' THEN CAST(id AS text) END), '')"
    sql = (
        f"SELECT task, queue, count(*), min(due_at), {sample} "
        f"FROM (SELECT id, task, queue, due_at {rows}) counted GROUP BY task, queue"
    )
    return [TaskQueueCount(*row) for row in tx.query(sql)]
