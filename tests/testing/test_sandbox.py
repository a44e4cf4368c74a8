import asyncio
import logging
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from onward import App, ConfigurationError, Context, JobFailed, Rate, Retry, SignalTimeout, cron, every
from onward.client import current
from onward.model.errors import DatabaseUnavailable
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from onward.testing import Sandbox, inline_worker


def test_nothing_runs_until_asked_and_then_in_the_tests_own_thread(app, box):
    @app.task
    def where():
        return threading.get_ident()

    job = where.enqueue()
    assert job.info().state == "queued"
    box.run()
    assert (job.info().state, job.result()) == ("succeeded", threading.get_ident())


def test_a_month_of_sleep_and_the_back_offs_are_jumped_over(app, box, log):
    @app.task(retry=Retry.linear(5, retries=3))
    def trial(ctx: Context):
        ctx.sleep("trial", timedelta(days=30))
        log.append((box.now - start - timedelta(days=30)).total_seconds())
        raise ConnectionError

    start, job = box.now, trial.enqueue()
    box.run()
    assert log == [0, 5, 15, 30]
    assert [attempt.outcome for attempt in job.info().attempts] == ["suspended", *["failed"] * 4]


def test_advance_runs_exactly_what_falls_due(app, box, log):
    task = app.task(lambda name: log.append(name), name="note")
    task.using(delay=60).enqueue("minute")
    task.using(delay=3600).enqueue("hour")
    start = box.now
    box.advance(59)
    assert log == []
    box.advance(1)
    assert (log, box.now - start) == (["minute"], timedelta(minutes=1))


def test_a_rate_is_kept_in_virtual_time(app, box, log):
    task = app.task(lambda: log.append((box.now - start).total_seconds()), name="call", rate=Rate(2, 60))
    start = box.now
    app.enqueue_many(task.bind() for _ in range(5))
    box.run()
    assert [int(moment) for moment in log] == [0, 0, 60, 60, 120]


def test_advance_fires_each_slot_of_declared_and_stored_schedules(app, url, log):
    @app.task
    def tick(ctx: Context, name):
        assert ctx.scheduled_for == box.now
        log.append((name, box.now.hour))

    app.schedule("declared", tick.bind("declared"), cron("0 */8 * * *"))
    with Sandbox(app, url, start=datetime(2030, 1, 1, 1, tzinfo=UTC)) as box:
        app.schedules.put("stored", tick.bind("stored"), cron("0 12 * * *"))
        box.advance(timedelta(days=1))
    assert log == [("declared", 8), ("stored", 12), ("declared", 16), ("declared", 0)]


def test_run_does_not_chase_schedules(app, box, log):
    @app.task
    def nap(ctx: Context):
        ctx.sleep("nap", timedelta(days=30))

    app.schedule("often", app.task(lambda: log.append(1), name="tick").bind(), every(60))
    job = nap.enqueue()
    box.run()
    assert (job.info().state, log) == ("succeeded", [])
    box.advance(120)
    assert log == [1, 1]


def test_run_gives_up_on_a_job_that_goes_on_for_ever(app, box, monkeypatch):
    @app.task
    def again():
        again.using(delay=1).enqueue()

    monkeypatch.setattr(inline_worker, "MAX_CLOCK_JUMPS", 5)
    again.enqueue()
    with pytest.raises(TimeoutError, match="use advance"):
        box.run()


def test_run_leaves_a_wait_for_a_signal_and_result_lets_it_time_out(app, box):
    @app.task
    def approval(ctx: Context):
        try:
            return ctx.receive("answer", timedelta(days=3))
        except SignalTimeout:
            return "nobody"

    answered, ignored = approval.enqueue(), approval.enqueue()
    box.run()
    answered.signal("answer", "yes")
    assert (answered.result(), ignored.info().state, ignored.result()) == ("yes", "waiting", "nobody")


