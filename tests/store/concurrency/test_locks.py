"""`lock=`: taking turns."""

import pytest

from onward import Abort, Context, chain, group
from tests.support.driving import leftovers, names


@pytest.fixture
def work(app):
    @app.task
    def work(name): ...

    return work


def test_turns_go_oldest_first_whatever_the_priority_and_last_through_back_offs(app, box_driver, work):
    for n in range(3):
        work.using(lock="l", priority=n).enqueue(n)
    work.using(lock="another").enqueue("free")
    first, free = box_driver.claim()
    box_driver.fail(first, retry_in=30.0)
    box_driver.succeed(free)
    assert box_driver.claim() == []
    box_driver.skip(30)
    assert box_driver.finish_all() == [0, 1, 2] and not leftovers(app)


def test_a_turn_lasts_through_sleeps_and_the_undos_of_steps(app, box):
    log = []

    @app.task
    def undo(n):
        log.append(f"undo {n}")

    @app.task
    def change(ctx: Context, n):
        ctx.step("write", lambda: log.append(f"write {n}"), undo=undo.bind(n))
        ctx.sleep("nap", 60)
        raise Abort("no")

    for n in range(2):
        change.using(lock="l").enqueue(n)
    box.run()
    assert log == ["write 0", "undo 0", "write 1", "undo 1"] and not leftovers(app)


@pytest.mark.parametrize("action", ["cancel", "delete"])
@pytest.mark.parametrize("place", [0, 1])
def test_leaving_the_line_passes_the_turn_on(app, box_driver, work, action, place):
    jobs = [work.using(lock="l").enqueue(n) for n in range(3)]
    box_driver.claim(0)
    getattr(jobs[place], action)()
    assert box_driver.finish_all() == [1 - place, 2] and not leftovers(app)


def test_a_workflow_holds_its_lock_from_first_to_last_and_its_members_run_together(box_driver, work):
    for flow in "ab":
        chain(group(work.bind(f"{flow}1"), work.bind(f"{flow}2")), work.bind(f"{flow}3")).enqueue(lock="l")
    together = box_driver.claim()
    assert names(together) == ["a1", "a2"]
    box_driver.succeed(*together)
    assert box_driver.finish_all() == ["a3", "b1", "b2", "b3"]


def test_members_with_their_workflows_lock_still_take_turns(box_driver, work):
    locked = work.using(lock="l")
    group(locked.bind("a"), locked.bind("b")).enqueue(lock="l")
    first = box_driver.claim()
    assert names(first) == ["a"]
    box_driver.succeed(*first)
    assert box_driver.finish_all() == ["b"]


def test_chains_that_take_two_locks_in_opposite_orders_both_finish(app, box_driver, work):
    for order in ("xy", "yx"):
        chain(*(work.using(lock=lock).bind(order) for lock in order)).enqueue()
    assert len(box_driver.finish_all()) == 4 and not leftovers(app)


def test_a_members_lock_lasts_through_its_workflows_rollback(box_driver, work):
    locked = work.using(lock="l")
    chain(locked.bind("write").undo(work.bind("undo")), work.bind("bad")).enqueue()
    locked.enqueue("next")
    box_driver.succeed(*box_driver.claim())
    box_driver.fail(*box_driver.claim())
    assert box_driver.finish_all() == ["undo", "next"]
