"""PgQueuer, which has no prefetch, with one built by its user: 24 jobs start, and wait for four slots."""

import asyncio

import uvloop

from benchmarks.network.systems import pgqueuer
from benchmarks.network.work import SLOTS

WORKER = [__name__]
fill = pgqueuer.fill
slots = asyncio.Semaphore(SLOTS)


async def run(job):
    async with slots:
        await pgqueuer.run(job)


if __name__ == "__main__":
    uvloop.run(pgqueuer.serve(run, max_concurrent_tasks=24, batch_size=10))
