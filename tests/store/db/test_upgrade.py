"""The migration from format 1, with other processes at work. `make upgrade` runs real workers of 0.1.0."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from onward import App, DatabaseUnavailable
from onward.store.db import migrations
from onward.store.db.open import open_database
from onward.store.db.url import parse_url
from tests.formats.loading import contents, load
from tests.support.marks import only_postgres, only_sqlite
from tests.support.servers import sql
from tests.support.waiting import wait_until

# Forks a migration for each point, and kills it after that many changes. The last is just before the commit.
DIE_AT_POINTS = """
    from onward.store.db import migrations

    def die_after(count):
        kind = type(App().database.connect())
        execute = kind.execute

        def counting(self, statement, *params):
            nonlocal count
            changed = execute(self, statement, *params)
            count -= 1
            if not count or statement.startswith("INSERT INTO onward_schema"):
                os.kill(os.getpid(), signal.SIGKILL)
            return changed

        kind.execute = counting
        App().database.read(migrations.stored_version)

    App().database
    for point in (3, 12, 30, 50, 1000):
        if not (pid := os.fork()):
            die_after(point)
            os._exit(0)
        note("died of", os.WTERMSIG(os.waitpid(pid, 0)[1]))
"""

VERSION_FOR_0_1 = "SELECT max(version) FROM onward_schema"
WAITING_FOR = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = CAST(? AS regclass)"


def migrate(url, timeout=60):
    with closing(open_database(parse_url(url), timeout=timeout)) as database:
        return database.read(migrations.stored_version)


def test_a_migration_that_is_killed_at_any_point_changes_nothing_and_can_be_run_again(project):
    load(1, project.url)
    before = contents(project.url)
    project.write(DIE_AT_POINTS, app=None, load=False)
    assert project.start(sys.executable, "jobs.py").wait() == 0
    assert project.notes("died of") == [signal.SIGKILL] * 5
    assert contents(project.url) == before
    assert migrate(project.url) == migrations.VERSION
    after = contents(project.url)
    assert after["onward_paused_queues"] == before.pop("onward_pauses")
    del before["onward_schema"]
    for table, rows in before.items():
        assert [{column: row[column] for column in rows[0]} for row in after[table]] == rows


def test_workers_of_0_1_cannot_claim_but_their_jobs_can_connect_until_the_last_has_gone(project):
    load(1, project.url)
    project.sql("UPDATE onward_workers SET seen_at = ?, lease = 3600", [time.time()])
    assert migrate(project.url) == migrations.VERSION
    assert "onward_pauses" not in contents(project.url)  # Their claims read it.
    with closing(App(migrate=False)) as app:
        app.database.write(migrations.reveal_version)
    assert project.sql(VERSION_FOR_0_1) == [(1,)]

    project.sql("DELETE FROM onward_workers")
    project.write("", load=False)
    project.drain()
    assert project.sql(VERSION_FOR_0_1) == [(migrations.VERSION,)]


def test_without_a_live_worker_0_1_is_refused_at_once(url):
    load(1, url)
    sql(url, "UPDATE onward_workers SET seen_at = 0")
    migrate(url)
    assert sql(url, VERSION_FOR_0_1) == [(migrations.VERSION,)]


@only_sqlite
def test_a_running_job_can_connect_after_a_later_release_has_migrated(project):
    jobs = project.write("""
        @app.task(retry=None)
        def pay(ctx: Context):
            wait_at("migrated")
            return ctx.transaction("pay", lambda connection: "paid")
    """)
    job = jobs.pay.enqueue()
    project.worker()
    project.wait_for("migrated")
    project.sql("INSERT INTO onward_schema VALUES (999, 0)")
    project.open("migrated")
    assert job.result(30) == "paid"


@only_postgres
def test_a_migration_gives_way_to_an_open_transaction_and_never_deadlocks_with_it(url):
    load(1, url)
    with ThreadPoolExecutor() as threads, psycopg.connect(url) as caller:
        caller.execute("UPDATE onward_records SET status = status")
        migration = threads.submit(migrate, url)
        wait_until(lambda: sql(url, WAITING_FOR, ["onward_records"]))
        # The migration has this table. Were it to keep it, the server would end one of the two.
        caller.execute("UPDATE onward_jobs SET priority = 7")
        wait_until(lambda: sql(url, WAITING_FOR, ["onward_jobs"]))
        assert sql(url, "SELECT count(*) FROM onward_jobs WHERE priority = 7") == [(0,)]
        assert not migration.done()
        caller.commit()
        assert migration.result() == migrations.VERSION


@only_postgres
def test_a_migration_that_cannot_get_its_locks_says_why(url):
    load(1, url)
    with psycopg.connect(url) as caller:
        caller.execute("SELECT 1 FROM onward_events")
        with pytest.raises(DatabaseUnavailable, match=r"could not be migrated.*left open"):
            migrate(url, timeout=1)
    assert sql(url, VERSION_FOR_0_1) == [(1,)]


@only_postgres
def test_a_statement_of_a_migration_may_outlast_the_timeout(url, monkeypatch):
    migrate(url)
    monkeypatch.setattr(
        migrations, "MIGRATIONS", (*migrations.MIGRATIONS, lambda _: ["SELECT pg_sleep(1.5)"])
    )
    monkeypatch.setattr(migrations, "VERSION", migrations.VERSION + 1)
    assert migrate(url, timeout=1) == migrations.VERSION
