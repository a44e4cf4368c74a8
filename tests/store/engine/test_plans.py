"""No hot statement reads more as the tables grow, whatever the planner believes about them.

Work is counted, never timed: rows and pages on PostgreSQL, virtual machine steps on SQLite.
"""

import contextlib

import pytest

from onward import Limit, chain, group
from onward.model.ids import new_ids
from onward.model.records import Record
from onward.model.states import State
from onward.store.db.postgres import connection as postgres
from onward.store.db.postgres import prepared
from onward.store.db.sqlite.connection import SQLiteConnection
from onward.store.engine import due, workers
from onward.store.engine.claiming import task_queues
from onward.store.jobs import results
from onward.store.queries import job_info, search
from tests.support import servers
from tests.support.driving import StoreDriver
from tests.support.marks import only_postgres

EACH = 2500
MOST_WORK = {"sqlite": 3000, "postgres": 300}
TABLES = ("jobs", "attempts", "records", "labels", "edges", "keys", "workflows")


def fill(driver):
    """Jobs of every kind that must cost a claim nothing, and a backlog behind what the test will add."""
    later, columns = (
        driver.now + 1e6,
        "id, task, queue, state, wake_at, ended_at, priority, created_at, due_at, args",
    )
    kinds = [
        ("work", "default", "succeeded", None, driver.now),
        ("work", "default", "failed", None, driver.now),
        ("work", "default", "scheduled", later, None),
        ("work", "default", "waiting", None, None),
        ("work", "paused", "queued", None, None),
        ("unknown", "default", "queued", None, None),
        ("work", "default", "queued", None, None),
    ]

    def insert(tx):
        for kind in kinds:
            ids = new_ids(EACH)
            tx.insert("onward_jobs", columns, [(job, *kind, -1, driver.now, driver.now, "[]") for job in ids])
        for table, names, rest in (
            ("attempts", "job_id, number, outcome, started_at, ended_at, worker", (1, "failed", 0, 0, "w")),
            (
                "records",
                "job_id, kind, name, status, ordinal, attempt, recorded_at",
                ("log", "x", "done", 0, 1, 0),
            ),
            ("labels", "job_id, label", ("common",)),
            ("workflows", "id, phase, unfinished, undoable", ("open", 1, 0)),
        ):
            tx.insert(f"onward_{table}", names, [(job, *rest) for job in new_ids(EACH)])
        others = new_ids(EACH)
        tx.insert("onward_edges", "child, position, parent, link", [(job, 0, job, "need") for job in others])
        tx.insert("onward_keys", "name, kind, job_id, fingerprint", [(job, "key", job, "") for job in others])

    driver.database.write(insert)
    driver.app.pause("paused")


def busy_moment(driver):
    """What enqueuers, workers and waiters do all day."""
    work, limited = driver.work, driver.app.tasks["limited"]
    job = work.using(labels=["rare"], key=new_ids(1)[0]).enqueue()
    driver.app.enqueue_many([work.bind(n) for n in range(5)] + [limited.bind(), limited.bind()])
    work.using(delay=1).enqueue()
    work.using(delay=5, expires=1).enqueue()
    chain(work.bind(), group(work.bind(), work.bind())).enqueue()
    first, second, third, *others = driver.claim(9)
    driver.record(first, Record("step", "charge", value="1"))
    driver.end(first, delay=1)
    driver.end(second)
    driver.succeed(*others)

    def look(tx):
        due.next_due(tx, "app")
        task_queues.ask_ready(tx)()
        workers.check_claims(tx, [third.id])
        workers.claims_held_by(tx, "w")
        workers.missing_workers(tx)
        results.result_of(tx, job.id)
        job_info.load_job_info(tx, search.find_ids(tx, search.JobFilter(label="rare"), 5))
        for states in ((), (State.FAILED,), (State.RUNNING,)):
            search.find_ids(tx, search.JobFilter(states), 5)

    driver.database.write(look)
    driver.kill()
    driver.now += 2
    driver.succeed(*driver.claim(8))
    job.delete()


@contextlib.contextmanager
def metered(driver, monkeypatch):
    """Yields the most work that each statement did."""
    work = {}

    def on_sqlite(run):
        def counted(self, sql, *params):
            steps = []
            self._driver.set_progress_handler(lambda: steps.append(1), 10)
            answer = run(self, sql, *params)
            work[sql] = max(work.get(sql, 0), 10 * len(steps))
            return answer

        return counted

    def on_postgres(self, run=postgres.PostgresConnection._send_unsent):
        def count():
            return int(self._client.run_script(meter.encode()).get_value(0, 0))

        for statement in list(self._unsent):  # one at a time, to meter each
            sql, before = statement.command.sql.decode(), count()
            self._unsent = [statement]
            run(self)
            if sql != "COMMIT" and not sql.startswith("BEGIN"):  # the counters start again with these
                work[sql] = max(work.get(sql, 0), count() - before)

    with monkeypatch.context() as patch:
        if driver.app.location.dialect == "sqlite":
            for name in ("query", "execute", "execute_many"):
                patch.setattr(SQLiteConnection, name, on_sqlite(getattr(SQLiteConnection, name)))
        else:
            oids = [oid for (oid,) in driver.sql("SELECT oid FROM pg_class WHERE relname ~ '^onward'")]
            counters = "pg_stat_get_xact_tuples_returned(o) + pg_stat_get_xact_blocks_fetched(o)"
            meter = f"SELECT sum({counters}) FROM unnest(ARRAY{oids}::oid[]) o"
            patch.setattr(postgres.PostgresConnection, "_send_unsent", on_postgres)
        yield work