def test_result_says_why_a_job_will_never_finish(app, box):
    @app.task
    def approval(ctx: Context):
        ctx.receive("answer")

    job, start = approval.enqueue(), box.now
    with pytest.raises(TimeoutError, match=r"cannot finish.*answer"):
        job.result()
    with pytest.raises(TimeoutError, match="within 3600 s"):
        job.result(timeout=3600)
    assert box.now - start == timedelta(hours=1)


def test_listeners_hear_and_logs_are_kept(app, box, log):
    @app.task(retry=Retry.fixed(1, retries=1))
    def broken():
        logging.getLogger("shop").warning("out of stock")
        raise ValueError

    for name in ("enqueued", "process_started", "starting", "retrying", "failed"):
        app.on(name)(lambda event: log.append(event.name))
    job = broken.enqueue()
    box.run()
    assert log == ["enqueued", "process_started", "starting", "retrying", "starting", "failed"]
    assert [line.message for line in job.info().logs] == ["out of stock"] * 2


def stuck_asleep():
    time.sleep(100)


async def stuck_awaiting():
    await asyncio.sleep(100)


@pytest.mark.parametrize("fn", [stuck_asleep, stuck_awaiting])
def test_a_timeout_counts_real_seconds_and_stops_the_code(app, box, fn):
    job = app.task(fn, timeout=0.2, retry=Retry.fixed(60, retries=1)).enqueue()
    with pytest.raises(JobFailed) as failure:
        job.result()
    assert [attempt.outcome for attempt in job.info().attempts] == ["timed_out"] * 2
    assert fn.__name__ in failure.value.error.traceback


def test_timeouts_can_be_switched_off(app):
    task = app.task(lambda: time.sleep(0.05), name="slow", timeout=0.001, retry=None)
    with Sandbox(app, timeouts=False):
        assert task.enqueue().result() is None


def test_ctrl_c_reaches_the_test(app, box):
    @app.task
    def interrupted():
        raise KeyboardInterrupt

    interrupted.enqueue()
    with pytest.raises(KeyboardInterrupt):
        box.run()


def test_it_works_inside_a_running_event_loop(app, box):
    @app.task
    async def on_loop(ctx: Context):
        await ctx.asleep("nap", 60)
        return id(asyncio.get_running_loop())

    @app.task
    def with_own_loop():
        return asyncio.run(asyncio.sleep(0, "own"))

    async def test():
        here = id(asyncio.get_running_loop())
        first, plain = await on_loop.aenqueue(), with_own_loop.enqueue()
        await box.aadvance(59)
        assert (first.info().state, plain.info().result) == ("scheduled", "own")
        await box.arun()
        assert first.info().result == await on_loop.enqueue().aresult() == here
        second = on_loop.enqueue()
        box.run()
        assert second.info().result not in (here, None)

    asyncio.run(test())


def test_the_real_database_is_untouched_and_comes_back(app, tmp_path):
    task, neighbour = app.task(lambda: 1, name="one"), App(app.location.url).task(lambda: 2, name="two")
    with pytest.raises(ZeroDivisionError), Sandbox(app) as box:
        neighbour.enqueue()
        with Sandbox(app) as inner:
            assert (task.enqueue().result(), len(inner.enqueued())) == (1, 1)
        assert [job.task for job in box.enqueued()] == ["two"]
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == []
    task.enqueue()
    assert (tmp_path / "real.db").exists()


def test_a_given_database_serves_again_but_one_in_use_is_refused(app, url):
    task = app.task(lambda: 1, name="one")
    for _ in range(2):
        with Sandbox(app, url):
            assert not task.using(key="k").enqueue().duplicate
    real = App(url).task(lambda: 1, name="one").enqueue()
    with pytest.raises(ConfigurationError, match="empty one"), Sandbox(app, url):
        pass
    assert real.info().state == "queued"


