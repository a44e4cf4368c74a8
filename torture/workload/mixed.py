"""Tasks whose calls take time, so that a fault can hit them halfway. They use every feature."""

import time
from functools import partial

from onward import Abort, Breaker, Call, Context, Limit, Rate, Retry, chain, group
from torture import settings
from torture.workload.base import task
from torture.workload.light import plain
from torture.world import QUICK, AttemptRecorder, ledger


def _call_seconds(ctx: Context, slow: bool) -> float:
    return settings.SLOW if slow and ctx.attempt <= 2 else QUICK


@task(name="flaky")
async def flaky(ctx: Context, case: str) -> int:
    with AttemptRecorder(ctx, case):
        if ctx.attempt < 3:
            raise ConnectionError("not yet")
        return ctx.attempt


@task(name="doomed", retry=Retry.fixed(0.1, retries=settings.DOOMED_RETRIES))
def doomed(ctx: Context, case: str) -> int:
    with AttemptRecorder(ctx, case):
        raise ConnectionError("never")


@task(name="hanging", timeout=1)
def hanging(ctx: Context, case: str) -> int:
    with AttemptRecorder(ctx, case):
        time.sleep(600 if ctx.attempt == 1 else 0)
        return ctx.attempt


@task(name="fragile", recover=False)
def fragile(ctx: Context, case: str) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        recorder.call("once bare", 0.03)
        return ctx.attempt


@task(name="payment")
def payment(ctx: Context, case: str, slow_step: str | None) -> int:
    with AttemptRecorder(ctx, case) as recorder:

        def step(name: str, key: str | None = None, **options: object) -> None:
            call = partial(recorder.call, name, _call_seconds(ctx, name == slow_step), key)
            recorder.saw(name, ctx.step(name, call, **options))

        step("plain")
        step("keyed", ctx.idempotency_key("keyed"))
        step("checked", check=partial(recorder.look_up, "checked"))
        step("once", once=True)
        step("once checked", once=True, check=partial(recorder.look_up, "once checked"))
        recorder.saw(
            "transaction", ctx.transaction("transaction", partial(recorder.post, name="transaction"))
        )
        if "saved" not in ctx.metadata:
            ctx.save("saved", recorder.call("saved"))
        recorder.saw("saved", ctx.metadata["saved"])
        return ctx.attempt


@task(name="marathon")
async def marathon(ctx: Context, case: str) -> int:
    """Outlasts a lease, so that a worker that was given up comes back to a job that is running elsewhere."""
    with AttemptRecorder(ctx, case) as recorder:
        for lap in range(settings.MARATHON_LAPS):
            name = f"{('keyed', 'checked', 'plain')[lap % 3]} {lap}"
            key = ctx.idempotency_key(name) if name.startswith("keyed") else None
            check = partial(recorder.look_up, name) if name.startswith("checked") else None
            recorder.saw(name, await ctx.astep(name, partial(recorder.acall, name, 0.6, key), check=check))
        recorder.saw(
            "transaction", await ctx.atransaction("transaction", partial(recorder.post, name="transaction"))
        )
        return ctx.attempt


@task(name="parent")
def parent(ctx: Context, case: str) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        child = ctx.spawn("child", plain.bind(case))
        recorder.saw("spawn", child.id)
        ctx.sleep("nap", 0.2)
        recorder.saw("join", ctx.join(child))
        return ctx.attempt


@task(name="listener")
async def listener(ctx: Context, case: str) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        recorder.saw("signal", await ctx.areceive("go"))
        return ctx.attempt


