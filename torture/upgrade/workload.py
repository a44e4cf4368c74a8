"""The app that both releases run. It uses only what 0.1.0 has, except where it asks for `IS_NEW`.

A case is one piece of work that a client asks for. Nothing is killed during an upgrade, so each effect must
happen exactly once, even that of a job without steps. Most tasks have no retries, so any error shows.
"""

import asyncio
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from onward import Abort, App, Context, Limit, Rate, Retry, chain, every, group
from torture.ledger import Ledger

IS_NEW = hasattr(Context, "emit")
RELEASE = "new" if IS_NEW else "old"
LIMIT, RATE, LOCKS = 2, 10, 3
CASCADE_MEMBERS = 2500  # enough for a cancellation to go in several batches

app = App(name="upgrade")
ledger = Ledger(Path("ledger"))
task = partial(app.task, retry=None)


def effect(case: str, name: str) -> str:
    ledger.note(case, "effect", name, RELEASE)
    return name


def hold(case: str) -> None:
    """Keeps a held case's job on its old worker until the new workers are at work."""
    if "held" in case and not IS_NEW and not os.path.exists("let-go"):
        ledger.note(case, "holding")
        while not os.path.exists("let-go"):
            time.sleep(0.05)


def book(case: str, connection: Any) -> None:
    mark = "?" if isinstance(connection, sqlite3.Connection) else "%s"
    connection.execute(f"INSERT INTO books VALUES ({mark})", [case])


@task
def plain(case: str, name: str = "work", value: Any = None) -> str:
    return effect(case, name)


@task
def slow(case: str, name: str = "work") -> str:
    hold(case)
    return effect(case, name)


@task
def steps(ctx: Context, case: str) -> str:
    ctx.step("plain", lambda: effect(case, "plain"))
    hold(case)
    ctx.transaction("book", partial(book, case))
    ctx.step("checked", lambda: effect(case, "checked"), check=lambda: ledger.look_up(case, "checked"))
    ctx.save("seen", True)
    ctx.sleep("rest", 0.1)
    return ctx.step("once", lambda: effect(case, "once"), once=True)


@task
async def parallel(ctx: Context, case: str) -> list[str]:
    results = await asyncio.gather(*(ctx.astep(name, partial(effect, case, name)) for name in "ab"))
    await asyncio.to_thread(hold, case)
    await ctx.atransaction("book", partial(book, case))
    await ctx.asleep("rest", 0.1)
    return results


@task
def fallback(ctx: Context, case: str) -> str:
    """Its primary fails only the first time, so a rerun that overlooks the recorded error shows."""

    def primary() -> str:
        if ledger.look_up(case, "refused"):
            return effect(case, "primary")
        raise ConnectionError(effect(case, "refused"))

    try:
        way = ctx.step("primary", primary)
    except ConnectionError:
        hold(case)
        way = ctx.step("fallback", lambda: effect(case, "fallback"))
    ctx.sleep("rest", 0.1)
    return way


@task
def signalled(ctx: Context, case: str) -> str:
    hold(case)
    return effect(case, ctx.receive("go"))


@task
def family(ctx: Context, case: str) -> list[str]:
    hold(case)
    children = [ctx.spawn(name, plain.bind(case, name)) for name in "ab"]
    return [ctx.join(child) for child in children]


@task
def refuse(case: str) -> None:
    raise Abort(effect(case, "refused"))


@task
def undone(ctx: Context, case: str) -> None:
    ctx.step("work", lambda: effect(case, "work"), undo=plain.bind(case, "undo"))
    hold(case)
    raise Abort("refused")


@task
async def stoppable(case: str) -> None:
    ledger.note(case, "holding")
    await asyncio.Event().wait()


@app.task(retry=Retry.fixed(0.1, retries=2))
def flaky(ctx: Context, case: str) -> str:
    hold(case)
    effect(case, f"try-{ctx.attempt}")
    if ctx.attempt < 3:
        raise ConnectionError("not yet")
    return "work"


def inside(case: str, resource: str) -> str:
    ledger.note(resource, "enter", case)
    hold(case)
    time.sleep(0.02)
    ledger.note(resource, "leave", case)
    return effect(case, "work")


@task
def locked(case: str, lock: str) -> str:
    return inside(case, lock)


