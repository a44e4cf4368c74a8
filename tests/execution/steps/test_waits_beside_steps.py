"""Waits that end while other branches keep their job running, on real workers."""

import pytest

from tests.support.waiting import wait_until

RACES = """
    @app.task
    async def child():
        await await_at("child")
        return "go"

    async def for_ever():
        note("busy")
        await asyncio.Event().wait()

    async def poll(ctx):
        for number in range(10**9):
            await ctx.astep(f"poll-{number}", lambda: asyncio.sleep(0.02))
            note("busy")

    async def first_of(ctx, *branches):
        tasks = {name: asyncio.ensure_future(branch) for name, branch in branches}
        await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
        winners = [name for name, task in tasks.items() if task.done()]
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
        note("winners", winners)
        await ctx.asleep("rerun", 0.01)
        return winners

    @app.task
    async def race(ctx: Context, kind, work):
        spawned = await ctx.aspawn("child", child.bind()) if kind == "join" else None
        waits = {
            "sleep": lambda: ctx.asleep("go", 0.5),
            "signal": lambda: ctx.areceive("go"),
            "timeout": lambda: ctx.areceive("never", timeout=0.5),
            "message": lambda: ctx.amessage("go"),
            "first": lambda: ctx.afirst("either", signals=["go"], messages=["never"]),
            "join": lambda: ctx.ajoin(spawned),
        }
        busy = ctx.astep("long", for_ever) if work == "step" else poll(ctx)
        return await first_of(ctx, ("wait", waits[kind]()), ("work", busy))

    @app.task
    async def two_signals(ctx: Context):
        order = []

        async def receive(name):
            order.append(await ctx.areceive(name))

        async def frozen():
            note("busy")
            wait_at("sent")  # blocks the event loop, so that one look finds both signals
            await asyncio.Event().wait()

        async def work():
            await ctx.areceive("start")
            await ctx.astep("long", frozen)

        await first_of(ctx, ("both", asyncio.gather(receive("a"), receive("b"))), ("work", work()))
        return order

    @app.task
    async def joins_twice(ctx: Context):
        spawned = await ctx.aspawn("child", child.bind())
        dropped, kept = (asyncio.ensure_future(ctx.ajoin(spawned)) for _ in range(2))
        other = asyncio.ensure_future(ctx.areceive("never"))
        await ctx.astep("pause", lambda: asyncio.sleep(0.2))
        dropped.cancel()
        result = await kept
        other.cancel()
        return result
"""


@pytest.mark.parametrize("work", ["step", "loop"])
def test_each_kind_of_wait_beats_endless_work_and_wins_again_on_the_rerun(project, work):
    jobs = project.write(RACES)
    kinds = ("sleep", "signal", "timeout", "message", "first", "join")
    racing = {kind: jobs.race.enqueue(kind, work) for kind in kinds}
    project.worker("--processes", "2")
    wait_until(lambda: len(project.notes("busy")) >= len(kinds))
    racing["signal"].signal("go")
    racing["first"].signal("go")
    racing["message"].send("go", 1)
    project.open("child")
    assert {kind: job.result(60) for kind, job in racing.items()} == {kind: ["wait"] for kind in kinds}
    assert project.notes("winners") == [["wait"]] * 2 * len(kinds)


def test_waits_that_end_between_two_looks_keep_their_order(project):
    jobs = project.write(RACES)
    job = jobs.two_signals.enqueue()
    job.signal("start")
    project.worker()
    project.wait_for("busy")
    job.signal("b", "earlier")
    job.signal("a", "later")
    project.open("sent")
    assert job.result(60) == ["earlier", "later"]


def test_cancelling_one_of_two_joins_of_a_job_leaves_the_other_waiting_for_it(project):
    jobs = project.write(RACES)
    job = jobs.joins_twice.enqueue()
    project.worker("--processes", "2")
    wait_until(lambda: job.info().state == "waiting")
    project.open("child")
    assert job.result(60) == "go"
