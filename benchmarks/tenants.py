"""Turns and weights between tenants, a limit that is raised at run time, and a breaker in an outage.

flood     One worker of 8 threads has 20,000 jobs of 10 ms. Its rate is taken over 1.5 s, with one tenant and
          with none. Then ten other tenants enqueue a job each, timed until all have results.
weights   Four workers run two tenants' jobs of 2 ms, with weights of 3 and 1. The shares are those of 2 s.
many      One worker drains 30,000 no-op jobs of no tenant, of one and of 10,000, from first start to last.
limit     Two keys of Limit(1) have jobs that never end. One is raised to 4, and timed until it has 4.
outage    Two workers have 3,000 jobs whose service refuses every call for 10 s. The breaker has the default
          five failures, and probes after 1 s. One more job always fails.

`many` also runs with PostgreSQL 2 ms away, through the proxy of the `network` benchmark.
"""

import contextlib
import os
import time

from benchmarks.harness import Trial
from benchmarks.network.proxy import DelayProxy
from benchmarks.stamps import stamp, start_times
from benchmarks.trial import batches, onward_worker, start_rate, wait
from onward import App, Breaker, Limit, Retry

PARTS = ("flood", "weights", "many", "limit", "outage")
SERVICE_IS_UP = 10_000_000  # the place of that stamp

app = App()


@app.task(tenant="tenant")
def work(number, tenant, seconds=0):
    stamp(number)
    if seconds:
        time.sleep(seconds)


@app.task(limit=Limit(1, per="key", name="each"))
def endless(number, key):
    stamp(number)
    time.sleep(3600)


@app.task(breaker=Breaker("service", on=ConnectionError, probe_after=1), retry=Retry.fixed(1, retries=2))
def call(number, always_fails=False):
    if not start_times[SERVICE_IS_UP]:
        with open("refused", "a") as calls:
            calls.write(".")
    if always_fails or not start_times[SERVICE_IS_UP]:
        raise ConnectionError("refused")
    stamp(number)


def add_options(parser):
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)


def run(bench):
    for part in bench.options.parts:
        globals()[f"run_{part}"](bench)


def run_flood(bench):
    cases = {
        f"flood of {tenant}": {"count": bench.scaled(20_000), "tenant": tenant} for tenant in (None, "one")
    }
    for database, found in bench.each_database(flood, cases):
        nameless, named = found.values()
        bench.check_target(f"{database}, ten tenants behind a flood", named["others_s"], "s", at_most=1)
        share = 100 * named["rate"] / nameless["rate"]
        bench.check_target(f"{database}, the flood alone", share, "% of its rate with no tenant", at_least=90)


def flood(count, tenant):
    app.enqueue_many([work.bind(number, tenant, 0.01) for number in range(count)])
    with onward_worker(__name__, "--processes", "1", "--threads", "8") as worker:
        begin = wait(worker, lambda: start_times[count // 100])
        time.sleep(1.5)
        figures = {"rate": sum(begin <= start < begin + 1.5 for start in start_times[:count]) / 1.5}
        if tenant:
            begin = time.monotonic()
            for job in [work.enqueue(count + n, f"tenant {n}", 0.01) for n in range(10)]:
                job.result(60)
            figures["others_s"] = time.monotonic() - begin
    return figures


def run_weights(bench):
    for database, found in bench.each_database(weights, {"weights": {"count": bench.scaled(40_000)}}):
        error = 100 * abs(found["weights"]["ratio"] / 3 - 1)
        bench.check_target(f"{database}, shares of weights 3 and 1", error, "% off", at_most=10)


def weights(count):
    app.tenants.set("heavy", weight=3)
    app.pause("default")
    app.enqueue_many(
        [work.bind(number, "light" if number % 2 else "heavy", 0.002) for number in range(count)]
    )
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            worker = stack.enter_context(onward_worker(__name__, "--processes", "1"))
        wait(worker, lambda: len(app.workers()) == 4, pause=0.05)
        app.resume("default")
        end = time.monotonic() + 2
        wait(worker, lambda: time.monotonic() > end or start_times[count // 4 * 2], pause=0.05)
        started = [bool(start) for start in start_times[:count]]
    return {"ratio": sum(started[::2]) / sum(started[1::2])}


def run_many(bench):
    count, tenants = bench.scaled(30_000), bench.scaled(10_000)
    places = [(database, 0) for database in bench.options.databases]
    for database, delay in places + [("postgres", 2)] * ("postgres" in bench.options.databases):
        place = f"{database} {delay} ms away" if delay else database
        trials = {
            f"{place}, {n:,} tenants": Trial(
                drain, database, {"count": count, "tenants": n, "delay_ms": delay}
            )
            for n in (0, 1, tenants)
        }
        if len(found := bench.medians(trials)) == len(trials):
            _, one, many = (figures["rate"] for figures in found.values())
            bench.check_target(
                f"{place}, {tenants:,} tenants", 100 * many / one, "% of one's rate", at_least=50
            )


def drain(count, tenants, delay_ms):
    for numbers in batches(count):
        app.enqueue_many([work.bind(n, f"tenant {n % tenants}" if tenants else None) for n in numbers])
    with contextlib.ExitStack() as stack:
        env = (
            stack.enter_context(DelayProxy(os.environ["BENCH_URL"], delay_ms)).environment
            if delay_ms
            else None
        )
        return {"rate": start_rate(stack.enter_context(onward_worker(__name__, env=env)), count)}


def run_limit(bench):
    for database, found in bench.each_database(raise_limit, {"limit": {}}):
        bench.check_target(f"{database}, a raised limit", found["limit"]["seconds"], "s", at_most=2)
        bench.check_target(f"{database}, the other key", found["limit"]["other_key"], "running", at_most=1)


def raise_limit():
    app.enqueue_many([endless.bind(number, "raised" if number < 10 else "other") for number in range(20)])
    with onward_worker(__name__, "--processes", "1", "--threads", "16") as worker:
        wait(worker, lambda: app.counts()["waiting"] == 18, pause=0.05)
        begin = time.monotonic()
        app.limits.set("each", 4, key="raised")
        end = wait(worker, lambda: sum(map(bool, start_times[:10])) == 4)
        time.sleep(0.5)
        return {"seconds": end - begin, "other_key": sum(map(bool, start_times[10:20]))}


def run_outage(bench):
    for database, found in bench.each_database(outage, {"outage": {"count": bench.scaled(3000)}}):
        bench.check_target(f"{database}, calls in the outage", found["outage"]["calls"], "calls", at_most=59)
        bench.check_target(f"{database}, jobs that failed", found["outage"]["failed"], "jobs", at_most=0)


def outage(count):
    app.pause("default")
    poisoned = call.enqueue(count, always_fails=True)
    app.enqueue_many([call.bind(number) for number in range(count)])
    with onward_worker(__name__) as worker, onward_worker(__name__):
        wait(worker, lambda: len(app.workers()) == 2, pause=0.05)
        app.resume("default")
        time.sleep(10)
        stamp(SERVICE_IS_UP)
        wait(worker, lambda: sum(n for state, n in app.counts().items() if state.finished) > count, pause=0.1)
    return {
        "calls": os.path.getsize("refused"),
        "failed": app.counts()["failed"] - (poisoned.info().state == "failed"),
        "finished_after_s": max(start_times[:count]) - start_times[SERVICE_IS_UP],
    }
