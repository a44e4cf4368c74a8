"""A worker stays within its budget of connections. When it gets too few, its jobs wait and lose nothing."""

import pytest

from tests.support.callers import engine_url
from tests.support.roles import Role
from tests.support.servers import sql
from tests.support.waiting import wait_until
from tests.support.watching import outcomes

pytestmark = pytest.mark.empty_database

JOBS = """
    import sqlalchemy
    engine = sqlalchemy.create_engine({engine!r})

    @app.task
    def child(): pass

    def work(connection):
        connection.execute("SET search_path = nowhere")  # must not reach the spawn, on the same connection
        time.sleep(0.01)

    @app.task(retry=None)
    def parent(ctx: Context):
        ctx.transaction("work", work)
        ctx.spawn("child", child.bind())

    @app.task(retry=None)
    async def async_parent(ctx: Context):
        await ctx.atransaction("work", work)
        await ctx.aspawn("child", child.bind())

    @app.task(retry=None)
    def late(ctx: Context, use):
        wait_at("ready")
        if use == "spawn":
            ctx.spawn("child", child.bind())
        elif use == "enqueue":
            child.enqueue()
        else:
            ctx.transaction("book", lambda connection: None, on=engine if use == "on" else None)

    @app.task(retry=None)
    def hog(ctx: Context):
        ctx.transaction("hog", lambda connection: wait_at("hogging"))

    @app.task(retry=None, timeout=0.5)
    async def impatient(ctx: Context):
        await ctx.atransaction("never", lambda connection: None)
"""


def set_up(project_at, url):
    project = project_at(url)
    jobs = project.write(JOBS.format(engine=engine_url(url)))
    jobs.app.counts()
    role = Role(url)
    role.grant()
    return project, jobs, role


def connections(app, role):
    query = "SELECT count(*) FROM pg_stat_activity WHERE usename = ?::text"
    return app.database.read(lambda tx: tx.value(query, role.name))


def test_many_runners_share_four_connections_and_give_them_back(project_at, direct_postgres_url):
    project, jobs, role = set_up(project_at, direct_postgres_url)
    made = jobs.app.enqueue_many(task.bind() for _ in range(30) for task in (jobs.parent, jobs.async_parent))
    worker, samples = project.worker("--url", role.url, "--processes", 4, "--connections", 4), []

    def is_done():
        samples.append(connections(jobs.app, role))
        return jobs.app.counts()["succeeded"] == 2 * len(made)

    wait_until(is_done, 90)
    # The server still lists a connection for a moment after it is closed, so a sample can be too high.
    assert 4 in samples and sum(count > 4 for count in samples) <= len(samples) // 10

    hog = jobs.hog.enqueue()
    project.wait_for("hogging")
    impatient, waiting = jobs.impatient.enqueue(), jobs.async_parent.enqueue()
    worker.wait_for_output("waiting for a database connection: this worker's budget is 4")
    wait_until(lambda: impatient.info().state == "failed")
    project.open("hogging")
    hog.result(30), waiting.result(30)
    assert (outcomes(impatient), outcomes(waiting)) == (["timed_out"], ["succeeded"])
    wait_until(lambda: connections(jobs.app, role) == 2, what="idle connections to be closed")


def test_jobs_wait_while_the_server_refuses_their_runners(project_at, direct_postgres_url):
    url = direct_postgres_url
    project, jobs, role = set_up(project_at, url)
    made = jobs.app.enqueue_many(jobs.late.bind(use) for use in ("spawn", "enqueue", "transaction", "on"))
    worker = project.worker("--url", role.url, "--processes", 1, "--threads", 4)
    project.wait_for("ready", 4)
    sql(url, f"ALTER ROLE {role.name} PASSWORD 'rotated'")
    project.open("ready")
    worker.wait_for_output("password authentication failed")
    wait_until(lambda: "its jobs get no connection" in worker.output)
    health = project.cli("health")
    assert health.returncode == 1 and "password authentication failed" in health.stderr

    sql(url, f"ALTER ROLE {role.name} PASSWORD 'hunter2' CONNECTION LIMIT 2")
    wait_until(lambda: "too many connections" in (jobs.app.workers()[0].problem or ""))
    sql(url, f"ALTER ROLE {role.name} CONNECTION LIMIT 3")
    assert [job.result(60) for job in made] == [None] * 4
    assert [outcomes(job) for job in made] == [["succeeded"]] * 4
    assert "hunter2" not in worker.output


def test_a_job_can_connect_to_finish_after_a_newer_release_has_migrated(project_at, direct_postgres_url):
    project, jobs, _ = set_up(project_at, direct_postgres_url)
    jobs.late.enqueue("transaction")
    worker = project.worker()
    project.wait_for("ready")
    project.sql("INSERT INTO onward_schema (version, applied_at) VALUES (999, 0)")
    project.open("ready")
    assert worker.wait() == 1
    assert project.sql("SELECT state, attempt FROM onward_jobs") == [("succeeded", 1)]
