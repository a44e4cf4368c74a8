"""The network benchmark's adapter for Onward."""

import os

from benchmarks.network.work import LIMIT, RATE, SLOTS, STEPS, TASKS, chains, work
from benchmarks.stamps import stamp
from onward import App, Context, Limit, Rate, chain

WORKER = ["onward", "worker", f"{__name__}:app", "--processes", str(SLOTS)]
app = App()


@app.task
def plain(number: int) -> None:
    work(number)


@app.task
def three_steps(ctx: Context, number: int) -> None:
    work(number)
    for name in STEPS:
        ctx.step(name, lambda: number)


@app.task(limit=Limit(LIMIT))
def limited(number: int) -> None:
    work(number)


@app.task(rate=Rate(RATE, 1))
def rated(number: int) -> None:
    work(number)


@app.task(rate=Rate(RATE, 1))
async def rated_async(number: int) -> None:
    stamp(number)


def _numbered_task(index):
    @app.task(name=f"task_{index}")
    def numbered(number: int) -> None:
        work(number)

    return numbered


many = [_numbered_task(index) for index in range(TASKS)] if os.environ["BENCH_KIND"] == "tasks" else []

CALLS = {
    "plain": plain.bind,
    "tasks": lambda number: many[number % TASKS].bind(number),
    "steps": three_steps.bind,
    "unique": lambda number: plain.using(unique=str(number)).bind(number),
    "lock": lambda number: plain.using(lock=str(number)).bind(number),
    "limit": limited.bind,
    "rate": rated.bind,
    "rate-async": rated_async.bind,
}


def fill(kind, count):
    if kind == "chains":
        app.enqueue_many([chain(*map(plain.bind, numbers)) for numbers in chains(count)])
    else:
        app.enqueue_many([CALLS[kind](number) for number in range(count)])
