"""The network benchmark's adapter for PgQueuer."""

import os

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager

from benchmarks.network.work import LIMIT, SLOTS, TASKS, async_work

WORKER = [__name__]
URL = os.environ["BENCH_URL"]


def _entrypoints(kind):
    return [f"task_{index}" for index in range(TASKS if kind == "tasks" else 1)]


async def _fill(kind, count):
    async with asyncpg.create_pool(URL, min_size=1) as pool:
        queries, names, numbers = Queries.from_asyncpg_pool(pool), _entrypoints(kind), range(count)
        await queries.install()
        await queries.enqueue(
            [names[number % len(names)] for number in numbers],
            [b"%d" % number for number in numbers],
            [0] * count,
            dedupe_key=[str(number) if kind == "unique" else None for number in numbers],
        )


def fill(kind, count):
    uvloop.run(_fill(kind, count))


async def serve(job_function, **settings):
    kind = os.environ["BENCH_KIND"]
    manager = QueueManager(Queries.from_asyncpg_pool(await asyncpg.create_pool(URL, min_size=4)))
    for name in _entrypoints(kind):
        manager.entrypoint(name, concurrency_limit=LIMIT if kind == "limit" else 0)(job_function)
    await manager.run(**settings)


async def run(job):
    await async_work(int(job.payload))


if __name__ == "__main__":
    uvloop.run(serve(run, max_concurrent_tasks=SLOTS, batch_size=SLOTS // 2))  # It allows no larger batch.
