"""A primary and its fallback never both take effect. A sleep stands for any end of an attempt."""

import asyncio

import pytest

from onward import Context, Retry


class Declined(Exception):
    def __init__(self, code):
        super().__init__(f"declined with {code}")
        self.code = code


@pytest.fixture
def failing(log):
    """`failing("name", 2)` raises on its first two calls, then works."""

    def make(name, times=1):
        def call():
            log.append(name)
            if log.count(name) <= times:
                raise Declined(51)
            return name

        return call

    return make


def test_later_attempts_get_the_caught_error_again(app, box, log, failing):
    @app.task
    def order(ctx: Context):
        try:
            return ctx.step("card", failing("card"))
        except Declined as error:
            ctx.step("invoice", failing("invoice", 0))
            ctx.sleep("nap", 1)
            return error.code, str(error)

    assert (order.enqueue().result(), log) == ((51, "declined with 51"), ["card", "invoice"])


def test_an_error_that_ends_the_attempt_lets_the_step_run_again(app, box, log, failing):
    @app.task
    def order(ctx: Context):
        try:
            return ctx.step("card", failing("card"))
        except Declined as error:
            ctx.save("why", error.code)
            raise RuntimeError from error

    assert (order.enqueue().result(), log) == ("card", ["card", "card"])


def test_the_tasks_own_retry_loop_is_replayed_in_full(app, box, log, failing):
    @app.task
    def order(ctx: Context):
        for number in range(3):
            try:
                return ctx.step("card", failing("card", 3))
            except Declined:
                ctx.sleep(f"pause-{number}", 60)
        ctx.step("invoice", failing("invoice", 0))
        ctx.sleep("nap", 1)
        return "invoiced"

    assert (order.enqueue().result(), log) == ("invoiced", ["card"] * 3 + ["invoice"])


def test_a_fallback_in_doubt_keeps_its_primary_failed(app, box, log, failing):
    @app.task
    def order(ctx: Context):
        try:
            return ctx.step("card", failing("card"))
        except Declined:
            return ctx.step("wire", failing("wire"), once=True)

    job = order.enqueue()
    box.run()
    job.resolve("wire", True, "wired")
    assert (job.result(), log) == ("wired", ["card", "wire"])


def test_a_fallback_whose_check_fails_keeps_its_primary_failed(app, box, log, failing):
    @app.task
    def order(ctx: Context):
        def look_up():
            return "wired" if "wire" in log and failing("lookup")() else None

        try:
            return ctx.step("card", failing("card"))
        except Declined:
            return ctx.step("wire", failing("wire"), check=look_up)

    assert (order.enqueue().result(), log.count("card"), log.count("wire")) == ("wired", 1, 1)


def test_a_neighbours_record_does_not_make_an_error_count_as_caught(app, box, log, failing):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def order(ctx: Context):
        slow = ctx.astep("slow", lambda: asyncio.sleep(0.01, "slow"))
        return await asyncio.gather(slow, ctx.astep("a", failing("a")), ctx.astep("b", failing("b")))

    assert order.enqueue().result() == ["slow", "a", "b"]


def test_an_error_gathered_beside_a_wait_is_kept(app, box, log, failing):
    @app.task
    async def order(ctx: Context):
        both = ctx.asleep("nap", 60), ctx.astep("card", failing("card"))
        return (await asyncio.gather(*both, return_exceptions=True))[1].code

    assert (order.enqueue().result(), log) == (51, ["card"])
