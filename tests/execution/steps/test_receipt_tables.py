"""A rerun finds its receipt whichever role it connects as, and no job creates a table where it must not."""

import psycopg
import pytest
import sqlalchemy

from onward import App, Context, Retry
from onward.cli import onward
from onward.execution.steps.external_transactions import ExternalRun
from onward.store.jobs import receipt_tables
from onward.testing import Sandbox
from tests.support.callers import engine_url
from tests.support.roles import Role, schemas_with
from tests.support.servers import sql


@pytest.fixture
def url(direct_postgres_url):
    sql(direct_postgres_url, "CREATE TABLE books (entry TEXT)")
    sql(direct_postgres_url, "GRANT ALL ON books TO PUBLIC")
    return direct_postgres_url


@pytest.fixture
def pay(app, monkeypatch):
    """Runs a job whose attempts connect to each URL in turn. All but the last stop just after committing."""
    real_result = ExternalRun.result

    def result(run, result_of):
        found = real_result(run, result_of)
        if urls:
            raise ConnectionError("cut off before the step was recorded")
        return found

    @app.task(name="pay", retry=Retry.fixed(0, retries=1))
    def task(ctx: Context):
        engine = sqlalchemy.create_engine(engine_url(urls.pop(0)), poolclass=sqlalchemy.NullPool)
        ctx.transaction(
            "book", lambda c: c.exec_driver_sql("INSERT INTO books VALUES ('a')") and 1, on=engine
        )

    def run(*given):
        urls[:] = given
        job = task.using(retry=Retry.fixed(0, retries=len(given) - 1)).enqueue()
        box.run()
        return job.info()

    urls = []
    monkeypatch.setattr(ExternalRun, "result", result)
    with Sandbox(app) as box:
        yield run


def entries(url):
    return len(sql(url, "SELECT * FROM books"))


def create_receipts(url):
    onward.main(["migrate", "--receipts", "--url", url], standalone_mode=False)


@pytest.mark.parametrize(
    "prepare", [lambda url: App(url).counts(), create_receipts], ids=["jobs", "receipts"]
)
def test_roles_with_schemas_of_their_own_and_no_right_to_create_share_one_table(url, pay, prepare):
    prepare(url)
    first, second = Role(url, own_schema=True), Role(url, own_schema=True)
    first.grant(), second.grant()
    assert pay(first.url, second.url).state == "succeeded"
    assert (entries(url), schemas_with(url, "^onward_receipts")) == (1, ["public"])
    assert bool(schemas_with(url, "^onward_jobs")) == (prepare is not create_receipts)


def test_a_role_that_cannot_read_anothers_receipts_does_not_repeat_the_work(url, pay):
    first, second = Role(url, own_schema=True), Role(url, own_schema=True)
    assert "onward migrate --receipts" in pay(first.url, second.url).error.message
    assert (entries(url), schemas_with(url, "^onward_receipts")) == (1, [first.name])


def test_a_receipt_in_a_roles_own_table_still_counts_once_a_shared_one_exists(url, pay, monkeypatch):
    role, real_find = Role(url, own_schema=True), receipt_tables.find

    def find(tx):
        if entries(url) and schemas_with(url, "^onward_receipts") == [role.name]:
            create_receipts(url), role.grant()
        return real_find(tx)

    monkeypatch.setattr(receipt_tables, "find", find)
    assert pay(role.url, role.url).state == "succeeded"
    assert (entries(url), schemas_with(url, "^onward_receipts")) == (1, ["public", role.name])


def test_without_the_right_to_create_the_error_names_the_command_and_the_job_is_retried(url, pay):
    role = Role(url)
    info = pay(role.url, role.url)
    assert ["onward migrate --receipts" in attempt.error.message for attempt in info.attempts] == [True] * 2
    create_receipts(url)
    assert "Grant it USAGE" in pay(role.url).error.message
    role.grant()
    assert (pay(role.url).state, entries(url)) == ("succeeded", 1)


@pytest.mark.parametrize("scope", ["ALL TABLES", "TABLES IN SCHEMA public"])
def test_no_job_adds_a_table_to_a_publication(url, pay, scope):
    (
        sql(url, "ALTER TABLE books REPLICA IDENTITY FULL"),
        sql(url, f"CREATE PUBLICATION everything FOR {scope}"),
    )
    assert "stop its subscribers" in pay(url).error.message
    with psycopg.connect(url) as connection:
        connection.execute('CREATE SCHEMA "o?d%d $1"')
    App(f"{url}?options=-csearch_path%3D%22o%3Fd%25d%5C%20$1%22").counts()
    assert (pay(url).state, schemas_with(url, "^onward_receipts")) == ("succeeded", ["o?d%d $1"])
