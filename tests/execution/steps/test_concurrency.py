"""Steps and waits side by side in one async job."""

import asyncio
import time
from contextlib import suppress

import pytest

from onward import Abort, Context, JobFailed, JobInDoubt


async def gathered(*work):
    return await asyncio.gather(*work)


async def gathered_with_errors(*work):
    return await asyncio.gather(*work, return_exceptions=True)


async def grouped(*work):
    async with asyncio.TaskGroup() as branches:
        tasks = [branches.create_task(each) for each in work]
    return [task.result() for task in tasks]


each_way = pytest.mark.parametrize("together", [gathered, gathered_with_errors, grouped])


@pytest.fixture
def slow(log):
    async def effect(name="slow"):
        log.append(f"{name} began")
        await asyncio.sleep(0.02)
        log.append(f"{name} ended")
        return name

    return effect


@each_way
def test_steps_beside_a_wait_finish_first_and_nothing_after_it_runs_early(app, box, log, slow, together):
    @app.task
    async def order(ctx: Context):
        async def two_steps():
            return [await ctx.astep(name, lambda name=name: slow(name), once=True) for name in "ab"]

        results = await together(ctx.asleep("nap", 60), ctx.areceive("go"), two_steps())
        log.append("after")
        return results

    job = order.enqueue()
    box.run()
    assert (job.info().state, log) == ("waiting", ["a began", "a ended", "b began", "b ended"])
    job.signal("go", 1)
    assert (job.result(), log[4:]) == ([None, 1, ["a", "b"]], ["after"])


@each_way
def test_a_doubt_lets_its_neighbours_finish(app, box, log, slow, together):
    @app.task
    async def order(ctx: Context):
        async def nested():
            await slow()
            return await ctx.astep("inner", lambda: "inner")

        results = await together(
            ctx.astep("slow", nested, once=True), ctx.astep("wire", lambda: 1 / 0, once=True)
        )
        log.append("after")
        return results

    job = order.enqueue()
    box.run()
    assert (job.info().state, log) == ("in_doubt", ["slow began", "slow ended"])
    job.resolve("wire", True, "wired")
    assert (job.result(), log[2:]) == (["inner", "wired"], ["after"])


def test_an_error_beside_a_wait_is_not_put_to_sleep(app, box, slow):
    @app.task
    async def order(ctx: Context):
        async def decline():
            await asyncio.sleep(0.01)
            raise Abort("declined")

        await asyncio.gather(ctx.asleep("nap", 86400), ctx.astep("a", decline), ctx.astep("b", slow))

    job = order.enqueue()
    box.advance(0)
    assert job.info().state == "failed"


def test_a_branch_that_waits_for_a_suspended_one_holds_nothing(app, box):
    @app.task
    async def order(ctx: Context):
        rested = asyncio.Event()

        async def rest():
            await ctx.asleep("nap", 60)
            rested.set()

        resting = asyncio.create_task(rest())
        await rested.wait()
        return await resting

    assert order.enqueue().result() is None


@pytest.mark.parametrize("found", [None, "found"])
def test_a_once_step_that_the_task_cancels_parks_unless_its_check_finds_it(app, box, log, found):
    @app.task
    async def order(ctx: Context):
        async def wire():
            log.append("wire")
            limit.reschedule(0)
            await asyncio.sleep(100)

        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as limit:
                    return await ctx.astep("wire", wire, once=True, check=lambda: found if log else None)
        return None

    job = order.enqueue()
    if found:
        assert job.result() == found
    else:
        with pytest.raises(JobInDoubt):
            job.result()
    assert log == ["wire"]


def test_a_transaction_whose_wait_is_cancelled_commits_once(app, box):
    @app.task
    async def order(ctx: Context):
        loop = asyncio.get_running_loop()

        def write(connection):
            connection.execute("INSERT INTO t VALUES (1)")
            loop.call_soon_threadsafe(first.cancel)
            time.sleep(0.02)

        first = asyncio.create_task(ctx.atransaction("write", write))
        await asyncio.wait([first])
        await ctx.atransaction("write", write)

    box.connect().execute("CREATE TABLE t (n INTEGER)")
    order.enqueue().result()
    assert box.connect().execute("SELECT n FROM t").fetchall() == [(1,)]


def test_async_transactions_and_steps_side_by_side_do_not_deadlock(app, box):
    @app.task
    async def order(ctx: Context):
        writes = [ctx.atransaction(f"t{n}", lambda _, n=n: asyncio.sleep(0.005, n)) for n in range(12)]
        return await asyncio.gather(*writes, ctx.astep("step", lambda: asyncio.sleep(0.002, 12)))

    assert order.enqueue().result() == list(range(13))


def test_a_blocking_wait_in_an_async_job_does_not_hang(app, box, slow):
    @app.task
    async def order(ctx: Context):
        running = asyncio.create_task(ctx.astep("slow", slow))
        await asyncio.sleep(0)
        ctx.sleep("nap", 60)
        return await running

    assert order.enqueue().result() == "slow"


def test_one_name_in_two_branches_fails_the_job(app, box, log, slow):
    @app.task
    async def order(ctx: Context):
        await gathered_with_errors(ctx.astep("same", slow), ctx.astep("same", slow))
        log.append("after")

    with pytest.raises(JobFailed, match="used twice"):
        order.enqueue().result()
    assert log == ["slow began", "slow ended"]


def test_bare_excepts_do_not_defeat_a_timeout_or_make_up_a_result(app, box, log):
    async def wire():
        try:
            await asyncio.sleep(100)
        except:  # noqa: E722
            return "made up"

    @app.task(timeout=0.5, retry=None)
    async def order(ctx: Context):
        try:  # noqa: SIM105
            await asyncio.gather(ctx.astep("wire", wire, once=True))
        except:  # noqa: E722
            pass
        log.append("after")

    with pytest.raises(JobInDoubt):
        order.enqueue().result()
    assert log == []
