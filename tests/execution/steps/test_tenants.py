"""A step's function may take a tenant's role or schema, and may run under SERIALIZABLE."""

import pytest
import sqlalchemy

from onward import Context, KeyConflict
from onward.testing import Sandbox
from tests.support.callers import engine_url
from tests.support.roles import Role
from tests.support.servers import sql

# The trigger runs at the commit, and finds its table only with the tenant's settings.
TENANT = """
CREATE SCHEMA tenant;
CREATE TABLE tenant.books (
    entry text, path text DEFAULT current_setting('search_path'), who text DEFAULT user
);
CREATE FUNCTION tenant.audit() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO tenant.books VALUES ('audit'); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER audit AFTER INSERT ON tenant.books INITIALLY DEFERRED
    FOR EACH ROW WHEN (new.entry = 'paid') EXECUTE FUNCTION tenant.audit();
GRANT USAGE ON SCHEMA tenant TO PUBLIC;
GRANT INSERT ON tenant.books TO PUBLIC
"""


@pytest.mark.parametrize("on_engine", [False, True], ids=["own", "on"])
def test_a_tenants_settings_apply_to_its_statements_alone(app, postgres_url, on_engine):
    sql(postgres_url, TENANT)
    role = Role(postgres_url).name
    engine = sqlalchemy.create_engine(
        engine_url(postgres_url), poolclass=sqlalchemy.NullPool, connect_args={"prepare_threshold": None}
    )
    mail = app.task(name="mail")(lambda about: None)

    @app.task(name="pay", retry=None)
    def pay(ctx: Context, setting):
        def book(connection):
            execute = connection.exec_driver_sql if on_engine else connection.execute
            execute(f"SET LOCAL {setting}")
            mail.using(key=setting).enqueue("first")
            with pytest.raises(KeyConflict):
                mail.using(key=setting).enqueue("second")
            if not on_engine:
                assert app.job(ctx.job_id).info().state == "running"
            execute("INSERT INTO tenant.books VALUES ('paid')")

        ctx.transaction("book", book, on=engine if on_engine else None)

    with Sandbox(app, postgres_url) as box:
        for setting in ("search_path = tenant", f"ROLE {role}", f"SESSION AUTHORIZATION {role}"):
            job = pay.enqueue(setting)
            box.run()
            assert job.info().error is None
            rows = sql(postgres_url, "DELETE FROM tenant.books RETURNING path = 'tenant', who")
            assert rows == [(True, "onward") if "tenant" in setting else (False, role)] * 2
        assert len(app.jobs(task="mail", state="succeeded")) == 3


def test_under_serializable_onwards_own_statements_cause_no_conflict(direct_postgres_url, project_at):
    url = direct_postgres_url
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = serializable")
    sql(url, "CREATE TABLE books (entry int)")
    project = project_at(url)
    jobs = project.write("""
        @app.task(retry=None)
        def pay(ctx: Context, number):
            def book(connection):
                note("booked")
                connection.execute("INSERT INTO books VALUES (%s)", [number])
                time.sleep(0.02)

            ctx.transaction("book", book)
    """)
    jobs.app.enqueue_many(jobs.pay.bind(number) for number in range(300))
    project.drain("--processes", 1, "--threads", 8)
    assert (jobs.app.counts()["succeeded"], len(project.notes("booked"))) == (300, 300)
