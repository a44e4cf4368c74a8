"""The program that wrote the databases beside it. With $SHOP_BROKEN set, its jobs fail and hang."""

import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

from onward import App, Context, Limit, Rate, Retry, chain, cron, every, group

BROKEN = "SHOP_BROKEN" in os.environ
CENTURY = timedelta(days=36500)

app = App(name="shop", keep=CENTURY)


class Size(Enum):
    LARGE = "L"


@dataclass(frozen=True)
class Line:
    size: Size
    price: Decimal


VALUES = {
    (1, 2): [Line(Size.LARGE, Decimal("9.90")), {b"\x00\xff"}, UUID(int=7), "\x00\udc80"],
    "when": (datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), timedelta(hours=1), float("inf")),
}


def effect(name):
    with open("effects", "a") as file:
        print(name, file=file)
    return name


def unless_broken(value):
    if BROKEN:
        raise ConnectionError("the service is down")
    return value


@app.task(redact=["card"])
def echo(value, card=None):
    return value


@app.task(retry=None)
def order(ctx: Context, name):
    receipt = ctx.step("charge", lambda: effect(f"charge {name}"))
    if "seen" not in ctx.metadata:
        ctx.save("seen", (ctx.attempt,))
    ctx.progress(1, 2)
    return unless_broken((receipt, ctx.metadata["seen"]))


@app.task(limit=Limit(1), rate=Rate(100, 1))
def hang(ctx: Context, name):
    receipt = ctx.step("charge", lambda: effect(f"charge {name}"))
    time.sleep(3600 * BROKEN)
    return receipt


@app.task
def wire(ctx: Context):
    return ctx.step("wire", lambda: unless_broken(effect("wire")), once=True)


@app.task
def fall_back(ctx: Context):
    try:
        way = ctx.step("primary", lambda: effect(unless_broken("primary")))
    except ConnectionError:
        way = ctx.step("fallback", lambda: effect("fallback"))
    ctx.sleep("rest", CENTURY)
    return way


@app.task
def approve(ctx: Context):
    return ctx.receive("early"), ctx.receive("late")


@app.task
def parent(ctx: Context):
    return ctx.join(ctx.spawn("child", echo.using(queue="paused").bind("child")))


@app.task(retry=None)
def take_back(ctx: Context):
    return effect(f"undo {unless_broken(ctx.undone_result)}")


@app.task
def alert(ctx: Context):
    effect(f"alert {ctx.failure.error.type}")


@app.task
def report(ctx: Context):
    return (ctx.previous_result or 0) + 1


@app.on("cancelled", task="shop.echo")
def hear(event):
    effect("heard")


app.schedule("yearly", report.bind(), cron("0 0 12 1 1 ? 2099", tz="Europe/Berlin"))


def labelled(task, label, **options):
    return task.using(labels=[label], **options)


def enqueue_all():
    app.pause("paused")
    labelled(echo, "succeeded", key="k").enqueue(VALUES, card="4242 4242")
    labelled(echo, "queued", queue="paused", priority=5, unique="u").enqueue(VALUES)
    labelled(echo, "delayed", delay=CENTURY, replace="r").enqueue("delayed")
    labelled(order, "failed").enqueue("failed")
    backoff = Retry.fixed(CENTURY, retries=1, on=OSError)
    labelled(order, "retrying", retry=backoff, lock="l").enqueue("retrying")
    labelled(echo, "locked", lock="l").enqueue("locked")
    labelled(hang, "running", priority=1).enqueue("running")
    labelled(hang, "limited").enqueue("limited")
    labelled(wire, "doubt").enqueue()
    labelled(fall_back, "sleeping").enqueue()
    labelled(approve, "receiving").enqueue().signal("early", (1,))
    labelled(parent, "joining").enqueue()
    members = group(echo.bind(1), echo.using(queue="paused").bind(2))
    labelled(echo, "workflow").bind(members.output).enqueue(key="w")
    last = labelled(order, "stuck").bind("stuck").on_failure(alert.bind())
    chain(echo.bind("work").undo(labelled(take_back, "undo").bind()), last).enqueue(lock="m")
    app.schedules.put("stored", report.bind(), every(CENTURY))
    app.schedules.run_now("stored")


def cancel_one():
    labelled(echo, "cancelled").enqueue("cancelled").cancel()