def test_connect_reaches_what_a_transaction_wrote(app, box):
    @app.task
    def write(ctx: Context):
        ctx.transaction("row", lambda connection: connection.execute("INSERT INTO t VALUES (7)") and None)

    box.connect().execute("CREATE TABLE t (n INTEGER)")
    write.enqueue().result()
    assert box.connect().execute("SELECT n FROM t").fetchall() == [(7,)]


def test_assertions_match_arguments_however_they_were_passed(app, box):
    @app.task(redact=["token"])
    def mail(ctx: Context, to, urgent=False, token=""):
        pass

    mail.using(queue="post").enqueue("ann", token="secret")
    box.assert_enqueued(mail.bind(to="ann", urgent=False, token="secret"), queue="post")
    box.assert_not_enqueued(mail.bind("ann", token="other"))
    with pytest.raises(AssertionError, match=r"(?s)expected 2 jobs of .*found 1.*mail\('ann'") as failure:
        box.assert_enqueued(mail, times=2)
    assert "secret" not in str(failure.value)
    with pytest.raises(LookupError, match="no task named"):
        box.assert_not_enqueued("mial")
    with pytest.raises(TypeError, match="bind"):
        box.assert_enqueued(mail, to="ann")


def test_a_closed_sandbox_says_how_to_open_it(app):
    with pytest.raises(ConfigurationError, match="with Sandbox"):
        Sandbox(app).run()


def test_the_pytest_fixture_works_and_costs_other_tests_nothing(project_at, sqlite_url):
    project = project_at(sqlite_url)
    project.write("@app.task\ndef double(n):\n    return 2 * n", load=False)
    (project.folder / "test_it.py").write_text(
        "import sys\n"
        "def test_unused():\n"
        "    assert not {'onward.testing', 'onward.app'} & set(sys.modules)\n"
        "    import jobs\n"
        "def test_used(onward_sandbox):\n"
        "    job = sys.modules['jobs'].double.enqueue(2)\n"
        "    onward_sandbox.run()\n"
        "    assert job.info().result == 4\n"
    )
    run = project.start(sys.executable, "-m", "pytest", "-q", "test_it.py")
    assert run.wait() == 0 and "2 passed" in run.output, run.output


def test_it_imports_the_modules_that_the_app_includes(project_at, sqlite_url):
    project = project_at(sqlite_url)
    jobs = project.write("work = app.task(name='work')(lambda: None)", app="App(include=['hooks'])")
    hooks = "from jobs import app\napp.on('succeeded')(lambda event: note('heard', event.task))"
    project.write(hooks, "hooks", app=None, load=False)
    with Sandbox(jobs.app) as box:
        jobs.work.enqueue()
        box.run()
    assert project.notes("heard") == ["work"]


@pytest.mark.parametrize(("crashes", "items"), [(False, ["first", "second"]), (True, [])])
def test_no_write_is_stored_without_an_earlier_one_whose_commit_failed(app, box, monkeypatch, crashes, items):
    write, failed = inline_worker.InlineWorker.write, []

    def fail_once(worker, claim, writes):
        if failed:
            return write(worker, claim, writes)
        failed.append(attempt := current.attempt.get())
        attempt.store(0, attempt.replay.stream.add('"second"', "", None))  # from a branch beside this one
        if crashes:
            attempt.die(attempt.failed_result(Cause.CRASHED, ErrorInfo("Crash", "")))
        raise DatabaseUnavailable("the disk is full")

    @app.task(retry=Retry.linear(60, retries=0), recover=False)
    def report(ctx: Context):
        ctx.emit("first")
        ctx.step("work", int)

    monkeypatch.setattr(inline_worker.InlineWorker, "write", fail_once)
    job = report.enqueue()
    box.run()
    assert job.info().state == "failed"
    stored = app.database.read(
        lambda tx: tx.column("SELECT value FROM onward_stream_items ORDER BY position")
    )
    assert stored == [f'"{item}"' for item in items]
