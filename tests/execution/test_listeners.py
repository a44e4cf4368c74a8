"""Listeners, vetoes and `around`."""

import os
import sys

import pytest

from onward import App, JobCancelled
from tests.support.marks import only_sqlite
from tests.support.watching import outcomes, reaches


def test_each_event_is_heard_once_with_its_facts(project):
    jobs = project.write("""
        from onward.listeners import EVENTS

        def hear(event):
            note(event.job_id or "process", [event.name, event.attempt, event.error and event.error.type])

        for name in EVENTS:
            app.on(name)(hear)

        @app.on("starting", task="*.forbidden")
        def forbid(event):
            raise Veto("not today")

        @app.task(retry=Retry.fixed(0, retries=1))
        def work(ctx: Context, how):
            if how == "fail":
                raise KeyError
            if how == "crash" and ctx.attempt == 1:
                os._exit(1)
            if how == "doubt":
                ctx.step("pay", lambda: 1 / 0, once=True)

        @app.task
        def forbidden():
            note("forbidden")
    """)
    handles = {how: jobs.work.enqueue(how) for how in ("fine", "fail", "crash", "doubt", "cancel")}
    handles["veto"] = jobs.forbidden.enqueue()
    project.drain("--queues", "none")
    handles["cancel"].cancel()
    project.drain()
    enqueued, first, second = ["enqueued", 0, None], ["starting", 1, None], ["starting", 2, None]
    expected = {
        "fine": [first, ["succeeded", 1, None]],
        "fail": [first, ["retrying", 1, "KeyError"], second, ["failed", 2, "KeyError"]],
        "crash": [first, ["recovered", 1, "ProcessCrashed"], second, ["succeeded", 2, None]],
        "doubt": [first, ["in_doubt", 1, "JobInDoubt"]],
        "cancel": [["cancelled", 0, None]],
        "veto": [first, ["vetoed", 1, "Veto"], ["cancelled", 1, "Veto"]],
    }
    for how, job in handles.items():
        assert sorted(project.notes(job.id)) == sorted([enqueued, *expected[how]]), how
        assert (project.entries(job.id)[0].pid == os.getpid()) and project.entries(job.id)[
            1
        ].pid != os.getpid()
    assert {name for name, *_ in project.notes("process")} == {"process_started", "process_stopping"}
    with pytest.raises(JobCancelled, match="not today"):
        handles["veto"].result(0)
    assert project.notes("forbidden") == []


def test_listeners_match_tasks_and_queues_and_their_errors_change_nothing(project):
    jobs = project.write("""
        @app.on("starting")
        @app.on("succeeded")
        def broken(event):
            raise RuntimeError("a listener's own fault")

        @app.on("succeeded")
        def too_late(event):
            raise Veto("it has run")

        @app.on("succeeded")
        async def cancelled(event):
            raise asyncio.CancelledError

        @app.on("succeeded", task="billing.*")
        def by_task(event):
            note("by task", event.task)

        @app.on("Succeeded ", queue="mail-*")
        async def by_queue(event):
            note("by queue", event.queue)

        @app.task(name="billing.charge")
        def charge(): ...

        @app.task(name="mail.send", queue="mail-eu")
        async def send(): ...
    """)
    handles = [jobs.charge.enqueue(), jobs.send.enqueue()]
    output = project.drain().output
    assert [outcomes(job) for job in handles] == [["succeeded"]] * 2
    assert (project.notes("by task"), project.notes("by queue")) == (["billing.charge"], ["mail-eu"])
    assert output.count("RuntimeError: a listener's own fault") >= 4  # more if a retry fell due meanwhile
    missed = [event.listener for event in jobs.app.undelivered_events()]
    assert sorted(missed) == sorted(["jobs:broken", "jobs:cancelled", "jobs:too_late"] * 2)


def test_failed_is_heard_whatever_the_cause(project):
    jobs = project.write("""
        @app.on("failed")
        def page(event):
            note("failed", event.error.type)

        @app.task(recover=False)
        def work(how):
            if how == "abort":
                raise Abort
            os._exit(1) if how == "crash" else wait_at(how)
    """)
    jobs.work.enqueue("death")
    worker = project.worker()
    project.wait_for("death")
    worker.kill()
    jobs.work.enqueue("abort"), jobs.work.enqueue("crash"), jobs.work.using(timeout=0.1).enqueue("timeout")
    project.drain()
    assert sorted(project.notes("failed")) == ["Abort", "JobTimeout", "ProcessCrashed", "WorkerLost"]


@pytest.mark.parametrize("event", ["failed", "in_doubt"])
def test_an_alarm_arrives_even_if_its_worker_dies_while_raising_it(project, event):
    jobs = project.write(f"""
        @app.on({event!r})
        def page(event):
            wait_at("paging")
            note("paged", event.job_id)

        @app.task(retry=None)
        def work(ctx: Context):
            ctx.step("pay", lambda: 1 / 0, once={event == "in_doubt"})
    """)
    job = jobs.work.enqueue()
    worker = project.worker()
    project.wait_for("paging")
    worker.kill()
    project.open("paging")
    project.drain()
    assert project.notes("paged") == [job.id]
    assert project.sql("SELECT count(*) FROM onward_events") == [(0,)]


