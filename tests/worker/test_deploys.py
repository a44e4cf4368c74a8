"""Old and new code side by side, rows that cannot be read, and a schema that changes."""

import sys
from datetime import UTC, datetime

import pytest

from onward import every
from onward.store.db.migrations import MIGRATIONS
from tests.support.marks import only_postgres, only_sqlite
from tests.support.waiting import wait_until
from tests.support.watching import outcomes, reaches, serving, wait_for_heartbeats

pytestmark = pytest.mark.empty_database

OLD = """
    @app.task(name="a")
    def a():
        return "a"
"""
NEW = (
    OLD
    + """
    @app.task(name="b", retry=None)
    def b():
        wait_at("b")
"""
)


def test_an_old_worker_leaves_a_new_job_alone_yet_can_rescue_it(project):
    project.write(OLD, "old")
    new = project.write(NEW, "new")
    job = new.b.enqueue()
    serving(project, app="old:app")
    assert new.a.enqueue().result(30) == "a"
    info = job.info()
    assert (info.state, info.attempts, info.unserved) == ("queued", [], True)
    newer = project.worker(app="new:app")
    project.wait_for("b")
    newer.kill()
    wait_until(lambda: job.info().unserved)
    assert outcomes(job) == ["interrupted"]
    project.open("b")
    project.drain(app="new:app")
    assert outcomes(job) == ["interrupted", "succeeded"]


def test_aliases_cover_a_rename_and_a_job_that_no_longer_fits_waits_for_a_fix(project):
    before = project.write("""
        @dataclass
        class Parcel:
            weight: int

        @app.task
        def old_name(number): ...

        @app.task
        def grows(number): ...

        @app.task
        def ships(parcel): ...
    """)
    moved, grown, shipped = (
        before.old_name.enqueue(1),
        before.grows.enqueue(2),
        before.ships.enqueue(before.Parcel(3)),
    )
    after = """
        @app.task(aliases=["jobs.old_name"])
        def new_name(number):
            return number

        @app.task
        def grows(number, unit{default}):
            return number

        @app.task
        def ships(parcel): ...
    """
    project.write(after.format(default=""))
    project.drain()
    assert moved.result(0) == 1
    assert "unit" in reaches(grown, "waiting").waiting_for
    assert "Parcel" in reaches(shipped, "waiting").waiting_for
    project.write(after.format(default="='kg'"))
    project.drain()
    assert grown.result(0) == 2


def test_an_unreadable_row_fails_alone(project):
    jobs = project.write("""
        @app.task(retry=None)
        def work(number):
            time.sleep(0.05)
            return number
    """)
    fatal = [("args", "{not json"), ("args", '"no list"'), ("args", "[" * 50_000), ("options", "[1")]
    fatal += [("options", "[" * 50_000)]
    odd = [("options", '{"timeout":"soon"}'), ("options", '{"timeout":0.01,"retry":7}')]
    odd += [("options", '{"schedule_id":5,"inputs":"x","redact":3}')]
    damaged = [jobs.work.enqueue(0) for _ in fatal + odd]
    for job, (column, text) in zip(damaged, fatal + odd, strict=True):
        project.sql(f"UPDATE onward_jobs SET {column} = ?, token = 5 WHERE id = ?", [text, job.id])
    sound = jobs.work.enqueue(1)
    project.drain(timeout=30)
    assert sound.result(0) == 1
    states = dict(project.sql("SELECT CAST(id AS TEXT), state FROM onward_jobs"))
    assert [states[job.id] for job in damaged[: len(fatal)]] == ["failed"] * len(fatal)
    assert set(states.values()) == {"failed", "succeeded"}


@only_sqlite
def test_bytes_that_are_no_text_fail_their_job_alone(project):
    jobs = project.write(OLD)
    damaged, sound = jobs.a.enqueue(), jobs.a.enqueue()
    project.sql("UPDATE onward_jobs SET args = CAST(x'fffe' AS TEXT) WHERE id = ?", [damaged.id])
    project.drain(timeout=30)
    assert sound.result(0) == "a"
    assert project.sql("SELECT state FROM onward_jobs WHERE id = ?", [damaged.id]) == [("failed",)]


