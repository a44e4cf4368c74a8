"""A job whose code never started expires, whatever befell its claim. One whose code started does not."""

import time

import pytest

from tests.support.driving import StoreDriver
from tests.support.waiting import wait_until
from tests.support.watching import outcomes, reaches, serving

QUICK = """
    @app.task
    {}def quick(number):
        note("ran", number)
        if number == 60 and first_time("killed"):
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
"""


@pytest.mark.parametrize("kind", ["", "async "], ids=["sync", "async"])
def test_prefetched_jobs_expire_after_their_worker_dies(project, kind):
    jobs = project.write(QUICK.format(kind))
    enqueued = jobs.app.enqueue_many(jobs.quick.using(expires=3600).bind(n) for n in range(200))
    project.worker("--processes", 1, "--async-jobs", 1).wait()
    started = set(project.notes("ran"))
    project.sql("UPDATE onward_jobs SET expires_at = expires_at - 7200")
    project.drain()
    assert set(project.notes("ran")) == started == set(range(61))
    assert outcomes(enqueued[60]) == ["interrupted", "succeeded"]
    others = project.sql("SELECT state, attempt, cancel_reason FROM onward_jobs WHERE state <> 'succeeded'")
    assert others == [("cancelled", 0, "it expired before it started")] * 139


def test_a_claim_that_never_reached_its_worker_expires_after_the_rescue(url):
    driver = StoreDriver(url)
    job = driver.work.using(expires=10).enqueue()
    assert driver.claim()
    driver.now += 60
    driver.kill()
    assert driver.claim() == []
    assert (job.info().state, outcomes(job)) == ("cancelled", [])
    driver.close()


def test_a_job_that_expires_while_its_start_waits_for_the_database_does_not_run(proxy, project_at):
    project = project_at(proxy.url)
    jobs = project.write(QUICK.format(""))
    serving(project)
    dropped = proxy.drop_commit(b'"kind":"start","name":"","status":"done"', hang=True)
    job = jobs.quick.using(expires=1, timeout=0.2).enqueue(1)
    expires_at = job.info().expires_at.timestamp()
    assert dropped.wait(30)
    wait_until(lambda: time.time() > expires_at + 0.3)
    proxy.cut()
    assert reaches(job, "cancelled").attempts == []
    assert project.notes("ran") == []
