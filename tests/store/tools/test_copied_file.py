"""After `onward copy` the SQLite file refuses every write, wherever the copy was cut off."""

import contextlib
import sqlite3
import sys
from urllib.parse import urlsplit

import pytest

from onward import App, ConfigurationError, InvalidState
from onward.store.db import migrations, sealing
from onward.store.tools import copy
from tests.support.callers import KINDS, path_of
from tests.support.marks import only_sqlite
from tests.support.servers import sql

MOVED = "`onward copy` moved its jobs to postgresql://"

KILLED_COPY = """
import os, sys
from onward import App
from onward.store.tools import copy as copying
from onward.store.db.postgres.connection import PostgresConnection

old, new = App(), App(sys.argv[1])
new.counts()
real_commit = PostgresConnection.commit

def commit(connection):
    if sys.argv[2] == "after":
        real_commit(connection)
    os.kill(os.getpid(), 9)

PostgresConnection.commit = commit
copying.copy(old.database, new.database)
"""


@pytest.fixture
def new(postgres_url):
    with contextlib.closing(App(postgres_url)) as app:
        yield app


@only_sqlite
def test_it_refuses_writes_says_where_the_jobs_went_and_can_be_reopened(project, postgres_url):
    jobs = project.write("""
        @app.task
        def ship(): ...
    """)
    job = jobs.ship.enqueue()
    project.sql("CREATE TABLE orders (id INTEGER)")
    with contextlib.ExitStack() as cleanup:
        callers = [kind(project.url, cleanup) for kind in KINDS["sqlite"]]
        # It stands for a program on an older Onward, with the statement prepared before the copy.
        older = cleanup.enter_context(
            contextlib.closing(sqlite3.connect(path_of(project.url), isolation_level=None))
        )
        older.execute("UPDATE onward_jobs SET priority = 1")
        project.cli("copy", postgres_url, check=True)

        for write in jobs.ship.enqueue, job.cancel, lambda: job.signal("go", 1), lambda: jobs.app.pause("q"):
            with pytest.raises(ConfigurationError, match=MOVED):
                write()
        for caller in callers:
            caller.begin()
            with pytest.raises(ConfigurationError, match=MOVED):
                caller.enqueue(jobs.ship.using(connection=caller.connection))
            caller.execute("INSERT INTO orders VALUES (1)")
            caller.commit()
        for statement in "UPDATE onward_jobs SET priority = 1", "DELETE FROM onward_jobs":
            with pytest.raises(sqlite3.Error, match=MOVED):
                older.execute(statement)
        for table in jobs.app.database.read(sealing.tables):
            with pytest.raises(sqlite3.Error, match=MOVED):
                older.execute(f"INSERT OR IGNORE INTO {table} DEFAULT VALUES")

    assert [(info.id, info.state) for info in jobs.app.jobs()] == [(job.id, "queued")]
    doctor = project.cli("doctor")
    assert (doctor.returncode, MOVED in doctor.stdout, "onward reopen" in doctor.stdout) == (1, True, True)
    assert urlsplit(postgres_url).password not in str(project.sql("SELECT sql FROM sqlite_master"))
    assert "Reopened" in project.cli("reopen", check=True).stdout
    jobs.ship.enqueue()
    assert jobs.app.counts()["queued"] == 2


@only_sqlite
@pytest.mark.parametrize("killed", ["before", "after"])
def test_a_copy_killed_around_its_commit_is_finished_by_the_next(project, new, postgres_server, killed):
    jobs = project.write("""
        @app.task
        def ship(): ...
    """)
    job = jobs.ship.enqueue()
    assert project.start(sys.executable, "-c", KILLED_COPY, new.location.url, killed).wait(60) == -9
    assert len(new.jobs()) == (1 if killed == "after" else 0)
    with pytest.raises(ConfigurationError, match="run it again to finish"):
        jobs.ship.enqueue()
    with contextlib.closing(App(postgres_server.create_database())) as third:
        with pytest.raises(InvalidState, match="another database"):
            copy.copy(jobs.app.database, third.database)
        assert third.jobs() == []
    postgres_server.drop_database(third.location.url)

    assert copy.copy(jobs.app.database, new.database).already_copied == (killed == "after")

    assert [info.id for info in new.jobs()] == [job.id]
    with pytest.raises(ConfigurationError, match=MOVED):
        jobs.ship.enqueue()


def test_an_earlier_copy_is_not_taken_for_that_of_a_reopened_file(sqlite_url, new):
    with contextlib.closing(App(sqlite_url)) as old:
        copy.copy(old.database, new.database)
        copy.reopen(old.database)
        job = old.task(name="ship")(lambda: None).enqueue()
        assert not copy.copy(old.database, new.database).already_copied
        assert [info.id for info in new.jobs()] == [job.id]


def test_a_later_migration_leaves_the_file_sealed(sqlite_url, new, monkeypatch):
    with contextlib.closing(App(sqlite_url)) as old:
        copy.copy(old.database, new.database)
    later = (*migrations.MIGRATIONS, lambda dialect: ["CREATE TABLE onward_later (id INTEGER PRIMARY KEY)"])
    monkeypatch.setattr(migrations, "MIGRATIONS", later)
    monkeypatch.setattr(migrations, "VERSION", len(later))
    with contextlib.closing(App(sqlite_url)) as old:
        assert old.jobs() == []
    with pytest.raises(sqlite3.Error, match=MOVED):
        sql(sqlite_url, "INSERT INTO onward_later VALUES (1)")
