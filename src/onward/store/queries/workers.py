"""Lists the workers, for `app.workers()`, the command line and the dashboard."""

import json

from onward.model.durations import utc
from onward.model.info import WorkerInfo
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.queries.indexes import state_is


def workers(tx: Transaction) -> list[WorkerInfo]:
    """Returns every registered worker, live or not, oldest first.

    A row with the pid 0 is only a placeholder for a worker that is gone, and is left out.
    """
    running: dict[str, int] = dict(
        tx.query(f"SELECT worker, count(*) FROM onward_jobs WHERE {state_is(State.RUNNING)} GROUP BY worker")
    )
    rows = tx.query(
        "SELECT id, app, host, pid, queues, tasks, started_at, seen_at, lease, stopping FROM onward_workers "
        "WHERE pid <> 0 ORDER BY started_at"
    )
    return [
        WorkerInfo(
            id=worker,
            app=app,
            host=host,
            pid=pid,
            queues=None if queues is None else tuple(json.loads(queues)),
            tasks=tuple(json.loads(tasks)),
            started_at=utc(started_at),
            seen_at=utc(seen_at),
            lease=lease,
            live=seen_at + lease > tx.now,
            stopping=bool(stopping),
            running=running.get(worker, 0),
        )
        for worker, app, host, pid, queues, tasks, started_at, seen_at, lease, stopping in rows
    ]


def live_workers(tx: Transaction) -> list[WorkerInfo]:
    """Returns the workers whose lease has not run out."""
    return [worker for worker in workers(tx) if worker.live]
