"""The program that wrote the databases beside it. With $SHOP_BROKEN set, its jobs fail and hang.

Each job that a test looks at has one label. `interrupted.py` adds the work that is caught midway.
"""

import asyncio
import logging
import os
import time
from collections import Counter, OrderedDict, deque
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from onward import App, Breaker, Context, Limit, Rate, Retry, cron

BROKEN = "SHOP_BROKEN" in os.environ
CENTURY = timedelta(days=36500)
VALUES = [Counter("aab"), OrderedDict(b=1, a=2), deque([1], 2), bytearray(b"\x00"), Fraction(1, 3), 1j]
DAYS = [datetime(2020, 1, day, tzinfo=UTC) for day in range(1, 6)]

request = ContextVar("request")
app = App(name="shop", keep=CENTURY, propagate=[request])
task = app.task


def effect(name):
    with open("effects", "a") as file:
        print(name, file=file)
    return name


def unless_broken(value):
    if BROKEN:
        raise ConnectionError("the service is down")
    return value


@task
def echo(value: object = None):
    return value


@task
def do(name: str):
    return effect(name)


@task
def carry(ctx: Context):
    return ctx.headers["plan"], request.get(), ctx.tenant


@task(redact=["card", "pin"])
def pay(ctx: Context, card, pin="pin 1234"):
    ctx.step("pin", lambda: pin)
    child = echo.using(queue=f"for {card}", labels=["secret"]).bind(card)
    return ctx.join(ctx.spawn("child", child)) == card


@task
def chat(ctx: Context):
    def write():
        ctx.emit(ctx.step("nested", lambda: effect("nested")))
        if ctx.attempt == 1:
            raise ConnectionError("cut short")

    ctx.step("write", write)
    ctx.save("seen", True)
    ctx.progress(1, 2, "half")
    logging.getLogger("shop").warning("waiting for words")
    read, closed = ctx.message("words"), ctx.close("closed")
    return read, closed, ctx.first("next", signals=["stop"], messages=["words"]).value


@task
async def race(ctx: Context):
    try:
        way = await ctx.astep("primary", lambda: effect(unless_broken("primary")))
    except ConnectionError:
        way = await ctx.astep("fallback", lambda: effect("fallback"))
    async with asyncio.timeout(CENTURY.total_seconds()):
        return way, await ctx.areceive("early"), await ctx.areceive("late")


@task
async def gather(ctx: Context):
    children = [await ctx.aspawn(str(n), echo.using(queue="paused").bind(n)) for n in range(2)]
    return await asyncio.gather(*map(ctx.ajoin, children))


@task
def renew(ctx: Context, year):
    if year == 1:
        ctx.restart(2)
    fee = ctx.patched("fee") and ctx.step("fee", lambda: effect("fee"), once=True)
    ctx.sleep("year", CENTURY)
    return year, fee


@task
def retry_step(ctx: Context):
    return ctx.step("ask", lambda: unless_broken("answer"), retry=Retry.fixed(CENTURY, retries=1))


@task(queue="slow")
def time_out(ctx: Context):
    def hang():
        app.pause("slow")  # so that the rerun, which takes the record of the timeout, has yet to come
        time.sleep(3600)

    try:
        ctx.step("hang", hang, timeout=1)
    except TimeoutError:
        return "timed out"


@task
def rename(ctx: Context):
    name = ctx.step("old name" if ctx.attempt == 1 else "new name", lambda: effect("renamed"), once=True)
    if ctx.attempt == 1:
        raise ConnectionError("try again")
    return name


@task
def wire(ctx: Context):
    return ctx.step("wire", lambda: unless_broken(effect("wire")), once=True)


@task(queue="paused")
def book(ctx: Context):
    from sqlalchemy import create_engine

    engine = create_engine(os.environ["ONWARD_URL"].replace("postgresql:", "postgresql+psycopg:"))
    return ctx.transaction("book", lambda connection: effect("booked again"), on=engine)


