"""Round trips and time for work on many jobs at once, with PostgreSQL 2 ms away.

spawn
    A parent spawns 10,000 children one by one, and then joins each. On a warm worker, from its enqueue to its
    result. The round trips are all the worker's, those that run the children included.
spawn-group
    The same, with the children spawned and joined as one group.
cancel
    `onward cancel` of 100,000 queued jobs, from its launch to its exit, with no worker.
"""

import os
import subprocess
import sys
import time

from benchmarks.harness import Trial
from benchmarks.network.proxy import DelayProxy
from benchmarks.trial import TRIAL_TIMEOUT, enqueue_numbered, onward_worker
from onward import App, Context, group

SIZES = {"spawn": 10_000, "spawn-group": 10_000, "cancel": 100_000}
# A round trip for each batch, taken to mean at most one for every ten jobs.
MAX_TRIPS_PER_JOB = 0.1
app = App()


@app.task
def child(number: int) -> int:
    return number


@app.task
def one_by_one(ctx: Context, count: int) -> int:
    children = [ctx.spawn(f"child-{number}", child.bind(number)) for number in range(count)]
    return sum(ctx.join(job) for job in children)


@app.task
def as_group(ctx: Context, count: int) -> int:
    return sum(ctx.join(ctx.spawn("children", group(*map(child.bind, range(count))))))


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--delay", type=float, default=2, help="a round trip, in ms")
    parser.set_defaults(rounds=1)


def run(bench):
    trials = {}
    for case in bench.options.only:
        count = bench.scaled(SIZES[case])
        function, arguments = (cancel, {}) if case == "cancel" else (spawn, {"grouped": case != "spawn"})
        arguments |= {"count": count, "delay": bench.options.delay}
        trials[f"{case} of {count:,}"] = Trial(function, "postgres", arguments)
    for name, found in bench.medians(trials).items():
        what = f"{name}, {found['round_trips']:,.0f} round trips in {found['seconds']:.1f} s"
        bench.check_target(what, found["trips_per_job"], "for each job", at_most=MAX_TRIPS_PER_JOB)


def spawn(count, delay, grouped):
    parent = as_group if grouped else one_by_one
    with DelayProxy(os.environ["BENCH_URL"], delay) as proxy, onward_worker(__name__, env=proxy.environment):
        parent.enqueue(1).result(TRIAL_TIMEOUT)

        def work():
            assert parent.enqueue(count).result(TRIAL_TIMEOUT) == sum(range(count))

        return _cost(work, proxy, count)


def cancel(count, delay):
    enqueue_numbered(app, child, count)
    command = [sys.executable, "-m", "onward", "cancel", "--task", child.name, "--yes"]
    with DelayProxy(os.environ["BENCH_URL"], delay) as proxy:
        figures = _cost(lambda: subprocess.check_output(command, env=proxy.environment), proxy, count)
    assert app.counts()["cancelled"] == count, app.counts()
    return figures


def _cost(work, proxy, count):
    start, trips_before = time.monotonic(), proxy.round_trips
    work()
    trips = proxy.round_trips - trips_before
    return {"seconds": time.monotonic() - start, "round_trips": trips, "trips_per_job": trips / count}
