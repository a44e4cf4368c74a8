"""When each job started, in memory that a trial shares with its worker.

The whole body of a no-op job, in every system, is `stamp(number)`: one clock reading and one store.
"""

import mmap
import os
from time import monotonic

SIZE = 2**30  # The file is sparse.


def _map():
    if "BENCH_FOLDER" not in os.environ:  # Imported outside a trial, where no job runs.
        return None
    with open(os.path.join(os.environ["BENCH_FOLDER"], "stamps"), "a+b") as file:
        file.truncate(SIZE)
        return memoryview(mmap.mmap(file.fileno(), SIZE)).cast("d")


start_times = _map()


def stamp(number):
    start_times[number] = monotonic()