task(name="grown")((lambda: None) if BROKEN else (lambda size: size))


@task(tenant="customer", limit=Limit(1, name="desk"))
def hang(ctx: Context, customer):
    receipt = ctx.step("charge", lambda: effect(f"charge {customer}"))
    time.sleep(3600 * BROKEN)
    return receipt


@task(rate=Rate(1, CENTURY, per="customer", name="exports"))
def export(customer):
    return customer


@task(retry=None, breaker=Breaker("hooks", on=ConnectionError, failures=2, probe_after=CENTURY, per="host"))
def deliver(host):
    return unless_broken(host)


@task
def nest(ctx: Context):
    ctx.step("work", lambda: effect("nest"), undo=do.bind("undo nest"))
    for number in range(5):
        ctx.spawn(str(number), do.using(queue="paused").bind("never"))
    ctx.spawn("held", do.using(queue="paused", labels=["held child"]).bind("never"), detach=True)
    ctx.receive("never")


@task
def long_run(ctx: Context, run):
    return ctx.step("0", lambda: f"run {run}")


@task
def report(ctx: Context):
    time.sleep(3600 * BROKEN)
    return effect(f"report {ctx.scheduled_for.day}")


@app.on("succeeded", task="shop.carry")
def tell(event):
    effect(unless_broken(f"told {event.headers['plan']}"))


@app.on("failed", task="shop.deliver")
def warn(event):
    effect(unless_broken(f"warned of {event.error.type}"))


@app.on("cancelled", task="shop.carry")
def hear(event):
    effect("heard")


@app.on("succeeded", task="shop.echo", queue="for *")
def see(event):
    effect(unless_broken(f"saw {event.queue}"))


app.schedule("daily", report.bind(), cron("0 0 * * *"), start=DAYS[0], end=DAYS[-1], overlap="queue")
app.schedule("yearly", echo.bind(), cron("0 0 12 1 1 ? 2099"))


def labelled(task, label, **options):
    return task.using(labels=[label], **options)


def enqueue_all():
    """Enqueues what a worker with $SHOP_BROKEN takes as far as it can."""
    app.pause("paused")
    app.tenants.pause("paused")
    app.tenants.set("acme", weight=3)
    app.limits.set("exports", 1, key="acme")
    app.breakers.open("hooks", key="shut")
    request.set("request 17")
    at_once = Retry.fixed(0, retries=1)
    labelled(echo, "values", key="k", timeout=60).enqueue(VALUES)
    labelled(echo, "delayed", delay=CENTURY, replace="r").enqueue("delayed")
    labelled(echo, "paused tenant", tenant="paused", unique="u").enqueue("resumed")
    labelled(carry, "carried", headers={"plan": "gold"}, tenant="acme").enqueue()
    labelled(pay, "redacted").enqueue("4242 4242")
    labelled(chat, "chat", retry=at_once).enqueue().send("words", "hello", key="first")
    labelled(race, "race", expires=CENTURY, lock="l").enqueue().signal("early", 1)
    labelled(echo, "locked", lock="l").enqueue("locked")
    labelled(gather, "gather").enqueue()
    labelled(renew, "renewed").enqueue(1)
    labelled(retry_step, "step retry").enqueue()
    labelled(time_out, "step timeout").enqueue()
    labelled(rename, "renamed", retry=at_once).enqueue()
    labelled(wire, "resolved").enqueue()
    labelled(book, "receipt").enqueue()
    labelled(app.tasks["grown"], "mismatch").enqueue(size=3)
    labelled(hang, "running", priority=1).enqueue("acme")
    labelled(hang, "limited").enqueue("globex")
    labelled(export, "within rate", priority=1).enqueue("acme")
    labelled(export, "beyond rate").enqueue("acme")
    for label in ("tripped 1", "tripped 2"):
        labelled(deliver, label).enqueue("down")
    labelled(deliver, "shut").enqueue("shut")
    labelled(nest, "nest").enqueue()
