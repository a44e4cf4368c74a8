"""The share of their slots' time that workers spend in jobs, with the database a network away.

Each cell has an empty database behind a delay proxy, a backlog of jobs that each sleep 20 ms, and workers of
four slots. The first jobs wait until every slot has one, which leaves start-up out. After `--settle`
seconds, the jobs that start within `--seconds` are counted, from stamps taken in the jobs, as 20 ms each.
So time spent recording steps, or waiting for a core, is not time in jobs.

The rate rows show starts as a share of the 200 a second allowed, over twice as long. `rate-async` has one
worker and async jobs that return at once. A peer runs only the rows for which it has the feature.
"""

import bisect
import contextlib
import importlib
import os
import sys
import time
from dataclasses import dataclass

from benchmarks.harness import Trial
from benchmarks.network.proxy import DelayProxy
from benchmarks.network.systems import SYSTEMS
from benchmarks.network.work import ALL_SLOTS_BUSY, JOB_SECONDS, RATE, SLOTS
from benchmarks.stamps import stamp, start_times
from benchmarks.trial import running, wait
from tests.support.servers import sql

TARGET_DELAY_MS = 2
# The backlog, as a multiple of what could run during the trial.
BACKLOG_MARGIN = 1.2


@dataclass(frozen=True)
class Row:
    """A kind of work, and the share in percent that Onward is to reach."""

    title: str
    kind: str
    workers: int
    target: int


ROWS = {
    "plain-1": Row("Plain jobs", "plain", 1, 90),
    "plain": Row("Plain jobs", "plain", 4, 85),
    "tasks": Row("Spread over 100 tasks", "tasks", 4, 80),
    "steps": Row("Three recorded steps", "steps", 4, 50),
    "chains": Row("Chains of three", "chains", 4, 70),
    "unique": Row("Each with its own unique", "unique", 4, 75),
    "lock": Row("Each with its own lock", "lock", 4, 70),
    "limit": Row("Under a Limit(100)", "limit", 4, 60),
    "rate": Row("Rate(200, 1)", "rate", 4, 90),
    "rate-async": Row("Rate(200, 1), async no-op", "rate-async", 1, 90),
}


def add_options(parser):
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--delays", nargs="+", type=float, default=[2, 10], help="round trips, in ms")
    parser.add_argument("--settle", type=float, default=1, help="seconds before the count begins")
    parser.add_argument("--seconds", type=float, default=2.5, help="how long the count lasts")
    parser.set_defaults(rounds=1)


def run(bench):
    options = bench.options
    medians = bench.medians(dict(_trials(bench)))
    # Each row's figures at one delay, by system.
    table = {
        (delay, row): {s: medians[cell] for s in options.systems if (cell := _cell(s, row, delay)) in medians}
        for delay in options.delays
        for row in options.rows
    }
    settings = {SYSTEMS[name].label: SYSTEMS[name].settings for name in options.systems}
    bench.results |= {"method": __doc__, "settings": settings}
    _print(table, options.systems)
    print(*(f"{label:<10}{text}" for label, text in settings.items()), "", sep="\n")
    _check_targets(bench, table)


def _cell(system, row, delay):
    return f"{system} {row} {delay:g} ms"


def _trials(bench):
    options = bench.options
    for delay in options.delays:
        for name in options.rows:
            row = ROWS[name]
            for system in options.systems:
                if row.kind in SYSTEMS[system].kinds:
                    python = sys.executable if system == "onward" else bench.peers_python
                    arguments = {"system": system, "kind": row.kind, "workers": row.workers, "delay": delay}
                    arguments |= {"settle": options.settle, "seconds": options.seconds}
                    yield _cell(system, name, delay), Trial(cell, SYSTEMS[system].database, arguments, python)


def _ratio_to_best_peer(found):
    peers = [system for system in found if system != "onward" and SYSTEMS[system].by_settings_alone]
    best = max((found[system]["share"] for system in peers), default=0)
    return found["onward"]["share"] / best if best and "onward" in found else None


