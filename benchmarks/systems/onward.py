"""The benchmark adapter for Onward, on SQLite or PostgreSQL."""

from benchmarks.stamps import stamp
from onward import App, Context

WORKER = ["onward", "worker", f"{__name__}:app"]
app = App()


@app.task
def plain(number: int) -> None:
    stamp(number)


@app.task
async def asynchronous(number: int) -> None:
    stamp(number)


@app.task
def three_steps(ctx: Context, number: int) -> None:
    stamp(number)
    for name in ("charge", "stock", "email"):
        ctx.step(name, lambda: number)


TASKS = {"plain": plain, "async": asynchronous, "steps": three_steps}


def prepare():
    app.counts()  # The first use creates the tables.


def enqueue(kind, numbers):
    for number in numbers:
        TASKS[kind].enqueue(number)


def enqueue_many(kind, numbers):
    app.enqueue_many([TASKS[kind].bind(number) for number in numbers])


def unfinished():
    counts = app.counts()
    return sum(counts.values()) - counts["succeeded"]


def all_finished():
    return not list(app.jobs(state="running", limit=1))


def succeeded():
    return app.counts()["succeeded"]
