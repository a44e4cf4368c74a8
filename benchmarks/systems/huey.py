"""The benchmark adapter for Huey, on SQLite."""

import os
import sys

from benchmarks.stamps import stamp
from benchmarks.systems import SYSTEMS

sys.modules.update(dict.fromkeys(SYSTEMS["huey"].hidden))

from huey import SqliteHuey  # noqa: E402

WORKER = ["benchmarks.systems.huey"]
huey = SqliteHuey(filename=os.environ["BENCH_URL"].removeprefix("sqlite:///"), fsync=True, results=False)


def plain(number):
    stamp(number)


plain.__module__ = "bench"  # Part of the task's name, which the client and the worker must agree on.
plain = huey.task()(plain)


def prepare():
    huey.storage.initialize_schema()


def enqueue(kind, numbers):
    for number in numbers:
        plain(number)


def unfinished():
    return huey.pending_count()


if __name__ == "__main__":
    huey.create_consumer(workers=1, initial_delay=0.01, backoff=1).run()
