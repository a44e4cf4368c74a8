"""The time to replace a runner, with and without `--preload`, for an app that takes 5 s to import.

A worker has one runner. A job notes the time and ends its process, and the clock stops when the next job's
code starts. So the figure includes noticing the death and claiming that job. The app holds about 100 MiB of
small objects, as a fork takes longer the more memory there is, and sleeps for the rest of the 5 s.
"""

import os
import statistics
import sys
import time

from onward import App

IMPORT_SECONDS = 5.0
app = App()

if "onward.worker.runner" in sys.orig_argv:
    began = time.monotonic()
    loaded = [{"number": number} for number in range(450_000)]
    time.sleep(max(0, IMPORT_SECONDS - (time.monotonic() - began)))


@app.task(recover=False)
def crash():
    with open("crashed_at", "w") as file:
        file.write(str(time.monotonic()))
    os._exit(1)


@app.task
def since_crash():
    now = time.monotonic()
    with open("crashed_at") as file:
        return now - float(file.read())


def add_options(parser):
    parser.set_defaults(rounds=1)


def run(bench):
    cases = {"preload": {"flags": ["--preload"], "count": 30}, "import": {"flags": [], "count": 1}}
    for database, found in bench.each_database(measure, cases):
        what = f"{database}, against {found['import']['median_ms']:,.0f} ms without --preload"
        bench.check_target(what, found["preload"]["median_ms"], "ms", at_most=100)


def measure(flags, count):
    from benchmarks.trial import onward_worker  # it opens a file, which would keep a worker from preloading

    times = []
    with onward_worker(__name__, "--processes", "1", *flags) as worker:
        for _ in range(count):
            _, following = app.enqueue_many([crash.using(priority=1).bind(), since_crash.bind()])
            assert "cannot preload" not in worker.output, worker.output
            times.append(1000 * following.result(timeout=60))
    return {"median_ms": statistics.median(times), "slowest_ms": max(times)}
