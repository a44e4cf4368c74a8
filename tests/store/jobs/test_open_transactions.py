"""A caller's open transaction that used a key delays only the job that it touches."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from onward import Limit, every
from onward.store.engine import admin, due, propagate
from onward.store.workflows import cascades
from tests.store.workflows.test_cascades import join, spawn
from tests.support.driving import StoreDriver, leftovers, names
from tests.support.waiting import wait_until


@pytest.fixture
def driver(postgres_url):
    """A driver that fails, where a worker would stall, if it has to wait for a lock."""
    driver = StoreDriver(postgres_url, keep=1)
    write = driver.database.write
    driver.database.write = lambda work, **options: write(work, **{"lock_timeout": 1.0, **options})
    yield driver
    driver.close()


@pytest.fixture
def caller(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        yield connection


@pytest.mark.parametrize("line", ["lock", "limit"])
def test_the_job_ahead_of_a_replaced_one_ends_and_others_go_on(driver, caller, line):
    limited = driver.app.task(name="limited", limit=Limit(1))(lambda name: None)
    task = limited if line == "limit" else driver.work.using(lock="page")
    task.enqueue("ahead")
    (ahead,) = driver.claim()
    task.using(replace="page").enqueue("old")
    assert driver.claim() == []
    task.using(replace="page", connection=caller).enqueue("new")
    driver.succeed(ahead)
    driver.work.enqueue("other")
    driver.skip(2)
    assert driver.finish_all() == ["other"]
    caller.rollback()
    driver.skip(2)
    assert driver.finish_all() == ["old"]


@pytest.mark.parametrize("option", ["unique", "replace"])
def test_only_the_schedule_with_the_same_key_waits(driver, caller, option):
    for name in ("held", "free", "also free"):
        driver.app.schedules.put(name, driver.work.using(**{option: name}).bind(name), every(100))
    driver.work.using(delay=50).enqueue("delayed")
    driver.work.using(**{option: "held"}, connection=caller).enqueue("held")
    driver.skip(100)
    assert sorted(driver.finish_all()) == ["also free", "delayed", "free"]
    caller.rollback()
    driver.skip(1)
    assert driver.finish_all() == ["held"]


def test_pruning_passes_over_a_job_whose_key_is_being_taken(driver, caller):
    driver.work.using(replace="page").enqueue("old")
    driver.work.enqueue("other")
    driver.finish_all()
    driver.work.using(replace="page", connection=caller).enqueue("new")
    driver.skip(10)
    driver.prune()
    assert [info.args[0] for info in driver.app.jobs()] == ["old"]


def run_timers(driver):
    """Moves the clock on, and does some batches of deferred work as a worker would."""

    def work(tx):
        with propagate.unit_of_work(tx) as jobs:
            due.run_deferred(jobs)

    for _ in range(10):
        driver.skip(2)
        driver.database.write(work)


def test_a_job_that_joins_a_held_one_is_suspended_and_later_woken(driver, caller):
    job = driver.work.enqueue("joiner")
    (joiner,) = driver.claim()
    held = driver.work.using(replace="page").enqueue("old")
    driver.work.using(replace="page", connection=caller).enqueue("new")
    join(driver, joiner, [held.id])
    run_timers(driver)
    assert job.info().state == "waiting"
    caller.commit()
    assert driver.finish_all() == ["new"]  # it ends before anyone has noted that it is joined
    run_timers(driver)
    assert driver.finish_all() == ["joiner"] and not leftovers(driver.app)


@pytest.mark.parametrize("batch_size", [1, 1000])
@pytest.mark.parametrize("then", ["commit", "rollback", "retry"])
def test_a_cancellation_passes_over_a_held_descendant_and_comes_back(
    driver, caller, then, batch_size, monkeypatch
):
    monkeypatch.setattr(cascades, "BATCH_SIZE", batch_size)
    driver.run_deferred = lambda: None
    job = driver.work.enqueue("parent")
    (parent,) = driver.claim()
    spawn(driver, parent, [driver.work.using(replace="page").bind("old"), driver.work.bind("sibling")])
    driver.work.using(replace="page", connection=caller).enqueue("new")
    job.cancel()
    driver.end(parent, "cancelled")
    run_timers(driver)
    assert sorted(info.args[0] for info in driver.app.jobs(state="cancelled")) == ["parent", "sibling"]
    driver.work.enqueue("other")
    assert driver.finish_all() == ["other"]
    if then == "retry":
        job.retry()
    caller.commit() if then == "commit" else caller.rollback()
    if then != "retry":
        assert driver.claim(timers=False) == []
    run_timers(driver)
    expected = {"commit": ["new"], "rollback": [], "retry": ["old", "parent", "sibling"]}
    assert sorted(driver.finish_all()) == expected[then] and not leftovers(driver.app)


def test_a_deadlock_with_a_held_job_is_broken_once_the_caller_lets_go(driver, caller):
    job = driver.work.using(lock="l").enqueue("joiner")
    (joiner,) = driver.claim()
    held = driver.work.using(lock="l", replace="page").enqueue("old")
    assert driver.claim() == []
    driver.work.using(replace="page", connection=caller).enqueue("new")
    join(driver, joiner, [held.id])
    run_timers(driver)
    assert job.info().state == "waiting"
    caller.rollback()
    run_timers(driver)
    assert job.info().error.message.startswith("deadlock")


def is_waited_for(driver):
    return lambda: driver.sql("SELECT 1 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted")


def test_a_job_that_is_claimed_while_a_caller_waits_for_it_is_not_held(driver, caller, postgres_url):
    old = driver.work.using(replace="page").enqueue("old")
    with psycopg.connect(postgres_url) as worker, ThreadPoolExecutor(1) as threads:
        worker.execute("UPDATE onward_jobs SET state = 'running', attempt = 1")
        new = threads.submit(driver.work.using(replace="page", connection=caller).enqueue, "new")
        wait_until(is_waited_for(driver))
        worker.commit()
        assert new.result().id != old.id
    assert driver.sql("SELECT id FROM onward_jobs FOR UPDATE NOWAIT") == [(old.id,)]


def test_an_action_on_many_jobs_locks_none_while_it_waits_for_a_held_one(driver, caller):
    ids = [driver.work.enqueue("other").id, driver.work.using(replace="page").enqueue("old").id]
    driver.work.using(replace="page", connection=caller).enqueue("new")
    with ThreadPoolExecutor(1) as threads:
        outcomes = threads.submit(
            driver.database.write, lambda tx: admin.cancel(tx, ids, "no"), lock_timeout=60
        )
        wait_until(is_waited_for(driver))
        claims = driver.claim()
        caller.rollback()
        assert names(claims) == ["other"] and len(outcomes.result().done) == 2


def test_a_job_that_spawns_with_a_held_key_leaves_its_row_to_its_worker(project_at, postgres_url, caller):
    project = project_at(postgres_url)
    jobs = project.write("""
        @app.task
        def child(): ...

        @app.task
        def parent(ctx: Context):
            return ctx.spawn("child", child.using(unique="page").bind()).id
    """)
    jobs.app.counts()
    held = jobs.child.using(unique="page", connection=caller).enqueue()
    job = jobs.parent.enqueue()
    project.worker()
    wait_until(lambda: project.sql("SELECT 1 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted"))
    assert project.sql("SELECT task FROM onward_jobs FOR UPDATE NOWAIT")
    caller.commit()
    assert job.result(timeout=30) == held.id
