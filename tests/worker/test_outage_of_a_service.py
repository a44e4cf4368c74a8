"""A breaker with a real worker, whose runner has prefetched many jobs when their service goes down."""

from tests.support.waiting import wait_until


def test_prefetched_jobs_are_handed_back_and_all_finish_after_the_outage(project):
    jobs = project.write("""
        service = Breaker("service", probe_after=3600)

        @app.task(breaker=service, retry=Retry.fixed(0.01, retries=1), tenant="who")
        def call(n, who):
            if n >= 100 and not os.path.exists("back"):
                note("refused", n)
                raise ConnectionError

        @app.on("breaker_opened")
        def opened(event):
            note("opened", event.breaker)
    """)
    app = jobs.app
    app.enqueue_many(jobs.call.bind(n, n % 2) for n in range(1000))
    project.worker("--processes", "1")
    project.wait_for("opened")
    wait_until(lambda: app.counts()["waiting"] + app.counts()["succeeded"] == 1000)
    assert project.notes("opened") == ["service"] and 5 <= len(project.notes("refused")) <= 12
    (project.folder / "back").touch()
    app.breakers.close("service")
    wait_until(lambda: app.counts()["succeeded"] == 1000)


def test_a_steps_tries_open_the_breaker_and_a_spared_job_is_not_logged_as_failed(project):
    jobs = project.write("""
        logging.basicConfig(format="heard %(levelname)s %(message)s")
        service = Breaker("service", failures=2, probe_after=0.05)

        def refuse(card):
            if not os.path.exists("back"):
                raise ConnectionError(card)

        @app.task(breaker=service, retry=None)
        def stepwise(ctx: Context, card):
            ctx.step("call", lambda: refuse(card), retry=Retry.fixed(0.01, retries=100))

        @app.task(breaker=service, retry=None)
        def plain(card):
            refuse(card)
    """)
    stepwise = jobs.app.enqueue_many(jobs.stepwise.bind(f"card-number-{n}") for n in range(2))
    worker = project.worker("--processes", "1")
    wait_until(lambda: jobs.app.breakers.list()[0].state == "open")
    plain = jobs.plain.enqueue("card-number-2")
    sequel = "it waits for its breaker, and spends no retry"
    output = worker.wait_for_output(f"heard WARNING jobs.plain {plain.id}, attempt 1: ConnectionError")
    assert output.count(sequel) >= 2 and "has failed" not in output and "card-number" not in output
    (project.folder / "back").touch()
    assert [job.result(30) for job in (*stepwise, plain)] == [None] * 3
