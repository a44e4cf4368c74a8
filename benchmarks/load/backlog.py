"""The drain rate of 100,000 no-op jobs beside 1,000,000 others, against the rate in an empty database.

The others are queued behind them, finished, due tomorrow, or ahead of them and of a task that the worker
does not know. A rate runs from the first job's start to the last one's.
"""

from datetime import timedelta

from benchmarks.stamps import stamp
from benchmarks.trial import TRIAL_TIMEOUT, enqueue_numbered, onward_worker, start_rate
from onward import App

KINDS = ["queued", "finished", "later", "unknown"]
app = App()


@app.task
def measured(number):
    stamp(number)


@app.task
def filler(number):
    pass


def add_options(parser):
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.set_defaults(rounds=1)


def run(bench):
    sizes = {"count": bench.scaled(100_000), "others": bench.scaled(1_000_000)}
    cases = {kind: {"kind": kind, **sizes} for kind in ["usual", *bench.options.only]}
    for database, found in bench.each_database(drain_beside, cases):
        for kind in bench.options.only:
            share = 100 * found[kind]["rate"] / found["usual"]["rate"]
            bench.check_target(
                f"{database}, {sizes['others']:,} {kind}", share, "% of the usual rate", at_least=80
            )


def drain_beside(kind, count, others):
    if kind == "finished":
        enqueue_numbered(app, filler, others)
        with onward_worker(__name__, "--burst") as worker:
            worker.wait(TRIAL_TIMEOUT)
        assert app.counts()["succeeded"] == others
    elif kind == "later":
        enqueue_numbered(app, filler.using(delay=timedelta(days=1)), others)
    elif kind == "unknown":
        elsewhere = App()
        enqueue_numbered(elsewhere, elsewhere.task(name="elsewhere.filler")(filler.fn), others)
    enqueue_numbered(app, measured, count)
    if kind == "queued":
        enqueue_numbered(app, filler, others)
    with onward_worker(__name__) as worker:
        return {"rate": start_rate(worker, count)}
