"""What a deployment needs: PostgreSQL connections for 20 busy workers, and disk space for a job.

Connections: 20 workers with `--processes 4` share a server with the default limit of 100. Each job runs a
20 ms `ctx.transaction` and spawns a child, and half are async. The server's count is sampled ten times a
second, and again once the workers have been idle for 7 s.

Space: the growth of the database for 10,000 jobs that have succeeded, each with one small argument.
"""

import contextlib
import os
import time

from benchmarks.harness import Trial, format_number
from benchmarks.trial import enqueue_numbered, onward_worker, wait
from onward import App, Context

WORKERS = 20
DEFAULT_LIMIT = 97  # max_connections, less those kept for superusers
IDLE_SECONDS = 7

app = App()


@app.task
def plain(number):
    pass


@app.task
def three_steps(ctx: Context, number):
    for name in "abc":
        ctx.step(name, lambda: number)


def _work(connection):
    connection.execute("SELECT pg_sleep(0.02)")


@app.task
def parent(ctx: Context):
    ctx.transaction("work", _work)
    ctx.spawn("child", plain.bind(0))


@app.task
async def async_parent(ctx: Context):
    await ctx.atransaction("work", _work)
    await ctx.aspawn("child", plain.bind(0))


def run(bench):
    if "postgres" in bench.options.databases:
        trial = Trial(share_a_server, "postgres", {"count": bench.scaled(1_000)})
        for found in bench.medians({"connections": trial}).values():
            bench.check_target(
                f"most connections of {WORKERS} workers", found["most"], "", at_most=DEFAULT_LIMIT
            )
            bench.check_target("connections once idle", found["idle"], "", at_most=2 * WORKERS)
    cases = {name: {"name": name, "count": bench.scaled(10_000)} for name in ("plain", "three_steps")}
    for database, found in bench.each_database(space, cases):
        for name, figures in found.items():
            print(f"{database}, {name}: {format_number(figures['bytes'])} bytes a job")


def _value(sql):
    return app.database.read(lambda tx: tx.value(sql))


def share_a_server(count):
    def connections():
        return _value("SELECT numbackends - 1 FROM pg_stat_database WHERE datname = current_database()")

    def is_done():
        samples.append(connections())
        return app.counts()["succeeded"] == 2 * count

    samples, database = [], _value("SELECT current_database()::text")
    # The benchmarks' server allows more, and workers take the lower of the two limits.
    app.database.read(lambda tx: tx.execute(f"ALTER DATABASE {database} CONNECTION LIMIT {DEFAULT_LIMIT}"))
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(onward_worker(__name__, "--processes", 4)) for _ in range(WORKERS)]
        start = wait(workers[0], lambda: len(app.workers()) == WORKERS, pause=0.5)
        app.enqueue_many((parent, async_parent)[number % 2].bind() for number in range(count))
        end = wait(workers[0], is_done, pause=0.1)
        time.sleep(IDLE_SECONDS)
        return {"most": max(samples), "idle": connections(), "seconds": end - start}


def space(name, count):
    def size():
        if os.environ["BENCH_URL"].startswith("sqlite"):
            return _value("PRAGMA page_count") * _value("PRAGMA page_size")
        return _value("SELECT pg_database_size(current_database())")

    before = size()
    enqueue_numbered(app, globals()[name], count)
    with onward_worker(__name__) as worker:
        wait(worker, lambda: app.counts()["succeeded"] == count, pause=0.1)
    return {"bytes": (size() - before) / count}
