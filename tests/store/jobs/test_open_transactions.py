"""A caller's open transaction that used a key delays only the job that it touches."""

import psycopg
import pytest

from onward import Limit, every
from tests.support.driving import StoreDriver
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