def _print(table, systems):
    def line(title, *columns):
        print(f"{title:<26}" + "".join(f"{column:>10}" for column in columns))

    print()
    line("Work", "Workers", "Delay", *(SYSTEMS[s].label for s in systems), "Target", "To best", "Trips/job")
    for (delay, name), found in table.items():
        row, ratio = ROWS[name], _ratio_to_best_peer(found)
        line(
            row.title,
            row.workers,
            f"{delay:g} ms",
            *(f"{found[system]['share']:.0f}%" if system in found else "" for system in systems),
            f"{row.target}%" if delay == TARGET_DELAY_MS else "",
            f"{ratio:.2f}" if ratio else "",
            f"{found['onward']['trips_per_job']:.2f}" if "onward" in found else "",
        )
        if row.kind.startswith("rate"):
            most = (f"{found[system]['most_in_window']:.0f}" if system in found else "" for system in systems)
            line("  most starts in a second", "", "", *most, RATE)
    print()


def _check_targets(bench, table):
    for (delay, name), found in table.items():
        if ours := found.get("onward"):
            what = f"{name} at {delay:g} ms"
            if delay == TARGET_DELAY_MS or "most_in_window" in ours:
                bench.check_target(what, ours["share"], "%", at_least=ROWS[name].target)
            if "most_in_window" in ours:
                bench.check_target(what, ours["most_in_window"], "starts in a second", at_most=RATE)
            if ratio := _ratio_to_best_peer(found):
                bench.check_target(what, ratio, "times the best peer", at_least=1)


def cell(system, kind, workers, delay, settle, seconds):
    os.environ["BENCH_KIND"] = kind
    adapter = importlib.import_module(f"benchmarks.network.systems.{system.replace('-', '_')}")
    url = os.environ["BENCH_URL"]
    is_rate = kind.startswith("rate")
    seconds *= 2 if is_rate else 1
    most_a_second = RATE if is_rate else workers * SLOTS / JOB_SECONDS
    count = round(most_a_second * (settle + seconds) * BACKLOG_MARGIN) + (2 * RATE if is_rate else 0)
    adapter.fill(kind, count)
    if system != "onward" and url.startswith("postgres"):
        sql(url, "ANALYZE")  # A peer is not to lose by a poor plan; Onward has to cope.

    with DelayProxy(url, delay) as proxy, contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(running(*adapter.WORKER, env=proxy.environment)) for _ in range(workers)
        ]
        wait(started[0], lambda: len(_starts(count)) >= workers * SLOTS, pause=0.02)
        stamp(ALL_SLOTS_BUSY)
        time.sleep(settle)
        begin, trips_before = time.monotonic(), proxy.round_trips
        time.sleep(seconds)
        end, trips, late_ms = time.monotonic(), proxy.round_trips - trips_before, proxy.late_ms
        assert all(worker.returncode is None for worker in started), started[0].output[-3000:]

    starts = _starts(count)
    counted = [start for start in starts if begin <= start < end]
    rate = (
        _rate_over_whole_windows(counted) if is_rate and len(counted) > RATE else len(counted) / (end - begin)
    )
    figures = {"share": 100 * rate / most_a_second, "trips_per_job": trips / max(len(counted), 1)}
    if is_rate:
        figures["most_in_window"] = max(bisect.bisect_left(starts, t + 1) - i for i, t in enumerate(starts))
    return figures | {"proxy_late_ms": late_ms}


def _starts(count):
    return sorted(filter(None, start_times[:count]))


def _rate_over_whole_windows(starts):
    """Starts a second. They come in bursts, so a count over a fixed time would depend on where it began."""
    whole = (len(starts) - 1) // RATE * RATE
    spans = [last - first for first, last in zip(starts, starts[whole:], strict=False)]
    return whole * len(spans) / sum(spans)
