import contextlib

from onward import chain
from onward.model.records import Record
from onward.model.states import Cause
from tests.support.driving import StoreDriver

WEEK = 7 * 86400


def states(driver):
    return sorted(info.state for info in driver.app.jobs(limit=None))


def test_only_succeeded_and_cancelled_jobs_go_and_only_a_week_after_they_ended(driver):
    jobs = driver.app.enqueue_many([driver.work.bind()] * 6)
    good, bad, doubted, _ = driver.claim(4)
    driver.now += 1000
    driver.succeed(good)
    driver.end(bad)
    driver.end(doubted, Cause.DOUBT)
    jobs[-1].cancel()
    driver.now += WEEK - 1
    driver.prune()
    assert len(states(driver)) == 6
    driver.now += 2
    driver.prune()
    assert states(driver) == ["failed", "in_doubt", "queued", "running"]


def test_a_pruned_job_leaves_no_row_and_frees_its_key(driver):
    keyed = driver.work.using(key="order", labels="x")
    keyed.enqueue()
    (claim,) = driver.claim()
    driver.record(claim, Record("step", "charge", value="1"))
    driver.end(claim, delay=0)
    driver.succeed(*driver.claim())
    assert keyed.enqueue().duplicate
    driver.now += WEEK + 1
    driver.prune()
    for table in ("jobs", "attempts", "records", "labels", "keys"):
        assert driver.sql(f"SELECT count(*) FROM onward_{table}") == [(0,)]
    assert not keyed.enqueue().duplicate


def test_pruning_goes_on_past_one_batch(driver):
    driver.app.enqueue_many([driver.work.bind()] * 2100)
    while claims := driver.claim(1000):
        driver.succeed(*claims)
    driver.now += WEEK + 1
    driver.prune()
    assert states(driver) == []


def test_a_workflow_goes_only_as_a_whole_and_never_with_a_failure(driver):
    chain(*map(driver.work.bind, range(3))).enqueue()
    driver.succeed(*driver.claim())
    driver.now += WEEK + 1
    driver.prune()
    driver.end(*driver.claim())
    driver.now += WEEK + 1
    driver.prune()
    assert states(driver) == ["cancelled", "failed", "succeeded"]
    driver.app.job(driver.app.jobs("failed")[0].id).retry()
    while claims := driver.claim():
        driver.succeed(*claims)
    driver.prune()
    assert states(driver) == ["succeeded"] * 3
    driver.now += WEEK + 1
    driver.prune()
    assert states(driver) == [] and driver.sql("SELECT 1 FROM onward_edges") == []


def test_an_app_with_a_shorter_keep_leaves_another_apps_jobs(driver, url):
    driver.store_tasks()
    driver.app.enqueue_many([driver.work.bind(), chain(driver.work.bind(), driver.work.bind())])
    while claims := driver.claim(5):
        driver.succeed(*claims)
    with contextlib.closing(StoreDriver(url, keep=60)) as hasty:
        hasty.now = driver.now + WEEK - 1
        hasty.prune()
        assert len(states(driver)) == 3
        hasty.now += 2
        hasty.prune()
        assert states(driver) == []


def test_a_worker_prunes_when_it_starts(project):
    jobs = project.write("work = app.task(name='work')(lambda: None)", app="App(keep=0)")
    jobs.work.enqueue().cancel()
    kept = jobs.work.using(delay=3600).enqueue()
    project.drain()
    assert [info.id for info in jobs.app.jobs()] == [kept.id]
