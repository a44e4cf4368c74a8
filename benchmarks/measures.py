"""The trials of `compare`. Each takes an adapter's name, and treats every system alike."""

import importlib
import os
import random
import statistics
import subprocess
import sys
import time

from benchmarks import commits
from benchmarks.stamps import start_times
from benchmarks.trial import batches, resident_mib, running, wait, wait_for_starts
from tests.support.servers import sql

WARM_UP = 5


def _prepared(adapter):
    system = importlib.import_module(f"benchmarks.systems.{adapter}")
    system.prepare()
    return system


def _enqueue_in_bulk(system, kind, count):
    for numbers in batches(count):
        getattr(system, "enqueue_many", system.enqueue)(kind, numbers)


def drain(adapter, count, kind):
    system, url = _prepared(adapter), os.environ["BENCH_URL"]
    _enqueue_in_bulk(system, kind, count)
    if adapter != "onward" and url.startswith("postgres"):
        sql(url, "ANALYZE")  # A peer is not to lose by a poor plan; Onward has to cope.
    read_commits = commits.counter(url)
    commits_before = read_commits and read_commits()
    launched = time.monotonic()
    with running(*system.WORKER) as worker:
        wait(worker, lambda: start_times[count - 1] and all(start_times[:count]))
        recorded = wait(worker, getattr(system, "all_finished", lambda: not system.unfinished()))
        first, _ = wait_for_starts(worker, count)
        figures = {"rate": count / (recorded - first), "start_up_ms": (first - launched) * 1000}
        if read_commits:
            figures["commits"] = (read_commits() - commits_before) / count
    if hasattr(system, "succeeded"):
        assert system.succeeded() == count, f"{system.succeeded()} of {count} jobs succeeded"
    return figures


def enqueue(adapter, count, bulk):
    system = _prepared(adapter)
    warm_up = min(count // 5, 1_000)
    system.enqueue("plain", range(warm_up))
    start = time.monotonic()
    if bulk:
        _enqueue_in_bulk(system, "plain", count)
    else:
        system.enqueue("plain", range(count))
    seconds = time.monotonic() - start
    assert system.unfinished() == warm_up + count, f"{system.unfinished()} jobs were stored"
    return {"rate": count / seconds}


def idle(adapter, count):
    system = _prepared(adapter)
    pauses, delays = random.Random(0), []
    with running(*system.WORKER) as worker:
        for number in range(WARM_UP + count):
            time.sleep(pauses.uniform(0.03, 0.08))
            start = time.monotonic()
            system.enqueue("plain", [number])
            wait(worker, lambda number=number: start_times[number])
            delays.append(start_times[number] - start)
        time.sleep(0.5)
        memory = sum(resident_mib(worker.pids))
    return {"start_ms": statistics.median(delays[WARM_UP:]) * 1000, "memory_mib": memory}


def import_time(statement, hidden):
    code = (
        f"import sys, time; sys.modules.update(dict.fromkeys({hidden})); "
        f"start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(4)]
    return {"ms": statistics.median(times[1:]) * 1000}  # The first run writes the bytecode.