def refuse(project, change, table, when):
    """Makes the database refuse a kind of write, as a user's own constraint might."""
    trigger = f"CREATE TRIGGER refuse_{change} BEFORE {change} ON {table} FOR EACH ROW WHEN ({when})"
    if project.url.startswith("sqlite"):
        project.sql(f"{trigger} BEGIN SELECT RAISE(ABORT, 'not here'); END")
    else:
        body = "$$ BEGIN RAISE 'not here'; END $$"
        project.sql(f"CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS {body}")
        project.sql(f"{trigger} EXECUTE FUNCTION refuse()")


def test_an_outcome_timer_or_chore_that_the_database_refuses_holds_up_no_other_job(project):
    jobs = project.write(
        """
        @app.task
        def echo(text):
            return text
        """,
        app="App(keep=0)",
    )
    jobs.echo.using(delay=0.01, queue="cursed").enqueue("never wakes")
    refused_result = """NEW.result = '"refused"'"""
    refuse(project, "UPDATE", "onward_jobs", f"{refused_result} OR NEW.queue = 'cursed'")
    refuse(project, "DELETE", "onward_jobs", "1 = 1")
    bad, *good = jobs.app.enqueue_many(jobs.echo.bind(text) for text in ["refused", *"abcdef"])
    worker = project.worker()
    assert [job.result(30) for job in good] == list("abcdef")
    assert reaches(bad, "failed").error.type == "OutcomeRefused"
    worker.wait_for_output("pruning failed")
    assert jobs.echo.enqueue("later").result(30) == "later"
    assert worker.stop() == 0
    assert worker.output.count("a commit was refused") == 1


def test_schedules_that_cannot_fire_hold_up_no_timer_and_no_other_schedule(project):
    jobs = project.write(OLD)
    schedules, names = jobs.app.schedules, [f"s{number}" for number in range(12)]
    for name in names:
        call = jobs.a.using(queue="cursed" if name in ("s0", "s7") else "default").bind()
        schedules.put(name, call, every(3600), start=datetime.now(UTC))
    project.sql("UPDATE onward_schedules SET call = '{' WHERE name = 's11'")
    refuse(project, "INSERT", "onward_jobs", "NEW.queue = 'cursed'")
    delayed, worker = jobs.a.using(delay=0.01).enqueue(), project.worker()
    assert delayed.result(30) == "a"
    wait_until(lambda: all(each.problem or each.last_run for each in schedules.list()))
    problems = {each.name: each.problem for each in schedules.list() if each.problem}
    assert sorted(problems) == ["s0", "s11", "s7"] and "not here" in problems["s7"]
    worker.wait_for_output("schedule 's7' cannot fire")

    table = "" if project.url.startswith("sqlite") else " ON onward_jobs"
    project.sql(f"DROP TRIGGER refuse_INSERT{table}")
    project.sql("UPDATE onward_schedules SET wake_at = next_at")  # instead of waiting for the next try
    wait_until(lambda: [each.name for each in schedules.list() if each.problem] == ["s11"])
    assert [len(schedules.history(name)) for name in names] == [1] * 11 + [0]


def test_eight_workers_can_start_on_an_empty_database_at_once(project):
    project.write(OLD, load=False)
    workers = [project.worker("--burst") for _ in range(8)]
    assert [worker.wait(90) for worker in workers] == [0] * 8
    assert project.sql("SELECT count(*) FROM onward_schema") == [(len(MIGRATIONS),)]


def test_a_worker_killed_while_it_creates_the_tables_leaves_nothing_half_made(project):
    jobs = project.write(OLD)
    project.write(
        """
        from onward.store.db import migrations

        class Fatal(list):
            def __iter__(self):
                yield from self[:5]
                note("mid-migration")
                os._exit(9)

        first, *others = migrations.MIGRATIONS
        migrations.MIGRATIONS = (lambda dialect: Fatal(first(dialect)), *others)
        from onward.cli import main
        main()
        """,
        "fatal",
        app=None,
        load=False,
    )
    assert project.start(sys.executable, "fatal.py", "worker", "jobs:app", "--burst").wait() == 9
    project.drain()
    assert jobs.app.counts()["queued"] == 0


