"""No setting of the server, the database or the role changes a result, or is changed for the user."""

import contextlib
import time
from urllib.parse import urlsplit

import pytest

from onward import App
from tests.support.callers import KINDS, engine_url
from tests.support.servers import sql

UNUSUAL = {
    "extra_float_digits": "-15",
    "DateStyle": "German, DMY",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Pacific/Chatham",
    "client_encoding": "LATIN1",
    "standard_conforming_strings": "off",
    "backslash_quote": "off",
    "array_nulls": "off",
    "transform_null_equals": "on",
    "bytea_output": "escape",
    "quote_all_identifiers": "on",
    "default_transaction_isolation": "serializable",
    "default_transaction_deferrable": "on",
    "synchronous_commit": "off",
}
AWKWARD = "\N{SNOWMAN}\N{LATIN SMALL LETTER E WITH ACUTE}\\'NULL"

# Notes the synchronous_commit with which each write to these tables commits.
WATCH_COMMITS = [
    "CREATE TABLE commits (mode text)",
    "CREATE FUNCTION note_commit() RETURNS trigger LANGUAGE plpgsql AS "
    "$$ BEGIN INSERT INTO commits VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$",
    *(
        f"CREATE CONSTRAINT TRIGGER watch AFTER INSERT OR UPDATE ON {table} INITIALLY DEFERRED "
        "FOR EACH ROW EXECUTE FUNCTION note_commit()"
        for table in ("onward_jobs", "onward_records", "books")
    ),
]


@pytest.fixture
def unusual_url(direct_postgres_url, postgres_server):
    database = urlsplit(direct_postgres_url).path[1:]
    changes = (f"ALTER DATABASE {database} SET {name} = '{value}'" for name, value in UNUSUAL.items())
    postgres_server.admin(";".join(changes))
    return direct_postgres_url


@pytest.mark.parametrize("route", ["direct", "pgbouncer"])
def test_workers_give_the_usual_results(unusual_url, route, request, project_at):
    project = project_at(unusual_url if route == "direct" else request.getfixturevalue("pgbouncer").url)
    jobs = project.write(f"""
        import sqlalchemy
        unprepared = dict(prepare_threshold=None)
        engine = sqlalchemy.create_engine({engine_url(project.url)!r}, connect_args=unprepared)

        @app.task
        def tick(ctx: Context):
            note("fired", ctx.scheduled_for.timestamp())

        start = datetime.fromisoformat("2020-01-01T00:00:00.123456Z")
        app.schedule("tick", tick.bind(), every(1), start=start)

        @app.task(retry=None)
        def pay(ctx: Context, text):
            def book(execute):
                execute("INSERT INTO books VALUES (1)")
                if len(text) > 1:
                    pay.using(labels=[text], delay=3600).enqueue("later")
                return [execute(f"SHOW {{name}}").fetchone()[0] for name in {list(UNUSUAL)!r}]

            return [
                ctx.step(f"plain {{text}}", lambda: text),
                ctx.transaction(f"lent {{text}}", lambda c: book(c.execute)),
                ctx.transaction(f"on {{text}}", lambda c: book(c.exec_driver_sql), on=engine),
                ctx.transaction("read", lambda c: app.job(ctx.job_id).info().created_at),
            ]
    """)
    jobs.app.counts()
    for statement in ["CREATE TABLE books (entry int)", *WATCH_COMMITS]:
        sql(unusual_url, statement)
    before = time.time()
    job = jobs.pay.enqueue(AWKWARD)
    assert before <= job.info().created_at.timestamp() <= time.time()
    worker = project.worker("--processes", "1")
    text, lent, on, created_at = job.result(60)
    project.wait_for("fired", 2)
    worker.stop()

    assert (text, created_at) == (AWKWARD, job.info().created_at)
    assert (lent, on) == (list((UNUSUAL | {"client_encoding": "UTF8"}).values()), list(UNUSUAL.values()))
    assert len(jobs.app.jobs(label=AWKWARD)) == 2
    slots = project.notes("fired")
    assert (len(set(slots)), {round(slot % 1, 6) for slot in slots}) == (len(slots), {0.123456})
    assert sql(unusual_url, "SELECT DISTINCT mode FROM commits") == [("on",)]


def test_steps_do_not_fail_each_other_under_serializable(unusual_url, project_at):
    project = project_at(unusual_url)
    jobs = project.write(f"""
        import sqlalchemy, threading
        engine = sqlalchemy.create_engine({engine_url(project.url)!r})
        together = threading.Barrier(4)

        @app.task(retry=None)
        def pay(ctx: Context):
            for number, on in enumerate([None, engine] * 5):
                ctx.transaction(f"step {{number}}", lambda connection: together.wait(30), on=on)
    """)
    made = jobs.app.enqueue_many(jobs.pay.bind() for _ in range(4))
    project.drain("--processes", "1", "--threads", "4")
    assert [job.info().error for job in made] == [None] * 4


@pytest.mark.parametrize("kind", KINDS["postgres"], ids=lambda kind: kind.__name__)
def test_a_callers_transaction_stores_the_usual_job(unusual_url, kind):
    with contextlib.closing(App(unusual_url)) as app, contextlib.ExitStack() as cleanup:
        ship = app.task(name="ship")(lambda text: None)
        caller = kind(unusual_url, cleanup)
        keyed = ship.using(connection=caller.connection, key=AWKWARD, labels=[AWKWARD], delay=60)
        before = time.time()
        caller.begin()
        job, again = caller.enqueue(keyed, AWKWARD), caller.enqueue(keyed, AWKWARD)
        caller.commit()

        [info] = app.jobs(label=AWKWARD)
        assert (info.id, again.id, list(info.args)) == (job.id, job.id, [AWKWARD])
        assert before <= info.created_at.timestamp() <= time.time()


def test_a_lone_write_that_fails_leaves_the_pool_usable(unusual_url):
    with contextlib.closing(App(f"{unusual_url}?prepare=off")) as app:
        ship = app.task(name="ship")(lambda: None)
        ship.enqueue()
        sql(unusual_url, "ALTER TABLE onward_jobs ADD CHECK (priority = 0)")
        with pytest.raises(Exception, match="violates check constraint"):
            ship.using(priority=1).enqueue()
        ship.enqueue()
        assert app.counts()["queued"] == 2