def check_the_work(driver, url, statistics, monkeypatch):
    driver.app.task(name="limited", limit=Limit(1))(lambda: None)
    driver.store_tasks()
    if statistics == "of a small table":
        busy_moment(driver)
        servers.sql(url, "ANALYZE")
    elif statistics == "of an emptied table":
        fill(driver)
        for table in TABLES:
            driver.sql(f"DELETE FROM onward_{table}")
        servers.sql(url, "ANALYZE" if url.startswith("sqlite") else "VACUUM ANALYZE")
    elif statistics == "none":
        busy_moment(driver)
    fill(driver)
    if statistics == "fresh":
        servers.sql(url, "ANALYZE")
    driver.close()  # only a new connection to SQLite reads new statistics
    driver.sql("SELECT 1")  # which it does once, and not in a hot statement
    with metered(driver, monkeypatch) as work:
        busy_moment(driver)
    assert len(work) > 30
    most = MOST_WORK[driver.app.location.dialect]
    wasteful = [f"{amount}: {' '.join(sql.split())}" for sql, amount in work.items() if amount > most]
    assert not wasteful, "\n".join(wasteful)


@pytest.mark.parametrize("statistics", ["none", "of a small table", "of an emptied table", "fresh"])
def test_hot_statements_read_only_what_they_need(driver, url, statistics, monkeypatch):
    check_the_work(driver, url, statistics, monkeypatch)


@pytest.mark.parametrize("statistics", ["none", "fresh"])
def test_turns_read_neither_a_flood_nor_the_tenants_behind_it(driver, url, statistics, monkeypatch):
    limited = driver.app.task(name="limited", limit=Limit(2))(lambda: None)
    tenants = ["flood"] * EACH + [f"idle {n}" for n in range(EACH)]
    driver.app.enqueue_many(limited.using(tenant=name).bind() for name in tenants)
    running = []
    while driver.app.counts()["queued"]:
        running += driver.claim(1000)
    driver.app.enqueue_many(driver.work.using(tenant=name).bind() for name in tenants)
    if url.startswith("postgres"):  # parking has left dead index entries, which are not the point here
        servers.sql(url, "VACUUM onward_jobs")
    if statistics == "fresh":
        servers.sql(url, "ANALYZE")
    driver.close()
    driver.sql("SELECT 1")
    with metered(driver, monkeypatch) as work:
        driver.succeed(running.pop())
        assert len(driver.claim(4)) == 4
    most = MOST_WORK[driver.app.location.dialect]
    assert not [f"{amount}: {' '.join(sql.split())}" for sql, amount in work.items() if amount > most]


def test_so_do_statements_that_are_not_prepared(direct_postgres_url, monkeypatch):
    with contextlib.closing(StoreDriver(f"{direct_postgres_url}?prepare=off")) as driver:
        check_the_work(driver, direct_postgres_url, "of a small table", monkeypatch)


@only_postgres
def test_plans_made_for_empty_tables_do_not_last(driver, monkeypatch):
    driver.app.task(name="limited", limit=Limit(1))(lambda: None)
    busy_moment(driver)
    fill(driver)
    monkeypatch.setattr(prepared, "MAX_PLAN_AGE", 0)
    monkeypatch.setattr(prepared, "MAX_PLAN_AGE_IF_SLOW", 0)
    with metered(driver, monkeypatch) as work:
        busy_moment(driver)
    assert 0 < max(work.values()) <= MOST_WORK["postgres"]


def test_the_meter_notices_a_scan(driver, monkeypatch):
    fill(driver)
    with metered(driver, monkeypatch) as work:
        driver.sql("SELECT count(*) FROM onward_jobs WHERE args = 'none'")
    assert max(work.values()) > 10 * MOST_WORK[driver.app.location.dialect]


def test_a_claim_takes_no_more_than_its_room_when_statistics_are_stale(driver, url):
    driver.work.enqueue()
    servers.sql(url, "ANALYZE")
    driver.app.enqueue_many(driver.work.bind(n) for n in range(1000))
    assert [len(driver.claim(capacity)) for capacity in (1, 2, 1, 1, 1, 1, 1, 7)] == [1, 2, 1, 1, 1, 1, 1, 7]
    assert driver.app.counts()["running"] == 15
