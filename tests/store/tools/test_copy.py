"""`onward copy` moves a queue from SQLite to PostgreSQL in the middle of its work."""

import contextlib
import json

import pytest

from onward import App, InvalidState, OnwardError
from onward.store.tools import copy
from tests.support.marks import only_sqlite
from tests.support.servers import sql


@only_sqlite
def test_work_goes_on_after_the_copy_and_not_in_the_old_file(project, postgres_url):
    jobs = project.write("""
        @app.task
        def pay(ctx: Context, amount):
            ctx.step("charge", lambda: note("charged", amount))
            return ctx.receive("approval")

        @app.task
        def echo(value):
            note("echoed")
            return value

        app.schedule("daily", echo.bind(0), every(86400))
    """)
    paying = jobs.pay.using(key="k", labels=["caf\N{LATIN SMALL LETTER E WITH ACUTE}"]).bind(5)
    flow = paying.enqueue()
    worker = project.worker()
    project.wait_for("charged")
    refused = project.cli("copy", postgres_url)
    assert (refused.returncode, "live workers" in refused.stderr) == (1, True)
    worker.stop()
    later = jobs.echo.using(delay=3600)
    jobs.app.enqueue_many(later.bind(n) for n in range(copy.PAGE_SIZE * 2 + 1))
    due = jobs.echo.bind(jobs.echo.bind({1e22, -0.0}).output).enqueue()
    before = jobs.app.jobs(limit=3), flow.info().steps, jobs.app.counts()

    report = json.loads(project.cli("copy", postgres_url, "--json", check=True).stdout)

    assert report["rows"]["onward_jobs"] == sum(before[2].values())
    forgotten = project.worker()
    assert (forgotten.wait(60), "`onward copy` moved its jobs to postgresql://" in forgotten.output) == (
        1,
        True,
    )
    assert project.notes("echoed") == []
    with contextlib.closing(App(postgres_url)) as new:
        assert [job.id for job in new.jobs(limit=3)] == [job.id for job in before[0]]
        assert (new.job(flow.id).info().steps, new.counts()) == before[1:]
        assert [schedule.name for schedule in new.schedules.list()] == ["daily"]
        assert new.enqueue_json("jobs.pay", [5], key="k").id == flow.id
        new.job(flow.id).signal("approval", "yes")
        project.drain(env={"ONWARD_URL": postgres_url})
        assert (new.job(flow.id).result(0), new.job(due.id).result(0)) == ("yes", {1e22, -0.0})
    assert project.notes("charged") == [5]


def test_a_copy_that_cannot_be_right_changes_nothing(sqlite_url, postgres_url):
    with contextlib.closing(App(sqlite_url)) as old, contextlib.closing(App(postgres_url)) as new:
        old.task(name="ship")(lambda: None).enqueue()
        with pytest.raises(ValueError, match="from SQLite to PostgreSQL"):
            copy.copy(new.database, old.database)

        new.counts()
        sql(postgres_url, "ALTER TABLE onward_jobs ALTER due_at TYPE real")
        with pytest.raises(OnwardError, match="onward_jobs did not read back"):
            copy.copy(old.database, new.database)
        assert new.jobs() == []

        new.task(name="other")(lambda: None).enqueue()
        with pytest.raises(InvalidState, match="has jobs or schedules already"):
            copy.copy(old.database, new.database)
        old.tasks["ship"].enqueue()
        assert old.counts()["queued"] == 2
