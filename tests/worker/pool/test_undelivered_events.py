"""Events whose listener raises, crashes or hangs, on real workers."""

import sys

import pytest

from onward.model.deliveries import MAX_TRIES
from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until

PAGER = """
    @app.on("failed")
    def first(event):
        note("first", event.job_id)

    @app.on("failed")
    def {name}(event):
        note("calling", event.job_id)
        if event.task == "jobs.cursed" and not notes("mended"):
            {fault}
        note("{name}", event.job_id)

    @app.on("failed")
    def last(event):
        note("last", event.job_id)

    @app.task(retry=None, redact=["card"])
    def cursed(card="4111-1111"):
        raise ValueError

    @app.task(retry=None)
    def plain():
        raise ValueError

    @app.task
    def fine(): ...
"""


def pager(project, fault, name="page"):
    return project.write(PAGER.format(name=name, fault=fault))


def first_failure(app):
    wait_until(lambda: any(event.last_error for event in app.undelivered_events()))
    return next(event for event in app.undelivered_events() if event.last_error)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("raise OSError('no pager for 4111' + '-1111')", "OSError: no pager for [redacted]"),
        ("os._exit(3)", "ListenerCrashed: it was cut off"),
    ],
)
def test_only_the_failed_listener_is_retried_then_kept_and_resent(project, fault, error):
    jobs = pager(project, fault)
    cursed, plain = jobs.cursed.enqueue("4111-1111"), jobs.plain.enqueue()
    output = project.drain("--processes", 1).output
    [event] = jobs.app.undelivered_events()
    assert (event.name, event.listener, event.job_id) == ("failed", "jobs:page", cursed.id)
    assert str(event.last_error).startswith(error) and event.retry_at is not None
    assert "4111-1111" not in output + str(project.sql("SELECT last_error FROM onward_undelivered"))
    assert project.notes("page") == [plain.id]

    cursed.delete()
    project.sql(f"UPDATE onward_undelivered SET retry_at = 0, tries = {MAX_TRIES - 1}")
    worker = project.worker("--processes", 1)
    wait_until(lambda: jobs.app.undelivered_events()[0].retry_at is None)
    assert "4111-1111" not in worker.output + str(project.sql("SELECT last_error FROM onward_undelivered"))

    project.note("mended")
    assert jobs.app.resend_events(event.id) == 1
    wait_until(lambda: not jobs.app.undelivered_events())
    for listener in ("first", "page", "last"):
        assert sorted(project.notes(listener)) == sorted([cursed.id, plain.id])
    assert f"failed {MAX_TRIES} times" in worker.output


def test_a_hanging_listener_holds_up_no_event_listener_or_job(project):
    jobs = pager(project, "wait_at('pager')")
    failed = [jobs.cursed.enqueue() for _ in range(5)] + [jobs.plain.enqueue()]
    worker = project.worker("--processes", 1)
    project.wait_for("last", 6), project.wait_for("page"), project.wait_for("pager", 5)
    jobs.fine.enqueue().result(30)
    project.open("pager")
    project.wait_for("page", 6)
    assert worker.stop() == 0
    for listener in ("first", "page", "last"):
        assert sorted(project.notes(listener)) == sorted(job.id for job in failed)
    assert jobs.app.undelivered_events() == []


@only_sqlite
def test_a_call_that_was_overtaken_still_times_out_and_its_runner_is_replaced(project):
    jobs = pager(project, "time.sleep(600)")
    impatient = """
        from onward.cli import main
        from onward.worker.pool import callbacks

        callbacks.CALLBACK_TIMEOUT = 3
        main()
    """
    project.write(impatient, "impatient", app=None, load=False)
    jobs.cursed.enqueue()
    project.start(sys.executable, "impatient.py", "worker", "jobs:app", "--processes", "1")
    assert first_failure(jobs.app).last_error.type == "ListenerTimeout"
    project.note("mended")
    jobs.app.resend_events(all=True)
    assert project.wait_for("page")[0].pid != project.entries("calling")[0].pid
    assert len(project.notes("first")) == len(project.notes("last")) == 1


def test_a_retry_outlives_its_worker_and_reaches_a_renamed_listener(project):
    jobs = pager(project, "wait_at('pager') if not first_time('call') else 1 / 0")
    job = jobs.cursed.enqueue()
    worker = project.worker()
    first_failure(jobs.app)
    jobs.app.resend_events(listener="jobs:page")
    project.wait_for("pager")
    worker.kill()
    jobs = pager(project, "pass", name="alert")
    project.drain()
    assert [project.notes(name) for name in ("first", "alert", "last")] == [[job.id]] * 3
    assert jobs.app.undelivered_events() == []


@only_sqlite
def test_events_of_a_removed_listener_are_kept_and_shown(project):
    jobs = pager(project, "1 / 0")
    jobs.cursed.enqueue()
    project.drain()
    jobs = project.write("""
        @app.task
        def cursed(card=None): ...
    """)
    assert project.cli("events", "resend", "--all").stdout == "Resent 1 event\n"
    project.drain()
    [event] = jobs.app.undelivered_events()
    listed = project.cli("events", check=True, env={"COLUMNS": 200}).stdout
    assert event.id in listed and "ListenerNotFound" in listed
    doctor = project.cli("doctor", "--app", "jobs:app").stdout
    assert "jobs:page has 1 undelivered event, 0 given up; this code has no such listener" in doctor
    assert "Did you mean 'jobs:page'" in project.cli("events", "discard", "--listener", "jobs:pag").stderr
    assert project.cli("events", "discard", f" {event.id.upper()}").stdout == "Discarded 1 event\n"
    assert jobs.app.undelivered_events() == []


@only_sqlite
def test_a_new_event_is_kept_by_code_that_lacks_its_listener(project):
    source = """
        @app.task
        def work(): ...

        if not notes("removed") or notes("restored"):
            app.on("cancelled")(lambda event: note("heard", event.job_id))
    """
    jobs = project.write(source)
    project.drain()
    (job := jobs.work.enqueue()).cancel()
    project.note("removed")
    project.drain()
    assert [event.listener for event in jobs.app.undelivered_events()] == ["unknown"]
    project.note("restored")
    jobs.app.resend_events(all=True)
    project.drain()
    assert (project.notes("heard"), jobs.app.undelivered_events()) == ([job.id], [])