ALARMS = """
    @app.on("failed")
    def page(event):
        note("paging", event.task)
        if event.task == "jobs.cursed":
            {curse}
        note("paged", event.task)

    @app.task(retry=None)
    def cursed():
        raise ValueError

    @app.task(retry=None)
    def plain():
        raise ValueError

    @app.task(recover=False)
    def long():
        wait_at("long")
"""


def test_a_listener_that_kills_its_process_harms_no_job_and_no_other_event(project):
    jobs = project.write(ALARMS.format(curse="os._exit(1)"))
    long = jobs.long.enqueue()
    worker = project.worker()
    project.wait_for("long")
    jobs.cursed.enqueue(), jobs.plain.enqueue()
    project.wait_for("paging", 3, timeout=60), project.wait_for("paged")
    project.open("long")
    long.result(30)
    assert worker.stop() == 0
    assert project.notes("paging").count("jobs.plain") == 1
    assert [event.last_error.type for event in jobs.app.undelivered_events()] == ["ListenerCrashed"]
    assert "listener jobs:page for failed of jobs.cursed" in worker.output


@only_sqlite
def test_a_listener_that_hangs_is_given_up(project):
    jobs = project.write(ALARMS.format(curse="first_time('hang') and time.sleep(600)"))
    project.write(
        """
        from onward.cli import main
        from onward.worker.pool import callbacks

        callbacks.CALLBACK_TIMEOUT = 1
        main()
        """,
        "impatient",
        app=None,
        load=False,
    )
    jobs.cursed.enqueue(), jobs.plain.enqueue()
    worker = project.start(sys.executable, "impatient.py", "worker", "jobs:app")
    project.wait_for("paged", 2)
    assert worker.stop() == 0
    assert set(project.notes("paged")) == {"jobs.cursed", "jobs.plain"}
    assert "was given up" in worker.output


def test_long_jobs_in_every_runner_do_not_hold_up_an_alarm(project):
    jobs = project.write(ALARMS.format(curse="pass") + "\n    app.on('cancelled')(page)")
    jobs.long.enqueue()
    project.worker("--processes", 1)
    project.wait_for("long")
    jobs.plain.enqueue().cancel()
    assert project.wait_for("paged")[0].value == "jobs.plain"


def test_around_wraps_each_attempt_in_the_jobs_own_thread_or_task(project):
    jobs = project.write("""
        import contextvars

        tenant = contextvars.ContextVar("tenant", default=None)

        @app.around
        def outer(event):
            assert tenant.get() is None
            tenant.set([event.job_id, threading.get_ident()])
            note(event.job_id, "outer")
            try:
                yield
            except KeyError:
                note(event.job_id, "swallowed")

        @app.around(task="*.awork")
        async def inner(event):
            note(event.job_id, "inner")
            try:
                yield
            finally:
                await asyncio.sleep(0)
                note(event.job_id, "inner ends")

        def act(ctx):
            assert tenant.get() == [ctx.job_id, threading.get_ident()]
            note(ctx.job_id, "task")
            if ctx.attempt == 1:
                raise KeyError

        @app.task(retry=Retry.fixed(0, retries=1))
        def work(ctx: Context):
            act(ctx)

        @app.task(retry=Retry.fixed(0, retries=1))
        async def awork(ctx: Context):
            act(ctx)
    """)
    *sync, on_loop = jobs.work.enqueue(), jobs.work.enqueue(), jobs.awork.enqueue()
    project.drain("--threads", 2)
    for job in sync:
        assert outcomes(job) == ["failed", "succeeded"]
        assert project.notes(job.id) == ["outer", "task", "swallowed", "outer", "task"]
    attempt = ["outer", "inner", "task", "inner ends"]
    assert project.notes(on_loop.id) == [*attempt, "swallowed", *attempt]


@only_sqlite
def test_a_timeout_covers_the_code_around_a_task(project):
    jobs = project.write("""
        @app.on("starting")
        def dawdle():
            time.sleep(600)

        @app.task(timeout=0.2, retry=None)
        def work(): ...
    """)
    job = jobs.work.enqueue()
    project.drain()
    assert "in dawdle" in reaches(job, "failed").error.traceback


def test_mistakes_in_declaring_a_listener_are_named():
    app = App()
    with pytest.raises(ValueError, match="Did you mean 'failed'"):
        app.on("faild")
    with pytest.raises(TypeError, match="name the event"):
        app.on(print)
    with pytest.raises(ValueError, match="concerns no job"):
        app.on("process_started", task="billing.*")(lambda: None)
    with pytest.raises(TypeError, match="generator"):
        app.around(lambda: None)
    with pytest.raises(TypeError, match="takes one argument"):
        app.on("failed")(lambda job, error: None)
