"""Resident memory of the supervisor and of the largest runner over 200,000 jobs, a tenth of them raising.

Growth is from a fifth of the way through, when caches have filled, to the end.
`runners_replaced` shows whether recycling had a part in it.
"""

from benchmarks.stamps import stamp, start_times
from benchmarks.trial import enqueue_numbered, onward_worker, resident_mib, wait
from onward import App

# Stamping every job would itself make a runner's memory grow.
STRIDE = 100
app = App()


@app.task(retry=None)
def sometimes_raises(number):
    if number % STRIDE == 0:
        stamp(number // STRIDE)
    if number % 10 == 0:
        raise ValueError(f"Job {number} fails on purpose")


def add_options(parser):
    parser.set_defaults(rounds=1)


def run(bench):
    for database, found in bench.each_database(measure, {"memory": {"count": bench.scaled(200_000)}}):
        for who in ("supervisor", "runner"):
            early, late = found["memory"][f"{who}_early_mib"], found["memory"][f"{who}_late_mib"]
            what = f"{database}, {who} from {early:.1f} to {late:.1f} MiB"
            bench.check_target(what, 100 * (late / early - 1), "% growth", at_most=10)


def measure(count):
    enqueue_numbered(app, sometimes_raises, count)
    figures, runners = {}, {}
    with onward_worker(__name__) as worker:
        for moment, number in (("early", count // 5), ("late", count - 1)):
            wait(worker, lambda number=number: start_times[number // STRIDE])
            runners[moment] = set(worker.runner_pids)
            figures[f"supervisor_{moment}_mib"] = resident_mib([worker.pid])[0]
            figures[f"runner_{moment}_mib"] = max(resident_mib(runners[moment]))
        failures = len(range(0, count, 10))
        wait(worker, lambda: app.counts()["failed"] == failures)
    return figures | {"runners_replaced": len(runners["early"] - runners["late"])}
