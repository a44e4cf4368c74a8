import contextlib
import json
import sqlite3
from pathlib import Path

import psycopg
import pytest

from onward import every
from onward.doctor import examine, mounts
from tests.support.marks import only_sqlite

OLD_CODE = """
    @dataclass
    class Card:
        number: str

    @app.task
    def pay(card): ...

    @app.task
    def ship(order): ...

    @app.task
    def refund(order): ...

    @app.task
    def hold(ctx: Context):
        ctx.step("hold", lambda: Card("card-4242"), undo=refund.bind(1))
        ctx.receive("go")
"""


def doctor(project, *flags):
    done = project.cli("doctor", "--json", *flags)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    assert report["ok"] == all(finding["status"] != "problem" for finding in report["findings"])
    assert "card-4242" not in done.stdout + done.stderr
    return report["findings"]


def said(findings, check, status="problem"):
    return [f["message"] for f in findings if (f["check"], f["status"]) == (check, status)]


def test_it_names_all_that_new_code_cannot_run(project):
    old = project.write(OLD_CODE)
    old.hold.enqueue()
    old.ship.enqueue(0)
    project.drain()
    paying = old.pay.enqueue(old.Card("card-4242"))
    old.app.enqueue_many(old.ship.bind(n) for n in range(450))
    old.pay.bind(old.ship.bind(1).undo(old.refund.bind(1)).output).on_failure(old.refund.bind(2)).enqueue()
    old.app.schedules.put("nightly", old.refund.bind(3), every(3600))
    assert said(doctor(project, "--app", "jobs:app"), "code", "ok")

    new_code = """
        @app.task
        def pay(card): ...

        @app.task(aliases=["jobs.ship"])
        def send(order, carrier): ...

        @app.task
        def hold(ctx: Context): ...
    """
    project.write(new_code)
    findings = doctor(project, "--app", "jobs:app")
    handler, undos, schedule, decoding, fit = sorted(
        said(findings, "code"),
        key=lambda text: ("refund" not in text, "handler" not in text, "undo" not in text, text),
    )
    assert handler == "1 failure handler cannot run: this code has no task named 'jobs.refund'"
    assert undos.startswith("2 undos cannot run") and schedule.startswith("1 schedule cannot run")
    assert decoding.startswith("1 job cannot run") and "Card" in decoding
    assert fit.startswith("451 jobs cannot run") and "carrier" in fit
    assert [paying.id] in [finding["examples"] for finding in findings]
    (recorded,) = said(findings, "code", "warning")
    assert "Card" in recorded
    assert not said(doctor(project, "--app", "jobs:app", "--queues", "other"), "code")

    printed = project.cli("doctor", "--app", "jobs:app")
    assert printed.returncode == 1
    assert fit in printed.stdout and "and 448 more" in printed.stdout


@only_sqlite
def test_a_failed_job_warns_and_a_schedule_that_will_retire_is_no_fault(project):
    source = "@app.task\ndef old(): raise Abort()\napp.schedule('often', old.bind(), every(3600))"
    project.write(source).old.enqueue()
    project.drain()
    project.write("")
    findings = doctor(project, "--app", "jobs:app")
    assert said(findings, "code", "warning") == [
        "1 failed job cannot run: this code has no task named 'jobs.old'"
    ]
    assert not said(findings, "code")


@only_sqlite
@pytest.mark.parametrize("journal", ["missing", "delete", "wal"])
def test_it_leaves_a_sqlite_folder_as_it_was(project, journal):
    path = Path(project.url.removeprefix("sqlite:///"))
    jobs = project.write(OLD_CODE)
    if journal == "delete":
        project.sql("CREATE TABLE mine (a)")
    elif journal == "wal":
        jobs.ship.enqueue(1)
        jobs.app.close()

    def contents():
        return {file: file.is_file() and file.read_bytes() for file in path.parent.rglob("*")}

    before = contents()
    findings = doctor(project, "--app", "jobs:app")
    assert contents() == before
    assert any("onward migrate" in str(finding) for finding in findings) == (journal != "wal")


def test_it_reports_a_missing_or_newer_schema_and_migrates_nothing(project):
    project.sql("CREATE TABLE mine (a int)")
    for _ in range(2):
        assert said(doctor(project), "schema") == ["this database has none of Onward's tables"]
    project.write("").app.counts()
    findings = doctor(project)
    assert said(findings, "schema", "ok") and said(findings, "code", "skipped")
    project.sql("INSERT INTO onward_schema (version, applied_at) VALUES (99, 0)")
    assert "version 99 is newer" in said(doctor(project), "schema")[0]


def test_an_old_open_transaction_is_a_problem(project):
    project.write("").app.counts()
    project.sql("CREATE TABLE mine (a text)")
    if project.url.startswith("sqlite"):
        connection = sqlite3.connect(project.url.removeprefix("sqlite:///"))
    else:
        connection = psycopg.connect(project.url)
    with contextlib.closing(connection):
        connection.execute("INSERT INTO mine VALUES ('card-4242')")
        assert said(doctor(project, "--old-after", "0.01"), "transactions")
    assert said(doctor(project), "transactions", "ok")


def test_it_reports_each_setting_that_can_lose_a_commit(own_postgres, project_at):
    project = project_at(own_postgres.url)
    project.write("").app.counts()
    project.sql("ALTER TABLE onward_labels SET UNLOGGED")
    own_postgres.admin("ALTER DATABASE postgres SET synchronous_commit = off")
    problems = " ".join(said(doctor(project), "durability"))
    assert "fsync is off" in problems and "onward_labels" in problems and "synchronous_commit" in problems

    project.sql("ALTER TABLE onward_labels SET LOGGED")
    own_postgres.admin("ALTER DATABASE postgres RESET synchronous_commit")
    own_postgres.stop()
    assert said(findings := doctor(project), "database")
    assert own_postgres.password not in str(findings)
    own_postgres.settings["fsync"] = "on"
    own_postgres.start()
    done = project.cli("doctor", check=True)
    assert done.stdout.endswith("No problems.\n") and own_postgres.password not in done.stdout


@pytest.mark.parametrize(
    ("path", "kind", "remote"),
    [
        ("/srv/onward.db", "ext4", False),
        ("/mnt/my share/onward.db", "nfs4", True),
        ("/mnt/my shares/onward.db", "ext4", False),
        ("/Volumes/team/onward.db", "smbfs", True),
    ],
)
def test_network_file_systems_are_told_from_local_ones(path, kind, remote):
    table = (
        "/dev/sda1 on / type ext4 (rw,relatime)\n"
        "nas:/export on /mnt/my share type nfs4 (rw,vers=4.2)\n"
        "//me@nas/team on /Volumes/team (smbfs, nodev, nosuid)\n"
    )
    assert mounts.kind_in(table, path) == kind
    assert mounts.is_remote(kind) == remote


@pytest.mark.slow
def test_it_warns_of_a_schedule_that_cannot_fire_unless_it_is_paused(driver):
    def findings():
        found = examine(driver.app, has_code=False)
        return [(each.status, each.message) for each in found if each.check == "schedules"]

    for name in ("nightly", "weekly"):
        driver.app.schedules.put(name, driver.work.bind(), every(3600))
    sql = "UPDATE onward_schedules SET problem = 'its run could not be stored' WHERE name = 'nightly'"
    driver.database.write(lambda tx: tx.execute(sql))
    assert findings() == [("warning", "'nightly' cannot fire: its run could not be stored")]
    driver.app.schedules.pause("nightly")
    assert findings() == [("ok", "none is failing to fire")]
