"""Lists the workers, and the queues that they have been told to leave alone."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.info import WorkerInfo
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.queries.indexes import state_is

# A limit of -1 is none, and `least` skips NULL. `reserved_connections` came with PostgreSQL 16.
_SERVER_CONNECTIONS = """
SELECT least(
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - coalesce(current_setting('reserved_connections', true)::int, 0),
    (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user AND NOT rolsuper),
    (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
), (SELECT sum(numbackends)::int FROM pg_stat_database)
"""


class ServerConnections(NamedTuple):
    """How many connections a PostgreSQL server allows this role, and how many all its clients have."""

    limit: int
    in_use: int


def server_connections(tx: Transaction) -> ServerConnections:
    """Reads a PostgreSQL server's limit on connections, and their number."""
    return ServerConnections(*tx.query(_SERVER_CONNECTIONS)[0])


def workers(tx: Transaction) -> list[WorkerInfo]:
    """Returns every registered worker, live or not, oldest first."""
    sql = f"SELECT worker, count(*) FROM onward_jobs WHERE {state_is(State.RUNNING)} GROUP BY worker"
    return with_running(tx, dict(tx.query(sql)))


def with_running(tx: Transaction, running: Mapping[str, int]) -> list[WorkerInfo]:
    """Like `workers`, for a caller that knows how many jobs each is running.

    A row with the pid 0 is only a placeholder for a worker that is gone, and is left out.
    """
    rows = tx.query(
        "SELECT id, app, host, pid, queues, tasks, started_at, seen_at, lease, stopping, problem "
        "FROM onward_workers WHERE pid <> 0 ORDER BY started_at"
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
            problem=problem,
        )
        for worker, app, host, pid, queues, tasks, started_at, seen_at, lease, stopping, problem in rows
    ]


def live_workers(tx: Transaction) -> list[WorkerInfo]:
    """Returns the workers whose lease has not run out, without counting the jobs that they are running."""
    return [worker for worker in with_running(tx, {}) if worker.live]


def paused_queues(tx: Transaction) -> set[str]:
    """Returns the names of the paused queues."""
    return set(tx.column("SELECT queue FROM onward_paused_queues"))
