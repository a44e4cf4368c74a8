"""One trial: a function run in a process of its own, on an empty database, and what such functions share.

The harness starts it as `python -m benchmarks.trial MODULE FUNCTION ARGUMENTS`, in a scratch folder.
"""

import importlib
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.stamps import start_times
from tests.support.processes import Process

BATCH = 10_000
TRIAL_TIMEOUT = 600


@contextmanager
def running(*arguments, env=None):
    """Runs a worker, `python -m ARGUMENTS`, with its log in a file."""
    with Process([sys.executable, "-m", *arguments], log=Path("worker.log"), env=env) as worker:
        yield worker


def onward_worker(module, *flags, env=None):
    return running("onward", "worker", f"{module}:app", *flags, env=env)


def batches(count):
    return (range(start, min(start + BATCH, count)) for start in range(0, count, BATCH))


def enqueue_numbered(app, task, count):
    for numbers in batches(count):
        app.enqueue_many([task.bind(number) for number in numbers])


def wait(worker, condition, pause=0.002, timeout=TRIAL_TIMEOUT):
    """Poll every `pause` seconds, and return the time at which the check that succeeded began."""
    deadline = time.monotonic() + timeout
    while True:
        now = time.monotonic()
        if condition():
            return now
        if worker.returncode is not None or now > deadline:
            raise RuntimeError(f"The worker died or stalled. Its log ends:\n{worker.output[-3000:]}")
        time.sleep(pause)


def wait_for_starts(worker, count):
    """Wait until jobs 0 to count - 1 have all started, and return the first and last times."""
    wait(worker, lambda: start_times[count - 1] and all(start_times[:count]))
    return min(start_times[:count]), max(start_times[:count])


def start_rate(worker, count):
    """Jobs a second, between the first one's start and the last one's."""
    first, last = wait_for_starts(worker, count)
    return (count - 1) / (last - first)


def resident_mib(pids):
    """Returns the resident memory of each process, in MiB."""
    sizes = subprocess.check_output(["ps", "-o", "rss=", "-p", ",".join(map(str, pids))], text=True)
    return [int(size) / 1024 for size in sizes.split()]


def percentile(values, fraction):
    return sorted(values)[min(int(len(values) * fraction), len(values) - 1)]


if __name__ == "__main__":
    module, function, arguments = sys.argv[1:]
    figures = getattr(importlib.import_module(module), function)(**json.loads(arguments))
    Path("figures.json").write_text(json.dumps(figures))
