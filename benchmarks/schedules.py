"""10,000 stored schedules: how late jobs start with 100 due each second, and the CPU used with none due.

Busy: 6,000 fire once a minute, 100 on each second, and the rest not during the run. A firing that has not
started 5 s after the run counts as that late. Idle: all the worker's processes, read from Linux's /proc.
Both leave out the worker's first 10 s, in which it catches up.
"""

import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.stamps import slots
from benchmarks.trial import PATIENCE, onward_worker, percentile
from onward import App, Context, cron

SETTLING = 10
MOST_A_SECOND = 1_000
app = App()


def _slot(second, lane):
    return second % 86_400 * MOST_A_SECOND + lane


@app.task
def fire(ctx: Context, lane: int):
    slots[_slot(int(ctx.scheduled_for.timestamp()), lane)] = time.time()


@app.task
def warm_up():
    pass


def add_options(parser):
    parser.add_argument("--seconds", type=int, default=30)
    parser.set_defaults(rounds=1)


def run(lab):
    stored = lab.scaled(10_000)
    sizes = {"stored": stored, "seconds": lab.options.seconds}
    cases = {"busy": {"lanes": max(stored // 100, 1), **sizes}, "idle": {"lanes": 0, **sizes}}
    for database, found in lab.each_database(watch, cases):
        lab.judge(f"{database}, 99th percentile lateness", found["busy"]["p99_ms"], "ms", at_most=50)
        lab.judge(f"{database}, idle worker", found["idle"]["cpu_percent"], "% of a core", at_most=1)


def watch(stored, lanes, seconds):
    _store(stored, lanes)
    with onward_worker(__name__) as worker:
        warm_up.enqueue().result(PATIENCE)
        time.sleep(SETTLING)
        first, cpu_before = int(time.time()) + 1, _cpu_seconds(worker)
        time.sleep(seconds)
        figures = {"cpu_percent": 100 * (_cpu_seconds(worker) - cpu_before) / seconds}
        if lanes:
            time.sleep(5)
            figures |= _lateness(range(first, first + seconds), lanes)
        assert worker.returncode is None, worker.output[-3000:]
    return figures


def _store(stored, lanes):
    far_hour = (datetime.now(UTC) + timedelta(hours=12)).hour
    for number in range(stored):
        lane, second = divmod(number, 60)
        expression = f"{second} * * * * *" if lane < lanes else f"{second} {far_hour} * * *"
        app.schedules.put(f"schedule-{number}", fire.bind(lane), cron(expression))


def _lateness(seconds, lanes):
    starts = [(second, slots[_slot(second, lane)]) for second in seconds for lane in range(lanes)]
    late = [((start or time.time()) - second) * 1000 for second, start in starts]
    missing = sum(not start for _, start in starts)
    return {"median_ms": percentile(late, 0.5), "p99_ms": percentile(late, 0.99), "never_started": missing}


def _cpu_seconds(worker):
    """User and system time, with that of children that have ended."""
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in worker.pids]
    return sum(int(ticks) for fields in stats for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")
