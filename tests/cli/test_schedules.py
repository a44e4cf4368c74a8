"""`onward schedules`."""

import json

import pytest

from onward import cron
from tests.support.marks import only_sqlite


@pytest.fixture
def jobs(project):
    jobs = project.write("""
        @app.task
        def report(): ...
    """)
    jobs.app.schedules.put("[b]nightly", jobs.report.bind(), cron("30 2 * * *"))
    return jobs


def test_it_lists_and_acts(project, jobs):
    def onward(*words):
        return project.cli("schedules", *words, check=True).stdout

    name = "[b]nightly"
    job_id = onward("run", name).strip()
    header, row = onward().splitlines()
    assert header.split() == ["NAME", "TASK", "WHEN", "NEXT", "LAST", "STATE"]
    assert row.startswith(f"{name}  jobs.report") and " in " in row and row.endswith("queued")
    assert onward("backfill", name, "2020-01-01", "2020-01-03") == f"Queued 3 runs of {name}\n"
    runs = json.loads(onward("--json", "history", name))
    assert (runs[0]["scheduled_for"], runs[-1]["job_id"]) == ("2020-01-03T02:30:00+00:00", job_id)
    assert onward("backfill", name, "2020-01-01", "2020-01-03").startswith("Queued nothing")
    assert onward("backfill", name, "2020-01-02", "2020-01-03", "--rerun") == f"Queued 2 runs of {name}\n"
    assert json.loads(onward("Pause", name, "--json"))["paused"] is True
    assert "next run: in " in onward("resume", name)
    onward("delete", name)
    assert json.loads(onward("--json")) == []


def test_a_schedule_that_has_changed_is_not_deleted(project, jobs, onward):
    (seen,) = onward("schedules", "--json").json
    jobs.app.schedules.put(seen["name"], jobs.report.bind(), cron("0 3 * * *"))
    delete = ("schedules", "delete", seen["name"], "--if-version")
    assert onward(*delete, seen["version"]).refused("it has another definition")
    assert onward(*delete, jobs.app.schedules.get(seen["name"]).version).out == "Deleted [b]nightly\n"
    assert jobs.app.schedules.list() == []


@only_sqlite
def test_it_says_why_it_did_nothing(project, jobs):
    for words, why in [
        (["pause", "nightly"], "Did you mean '[b]nightly'?"),
        (["resume", "[b]nightly"], "is not paused"),
        (["backfill", "[b]nightly", "yesterday", "2020-01-01"], "START must be a time"),
        (["backfill", "[b]nightly", "2020-01-01T03:00", "2020-01-01", "--rerun"], "no past slot"),
    ]:
        done = project.cli("schedules", *words)
        assert done.returncode == 1 and why in done.stderr
