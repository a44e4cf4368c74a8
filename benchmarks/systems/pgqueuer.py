"""The benchmark adapter for PgQueuer, on PostgreSQL."""

import os

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager

from benchmarks.stamps import stamp

WORKER = ["benchmarks.systems.pgqueuer"]
run = uvloop.new_event_loop().run_until_complete
connection = run(asyncpg.connect(os.environ["BENCH_URL"]))
queries = Queries.from_asyncpg_connection(connection)


def prepare():
    run(queries.install())


def enqueue(kind, numbers):
    async def one_by_one():
        for number in numbers:
            await queries.enqueue("plain", b"%d" % number)

    run(one_by_one())


def enqueue_many(kind, numbers):
    run(queries.enqueue(["plain"] * len(numbers), [b"%d" % number for number in numbers], [0] * len(numbers)))


def unfinished():
    return run(connection.fetchval("SELECT count(*) FROM pgqueuer"))


async def serve():
    manager = QueueManager(queries)

    @manager.entrypoint("plain")
    async def plain(job):
        stamp(int(job.payload))

    await manager.run(batch_size=500)


if __name__ == "__main__":
    run(serve())
