"""`Limit` and `Rate`, on a virtual clock."""

import pytest

from onward import Context, Limit, Rate, group
from onward.model.states import Cause
from onward.store.concurrency.limits import START_SLACK
from tests.support.driving import START, leftovers, names


def define(app, task="work", **options):
    def work(name, customer="nobody"): ...

    return app.task(name=task, **options)(work)


def test_a_limit_holds_against_any_priority_and_parks_the_rest_outside_the_queue(app, box_driver):
    work = define(app, limit=Limit(2))
    app.enqueue_many(work.bind(n) for n in range(500))
    running = box_driver.claim(4)
    urgent = work.using(priority=9).enqueue("urgent")
    assert names(running) == [0, 1] and box_driver.claim() == []
    assert (app.counts()["queued"], app.counts()["waiting"]) == (0, 499) and urgent.info().attempts == []
    box_driver.succeed(running[0])
    assert names(box_driver.claim()) == ["urgent"]


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.TIMED_OUT, Cause.CANCELLED, Cause.DOUBT, Cause.VETOED])
def test_a_place_is_given_up_however_the_attempt_ends(app, box_driver, cause):
    work = define(app, limit=Limit(1))
    app.enqueue_many([work.bind("a"), work.bind("b")])
    box_driver.end(*box_driver.claim(), cause, delay=60.0)
    assert names(box_driver.claim()) == ["b"]


def test_a_limit_counts_each_value_apart_however_it_is_passed_and_is_shared_by_name(app, box_driver):
    limit = Limit(1, per="customer", name="crm")
    one, two, plain = define(app, "one", limit=limit), define(app, "two", limit=limit), define(app, "plain")
    one.enqueue("first", "ann")
    two.enqueue("by keyword", customer="ann")
    one.enqueue("default")
    two.enqueue("as the default", "nobody")
    one.bind("from an output", plain.bind("source").output).enqueue()
    first, default, source = box_driver.claim()
    box_driver.succeed(source, result='"ann"')
    assert names([first, default]) == ["first", "default"] and box_driver.claim() == []
    box_driver.succeed(first, default)
    assert len(box_driver.finish_all()) == 3 and not leftovers(app)


def test_a_job_that_joins_a_child_under_its_own_limit_gives_up_its_place(app, box):
    @app.task(limit=Limit(1))
    def count_down(ctx: Context, n):
        return n and n + ctx.join(ctx.spawn("child", count_down.bind(n - 1)))

    assert count_down.enqueue(3).result() == 6 and not leftovers(app)


def test_a_vacancy_is_not_lost_with_the_job_that_was_woken_for_it(app, box_driver):
    work = define(app, limit=Limit(1))
    jobs = app.enqueue_many(work.bind(n) for n in range(3))
    box_driver.succeed(*box_driver.claim())
    jobs[1].cancel()
    box_driver.skip(1)
    assert box_driver.finish_all() == [2] and not leftovers(app)


@pytest.mark.parametrize("new_limit", [Limit(5), None])
def test_a_backlog_follows_a_limit_that_a_deploy_has_raised_or_removed(app, box_driver, new_limit):
    work = define(app, limit=Limit(1))
    app.enqueue_many(work.bind(n) for n in range(50))
    running = box_driver.claim()
    work.spec = work.spec._replace(gates=define(app, "new", limit=new_limit).spec.gates)
    work.spec = work.spec._replace(gates=[gate._replace(name="work") for gate in work.spec.gates])
    box_driver.succeed(*running)
    running = box_driver.claim()
    box_driver.skip(1)
    assert len(running + box_driver.claim()) == (5 if new_limit else 49)


def test_a_rate_holds_in_every_window_and_costs_no_attempts(app, box):
    starts = []

    @app.task(rate=Rate(5, 10), limit=Limit(2))
    def call():
        starts.append((box.now - START).total_seconds())

    call.enqueue()
    box.advance(7)
    group(*(call.bind() for _ in range(21))).enqueue().result()
    assert all(later - earlier >= 10 for earlier, later in zip(starts, starts[5:], strict=False))
    assert len(starts) == 22 and starts[-1] < 48
    assert {len(info.attempts) for info in app.jobs(task=call.name)} == {1} and not leftovers(app)


def test_jobs_behind_a_rate_hold_up_no_others(app, box_driver):
    slow, other = define(app, rate=Rate(1, 60, per="customer")), define(app, "other")
    app.enqueue_many([*(slow.bind(n) for n in range(2000)), slow.bind("ann's", "ann"), other.bind("free")])
    assert names(box_driver.claim(2)) == [0, "free"]
    assert names(box_driver.claim(2)) == ["ann's"]


def test_one_values_backlog_does_not_waste_a_shared_limit(app, box_driver):
    work = define(app, limit=Limit(1), rate=Rate(1, 60, per="customer"))
    app.enqueue_many([*(work.bind(n) for n in range(300)), work.bind("ann's", "ann")])
    assert box_driver.finish_all() == [0, "ann's"]


@pytest.mark.parametrize("cause", [Cause.CRASHED, Cause.TIMED_OUT, Cause.WORKER_DIED])
def test_an_attempt_that_cannot_report_its_start_keeps_its_rate_slot_from_the_latest_start(
    app, box_driver, cause
):
    work = define(app, rate=Rate(1, 60))
    app.enqueue_many([work.bind("a"), work.bind("b")])
    (claim,) = box_driver.claim()
    box_driver.skip(1)  # it may have been prefetched, and have started at any time within `START_SLACK`
    box_driver.end(claim, cause)
    box_driver.skip(59 + START_SLACK - 0.01)
    assert box_driver.claim() == []
    box_driver.skip(0.02)
    assert len(box_driver.claim()) == 1
