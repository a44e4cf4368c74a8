"""PostgreSQL at 2,000 jobs a second, in batches of 20, while jobs older than 30 s are pruned.

A job's delay runs from when it should have been enqueued to its start, so a slow enqueue counts too.
Keeping up means that in the last tenth of the run, 99% of the delays are under a second, and that no more
jobs are ever stored than two minutes bring: the 30 s kept, a minute between prunings, and some slack.
With `--old-snapshot` the run lasts two minutes, and those 99% are to start within 50 ms.
"""

import contextlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

from benchmarks.harness import Trial
from benchmarks.stamps import stamp, start_times
from benchmarks.trial import TRIAL_TIMEOUT, onward_worker, percentile, wait_for_starts
from onward import App
from tests.support.servers import sql

BATCH = 20
SIZES = (
    "SELECT pg_database_size(current_database()), coalesce(sum(n_dead_tup), 0)::int FROM pg_stat_user_tables"
)
app = App(keep=30)


@app.task
def plain(number):
    stamp(number)


def add_options(parser):
    parser.add_argument("--seconds", type=int, help="600, or 120 with --old-snapshot")
    parser.add_argument(
        "--old-snapshot", action="store_true", help="hold a snapshot open, which stops vacuum"
    )
    parser.set_defaults(rounds=1)


def run(bench):
    rate, old_snapshot = bench.scaled(2_000), bench.options.old_snapshot
    seconds, max_delay_ms = (120, 50) if old_snapshot else (600, 1000)
    arguments = {"rate": rate, "seconds": bench.options.seconds or seconds, "old_snapshot": old_snapshot}
    for found in bench.medians({"soak": Trial(soak, "postgres", arguments)}).values():
        bench.check_target(
            f"{rate:,} jobs/s, late 99th percentile delay", found["late_p99_ms"], "ms", at_most=max_delay_ms
        )
        bench.check_target("Most stored", found["most_stored"], "jobs", at_most=rate * 120)


def soak(rate, seconds, old_snapshot):
    count, url = rate * seconds, os.environ["BENCH_URL"]
    with onward_worker(__name__) as worker, contextlib.ExitStack() as held, ThreadPoolExecutor() as threads:
        plain.enqueue(count).result(TRIAL_TIMEOUT)
        if old_snapshot:
            held.enter_context(_snapshot(url))
        start, readings, stopping = time.monotonic(), [], []
        feeder = threads.submit(_feed, count, rate, start, stopping)
        try:
            while not readings or not feeder.done():
                wait([feeder], timeout=15)
                readings.append(_reading(url, start))
        finally:
            stopping.append(True)
        feeder.result()
        wait_for_starts(worker, count)
    delays = [(start_times[number] - _due(number, rate, start)) * 1000 for number in range(count)]
    return {
        "early_p99_ms": percentile(delays[: count // 10], 0.99),
        "late_p99_ms": percentile(delays[-count // 10 :], 0.99),
        "worst_ms": max(delays),
        **{f"most_{key}": max(reading[key] for reading in readings) for key in readings[0]},
    }


def _due(number, rate, start):
    return start + (number - number % BATCH) / rate


def _feed(count, rate, start, stopping):
    for first in range(0, count, BATCH):
        if stopping:
            return
        time.sleep(max(_due(first, rate, start) - time.monotonic(), 0))
        app.enqueue_many([plain.bind(number) for number in range(first, min(first + BATCH, count))])


def _reading(url, start):
    counts, [(size, dead)] = app.counts(), sql(url, SIZES)
    reading = {
        "queued": counts["queued"],
        "stored": sum(counts.values()),
        "dead_rows": dead,
        "mib": size >> 20,
    }
    print(f"    {time.monotonic() - start:4.0f} s: {reading}", file=sys.stderr)
    return reading


@contextlib.contextmanager
def _snapshot(url):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        connection.execute("SELECT count(*) FROM pg_class")
        yield
