import asyncio
import sys
import threading
from datetime import timedelta

import pytest

from onward import Abort, Context, JobFailed, Limit, SignalTimeout, chain


def test_a_sleep_counts_from_when_it_was_first_reached(app, box):
    @app.task
    async def nap(ctx: Context):
        await asyncio.gather(ctx.asleep("nap", 100), ctx.areceive("poke"))

    job, start = nap.enqueue(), box.now
    box.advance(60)
    job.signal("poke")
    job.result()
    assert box.now - start == timedelta(seconds=100)


def test_an_early_signal_is_kept_and_the_first_wins(app, box):
    @app.task
    def approval(ctx: Context):
        return ctx.receive("answer")

    job = approval.enqueue()
    assert (job.signal("answer", "yes"), job.signal("answer", "no"), job.result()) == (True, False, "yes")


def test_a_signal_between_the_look_and_the_suspension_is_not_lost(app, box):
    @app.task
    def approval(ctx: Context):
        try:
            return ctx.receive("answer")
        finally:
            job.signal("answer", "yes")

    job = approval.enqueue()
    assert job.result() == "yes"


def test_a_signal_after_a_caught_timeout_changes_nothing(app, box):
    @app.task
    def approval(ctx: Context):
        try:
            return ctx.receive("answer", 60)
        except SignalTimeout:
            ctx.sleep("nap", 60)
            return "nobody"

    job = approval.enqueue()
    box.advance(90)
    job.signal("answer", "late")
    assert job.result() == "nobody"


def test_children_and_workflows_are_spawned_once_and_joined(app, box, log):
    child = app.task(lambda n: log.append(n) or n, name="child")

    @app.task
    async def parent(ctx: Context):
        one = await ctx.aspawn("one", child.bind(1))
        flow = await ctx.aspawn("flow", chain(child.bind(2), child.bind(3)))
        return await asyncio.gather(ctx.ajoin(one), ctx.ajoin(one), ctx.ajoin(flow))

    assert (parent.enqueue().result(), sorted(log)) == ([1, 1, 3], [1, 2, 3])


def test_a_childs_failure_can_be_caught_and_stays_caught(app, box, log):
    @app.task
    def child():
        log.append("child")
        if len(log) == 1:
            raise Abort("no stock")

    @app.task
    def parent(ctx: Context):
        try:
            return ctx.join(ctx.spawn("child", child.bind()))
        except JobFailed as failure:
            ctx.receive("go")
            return failure.error.message

    job = parent.enqueue()
    box.run()
    app.job(box.enqueued(child)[0].id).retry()
    box.run()
    job.signal("go")
    assert job.result() == "no stock"


def test_a_joining_parent_frees_the_limit_that_its_child_needs(app, box):
    @app.task(limit=Limit(1))
    def countdown(ctx: Context, n):
        return n and n + ctx.join(ctx.spawn("rest", countdown.bind(n - 1)))

    assert countdown.enqueue(3).result() == 6


@pytest.mark.parametrize(
    ("wait", "advice"),
    [
        (lambda ctx, child: ctx.join(child.enqueue()), "ctx.spawn"),
        (lambda ctx, child: child.enqueue().result(), "ctx.join"),
        (lambda ctx, child: ctx.join(ctx.spawn("child", child.using(lock="a").bind())), "lock"),
        (lambda ctx, child: ctx.step("outer", lambda: ctx.sleep("nap", 1)), "between steps"),
    ],
)
def test_a_wait_that_could_never_end_well_is_refused(app, box, wait, advice):
    child = app.task(lambda: 1, name="child")

    @app.task
    def parent(ctx: Context):
        wait(ctx, child)

    with pytest.raises(JobFailed, match=advice):
        parent.using(lock="a").enqueue().result()


def test_cancelling_a_parent_cancels_all_but_its_detached_children(app, box):
    @app.task
    def child(ctx: Context):
        ctx.receive("never")

    @app.task
    def parent(ctx: Context):
        ctx.spawn("free", child.bind(), detach=True)
        ctx.join(ctx.spawn("joined", child.bind()))

    job = parent.enqueue()
    box.run()
    job.cancel()
    assert [info.state for info in box.enqueued()] == ["cancelled", "waiting", "cancelled"]


def test_nested_bare_excepts_do_not_defeat_a_sleep_or_keep_a_lock(app, box, log):
    lock, tracer = threading.Lock(), sys.gettrace()

    @app.task
    def nap(ctx: Context):
        try:
            with lock:
                try:  # noqa: SIM105
                    ctx.sleep("nap", 60)
                except:  # noqa: E722
                    pass
            log.append("inner")
        except:  # noqa: E722
            pass
        log.append("outer")

    job = nap.enqueue()
    box.advance(59)
    assert (log, lock.locked(), sys.gettrace()) == ([], False, tracer)
    assert (job.result(), log) == (None, ["inner", "outer"])


def test_a_loop_that_swallows_everything_does_not_defeat_a_sleep(app, box, log):
    @app.task
    def nap(ctx: Context):
        while True:
            try:
                ctx.sleep("nap", 60)
                return log.append("awake")
            except:  # noqa: E722
                pass

    job = nap.enqueue()
    box.advance(59)
    assert (job.info().state, log) == ("scheduled", [])
    assert (job.result(), log) == (None, ["awake"])


def test_a_bare_except_in_a_branch_does_not_defeat_a_sleep(app, box, log):
    @app.task
    async def nap(ctx: Context):
        async def branch():
            try:  # noqa: SIM105
                await ctx.asleep("nap", 60)
            except:  # noqa: E722
                pass
            log.append("awake")

        await asyncio.gather(branch())

    job = nap.enqueue()
    box.advance(59)
    assert log == []
    assert (job.result(), log) == (None, ["awake"])
