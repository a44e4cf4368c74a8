"""An adapter per system for the `network` benchmark, imported only in that system's environment.

An adapter defines the tasks, and has:

    WORKER                  the arguments of `python -m` that start a worker of four slots
    fill(kind, count)       creates its tables, and stores jobs 0 to count - 1 of that kind of work

A worker finds the kind of work in $BENCH_KIND.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    """One queue, with the kinds of work for which it has the feature, and the settings that it runs with."""

    label: str
    database: str
    kinds: tuple
    settings: str
    # False where the jobs' own code helps it, so that it is shown and left out of the ratios.
    by_settings_alone: bool = True


SYSTEMS = {
    "onward": System(
        "Onward",
        "postgres",
        ("plain", "tasks", "steps", "chains", "unique", "lock", "limit", "rate", "rate-async"),
        "defaults, with four processes",
    ),
    "celery": System(
        "Celery",
        "redis",
        ("plain", "tasks", "chains"),
        "on Redis; four processes, prefetch multiplier 64, no results, gossip, mingle or heartbeat",
    ),
    "dbos": System(
        "DBOS",
        "postgres",
        ("plain", "tasks", "steps", "unique", "lock", "limit", "rate"),
        "four executor threads, worker_concurrency 24, polled every 10 ms; deduplication_id, "
        "partition_concurrency 1, global_concurrency and limiter",
    ),
    "pgqueuer": System(
        "PgQueuer",
        "postgres",
        ("plain", "tasks", "unique", "limit"),
        "asyncpg pool and uvloop, max_concurrent_tasks 4, batches of 2; dedupe_key and concurrency_limit",
    ),
    "pgqueuer-semaphore": System(
        "PgQueuer+",
        "postgres",
        ("plain", "tasks", "unique", "limit"),
        "max_concurrent_tasks 24, batches of 10, and a semaphore of four in the jobs; not in the ratios",
        by_settings_alone=False,
    ),
}
