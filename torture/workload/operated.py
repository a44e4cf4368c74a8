"""The tasks whose jobs meet a deploy, a caller's open transaction, or an operator's cancel or retry."""

import os
from functools import partial

from onward import Abort, Context
from torture.settings import RENAMED
from torture.workload.base import task
from torture.world import AttemptRecorder, ledger

VERSION = int(os.environ.get("TORTURE_VERSION", "2"))  # the client always has the newer one


def _subscribe(ctx: Context, recorder: AttemptRecorder, seconds: float, suffix: str) -> int:
    """Both versions know both names of a step, as the manual advises for code that runs side by side."""

    def step(name: str, **options: object) -> None:
        def call() -> str:
            key = ctx.idempotency_key(name + suffix) if name.startswith("keyed") else None
            return recorder.call(name, key=key)

        recorder.saw(name, ctx.step(name + suffix, call, aliases=[name, name + RENAMED], **options))

    step("plain sign-up")
    step("once charge", once=True)
    ctx.sleep("month", seconds)
    step("keyed renewal")
    return ctx.attempt


def _old_subscription(ctx: Context, case: str, seconds: float) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        recorder.note("version", "old")
        return _subscribe(ctx, recorder, seconds, suffix="")


def _new_subscription(ctx: Context, case: str, seconds: float, plan: str = "basic") -> int:
    with AttemptRecorder(ctx, case) as recorder:
        recorder.note("version", "new", plan)
        recorder.note("patched", value=(has_fee := ctx.patched("fee")))
        if has_fee:
            call = partial(recorder.call, "keyed fee", key=ctx.idempotency_key("keyed fee"))
            recorder.saw("keyed fee", ctx.step("keyed fee", call))
        return _subscribe(ctx, recorder, seconds, suffix=RENAMED)


subscription = task(name="subscription")(_old_subscription if VERSION == 1 else _new_subscription)


@task(name="reader")
def reader(ctx: Context, case: str) -> int:
    """Reads messages until it gets "end". So it is unfinished for as long as the client wants."""
    with AttemptRecorder(ctx, case) as recorder:
        while (value := ctx.message("work")) != "end":
            recorder.note("got", value=value)
        return ctx.attempt


@task(name="replaceable")
def replaceable(ctx: Context, case: str, author: str) -> int:
    with AttemptRecorder(ctx, case) as recorder:
        recorder.note("got", value=author)
        return ctx.attempt


@task(name="errand")
def errand(ctx: Context, case: str, needs_retry: bool) -> int:
    """With `needs_retry`, it fails halfway until the operator has retried it."""
    with AttemptRecorder(ctx, case) as recorder:
        recorder.saw("plain", ctx.step("plain", partial(recorder.call, "plain", 0.1)))
        recorder.saw("once", ctx.step("once", partial(recorder.call, "once", 0.1), once=True))
        if needs_retry and not any(entry.kind == "retrying" for entry in ledger.of(case)):
            raise Abort("on purpose")
        call = partial(recorder.call, "keyed", 0.1, ctx.idempotency_key("keyed"))
        recorder.saw("keyed", ctx.step("keyed", call))
        return ctx.attempt
