"""A job that does not fit a worker's code waits for a worker whose code does."""

import pytest

from onward.testing import Sandbox
from tests.support.marks import only_sqlite
from tests.support.watching import outcomes, reaches, serving, wait_for_heartbeats

SHOP = """
    import enum

    class Tier(enum.Enum):
        BASIC = 1
        {member}

    @dataclass
    class Order:
        number: int
        {field}

    {new_class}

    @app.task(recover=False)
    def receipt(ctx: Context, what{parameter}):
        return ctx.attempt

    @app.task
    async def approve(ctx: Context):
        await ctx.astep("ask", lambda: note("asked"))
        await ctx.areceive("answer")
        return ctx.attempt

    @app.task
    def hold():
        wait_at("hold")
"""
OLD = dict.fromkeys(("member", "field", "new_class", "parameter"), "")
NEW = {
    "member": "GOLD = 2",
    "field": "gift: bool = False",
    "new_class": "@dataclass\n    class Coupon: ...",
    "parameter": ", locale='en'",
}


def deploy(project, load=True, **changes):
    """Workers that are already up keep their code, as long as they have `--processes 1`."""
    return project.write(SHOP.format(**OLD | changes), load=load)


def old_worker(project, **changes):
    deploy(project, load=False, **changes)
    return serving(project, "--processes", 1, "--lease", 2)


def claims(project):
    return project.sql("SELECT sum(token) FROM onward_jobs")[0][0]


def an_hour_passes(project):
    project.sql("UPDATE onward_records SET until = until - 3600 WHERE kind = 'mismatch'")
    project.sql("UPDATE onward_jobs SET wake_at = wake_at - 3600")


def test_jobs_wait_uncharged_for_newer_code_and_say_why(project):
    old = old_worker(project)
    shop = deploy(project, **NEW)
    jobs = {
        "locale": shop.receipt.enqueue(1, locale="de"),
        "gift": shop.receipt.using(lock="orders").enqueue(shop.Order(1)),
        "GOLD": shop.receipt.using(expires=3600).enqueue(shop.Tier.GOLD),
        "Coupon": shop.receipt.enqueue(shop.Coupon()),
    }
    for cause, job in jobs.items():
        old.wait_for_output(job.id)
        info = reaches(job, "waiting")
        assert info.waiting_for.startswith("a worker whose code fits: ") and cause in info.waiting_for
        assert (info.attempts, info.error) == ([], None)
    assert shop.receipt.enqueue(2).result(30) == 1
    assert claims(project) == 5
    project.drain()
    assert [job.result(0) for job in jobs.values()] == [1] * 4
    assert [old.output.count(job.id) for job in jobs.values()] == [1] * 4


def test_a_signal_that_old_code_cannot_read_repeats_no_step_and_lets_no_started_job_expire(project):
    shop = deploy(project, **NEW)
    early, late = shop.approve.using(expires=3600).enqueue(), shop.approve.enqueue()
    early.signal("answer", shop.Order(1))
    worker = old_worker(project)
    reaches(late, "waiting")
    late.signal("answer", deploy(project, **NEW).Order(2))
    worker.wait_for_output(f"{late.id}  for a worker")
    assert "gift" in reaches(early, "waiting").waiting_for
    project.sql("UPDATE onward_jobs SET expires_at = expires_at - 7200")
    project.drain()
    assert (early.result(0), late.result(0), len(project.notes("asked"))) == (2, 2, 2)
    assert outcomes(early) == outcomes(late) == ["suspended", "succeeded"]


def test_workers_that_each_lack_something_else_try_a_job_once_and_it_fails_after_an_hour(project):
    workers = [old_worker(project, field=NEW["field"]), old_worker(project, parameter=NEW["parameter"])]
    shop = deploy(project, **NEW)
    job = shop.receipt.enqueue(shop.Order(1), locale="de")
    wait_for_heartbeats(project, workers[0], 3)
    assert (claims(project), job.info().state) == (2, "waiting")
    an_hour_passes(project)
    error = reaches(job, "failed").error
    assert error.type in ("TypeError", "UnreadableValue") and "Deploy code that fits" in error.message
    job.retry()
    reaches(job, "waiting")


@only_sqlite
def test_a_job_outlasts_the_hour_while_a_worker_that_may_fit_is_busy(project):
    shop = deploy(project, **NEW)
    shop.hold.enqueue()
    serving(project, "--processes", 1)
    project.wait_for("hold")
    job = shop.receipt.enqueue(1, locale="de")
    worker = old_worker(project)
    reaches(job, "waiting")
    an_hour_passes(project)
    wait_for_heartbeats(project, worker, 2)
    reaches(job, "waiting")
    project.open("hold")
    assert job.result(30) == 1


def test_a_backlog_holds_up_no_other_task_and_a_second_old_worker_tries_only_a_few(project):
    shop = deploy(project, **NEW)
    shop.app.enqueue_many(shop.receipt.bind(n, locale="de") for n in range(100))
    other = shop.hold.enqueue()
    project.open("hold")
    deploy(project)
    output = project.drain("--processes", 1).output
    assert output[: output.index(other.id)].count("waiting") < 10
    assert "waiting" not in project.drain("--processes", 1).output
    assert shop.app.counts()["waiting"] == 100 and claims(project) < 110


@pytest.fixture
def old_job(project_at, sqlite_url):
    """A sandbox, a job in it whose class has gone, and a function that brings the class back."""
    shop = deploy(project_at(sqlite_url))
    with Sandbox(shop.app) as box:
        order = shop.Order(1)
        job = shop.receipt.using(expires=7200).enqueue(order)
        del shop.Order
        yield box, job, lambda: setattr(shop, "Order", type(order))


def test_the_sandbox_fails_it_after_a_virtual_hour(old_job):
    box, job, _ = old_job
    box.run()
    box.advance(3599)
    assert "Order" in job.info().waiting_for
    box.advance(1)
    assert (job.info().state, job.info().error.type) == ("failed", "UnreadableValue")


def test_the_sandbox_runs_it_once_the_code_fits(old_job):
    box, job, mend = old_job
    box.run()
    mend()
    assert job.result() == 1
