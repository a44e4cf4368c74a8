"""The drain rate of 50,000 no-op jobs behind 100,000 that are blocked on one limit key, against none blocked.

Either way, one running job holds the key throughout. A rate runs from the first job's start to the last
one's; `first_start_ms`, from the worker's launch, shows any time spent getting past the blocked jobs.
"""

import time

from benchmarks.stamps import stamp, start_times
from benchmarks.trial import batches, enqueue_numbered, onward_worker, start_rate
from onward import App, Limit

app = App()


@app.task(limit=Limit(1, per="key"))
def hold(key):
    time.sleep(3600)


@app.task
def free(number):
    stamp(number)


def run(bench):
    count, blocked = bench.scaled(50_000), bench.scaled(100_000)
    cases = {"usual": {"count": count, "blocked": 0}, "blocked": {"count": count, "blocked": blocked}}
    for database, found in bench.each_database(drain_behind, cases):
        share = 100 * found["blocked"]["rate"] / found["usual"]["rate"]
        bench.check_target(f"{database}, {blocked:,} blocked", share, "% of the usual rate", at_least=80)


def drain_behind(count, blocked):
    for numbers in batches(blocked + 1):
        app.enqueue_many([hold.bind("busy") for _ in numbers])
    enqueue_numbered(app, free, count)
    launched = time.monotonic()
    with onward_worker(__name__) as worker:
        rate = start_rate(worker, count)
    return {"rate": rate, "first_start_ms": (min(start_times[:count]) - launched) * 1000}
