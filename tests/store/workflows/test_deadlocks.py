"""Cycles in what waits for what: one job fails and shows the cycle, and nothing else is taken for one."""

import asyncio

import pytest

from onward import Abort, Context, JobFailed, chain, every, group
from onward.store.engine import propagate
from onward.store.workflows import deadlocks
from onward.store.workflows.wait_cycles import WaitNode
from tests.store.workflows.test_cascades import join, spawn
from tests.support.counting import readings, statements
from tests.support.driving import leftovers
from tests.support.waiting import wait_until


@pytest.fixture
def work(app):
    return app.task(lambda name: name, name="work")


@pytest.fixture
def calls():
    """What `joins` spawns, by name."""
    return {}


@pytest.fixture
def joins(app, calls):
    @app.task(name="joins", retry=None)
    def joins(ctx: Context, name):
        return ctx.join(ctx.spawn("child", calls[name]))

    return joins


def only_failure(app):
    """The one job that has failed, once all the others have finished."""
    (failed,) = app.jobs(state="failed")
    assert failed.error.message.startswith(f"deadlock: {failed.task} ({failed.id})") and not leftovers(app)
    return failed


@pytest.mark.parametrize("way", ["child", "chain", "group", "grandchild", "delay", "workflow's lock"])
def test_a_join_that_needs_the_parents_lock_fails_the_parent(app, box, work, joins, calls, way):
    locked = work.using(lock="l")
    calls["leaf"] = locked.bind(1)
    calls["top"] = {
        "child": lambda: locked.bind(1),
        "chain": lambda: chain(locked.bind(1), work.bind(2), work.bind(3)),
        "group": lambda: group(locked.bind(1), work.bind(2)),
        "grandchild": lambda: joins.bind("leaf"),
        "delay": lambda: locked.using(delay=60).bind(1),
        "workflow's lock": lambda: chain(work.bind(1), locked.bind(2)),
    }[way]()
    job = joins.using(lock="l").enqueue("top")
    box.run()
    failed = only_failure(app)
    assert failed.id == job.id and f"needs the lock 'l', held by joins ({job.id})" in failed.error.message


@pytest.mark.parametrize("kind", ["workflows", "jobs"])
def test_two_locks_taken_in_opposite_orders_fail_one_job(app, box, work, joins, calls, kind):
    for outer, inner in ("ab", "ba"):
        calls[outer] = work.using(lock=inner).bind(1)
        if kind == "workflows":
            chain(work.bind(0), calls[outer], work.bind(2)).enqueue(lock=outer)
        else:
            joins.using(lock=outer).enqueue(outer)
    box.run()
    message = only_failure(app).error.message
    assert "lock 'a'" in message and "lock 'b'" in message


def test_a_lock_that_passes_on_leads_into_a_cycle(app, box, work):
    @app.task
    def nap(ctx: Context):
        ctx.sleep("nap", 60)

    nap.using(lock="a").enqueue()
    chain(work.bind(0), work.using(lock="b").bind(1)).enqueue(lock="a")
    chain(work.bind(0), work.using(lock="a").bind(1)).enqueue(lock="b")
    box.advance(59)
    assert app.jobs(state="failed") == []
    box.run()
    assert only_failure(app).error.type == "Deadlock"


@pytest.fixture
def joins_signalled(app):
    @app.task(retry=None)
    def joins_signalled(ctx: Context):
        try:
            ctx.join(app.job(ctx.receive("whom")))
        except JobFailed:
            return

    return joins_signalled


def test_jobs_that_join_each_other_lose_one_job_for_each_ring(app, box, joins_signalled):
    for size in (2, 30):
        ring = [joins_signalled.enqueue() for _ in range(size)]
        for job, target in zip(ring, ring[1:] + ring[:1], strict=True):
            job.signal("whom", target.id)
    box.run()
    long, short = (info.error.message for info in app.jobs(state="failed"))
    assert short.count(" joins ") == 2 and "10 more links" in long and not leftovers(app)


