"""Servers that are set up in unusual ways, and connections that are lost."""

import contextlib
import secrets
import time

import psycopg
import pytest

from onward import App, ConfigurationError, DatabaseUnavailable, OnwardError, StepMisuse
from onward.model.records import Record
from onward.store.db.connection import Disconnected
from onward.store.db.postgres import connection as postgres
from onward.store.db.postgres import settings
from tests.support import servers
from tests.support.driving import StoreDriver
from tests.support.marks import only_postgres

TEXT = "Zoë 東京 🎉"


@pytest.fixture
def database_with(postgres_server):
    with contextlib.ExitStack() as cleanup:

        def create(clause):
            name = f"odd_{secrets.token_hex(4)}"
            postgres_server.admin(f"CREATE DATABASE {name} TEMPLATE template0 {clause}")
            cleanup.callback(postgres_server.drop_database, postgres_server.url_of(name))
            return postgres_server.url_of(name)

        yield create


def set_default(url, setting):
    servers.sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


def live_a_life(url):
    with contextlib.closing(StoreDriver(url)) as driver:
        job = driver.work.using(queue=TEXT, labels=[TEXT]).enqueue(TEXT)
        (claim,) = driver.claim()
        driver.record(claim, Record("step", TEXT, value="1"))
        driver.end(claim, message=TEXT, delay=5)
        job.cancel(TEXT)
        (info,) = driver.app.jobs(label=TEXT, queue=TEXT)
        assert {info.args[0], info.steps[0].name, info.attempts[0].error.message, info.cancel_reason} == {
            TEXT
        }
        job.retry()
        driver.succeed(*driver.claim(), result="7")
        assert job.result(0) == 7


def test_an_encoding_that_would_refuse_some_names_is_refused_at_once(database_with):
    with pytest.raises(ConfigurationError, match=r"encoding, LATIN1.*UTF8"):
        App(database_with("ENCODING 'LATIN1'")).counts()


def test_a_database_without_an_encoding_works(database_with):
    live_a_life(database_with("ENCODING 'SQL_ASCII'"))


def test_a_pooler_in_transaction_mode_works(pgbouncer):
    live_a_life(pgbouncer.url)


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_stricter_default_isolation_binds_only_the_tasks_own_transactions(direct_postgres_url, level):
    set_default(direct_postgres_url, f"default_transaction_isolation = '{level}'")
    live_a_life(direct_postgres_url)
    for option in ("", "?prepare=off"):
        database = App(direct_postgres_url + option).database
        assert database.write(lambda tx: tx.value("SHOW transaction_isolation")) == "read committed"
    with database.user_transaction() as (tx, _):
        assert tx.value("SHOW transaction_isolation") == level


def test_each_schema_has_its_own_jobs(direct_postgres_url):
    url = direct_postgres_url
    for schema in ("one", "two"):
        servers.sql(url, f"CREATE SCHEMA {schema}")
    live_a_life(f"{url}?options=-c search_path=one")
    set_default(url, "search_path = two, public")
    live_a_life(url)
    homes = servers.sql(
        url, "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ~ '^onward' ORDER BY 1"
    )
    assert homes == [("one",), ("two",)]


def test_a_schema_that_does_not_exist_is_explained(direct_postgres_url):
    with pytest.raises(ConfigurationError, match="Create the first schema that the search_path names"):
        App(f"{direct_postgres_url}?options=-csearch_path%3Dnowhere").counts()


def test_a_role_needs_no_right_to_create_once_the_tables_exist(direct_postgres_url):
    url, role = direct_postgres_url, f"role_{secrets.token_hex(4)}"
    servers.sql(url, f"CREATE ROLE {role} LOGIN PASSWORD 'hunter2'")
    servers.sql(url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    humble = f"postgresql://{role}:hunter2@{url.rpartition('@')[2]}"
    with pytest.raises(ConfigurationError, match=r"permission denied.*onward migrate"):
        App(humble).counts()
    App(url).counts()
    servers.sql(url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    servers.sql(url, "REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC")  # a failed hint fails no enqueue
    live_a_life(humble)


@only_postgres
@pytest.mark.no_pooler("it tells connections apart by their server processes")
def test_a_connection_that_the_server_dropped_is_replaced_unnoticed(driver, url):
    job = driver.work.enqueue()
    ours = "application_name = 'onward' AND datname = current_database()"
    for use in (driver.work.enqueue, job.info, job.cancel):
        servers.sql(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")
        while servers.sql(url, f"SELECT 1 FROM pg_stat_activity WHERE {ours}"):
            time.sleep(0.005)
        use()
    assert [info.state for info in driver.app.jobs()] == ["queued", "cancelled"]


@pytest.mark.parametrize(("method", "options"), [("execute", {}), ("commit", {"key": "order"})])
def test_an_enqueue_whose_reply_was_lost_stores_one_job(postgres_url, monkeypatch, method, options):
    app, real = App(postgres_url), getattr(postgres.PostgresConnection, method)
    app.counts()

    def lose_the_reply(*args):
        monkeypatch.undo()
        real(*args)
        raise Disconnected("the reply was lost")

    monkeypatch.setattr(postgres.PostgresConnection, method, lose_the_reply)
    job = app.task(name="work")(lambda: None).using(**options).enqueue()
    assert [info.id for info in app.jobs()] == [job.id] and not job.duplicate


@only_postgres
def test_a_spoilt_transaction_is_not_taken_for_committed(driver):
    def swallow(tx):
        with contextlib.suppress(OnwardError):
            tx.execute("SELECT 1 / 0")

    with pytest.raises(OnwardError, match="rolled back"):
        driver.database.write(swallow)


def test_only_a_client_that_adds_jobs_may_pause_in_a_transaction(direct_postgres_url, monkeypatch):
    monkeypatch.setattr(settings, "IDLE_TIMEOUT_MS", 50)
    with monkeypatch.context() as patch:
        patch.setattr(settings, "IDLE_TIMEOUT_MS", 10_000)
        App(direct_postgres_url).counts()
    database = App(direct_postgres_url).database

    def dawdle(tx):
        tx.value("SELECT 0")  # the transaction begins with its first statement
        time.sleep(0.3)
        return tx.value("SELECT 1")

    assert database.add(dawdle) == 1
    with pytest.raises(DatabaseUnavailable):
        database.write(dawdle)


@only_postgres
def test_psycopgs_own_rollback_is_not_taken_for_a_commit(driver):
    with pytest.raises(StepMisuse, match="roll back"), driver.database.user_transaction():
        driver.work.enqueue()
        raise psycopg.Rollback
    assert driver.app.jobs() == []
