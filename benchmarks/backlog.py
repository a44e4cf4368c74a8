"""The drain rate of 100,000 no-op jobs beside 1,000,000 others, against the rate in an empty database.

The others are queued behind them, finished, due tomorrow, or ahead of them and of a task that the worker
does not know. A rate runs from the first job's start to the last one's.
"""

from datetime import timedelta

from benchmarks.stamps import stamp
from benchmarks.trial import PATIENCE, fill, onward_worker, start_rate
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


def run(lab):
    sizes = {"count": lab.scaled(100_000), "others": lab.scaled(1_000_000)}
    cases = {kind: {"kind": kind, **sizes} for kind in ["usual", *lab.options.only]}
    for database, found in lab.each_database(drain_beside, cases):
        for kind in lab.options.only:
            share = 100 * found[kind]["rate"] / found["usual"]["rate"]
            lab.judge(f"{database}, {sizes['others']:,} {kind}", share, "% of the usual rate", at_least=80)


def drain_beside(kind, count, others):
    if kind == "finished":
        fill(app, filler, others)
        with onward_worker(__name__, "--burst") as worker:
            worker.wait(PATIENCE)
        assert app.counts()["succeeded"] == others
    elif kind == "later":
        fill(app, filler.using(delay=timedelta(days=1)), others)
    elif kind == "unknown":
        elsewhere = App()
        fill(elsewhere, elsewhere.task(name="elsewhere.filler")(filler.fn), others)
    fill(app, measured, count)
    if kind == "queued":
        fill(app, filler, others)
    with onward_worker(__name__) as worker:
        return {"rate": start_rate(worker, count)}
