import signal
import sys

import pytest

from onward import App, SchemaMismatch
from onward.store.db import migrations
from tests.support import servers

ALL_VERSIONS = list(range(1, migrations.VERSION + 1))

OPEN_AND_ENQUEUE = """
    work = app.task(name="work")(lambda number: None)
    app.database
    wait_at("go")
    for number in range(20):
        work.enqueue(number)
"""

DIE_MIDWAY = """
    from onward.store.db import migrations

    def statements(dialect, whole=migrations.MIGRATIONS[0]):
        yield from whole(dialect)[:10]
        os.kill(os.getpid(), signal.SIGKILL)

    migrations.MIGRATIONS = (statements,)
    app.counts()
"""


def versions(url):
    return [version for (version,) in servers.sql(url, "SELECT version FROM onward_schema ORDER BY 1")]


def add_migration(monkeypatch, *statements):
    monkeypatch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, lambda dialect: statements))
    monkeypatch.setattr(migrations, "VERSION", migrations.VERSION + 1)


def test_sixteen_processes_open_an_empty_database_at_once(project):
    project.write(OPEN_AND_ENQUEUE, load=False)
    processes = [project.start(sys.executable, "jobs.py") for _ in range(16)]
    project.wait_for("go", 16, timeout=120)
    project.open("go")
    assert [(process.wait(), process.output) for process in processes] == [(0, "")] * 16
    assert project.sql("SELECT count(DISTINCT id) FROM onward_jobs") == [(320,)]
    assert versions(project.url) == ALL_VERSIONS


def test_a_migration_that_is_killed_leaves_nothing_and_is_done_by_the_next(project):
    project.write(DIE_MIDWAY, load=False)
    assert project.start(sys.executable, "jobs.py").wait() == -signal.SIGKILL
    with pytest.raises(SchemaMismatch, match="version 0"):
        App(migrate=False).counts()
    assert sum(App().counts().values()) == 0
    assert versions(project.url) == ALL_VERSIONS


def test_without_migrating_an_app_names_the_command_and_works_once_it_has_run(url):
    app = App(url, migrate=False)
    work = app.task(name="work")(lambda: None)
    with pytest.raises(SchemaMismatch, match="onward migrate"):
        work.enqueue()
    assert App(url).jobs() == []
    assert work.enqueue().info().state == "queued"


def test_a_newer_schema_is_refused_even_by_an_app_that_knew_the_older(driver, url):
    driver.work.enqueue()
    driver.sql("INSERT INTO onward_schema VALUES (99, 0)")
    driver.close()
    for app in (driver.app, App(url), App(url, migrate=False)):
        with pytest.raises(SchemaMismatch, match=r"version 99.*Upgrade Onward") as refusal:
            app.counts()
        assert "secret" not in str(refusal.value)
    assert servers.sql(url, "SELECT count(*) FROM onward_jobs") == [(1,)]


def test_a_later_migration_runs_once_and_keeps_the_jobs(driver, url, monkeypatch):
    job = driver.work.enqueue(5)
    add_migration(monkeypatch, "ALTER TABLE onward_jobs ADD COLUMN extra TEXT")
    assert [App(url).job(job.id).info().args for _ in range(2)] == [(5,), (5,)]
    assert versions(url) == [*ALL_VERSIONS, ALL_VERSIONS[-1] + 1]


def test_a_migration_that_fails_changes_nothing_and_holds_no_lock(driver, url, monkeypatch):
    driver.work.enqueue()
    with monkeypatch.context() as patch:
        add_migration(patch, "DELETE FROM onward_jobs", "NOT SQL")
        with pytest.raises(Exception, match="syntax error"):
            App(url).counts()
    assert len(driver.claim()) == 1 and versions(url) == ALL_VERSIONS


def test_tables_that_were_dropped_are_named_and_then_made_again(driver, url):
    driver.work.enqueue()
    catalogue = "sqlite_master WHERE type = 'table' AND" if "sqlite" in url else "pg_tables t(s, name) WHERE"
    for (table,) in servers.sql(url, f"SELECT name FROM {catalogue} name LIKE 'onward%'"):
        servers.sql(url, f"DROP TABLE {table}")
    with pytest.raises(SchemaMismatch, match="lost Onward's tables"):
        driver.work.enqueue()
    assert driver.work.enqueue().info().state == "queued"
