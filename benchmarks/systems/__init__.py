"""An adapter per system, imported only in that system's environment, and the list of them.

An adapter defines the tasks, and has:

    WORKER                        the arguments of `python -m` that start its worker
    prepare()                     creates its tables
    enqueue(kind, numbers)        a call and a commit for each; kind is "plain", "async" or "steps"
    unfinished()                  how many jobs the store still holds as not done

It may add `enqueue_many(kind, numbers)`, `all_finished()` as a cheaper check that none is unfinished,
and `succeeded()`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    """One queue on one database, with its adapter's name and the settings that the report lists."""

    label: str
    adapter: str
    database: str
    entry_point: str
    settings: str
    # The measures that it takes part in, with job counts that last it a second or two.
    counts: dict
    # Optional libraries that it would load only because other peers share its environment.
    hidden: tuple = ()


_ONWARD = "defaults: every commit flushed, history kept, log to a file"
_ONWARD_COUNTS = {
    "drain": 50_000,
    "drain-async": 50_000,
    "steps": 4_000,
    "enqueue": 5_000,
    "enqueue-bulk": 50_000,
}
_DBOS = "two executor threads, no claim limit, queue polled every 10 ms, enqueued by DBOSClient, quiet log"
_DBOS_COUNTS = {"drain": 1_000, "steps": 300, "enqueue": 800}

SYSTEMS = {
    "onward-sqlite": System("Onward, SQLite", "onward", "sqlite", "App", _ONWARD, _ONWARD_COUNTS),
    "huey": System(
        "Huey, SQLite",
        "huey",
        "sqlite",
        "SqliteHuey",
        "one worker thread, WAL with fsync, polled every 10 ms, no results, quiet log; "
        "redis and psycopg hidden from it; deletes a job before running it",
        {"drain": 10_000, "enqueue": 10_000},
        hidden=("redis", "psycopg"),
    ),
    "dbos-sqlite": System("DBOS, SQLite", "dbos", "sqlite", "DBOS", f"WAL, {_DBOS}", _DBOS_COUNTS),
    "onward-postgres": System("Onward, PostgreSQL", "onward", "postgres", "App", _ONWARD, _ONWARD_COUNTS),
    "pgqueuer": System(
        "PgQueuer, PostgreSQL",
        "pgqueuer",
        "postgres",
        "QueueManager",
        "asyncpg and uvloop, batches of 500, logged tables, no log per job; its jobs are always async",
        {"drain": 30_000, "enqueue": 5_000, "enqueue-bulk": 50_000},
    ),
    "dbos-postgres": System("DBOS, PostgreSQL", "dbos", "postgres", "DBOS", _DBOS, _DBOS_COUNTS),
    "celery": System(
        "Celery, Redis",
        "celery",
        "redis",
        "Celery",
        "default pool, prefetch multiplier 64, no results, gossip, mingle or heartbeat, warnings logged; "
        "Redis flushes no write",
        {"drain": 3_000, "enqueue": 3_000},
    ),
    "dramatiq": System(
        "Dramatiq, Redis",
        "dramatiq",
        "redis",
        "actor",
        "a process per core with one thread, prefetch 500, polled within 10 ms; Redis flushes no write",
        {"drain": 8_000, "enqueue": 8_000},
    ),
}
