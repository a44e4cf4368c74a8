"""The documented API, as a strict type checker must see it. Nothing here runs."""

import sqlite3
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, assert_type

from onward import (
    Abort,
    App,
    Calendar,
    Call,
    Context,
    Event,
    Failure,
    Job,
    JobFailed,
    JobInfo,
    Limit,
    Rate,
    Retry,
    RetryAfter,
    State,
    Veto,
    chain,
    cron,
    every,
    group,
    rrule,
)
from onward.dashboard import create
from onward.testing import Sandbox, check_idempotent

app = App("sqlite:///jobs.db", name="shop", include=["shop.mail"], keep=timedelta(days=1), migrate=False)
now = datetime.now(UTC)


@dataclass
class Receipt:
    total: int


@app.task
def load(order_id: int, *, fresh: bool = False) -> Receipt:
    return Receipt(order_id + fresh)


@app.task(name="mail", aliases=["post"], queue="mail", priority=1, retry=None, recover=False, redact=["to"])
def mail(receipt: Receipt, to: str = "") -> str:
    return f"{to}: {receipt}"


@app.task
def nothing() -> None: ...


@app.task
def takes_object(value: object, times: int) -> int:
    return times


@app.task(timeout=1)
def takes_any(value: Any, times: int) -> int:
    return times


@app.task
async def awaits_object(value: object) -> int:
    return 1


@app.task
def takes_all(*args: Any, **kwargs: Any) -> int:
    return 1


@app.task
def returns_any(order_id: int) -> Any: ...


@app.task
def only_context(ctx: Context) -> int:
    return ctx.attempt


@app.task
def context_then_object(ctx: Context, value: object) -> int:
    return ctx.attempt


@app.task
def total(values: list[int]) -> int:
    return sum(values)


@app.task
def mixed(values: list[Receipt | str]) -> None: ...


@app.task
async def fetch(url: str) -> bytes:
    return url.encode()


async def download(url: str) -> bytes:
    return url.encode()


@app.task
def takes_json(ctx: Context, payload: dict[str, Any]) -> int:
    return len(payload)


@app.task
async def awaits_json(ctx: Context, payload: dict[str, Any]) -> dict[str, Any]:
    return payload


@app.task
async def awaits_any(value: Any) -> int:
    return 1


@app.task
def object_then_json(value: object, payload: dict[str, Any]) -> int:
    return 1


@app.task
def objects(values: list[object]) -> None: ...


async def adump(value: Any) -> dict[str, Any]:
    return {"value": value}


def insert(connection: sqlite3.Connection) -> int:
    return connection.total_changes


@app.task(retry=Retry.linear(5, retries=3), timeout=60, limit=Limit(1, per="order_id"), rate=Rate(5, 1))
def process(ctx: Context, order_id: int) -> Receipt:
    receipt = ctx.step("charge", lambda: Receipt(1), check=lambda: None, undo=load.bind(order_id))
    assert_type(receipt, Receipt)
    assert_type(ctx.step("wire", lambda: "sent", once=True, safe=(KeyError, OSError)), str)
    assert_type(ctx.transaction("book", insert, on="default"), int)
    assert_type(ctx.join(ctx.spawn("child", mail.bind(receipt))), str)
    assert_type(ctx.idempotency_key("email"), str)
    assert_type(ctx.scheduled_for, datetime | None)
    assert_type(ctx.failure, Failure | None)
    ctx.sleep("cool off", timedelta(hours=1))
    ctx.save("approver", ctx.receive("approval", timeout=60))
    ctx.progress(1, 2)
    print(ctx.job_id, ctx.metadata["approver"], ctx.previous_result, ctx.undone_result)
    if ctx.cancelled or ctx.recovering:
        raise Abort("why") if ctx.attempt > 1 else RetryAfter(30)
    return receipt


@app.task(retry=Retry.exponential(first=3, factor=3, retries=10, cap=86400, jitter=0.1, on=OSError))
async def aprocess(ctx: Context, order_id: int) -> Receipt:
    assert_type(await ctx.astep("fetch", lambda: download("url")), bytes)
    assert_type(await ctx.astep("plain", lambda: "text"), str)
    assert_type(await ctx.atransaction("book", insert), int)
    assert_type(await ctx.astep("json", lambda: adump(order_id)), dict[str, Any])
    assert_type(await ctx.atransaction("async", adump, on=object()), dict[str, Any])
    assert_type(await ctx.atransaction("lambda", lambda connection: insert(connection)), int)
    await ctx.asleep("cool off", 1)
    await ctx.asave("approver", await ctx.areceive("approval"))
    return await ctx.ajoin(await ctx.aspawn("child", load.bind(order_id)))


