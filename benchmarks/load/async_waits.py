"""1,000 async jobs that each wait a second, on a warm worker with that many slots.

The clock runs from before the enqueue until the store shows them all succeeded.
"""

import asyncio
import time

from benchmarks.stamps import stamp
from benchmarks.trial import TRIAL_TIMEOUT, enqueue_numbered, onward_worker, wait, wait_for_starts
from onward import App

app = App()


@app.task
async def warm_up():
    pass


@app.task
async def wait_a_second(number):
    await asyncio.sleep(1)
    stamp(number)


def run(bench):
    count = bench.scaled(1_000)
    for database, found in bench.each_database(wait_together, {"waits": {"count": count}}):
        bench.check_target(f"{database}, {count:,} waits of 1 s", found["waits"]["seconds"], "s", at_most=2)


def wait_together(count):
    with onward_worker(__name__, "--async-jobs", count) as worker:
        warm_up.enqueue().result(TRIAL_TIMEOUT)
        start = time.monotonic()
        enqueue_numbered(app, wait_a_second, count)
        wait_for_starts(worker, count)
        end = wait(worker, lambda: app.counts()["succeeded"] == count + 1)
    return {"seconds": end - start}
