"""Tasks that each use one feature and take a millisecond or two, so that a run can afford 100,000.

Most are async, as a worker then claims a whole batch of them, and stores their steps, in a few transactions.
"""

import asyncio

from onward import Abort, Breaker, Context, Limit
from torture import call_markers, settings
from torture.workload.base import task
from torture.world import QUICK, AttemptRecorder


@task(name="plain")
def plain(ctx: Context, case: str) -> int:
    AttemptRecorder(ctx, case).note("start")
    return ctx.attempt


async def _start(ctx: Context, case: str) -> int:
    AttemptRecorder(ctx, case).note("start")
    return ctx.attempt


async_plain = task(name="async_plain")(_start)
deduplicated = task(name="deduplicated")(_start)


@task(name="stepped")
async def stepped(ctx: Context, case: str, kind: str) -> int:
    with AttemptRecorder(ctx, case) as recorder:

        async def call() -> str:
            return recorder.call_at_once(kind, ctx.idempotency_key(kind) if kind == "keyed" else None)

        async def look_up() -> str | None:
            return recorder.look_up(kind)

        check = look_up if kind == "checked" else None
        recorder.saw(kind, await ctx.astep(kind, call, check=check, once=kind == "once"))
        return ctx.attempt


@task(name="link")
async def link(ctx: Context, case: str, name: str) -> int:
    recorder = AttemptRecorder(ctx, case)
    recorder.note("start")
    recorder.call_at_once(name)
    return ctx.attempt


@task(name="napper")
async def napper(ctx: Context, case: str) -> int:
    recorder = AttemptRecorder(ctx, case)
    recorder.note("start")
    await ctx.asleep("nap", settings.NAP)
    recorder.note("woke")
    return ctx.attempt


async def _occupy(ctx: Context, case: str, resource: str) -> int:
    with AttemptRecorder(ctx, case):
        call_markers.mark()
        await asyncio.sleep(QUICK)
        return ctx.attempt


ordered = task(name="ordered")(_occupy)
throttled = task(name="throttled", limit=Limit(1, per="resource"))(_occupy)


@task(name="shielded", tenant="tenant", breaker=Breaker("healthy service", on=ConnectionError))
async def shielded(ctx: Context, case: str, tenant: str) -> int:
    AttemptRecorder(ctx, case).note("start")
    if ctx.tenant != tenant:
        raise Abort(f"it ran as the tenant {ctx.tenant!r}")
    return ctx.attempt
