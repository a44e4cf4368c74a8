"""A timeout that did not pass in the first attempt does not change the path of a rerun that is slower."""

import asyncio
import time

import pytest

from onward import Context
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from onward.testing.inline_attempt import InlineAttempt
from tests.execution.replay.test_races import by_wait


def crash(ctx):
    attempt = ctx._attempt
    attempt.die(attempt.failed_result(Cause.WORKER_DIED, ErrorInfo("Crash", "killed")))


@pytest.mark.parametrize("slow_part", ["save", "between calls"])
def test_the_loser_of_a_race_does_not_fire_a_timeout_while_it_waits_to_be_cancelled(
    app, box, log, monkeypatch, slow_part
):
    astore = InlineAttempt.astore

    def store_slowly_on_reruns(attempt, *args):
        wait = astore(attempt, *args)

        async def wait_long():
            await asyncio.sleep(0.1 if attempt.claim.attempt > 1 and slow_part == "save" else 0)
            return await wait()

        return wait_long

    monkeypatch.setattr(InlineAttempt, "astore", store_slowly_on_reruns)

    @app.task
    async def order(ctx: Context):
        async def winner():
            if slow_part == "save":
                await ctx.asave("place", 1)
            else:
                await ctx.astep("quick", int)
                await asyncio.sleep(0.1)

        try:
            async with asyncio.timeout(60 if ctx.attempt == 1 else 0.02):
                await by_wait({"loser": ctx.astep("loser", asyncio.Event().wait), "winner": winner()})
                await ctx.astep("card", lambda: log.append("card"), once=True)
        except TimeoutError:
            await ctx.astep("invoice", lambda: log.append("invoice"))
        await ctx.asleep("nap", 60)

    order.enqueue().result()
    assert log == ["card"]


@pytest.mark.parametrize("due", ["as the step is reached", "during its check"])
def test_a_timeout_does_not_hide_a_once_step_that_took_effect_before_a_crash(app, box, log, due):
    @app.task
    async def order(ctx: Context):
        def charge():
            log.append("card")
            crash(ctx)

        async def was_charged():
            while log and not limit.expired():
                await asyncio.sleep(0.005)
            return "card" in log

        beside = asyncio.ensure_future(asyncio.Event().wait())
        try:
            async with asyncio.timeout(60 if ctx.attempt == 1 else 0.05) as limit:
                await ctx.astep("prepare", int)
                if log and due == "as the step is reached":
                    time.sleep(0.06)
                await ctx.astep("card", charge, once=True, check=was_charged)
        except TimeoutError:
            await ctx.astep("invoice", lambda: log.append("invoice"))
        beside.cancel()

    order.enqueue().result()
    assert log == ["card"]