def tasks() -> None:
    assert_type(process.enqueue(42), Job[Receipt])
    assert_type(process.enqueue(order_id=42).result(timeout=30), Receipt)
    assert_type(aprocess.enqueue(42), Job[Receipt])
    assert_type(load.enqueue(1, fresh=True), Job[Receipt])
    assert_type(fetch.enqueue("url"), Job[bytes])
    assert_type(nothing.enqueue(), Job[None])
    assert_type(only_context.enqueue(), Job[int])
    assert_type(context_then_object.enqueue("value"), Job[int])
    assert_type(takes_object.enqueue("value", 2), Job[int])
    assert_type(takes_any.enqueue(value="value", times=2), Job[int])
    assert_type(awaits_object.enqueue("value"), Job[int])
    assert_type(takes_all.enqueue(1, two=2), Job[int])
    assert_type(returns_any.enqueue(1).result(), Any)
    assert_type(takes_json.enqueue({}), Job[int])
    assert_type(awaits_json.enqueue({}), Job[dict[str, Any]])
    assert_type(awaits_any.enqueue(value=1), Job[int])
    assert_type(object_then_json.enqueue(1, {}), Job[int])
    later = load.using(delay=5, expires=now, labels=["a"], key="k", lock="l", connection=sqlite3.connect(""))
    assert_type(later.using(at=now, queue="q", retry=Retry.delays([1, 60])).enqueue(1), Job[Receipt])
    assert_type(app.enqueue_many(load.bind(n) for n in range(3)), list[Job[Receipt]])
    app.enqueue_many([load.bind(1), nothing.bind()], connection=sqlite3.connect(""))
    assert_type(Retry.fixed(30, retries=5, stop_on=[KeyError]).delay(1), float | None)
    Retry.custom(lambda failures, error: None if failures > 3 else 5)


def jobs(job: Job[Receipt]) -> None:
    assert_type(app.jobs(state="failed", task="t", queue="q", label="l"), list[JobInfo])
    assert_type(app.jobs(state=State.QUEUED, limit=None), Iterator[JobInfo])
    assert_type(app.counts()[State.FAILED], int)
    assert_type(app.job(job.id).info().attempts[0].number, int)
    job.signal("approval", 1)
    job.resolve("wire", happened=True, result="sent")
    job.cancel()
    job.retry()
    job.delete()
    app.pause("q")
    app.resume("q")
    with app.worker(processes=2, queues=["q"]):
        try:
            job.result()
        except JobFailed as failure:
            assert_type((failure.error.traceback, failure.rolled_back), tuple[str, bool])


async def twins() -> None:
    job = await process.aenqueue(42)
    assert_type(await job.aresult(timeout=1), Receipt)
    assert_type(await job.ainfo(), JobInfo)
    assert_type(await app.ajob(job.id), Job[Any])
    assert_type(await app.ajobs(), list[JobInfo])
    assert_type(await app.ajobs(limit=None), AsyncIterator[JobInfo])
    assert_type(await app.acounts(), dict[State, int])
    assert_type(await app.aenqueue_many([load.bind(1)]), list[Job[Receipt]])
    assert_type(await chain(load.bind(1), fetch.bind("url")).aenqueue(key="k"), Job[bytes])
    await job.asignal("approval", value=1)
    await job.acancel()
    await app.schedules.aput("hourly", nothing.bind(), every(3600), overlap="queue")
    async with app.worker():
        await app.apause("q")


def workflows() -> None:
    record = load.bind(42)
    assert_type(record, Call[Receipt])
    assert_type(record.output, Receipt)
    sent = mail.bind(record.output).after(nothing.bind()).undo(nothing.bind()).on_failure(nothing.bind())
    assert_type(sent.enqueue(key="k", lock="l", connection=None), Job[str])
    assert_type(chain(record).output, Receipt)
    assert_type(chain(record, sent).output, str)
    assert_type(chain(sent, record, sent, record, sent, record, sent, record, sent).output, str)
    assert_type(chain(sent, chain(sent, record)).enqueue(), Job[Receipt])
    chain(*[load.bind(n) for n in range(3)]).enqueue()
    numbers = group(*(takes_any.bind(n, n) for n in range(3)))
    assert_type(numbers.output, list[int])
    assert_type(total.bind(numbers.output).enqueue(), Job[int])
    assert_type(group(record, allow_failures=True).output, list[Receipt | Failure])
    both = group(record, sent)
    objects.bind(both.output)
    mixed.bind(both.output)
    takes_object.bind(group(record, sent, both, nothing.bind(), allow_failures=True).output, 1)
    takes_object.bind(group(*[record] * 9, sent).output, 1)
    takes_json.bind(chain(record, awaits_json.bind({})).output)
    objects.bind(group(awaits_json.bind({}), record).output)
    group().enqueue()


app.schedule("nightly", nothing.bind(), cron("30 2 * * *", tz="Europe/Berlin"), missed="skip", start=now)
app.schedule("weekly", load.bind(1), rrule("FREQ=WEEKLY", start=now), skip=Calendar(weekdays=["sat", "sun"]))
assert_type(every(60, count=3).next_after(now), datetime | None)
create(app, authorize=lambda request: request.method == "GET")


@app.on("starting", task="billing.*", queue="q")
def guard(event: Event) -> None:
    if event.error is not None:
        raise Veto(f"{event.job_id} {event.task} {event.attempt} {event.error.message}")


@app.around
def wrap(event: Event) -> Iterator[None]:
    yield


def test_it() -> None:
    with Sandbox(app) as box:
        box.run()
        box.advance(timedelta(days=1))
    print(check_idempotent(process.bind(42), reset=lambda: None, observe=lambda: [1]).crash_points)