@task(name="mailbox")
def mailbox(ctx: Context, case: str, start: int = 0) -> int:
    """Reads and emits the client's messages, a few in each run."""
    with AttemptRecorder(ctx, case) as recorder:
        if not ctx.patched("from the start"):
            raise Abort("patched was False in a job that never ran other code")
        for number in range(start, start + settings.MESSAGES_A_RUN):
            if number % 2:
                value = ctx.message("work")
            else:
                value = ctx.first(f"next {number}", messages=["work"], signals=["never"]).value
            recorder.note("got", str(number), value)
            ctx.emit(value)
            # Its name changes from one attempt to the next, as if each had other code.
            name = f"keyed {number}"
            new_name = f"{name} in attempt {ctx.attempt}"
            aliases = [name, *(f"{name} in attempt {earlier}" for earlier in range(1, ctx.attempt))][:100]

            def call(name: str = name, new_name: str = new_name) -> str:
                return recorder.call(name, key=ctx.idempotency_key(new_name))

            recorder.saw(name, ctx.step(new_name, call, aliases=aliases))
        if start + settings.MESSAGES_A_RUN < settings.MESSAGES_READ:
            ctx.restart(case, start + settings.MESSAGES_A_RUN)
        recorder.note("closed", value=ctx.close("work"))
        return ctx.attempt


@task(name="stalling")
def stalling(ctx: Context, case: str) -> int:
    """Its step hangs on its first try, and raises on its second."""
    with AttemptRecorder(ctx, case) as recorder:

        def call() -> str:
            recorder.note("try")
            tries = sum(entry.kind == "try" for entry in ledger.of(case))
            time.sleep(600 if tries == 1 else 0)
            if tries == 2:
                raise ConnectionError("not yet")
            return recorder.call("keyed", key=ctx.idempotency_key("keyed"))

        recorder.saw("keyed", ctx.step("keyed", call, timeout=1, retry=Retry.fixed(0.1, retries=50)))
        return ctx.attempt


@task(name="repeated")
def repeated(ctx: Context, case: str) -> int:
    """The client runs it again if it has finished by then."""
    with AttemptRecorder(ctx, case) as recorder:
        name = f"keyed {ctx.job_id}"
        recorder.saw(name, ctx.step("keyed", partial(recorder.call, name, key=ctx.idempotency_key("keyed"))))
        return ctx.attempt


@task(name="undo")
def undo(ctx: Context, case: str, name: str) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        recorder.call(f"undo {name}")
        return ctx.attempt


@task(name="booking")
async def booking(ctx: Context, case: str) -> int:
    """The client cancels it at some moment."""
    with AttemptRecorder(ctx, case) as recorder:
        for name in ("do 1", "do 2"):
            recorder.saw(
                name, await ctx.astep(name, partial(recorder.acall, name, 0.2), undo=undo.bind(case, name))
            )
            await ctx.asleep(f"after {name}", 0.2)
        return ctx.attempt


@task(name="stage")
def stage(ctx: Context, case: str, name: str, fails: bool = False, slow: bool = False) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        if fails:
            raise Abort("on purpose")
        recorder.call(name, _call_seconds(ctx, slow))
        return ctx.attempt


def saga(case: str, failing: str | None, slow: bool) -> Call[int]:
    """The number in a stage's name is its place in the order."""

    def undoable(name: str, slow: bool = False) -> Call[int]:
        return stage.bind(case, name, name == failing, slow).undo(undo.bind(case, name))

    return chain(undoable("do 1"), group(undoable("do 2a", slow), undoable("do 2b")), undoable("do 3"))


def _occupy(ctx: Context, case: str, resource: str, slow: bool) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        recorder.call(resource, _call_seconds(ctx, slow) + 0.02)
        return ctx.attempt


limited = task(name="limited", limit=Limit(settings.LIMIT))(_occupy)
mutex = task(name="mutex", limit=Limit(1, per="resource"))(_occupy)
rated = task(name="rated", rate=Rate(settings.RATE, settings.RATE_WINDOW))(_occupy)
locked = task(name="locked")(_occupy)
tenanted = task(name="tenanted", tenant="resource", limit=Limit(settings.LIMIT))(_occupy)
gateway = Breaker("gateway", on=ConnectionError, failures=3, probe_after=0.2)


@task(name="guarded", tenant="resource", breaker=gateway)
def guarded(ctx: Context, case: str, resource: str) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        if time.time() % settings.OUTAGE_EVERY < settings.OUTAGE:
            raise ConnectionError("the service is down")
        recorder.call("gateway")
        return ctx.attempt


@task(name="tick")
def tick(ctx: Context, schedule: str) -> int:
    ledger.note(schedule, "slot", "", ctx.scheduled_for.timestamp(), ctx.job_id, ctx.attempt)
    return ctx.attempt