def test_a_newer_schema_stops_a_worker_once_its_running_job_is_recorded(project):
    jobs = project.write(NEW)
    job = jobs.b.enqueue()
    worker = serving(project)
    project.wait_for("b")
    assert project.cli("migrate").stderr.count("Traceback") == 0
    project.sql("INSERT INTO onward_schema VALUES (999, 0)")
    worker.wait_for_output("stopping")
    project.open("b")
    assert worker.wait() == 1
    assert outcomes(job) == ["succeeded"]
    refused = project.cli("worker", "jobs:app")
    assert refused.returncode == 1 and "999" in refused.stderr and len(refused.stderr.splitlines()) == 1


@pytest.mark.parametrize("flags", [[], ["--burst"]], ids=["lasting", "burst"])
def test_a_worker_starts_and_wakes_nothing_from_the_moment_of_a_newer_migration(project, flags):
    jobs = project.write(NEW)
    running = jobs.b.enqueue()
    worker = serving(project, *flags)
    project.wait_for("b")
    jobs.app.pause("later")
    jobs.a.using(queue="later").enqueue()
    jobs.a.using(delay=3600).enqueue()
    project.sql("INSERT INTO onward_schema VALUES (999, 0)")
    project.sql("DELETE FROM onward_paused_queues")
    project.sql("UPDATE onward_jobs SET wake_at = 0 WHERE state = 'scheduled'")
    project.open("b")
    assert worker.wait() == 1 and "999" in worker.output
    others = project.sql("SELECT state, attempt FROM onward_jobs WHERE id <> ? ORDER BY 1", [running.id])
    assert others == [("queued", 0), ("scheduled", 0)]


@only_postgres
def test_a_worker_waits_out_a_migration_that_locks_its_tables(project):
    import psycopg

    jobs = project.write(NEW)
    job = jobs.b.enqueue()
    worker = serving(project)
    project.wait_for("b")
    with psycopg.connect(project.url) as migration:
        migration.execute("ALTER TABLE onward_jobs ADD COLUMN extra text")
        project.open("b")
        worker.wait_for_output("lock timeout")
    job.result(30)
    assert outcomes(job) == ["succeeded"]


VERSION = """
    @app.task
    def version(gate=None):
        if gate:
            wait_at(gate)
        return {}
"""


@only_sqlite
def test_reload_takes_up_new_code_lets_running_jobs_finish_and_survives_a_typo(project):
    project.write("def (", load=False)
    worker = project.worker("--reload")
    worker.wait_for_output("waiting for a change")
    jobs = project.write(VERSION.format(1))
    running = jobs.version.enqueue("old")
    project.wait_for("old")
    project.write(VERSION.format("1 +"), load=False)
    wait_until(lambda: worker.output.count("SyntaxError") == 2)
    waiting = jobs.version.enqueue()
    jobs = project.write(VERSION.format(2) + OLD)
    assert (waiting.result(30), jobs.a.enqueue().result(30)) == (2, "a")
    project.open("old")
    assert (running.result(30), outcomes(running)) == (1, ["succeeded"])


@only_sqlite
@pytest.mark.parametrize("on_disk", ["broken", "changed"])
def test_code_that_changes_on_disk_under_a_worker_costs_no_job_an_attempt(project, on_disk):
    jobs = project.write(VERSION.format(1))
    first = jobs.version.enqueue("busy")
    worker = serving(project, "--lease", 2)
    project.wait_for("busy")
    project.write("def (" if on_disk == "broken" else OLD, load=False)
    second = jobs.version.enqueue()
    worker.wait_for_output("SyntaxError" if on_disk == "broken" else "tasks       a")
    wait_for_heartbeats(project, worker, 1)
    project.open("busy")
    assert first.result(30) == 1
    if on_disk == "broken":
        assert (second.result(30), outcomes(second)) == (1, ["succeeded"])
    else:
        assert second.info().unserved and outcomes(second) == []
