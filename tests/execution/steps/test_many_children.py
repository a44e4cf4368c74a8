"""A job with many children or many waits costs about as much for each of them."""

import asyncio
import contextlib
import time

import pytest

from onward import Context, JobFailed
from onward.execution.replay import spawned_jobs
from onward.execution.steps import direct_writes
from onward.store.jobs import deferred, finished_jobs
from onward.testing import Sandbox, check_idempotent
from tests.support import servers
from tests.support.counting import statements
from tests.support.driving import leftovers
from tests.support.waiting import wait_until


@pytest.mark.parametrize("style", ["in order", "backwards", "side by side"])
def test_spawning_and_joining_many_takes_few_statements(app, box, style, monkeypatch):
    @app.task
    def child(number):
        return number

    @app.task
    def loop(ctx: Context):
        children = [ctx.spawn(f"c{number}", child.using(delay=60).bind(number)) for number in range(300)]
        return sum(map(ctx.join, children if style == "in order" else children[::-1]))

    @app.task
    async def gathering(ctx: Context):
        spawns = (ctx.aspawn(f"c{number}", child.using(delay=60).bind(number)) for number in range(300))
        return sum(await asyncio.gather(*map(ctx.ajoin, await asyncio.gather(*spawns))))

    monkeypatch.setattr(spawned_jobs, "MAX_SPAWN_DELAY", 60)
    job = (gathering if style == "side by side" else loop).enqueue()
    # A Sandbox commits each of an async job's writes alone, where a worker batches them.
    with statements(app) as spawning:
        box.advance(1)
    assert sum("INTO onward_jobs" in sql or "status = 'done'" in sql for sql in spawning) < 40
    assert len(spawning) < 200 or style == "side by side"
    servers.sql(
        box.url,
        "UPDATE onward_jobs SET state = 'succeeded', result = '2', ended_at = due_at, wake_at = NULL "
        "WHERE parent IS NOT NULL",
    )
    servers.sql(box.url, "UPDATE onward_jobs SET wake_at = created_at WHERE parent IS NULL")
    with statements(app) as joining:
        assert job.result() == 600
    assert len(joining) < 80


def test_results_are_read_ahead_only_up_to_a_size(app, box, monkeypatch):
    @app.task
    def child():
        return "x" * 2000

    monkeypatch.setattr(finished_jobs, "MAX_RESULT_BYTES", 5000)
    ids = [child.enqueue().id for _ in range(5)]
    box.run()
    lookup = app.database.read(lambda tx: finished_jobs.look_up(tx, ids))
    assert (set(lookup.succeeded), lookup.left_out) == (set(ids[:3]), set(ids[3:]))


def test_spawns_that_share_a_transaction_are_made_exactly_once(app, log, monkeypatch):
    @app.task
    def child(number):
        pass

    @app.task
    def parent(ctx: Context):
        for number in range(ctx.metadata.get("next", 0), 4):
            ctx.spawn(f"a{number}", child.bind(number))
            ctx.save("next", number + 1)
        ctx.spawn("b", child.bind(4))
        last = ctx.spawn("c", child.bind(5))
        log.append(app.job(last.id).info().args)  # its id is known only once it is stored
        ctx.spawn("d", child.bind(6))

    monkeypatch.setattr("onward.execution.steps.children.SPAWNS_BEFORE_BATCHING", 0)
    with Sandbox(app) as box:
        report = check_idempotent(
            parent.bind(), reset=log.clear, observe=lambda: sorted(info.args for info in box.enqueued(child))
        )
    assert report.observed == [(number,) for number in range(7)]


@pytest.mark.parametrize("wait", ["join", "first"])
def test_a_timeout_that_passes_while_a_wait_stores_its_child_stays_passed(app, monkeypatch, wait):
    @app.task
    def child():
        pass

    @app.task
    async def parent(ctx: Context):
        job = await ctx.aspawn("child", child.bind())
        try:
            async with asyncio.timeout(0.02):
                await (ctx.ajoin(job) if wait == "join" else ctx.afirst("first", jobs=[job]))
        except TimeoutError:
            await ctx.astep("fallback", int)
            await ctx.asleep("pause", 5)
            return "timed out"

    monkeypatch.setattr("onward.execution.steps.children.SPAWNS_BEFORE_BATCHING", 0)
    spawn = direct_writes.spawn
    monkeypatch.setattr(direct_writes, "spawn", lambda *args: time.sleep(0.05) or spawn(*args))
    with Sandbox(app) as box:
        assert parent.enqueue().result() == "timed out"
        box.assert_enqueued(child, state="succeeded")