def test_a_member_that_joins_its_own_workflow_fails(app, box, work, joins_signalled):
    job = chain(joins_signalled.bind(), work.bind(1)).enqueue()
    job_of_member = app.job(job.workflow().members[0].id)
    job_of_member.signal("whom", job.id)
    box.run()
    assert "comes after" in only_failure(app).error.message


def test_an_undo_that_needs_the_lock_of_the_joiner_still_runs(app, box, work):
    @app.task
    def refuse():
        raise Abort("no")

    @app.task
    def watcher(ctx: Context):
        ctx.join(app.job(flow.id))

    # The undo takes turns at the lock of its work, which the watcher has taken by then.
    write = work.using(lock="l").bind(1).undo(work.bind("undo"))
    flow = chain(write, refuse.using(lock="other", delay=60).bind()).enqueue()
    job = watcher.using(lock="l", delay=30).enqueue()
    box.run()
    assert "waits for the rollback of" in job.info().error.message and not leftovers(app)
    assert flow.workflow().phase == "rolled_back"


def test_a_run_that_holds_a_lock_while_it_waits_for_the_run_that_needs_it(app, box, work):
    @app.task
    def nightly(ctx: Context):
        ctx.sleep("nap", 90)
        ctx.join(ctx.spawn("child", work.using(lock="l").bind(1)))

    # The first run gives up the lock after its first job, and the second takes it.
    flow = chain(work.using(lock="l").bind(0), nightly.bind(), work.using(lock="other").bind(2))
    app.schedule("nightly", flow, every(60), overlap="queue")
    box.advance(215)
    assert any("may not overlap" in info.error.message for info in app.jobs(state="failed"))


@pytest.mark.parametrize("other", ["sleep", "signal", "job"])
def test_a_job_with_another_way_to_wake_is_in_no_deadlock(app, box, work, other):
    @app.task
    async def parent(ctx: Context):
        child = await ctx.aspawn("child", work.using(lock="l").bind(1))
        if other == "job":
            way_out = ctx.ajoin(await ctx.aspawn("other", work.using(delay=60).bind(2)))
        else:
            way_out = ctx.asleep("nap", 60) if other == "sleep" else ctx.areceive("go")
        racers = [asyncio.ensure_future(wait) for wait in (ctx.ajoin(child), way_out)]
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        racers[0].cancel()

    job = parent.using(lock="l").enqueue()
    box.advance(30)
    job.signal("go")
    box.run()
    assert {info.state for info in app.jobs()} == {"succeeded"}


def test_a_child_that_will_expire_is_in_no_deadlock(box, work, joins, calls):
    calls["top"] = work.using(lock="l", expires=60).bind(1)
    job = joins.using(lock="l").enqueue("top")
    box.advance(61)
    assert "expired" in job.info().error.message


def test_the_cycle_is_found_once_the_other_ways_have_been_used_up(app, box, work):
    @app.task
    async def parent(ctx: Context):
        calls = [work.using(lock="l").bind(1), work.using(delay=60).bind(2)]
        children = [await ctx.aspawn(str(n), call) for n, call in enumerate(calls)]
        await asyncio.gather(*map(ctx.ajoin, children), ctx.asleep("nap", 120))

    job = parent.using(lock="l").enqueue()
    box.advance(119)
    assert job.info().state == "waiting"
    box.run()
    assert only_failure(app).id == job.id


@pytest.mark.parametrize("locks", ["one", "one each"])
def test_jobs_with_locks_cost_no_query_each(app, box_driver, work, locks):
    app.enqueue_many([work.using(lock="l" if locks == "one" else str(n)).bind(n) for n in range(300)])
    with statements(app) as run:
        box_driver.succeed(*box_driver.claim(300))
    assert len(run) < 70 and not any("RECURSIVE joined" in sql for sql in run)


