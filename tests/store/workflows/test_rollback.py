"""Undos: when they run, for what, and in which order."""

import pytest

from onward import Abort, Context, InvalidState, JobCancelled, JobFailed, JobInDoubt, chain, group
from onward.model.states import Cause
from onward.testing import check_idempotent
from tests.support.driving import leftovers, names


@pytest.fixture
def work(app):
    @app.task
    def work(name, *inputs): ...

    return work


@pytest.fixture
def write(work):
    return lambda name, *inputs: work.bind(name, *inputs).undo(work.bind(f"undo {name}"))


def outcome(job):
    with pytest.raises((JobFailed, JobCancelled)) as caught:
        job.result(timeout=0)
    return caught.value


def test_undos_wait_for_what_runs_and_go_in_reverse_order_of_its_ending(app, box_driver, write):
    job = chain(write("first"), group(write("slow"), write("quick"), write("bad"), write("late"))).enqueue()
    box_driver.succeed(*box_driver.claim())
    slow, quick, bad = box_driver.claim(3)
    box_driver.skip(1)
    box_driver.succeed(quick)
    box_driver.fail(bad, had_no_effect=True)
    assert box_driver.claim() == []
    with pytest.raises(TimeoutError):
        job.result(timeout=0)
    box_driver.skip(1)
    box_driver.succeed(slow)
    assert box_driver.finish_all() == ["undo slow", "undo quick", "undo first"]
    assert outcome(job).rolled_back and not leftovers(app)
    with pytest.raises(InvalidState, match="rolled back"):
        app.job(bad.id).retry()


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.TIMED_OUT, Cause.CANCELLED])
def test_work_that_may_have_taken_effect_is_undone(box_driver, write, cause):
    chain(write("a"), write("b")).enqueue()
    box_driver.end(*box_driver.claim(), cause)
    assert box_driver.finish_all() == ["undo a"]


def test_an_abort_after_an_attempt_that_was_cut_off_is_undone(box_driver, write):
    write("a").enqueue()
    box_driver.end(*box_driver.claim(), Cause.WORKER_DIED)
    box_driver.fail(*box_driver.claim(), had_no_effect=True)
    assert box_driver.finish_all() == ["undo a"]


@pytest.mark.parametrize("remedy", ["retry", "delete"])
def test_a_failed_undo_holds_the_later_ones_and_the_lock(app, box_driver, write, work, remedy):
    job = chain(write("a"), write("b")).enqueue(lock="record")
    work.using(lock="record").enqueue("next")
    box_driver.succeed(*box_driver.claim())
    box_driver.fail(*box_driver.claim())
    box_driver.fail(undo := box_driver.claim()[0])
    assert box_driver.claim() == [] and not outcome(job).rolled_back
    getattr(app.job(undo.id), remedy)()
    assert box_driver.finish_all() == ["undo b"] * (remedy == "retry") + ["undo a", "next"]
    assert outcome(job).rolled_back == (remedy == "retry") and not leftovers(app)


def test_an_undo_in_doubt_is_told_to_whoever_waits(box_driver, write):
    job = write("a").enqueue()
    box_driver.fail(*box_driver.claim())
    box_driver.end(undo := box_driver.claim()[0], Cause.DOUBT)
    with pytest.raises(JobInDoubt, match=undo.id):
        job.result(timeout=0)


def test_a_member_in_doubt_is_told_with_its_step(app, box, work):
    @app.task
    def pay(ctx: Context):
        ctx.step("charge", lambda: 1 / 0, once=True)

    job = chain(pay.bind(), work.bind("after")).enqueue()
    member = app.job(job.workflow().members[0].id)
    for waited_for in (job, member):
        with pytest.raises(JobInDoubt, match=f"{member.id}.*charge"):
            waited_for.result()


def test_a_failed_member_is_undone_with_what_its_own_members_share(box_driver, write, work):
    shared = write("shared")
    inner = group(work.bind("x", shared.output), work.bind("y", shared.output), allow_failures=True)
    job = group(work.bind("bad", inner.output), write("fine"), allow_failures=True).enqueue()
    for _ in range(2):
        box_driver.succeed(*box_driver.claim())
    box_driver.fail(*box_driver.claim())
    assert box_driver.finish_all() == ["undo shared"]
    assert job.result(timeout=0)[0].error.message == "broken"


def test_a_member_that_holds_the_undo_of_others_cannot_be_deleted_meanwhile(app, box_driver, work):
    pair = chain(work.bind("a"), work.bind("b")).undo(work.bind("undo pair"))
    job = chain(pair, work.bind("c")).enqueue()
    (running,) = box_driver.claim()
    second = app.job(job.workflow().members[1].id)
    with pytest.raises(InvalidState, match="has not settled"):
        second.delete()
    second.cancel()
    box_driver.succeed(running)
    assert box_driver.finish_all() == ["undo pair"]


def test_a_sibling_claimed_beside_an_expired_member_is_waited_for(app, box_driver, write, work):
    expiring = work.using(expires=5).bind("expiring").undo(work.bind("undo expiring"))
    job = chain(write("first"), group(expiring, write("sibling"))).enqueue()
    box_driver.succeed(*box_driver.claim())
    box_driver.skip(6)
    started = box_driver.claim(timers=False)
    assert names(started) == ["sibling"] and box_driver.claim() == []
    box_driver.succeed(*started)
    assert box_driver.finish_all() == ["undo sibling", "undo first"] and outcome(job).rolled_back


def test_the_undos_of_steps_and_calls_make_one_rollback(app, box):
    undone = []

    @app.task
    def undo(ctx: Context, name):
        undone.append((name, ctx.undone_result))

    @app.task
    def steps(ctx: Context, fails):
        ctx.step("one", lambda: 1, undo=undo.bind(f"one {fails}"))
        ctx.step("two", lambda: 2, undo=undo.bind(f"two {fails}"))
        if fails:
            raise Abort("no")
        return "whole"

    job = chain(
        steps.bind(False).undo(undo.bind("call")), steps.bind(True).undo(undo.bind("never"))
    ).enqueue()
    box.run()
    assert undone == [("two True", 2), ("one True", 1), ("call", "whole"), ("two False", 2), ("one False", 1)]
    assert outcome(job).rolled_back


def test_a_workflow_with_its_rollback_is_checked_for_idempotence(app):
    stores = {}

    @app.task
    def put(name):
        stores[name] = "changed"

    @app.task
    def drop(name):
        stores.pop(name, None)

    @app.task
    def refuse():
        raise Abort("no")

    call = chain(group(*(put.bind(name).undo(drop.bind(name)) for name in "ab")), refuse.bind())
    assert check_idempotent(call, reset=stores.clear, observe=lambda: stores).crash_points
    assert stores == {}