@task(limit=Limit(LIMIT))
def limited(case: str) -> str:
    return inside(case, "limit")


@task(rate=Rate(RATE, 1))
def rated(case: str) -> str:
    return inside(case, "rate")


@task(name="watched")
def watched(case: str) -> str:
    hold(case)
    return effect(case, "work")


@app.on("succeeded", task="watched")
def listen(event: Any) -> None:
    ledger.note("events", "heard", event.job_id)


@task(name="tick")
def tick(ctx: Context) -> None:
    ledger.note("schedule", "slot", RELEASE, ctx.scheduled_for.timestamp())


app.schedule("tick", tick.bind(), every(1), overlap="queue")


class Kind(NamedTuple):
    """A kind of case: how to enqueue one, given a queue and a number, and what must come of it."""

    enqueue: Callable[[str, str, int], Any]
    effects: str  # their names, with spaces between
    result: Any = "work"  # or `ROLLED_BACK`
    is_booked: bool = False  # it writes one row in `ctx.transaction`


ROLLED_BACK = "rolled back"


def single(chosen: Any) -> Callable[[str, str, int], Any]:
    return lambda case, queue, number: chosen.using(queue=queue).enqueue(case)


def with_lock(case: str, queue: str, number: int) -> Any:
    lock = f"lock-{number % LOCKS}"
    return locked.using(queue=queue, lock=lock).enqueue(case, lock)


def writes(case: str, queue: str) -> Any:
    first = plain.bind(case, "a").undo(plain.bind(case, "undo-a"))
    return group(first, slow.using(queue=queue).bind(case, "b").undo(plain.bind(case, "undo-b")))


def workflow(case: str, queue: str, number: int) -> Any:
    return chain(writes(case, queue), plain.bind(case)).enqueue(lock=case)


def rollback(case: str, queue: str, number: int) -> Any:
    return chain(writes(case, queue), refuse.bind(case).on_failure(plain.bind(case, "handler"))).enqueue()


def cascade(case: str, queue: str, number: int) -> Any:
    """A large workflow, which the new release cancels while an old worker runs one of its members."""
    later = (plain.using(delay=3600).bind(case, "never") for _ in range(CASCADE_MEMBERS))
    return group(stoppable.using(queue=queue).bind(case).undo(plain.bind(case, "undo")), *later).enqueue()


KINDS = {
    "plain": Kind(single(slow), "work"),
    "steps": Kind(single(steps), "plain checked once", "once", is_booked=True),
    "parallel": Kind(single(parallel), "a b", ["a", "b"], is_booked=True),
    "fallback": Kind(single(fallback), "refused fallback", "fallback"),
    "signalled": Kind(single(signalled), "work"),
    "family": Kind(single(family), "a b", ["a", "b"]),
    "undone": Kind(single(undone), "work undo", ROLLED_BACK),
    "flaky": Kind(single(flaky), "try-1 try-2 try-3"),
    "locked": Kind(with_lock, "work"),
    "limited": Kind(single(limited), "work"),
    "rated": Kind(single(rated), "work"),
    "watched": Kind(single(watched), "work"),
    "workflow": Kind(workflow, "a b work"),
    "rollback": Kind(rollback, "a b refused handler undo-a undo-b", ROLLED_BACK),
}
# An old worker holds one case of each of these through the migration.
HELD_KINDS = KINDS | {"cascade": Kind(cascade, "undo", ROLLED_BACK)}
# Both clients enqueue the same cases of this kind, each under its key.
KEYED = Kind(lambda case, queue, number: plain.using(key=case).enqueue(case), "work")
NEW_KINDS: dict[str, Kind] = {}

if IS_NEW:

    @task(tenant="case")
    def chat(ctx: Context, case: str) -> str:
        ctx.emit(ctx.patched("greeting"))
        return effect(case, ctx.message("words"))

    def with_message(case: str, queue: str, number: int) -> Any:
        job = chat.enqueue(case)
        job.send("words", "work")
        return job

    def with_tenant(case: str, queue: str, number: int) -> Any:
        """A job of a task that old workers know, with a value that they cannot read."""
        return plain.using(tenant=f"tenant-{number % 3}").enqueue(case, value=Counter("aab"))

    NEW_KINDS = {"chat": Kind(with_message, "work"), "tenant": Kind(with_tenant, "work")}
