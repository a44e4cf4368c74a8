"""The job that every system runs in the `network` benchmark, and the numbers that their adapters share."""

import asyncio
import time

from benchmarks.stamps import stamp, start_times

JOB_SECONDS = 0.02
SLOTS = 4  # of each worker
TASKS = 100
CHAIN_LENGTH = 3
LIMIT = 100
RATE = 200  # starts a second
STEPS = ("charge", "stock", "email")

# The stamp that the trial sets once every slot has a job. Until then no job ends, so that the backlog is
# still whole when the last worker has started, however long that takes.
ALL_SLOTS_BUSY = -1


def work(number):
    stamp(number)
    time.sleep(JOB_SECONDS)
    while not start_times[ALL_SLOTS_BUSY]:
        time.sleep(JOB_SECONDS)


async def async_work(number):
    stamp(number)
    await asyncio.sleep(JOB_SECONDS)
    while not start_times[ALL_SLOTS_BUSY]:
        await asyncio.sleep(JOB_SECONDS)


def chains(count):
    """Returns the numbers of each chain's jobs."""
    return [range(first, first + CHAIN_LENGTH) for first in range(0, count, CHAIN_LENGTH)]