def test_a_long_chain_is_searched_with_no_query_for_each_job(app, box, work, joins, calls):
    calls["top"] = chain(work.using(lock="l", delay=60).bind(0), *(work.bind(n) for n in range(1, 300)))
    job = joins.using(lock="l").enqueue("top")
    box.advance(59)
    box.engine.now += 1
    with statements(app) as run:
        app.pause("default")
        box.advance(0)
    assert job.info().state == "failed" and len(run) < 100


def search(driver, job_ids):
    def work(tx):
        with propagate.unit_of_work(tx) as jobs:
            deadlocks.break_cycles(jobs, {WaitNode("job", job_id) for job_id in job_ids})

    driver.database.write(work)


@pytest.fixture
def unsearched(driver, monkeypatch):
    """A driver that leaves the search to the test."""
    monkeypatch.setattr(deadlocks, "_starting_points", lambda tx, changed: set())
    return driver


@pytest.mark.parametrize("lock", ["other", "l"])
@pytest.mark.parametrize("shape", ["group", "chain", "children", "holder"])
def test_a_search_reads_few_rows_of_a_large_workflow_or_family(unsearched, shape, lock):
    driver = unsearched
    job = driver.work.using(lock="l").enqueue("parent")
    (parent,) = driver.claim()
    calls = [driver.work.using(lock=lock).bind(n) for n in range(200)]
    if shape == "holder":
        group(*calls).enqueue(lock="held")
        driver.cycle()
        calls = [driver.work.using(lock="held").bind("child")]
    targets = spawn(driver, parent, {"group": [group(*calls)], "chain": [chain(*calls)]}.get(shape, calls))
    driver.cycle()
    join(driver, parent, targets)
    with readings() as found:
        search(driver, [job.id])
    assert max(each.rows for each in found) < 60
    assert len(driver.app.jobs(state="failed")) == (lock == "l")


def test_a_deadlock_is_found_when_the_last_other_child_of_a_gather_has_succeeded(driver):
    job = driver.work.using(lock="l").enqueue("parent")
    (parent,) = driver.claim()
    targets = spawn(driver, parent, [driver.work.using(lock="l").bind("stuck"), driver.work.bind("free")])
    (free,) = driver.claim(2)
    join(driver, parent, targets, together=True)
    assert job.info().state == "waiting"
    driver.succeed(free)
    assert job.info().error.message.startswith("deadlock")


def test_breaking_many_deadlocks_costs_no_query_for_each(unsearched):
    def statements_for(count):
        work = unsearched.work
        unsearched.app.enqueue_many(work.using(lock=f"{count} {n}").bind(n) for n in range(count))
        parents = unsearched.claim(count)
        for n, parent in enumerate(parents):
            join(unsearched, parent, spawn(unsearched, parent, [work.using(lock=f"{count} {n}").bind()]))
        with statements(unsearched.app) as run:
            search(unsearched, [parent.id for parent in parents])
        assert len(unsearched.claim(count)) == count
        return len(run)

    assert statements_for(12) < statements_for(2) + 5


def test_real_workers_break_deadlocks_that_close_at_the_same_time(project):
    jobs = project.write("""
        @app.task
        def leaf(): ...

        @app.task
        async def parent(ctx: Context, inner):
            await await_at("go")
            await ctx.ajoin(await ctx.aspawn("child", chain(leaf.using(lock=inner).bind(), leaf.bind())))
    """)
    pairs = [(f"{a}{n}", f"{b}{n}") for n in range(5) for a, b in ("ab", "ba")]
    for outer, inner in pairs:
        jobs.parent.using(lock=outer).enqueue(inner)
    for _ in range(2):
        project.worker("--async-jobs", 5, "--processes", 1)
    project.wait_for("go", 10, timeout=60)
    project.open("go")
    wait_until(lambda: not leftovers(jobs.app))
    failed = jobs.app.jobs(state="failed")
    assert sorted(info.args[0][1] for info in failed) == list("01234")
    assert all(info.error.message.startswith("deadlock") for info in failed)
