"""Time per job of a group of 100,000 and a chain of 10,000, against ones a tenth the size.

The clock runs on a warm worker, from before the workflow is built until its result is back.
"""

import time

from benchmarks.stamps import stamp, start_times
from benchmarks.trial import TRIAL_TIMEOUT, onward_worker
from onward import App, chain, group

SIZES = {"group": 100_000, "chain": 10_000}
app = App()


@app.task
def member(number):
    stamp(number)


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    parser.set_defaults(rounds=1)


def run(bench):
    for shape in bench.options.only:
        large, small = bench.scaled(SIZES[shape]), bench.scaled(SIZES[shape] // 10)
        cases = {f"{shape} {count}": {"shape": shape, "count": count} for count in (small, large)}
        for database, found in bench.each_database(finish, cases):
            ratio = found[f"{shape} {large}"]["ms_per_job"] / found[f"{shape} {small}"]["ms_per_job"]
            bench.check_target(
                f"{database}, {shape} of {large:,}", ratio, f"times a job's time in {small:,}", at_most=2
            )


def finish(shape, count):
    combine = {"group": group, "chain": chain}[shape]
    with onward_worker(__name__):
        member.enqueue(count).result(TRIAL_TIMEOUT)
        start = time.monotonic()
        job = combine(*[member.bind(number) for number in range(count)]).enqueue()
        enqueued = time.monotonic()
        job.result(TRIAL_TIMEOUT)
        end = time.monotonic()
    assert all(start_times[:count]), "A member did not run"
    return {"ms_per_job": (end - start) * 1000 / count, "enqueue_s": enqueued - start}
