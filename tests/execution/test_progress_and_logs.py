"""Progress and captured log lines."""

from onward.execution import progress_and_logs
from onward.model.records import Record
from tests.support.waiting import wait_until


def test_the_latest_of_many_reports_shows_while_the_job_hangs(project):
    jobs = project.write("""
        @app.task
        def crunch(ctx: Context):
            for done in range(1, 5001):
                ctx.progress(done, 9000)
            logging.info("about to hang")
            wait_at("hang")
            ctx.progress(9000)

        @app.task(retry=None)
        def confused(ctx: Context):
            ctx.progress(float("nan"))
    """)
    job, confused = jobs.crunch.enqueue(), jobs.confused.enqueue()
    worker = project.worker("--burst")
    wait_until(lambda: job.info().progress == (5000, 9000) and job.info().logs)
    assert job.info().state == "running"
    project.open("hang")
    assert worker.wait() == 0
    assert job.info().progress == (9000, None)
    assert "numbers of zero or more" in confused.info().error.message


def test_lines_are_kept_with_their_own_job_and_attempt_up_to_a_bound(project):
    jobs = project.write("""
        log = logging.getLogger("shop")

        @app.task
        async def chat(name):
            for _ in range(3):
                log.info("from %s", name)
                await asyncio.sleep(0.01)

        @app.task
        def flood():
            for number in range(3000):
                log.info("line %d", number)
            log.warning("x" * 10_000)

        @app.task(retry=Retry.fixed(0, retries=29))
        def relapse(ctx: Context):
            log.debug("below the level")
            log.error("attempt %d", ctx.attempt)
            raise ValueError
    """)
    chats = {name: jobs.chat.enqueue(name) for name in ("ann", "bob")}
    flood, relapse = jobs.flood.enqueue(), jobs.relapse.enqueue()
    project.drain()
    for name, job in chats.items():
        assert [(x.level, x.logger, x.message) for x in job.info().logs] == [
            ("INFO", "shop", f"from {name}")
        ] * 3
    *lines, long = [line.message for line in flood.info().logs]
    first, last = ([f"line {n}" for n in numbers] for numbers in (range(100), range(2901, 3000)))
    assert lines == [*first, "[lines not kept: 2,801]", *last]
    assert 4000 < len(long) <= progress_and_logs.LINE_BYTES
    assert [(x.attempt, x.message) for x in relapse.info().logs] == [
        (n, f"attempt {n}") for n in range(6, 31)
    ]


def test_a_rerun_is_not_sent_the_logs(driver):
    driver.work.enqueue()
    (claim,) = driver.claim()
    driver.record(claim, Record("log", "1.0", value='["INFO", "shop", "chatter"]', until=driver.now))
    driver.end(claim, delay=0)
    assert "chatter" not in repr(driver.claim())
