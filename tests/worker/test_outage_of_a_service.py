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
