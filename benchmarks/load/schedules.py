"""10,000 stored schedules: how late jobs start with 100 due each second, and the CPU used with none due.

Busy: 6,000 fire once a minute, 100 on each second, and the rest not during the run. A firing that has not
started 5 s after the run counts as that late. Idle: all the worker's processes, read from Linux's /proc.
Both leave out the worker's first 10 s, in which it catches up.
"""

import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.stamps import start_times
from benchmarks.trial import TRIAL_TIMEOUT, onward_worker, percentile
from onward import App, Context, cron

WARM_UP_SECONDS = 10
MAX_FIRINGS_A_SECOND = 1_000
app = App()


def _stamp_index(second, index):
    return second % 86_400 * MAX_FIRINGS_A_SECOND + index


@app.task
def fire(ctx: Context, index: int):
    start_times[_stamp_index(int(ctx.scheduled_for.timestamp()), index)] = time.time()


@app.task
def warm_up():
    pass


def add_options(parser):
    parser.add_argument("--seconds", type=int, default=30)
    parser.set_defaults(rounds=1)


def run(bench):
    stored = bench.scaled(10_000)
    sizes = {"stored": stored, "seconds": bench.options.seconds}
    cases = {"busy": {"per_second": max(stored // 100, 1), **sizes}, "idle": {"per_second": 0, **sizes}}
    for database, found in bench.each_database(measure, cases):
        bench.check_target(f"{database}, 99th percentile lateness", found["busy"]["p99_ms"], "ms", at_most=50)
        bench.check_target(f"{database}, idle worker", found["idle"]["cpu_percent"], "% of a core", at_most=1)


def measure(stored, per_second, seconds):
    _store(stored, per_second)
    with onward_worker(__name__) as worker:
        warm_up.enqueue().result(TRIAL_TIMEOUT)
        time.sleep(WARM_UP_SECONDS)
        first, cpu_before = int(time.time()) + 1, _cpu_seconds(worker)
        time.sleep(seconds)
        figures = {"cpu_percent": 100 * (_cpu_seconds(worker) - cpu_before) / seconds}
        if per_second:
            time.sleep(5)
            figures |= _lateness(range(first, first + seconds), per_second)
        assert worker.returncode is None, worker.output[-3000:]
    return figures


def _store(stored, per_second):
    far_hour = (datetime.now(UTC) + timedelta(hours=12)).hour
    for number in range(stored):
        index, second = divmod(number, 60)
        expression = f"{second} * * * * *" if index < per_second else f"{second} {far_hour} * * *"
        app.schedules.put(f"schedule-{number}", fire.bind(index), cron(expression))


def _lateness(seconds, per_second):
    starts = [
        (second, start_times[_stamp_index(second, index)])
        for second in seconds
        for index in range(per_second)
    ]
    late = [((start or time.time()) - second) * 1000 for second, start in starts]
    missing = sum(not start for _, start in starts)
    return {"median_ms": percentile(late, 0.5), "p99_ms": percentile(late, 0.99), "never_started": missing}


def _cpu_seconds(worker):
    """User and system time, with that of children that have ended."""
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in worker.pids]
    cpu_fields = slice(11, 15)  # utime, stime, cutime and cstime, counted from after the command's name
    return sum(int(ticks) for fields in stats for ticks in fields[cpu_fields]) / os.sysconf("SC_CLK_TCK")