def test_a_loop_of_short_waits_is_not_replayed_for_each(project):
    jobs = project.write("""
        @app.task
        def child():
            return 1

        @app.task
        def loop(ctx: Context):
            note("replayed", len(ctx._attempt.replay_data.records))
            for number in range(400):
                ctx.step(f"s{number}", int) if number < 300 else ctx.sleep(f"z{number}", 0.001)
            return ctx.join(ctx.spawn("last", child.bind()))
    """)
    job = jobs.loop.enqueue()
    project.worker("--processes", "2")
    assert job.result(60) == 1
    assert sum(project.notes("replayed")) < 400 * 25  # a wake for each wait would read 35,000 records


async def in_task_group(joins):
    async with asyncio.TaskGroup() as tasks:
        started = [tasks.create_task(join) for join in joins]
    return [task.result() for task in started]


async def waited_for(joins):
    await asyncio.wait(started := list(map(asyncio.create_task, joins)))
    return [task.result() for task in started]


def slow_child(app):
    @app.task(name="child", retry=None)
    def child(number):
        return 1 // (number != "fail") and number

    return lambda number, minutes: child.using(delay=60 * minutes).bind(number)


@pytest.mark.parametrize("together", [lambda joins: asyncio.gather(*joins), in_task_group, waited_for])
def test_joins_that_are_awaited_together_wake_their_job_once(app, box, together, monkeypatch):
    child, minutes = slow_child(app), [5, 1, 2, 8, 3, 7, 4, 6]

    @app.task
    async def parent(ctx: Context):
        children = [await ctx.aspawn(str(n), child(n, n)) for n in minutes]
        return list(await together(list(map(ctx.ajoin, children))))

    monkeypatch.setattr(deferred, "SUBJECTS_PER_PIECE", 1)
    monkeypatch.setattr(deferred, "PIECES_PER_BATCH", 3)  # so most children are looked at only later
    job = parent.enqueue()
    box.advance(8 * 60)
    assert (job.result(timeout=0), len(job.info().attempts)) == (minutes, 2) and not leftovers(app)


def test_a_job_is_woken_as_soon_as_its_code_can_go_on(app, box, log):
    child = slow_child(app)

    @app.task
    async def parent(ctx: Context):
        async def after(name, waiting):
            with contextlib.suppress(JobFailed):
                await waiting
            await ctx.astep(name, lambda: log.append(name))

        async def joined(*minutes, failing=None):
            calls = {str(n): child("fail" if n == failing else n, n) for n in minutes}
            return [await ctx.aspawn(name, call) for name, call in calls.items()]

        pair, trio, race, both = (
            await joined(1, 2),
            await joined(3, 4, 9, failing=4),
            await joined(5, 10),
            await joined(6, 7),
        )
        racers = [asyncio.create_task(ctx.ajoin(job)) for job in race]
        shared = [asyncio.create_task(ctx.ajoin(job)) for job in both]
        await asyncio.gather(
            after("last of two", asyncio.gather(*map(ctx.ajoin, pair))),
            after("a failure", asyncio.gather(*map(ctx.ajoin, trio))),
            after("first of two", asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)),
            after("also awaited alone", shared[0]),
            after("both", asyncio.gather(*shared)),
        )

    parent.enqueue()
    seen = {}
    for minute in range(1, 8):
        box.advance(60)
        seen |= {name: minute for name in log if name not in seen}
    assert seen == {"last of two": 2, "a failure": 4, "first of two": 5, "also awaited alone": 6, "both": 7}


def test_real_workers_lose_no_wake_when_joined_children_end_at_once(project):
    jobs = project.write("""
        @app.task
        def child(number):
            return number

        @app.task
        async def parent(ctx: Context):
            children = [await ctx.aspawn(str(n), child.using(queue="later").bind(n)) for n in range(60)]
            return sum(await asyncio.gather(*map(ctx.ajoin, children)))
    """)
    jobs.app.pause("later")
    job = jobs.parent.enqueue()
    for _ in range(2):
        project.worker("--processes", "1")
    wait_until(lambda: job.info().state == "waiting")
    jobs.app.resume("later")
    assert (job.result(60), len(job.info().attempts)) == (1770, 2)
