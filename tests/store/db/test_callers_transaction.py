"""A job that is enqueued with `connection=` exists exactly when the caller's rows do."""

import asyncio
import contextlib
import inspect
import select
import sqlite3
import sys
import threading
import time

import psycopg
import pytest
import sqlalchemy

from onward import App, ConfigurationError, JobFailed, KeyConflict, SchemaMismatch, chain, every, group
from tests.support import callers
from tests.support.marks import only_postgres, only_sqlite
from tests.support.servers import sql
from tests.support.waiting import wait_until

each_kind = pytest.mark.parametrize(
    ("url", "kind"),
    [(database, kind) for database, kinds in callers.KINDS.items() for kind in kinds],
    indirect=["url"],
)
AWKWARD = "100% ? $1 %s :name 'quoted' \\ \N{SNOWMAN}"


@pytest.fixture
def cleanup(url):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def app(url, cleanup):
    sql(url, "CREATE TABLE orders (name TEXT)")
    return cleanup.enter_context(contextlib.closing(App(url)))


@pytest.fixture
def ship(app):
    return app.task(name="ship")(lambda name, after=None: name)


def names(app):
    return sorted(job.args[0] for job in app.jobs(limit=None) if job.task == "ship")


def orders(url):
    return sorted(name for (name,) in sql(url, "SELECT name FROM orders"))


def plain_connection(url, **options):
    if url.startswith("sqlite"):
        return sqlite3.connect(callers.path_of(url), **options)
    return psycopg.connect(url, prepare_threshold=None, **options)


@each_kind
def test_jobs_commit_and_roll_back_with_the_callers_rows(url, kind, app, ship, cleanup):
    caller = kind(url, cleanup)
    joined = ship.using(connection=caller.connection)

    caller.begin()  # The database's first use, and the transaction's first statement.
    caller.enqueue(joined, "rolled back")
    caller.execute("INSERT INTO orders VALUES ('rolled back')")
    caller.rollback()

    caller.begin()
    caller.execute("INSERT INTO orders VALUES ('kept')")
    with caller.rolled_back_savepoint():
        caller.execute("INSERT INTO orders VALUES ('savepoint')")
        caller.enqueue(joined.using(key="k"), "savepoint")
    first = caller.enqueue(joined.using(key="k"), "kept")
    again = caller.enqueue(joined.using(key="k"), "kept")
    with pytest.raises(KeyConflict):
        caller.enqueue_many(app, [ship.bind("half"), ship.using(key="k").bind("other")])
    caller.execute("INSERT INTO orders VALUES ('still usable')")
    caller.commit()

    assert (first.duplicate, again.duplicate, again.id) == (False, True, first.id)
    assert orders(url) == ["kept", "still usable"]
    assert names(app) == ["kept"]

    for finish, expected in (
        (caller.rollback, []),
        (caller.commit, [AWKWARD, *"abcdef", "new", "x", "y", "z"]),
    ):
        caller.begin()
        caller.enqueue(joined.using(labels=[AWKWARD], unique=AWKWARD, delay=60), AWKWARD)
        caller.enqueue_many(app, [ship.bind(name) for name in "abcdef"])
        caller.enqueue(joined.using(replace="r", delay=60), "old")
        caller.enqueue(joined.using(replace="r", delay=60), "new")
        flow = ship.bind("z", group(ship.bind("x").undo(ship.bind("undo")), ship.bind("y")).output)
        caller.enqueue(flow, key="flow", lock="turn", connection=caller.connection)
        assert names(app) == ["kept"]
        finish()
        assert names(app) == sorted(["kept", *expected])


@each_kind
def test_a_connection_to_another_database_is_refused(url, kind, app, ship, cleanup, request, tmp_path):
    if url.startswith("sqlite"):
        other = f"sqlite:///{tmp_path / 'onward.db'}"
    else:
        server = request.getfixturevalue("postgres_server")
        other = server.create_database()
        cleanup.callback(server.drop_database, other)
    with contextlib.closing(App(other)) as stranger:
        stranger.counts()  # It has Onward's tables, so an insert would succeed.
    caller = kind(other, cleanup)
    caller.begin()
    with pytest.raises(ConfigurationError, match="another database"):
        caller.enqueue(ship.using(connection=caller.connection), "lost")
    caller.execute("SELECT 1")
    caller.commit()
    assert sql(other, "SELECT id FROM onward_jobs") == names(app) == []


@only_postgres
def test_a_database_of_the_same_name_on_another_server_is_refused(url, ship, own_postgres):
    name = url.rpartition("/")[2]
    own_postgres.admin(f"CREATE DATABASE {name}")
    with plain_connection(own_postgres.url_of(name)) as connection:
        with pytest.raises(ConfigurationError, match="on another server") as refusal:
            ship.using(connection=connection).enqueue("lost")
        assert own_postgres.password not in str(refusal.value)


def test_a_restarted_server_is_still_the_same_database(own_postgres):
    with contextlib.closing(App(own_postgres.url)) as app:
        ship = app.task(name="ship")(lambda name: name)
        for name in "ab":
            with plain_connection(own_postgres.url) as connection:
                ship.using(connection=connection).enqueue(name)
            own_postgres.stop()
            own_postgres.start()
        assert names(app) == ["a", "b"]


@only_postgres
def test_a_pooler_another_host_name_and_another_search_path_lead_to_the_same_jobs(url, app, ship, pgbouncer):
    sql(url, "CREATE SCHEMA tenant")
    for name, address in (("pooled", pgbouncer.url), ("renamed", url.replace("127.0.0.1", "localhost"))):
        with plain_connection(address) as connection:
            connection.execute("SET LOCAL search_path = tenant")
            ship.using(connection=connection).enqueue(name)
            assert connection.execute("SHOW search_path").fetchone() == ("tenant",)
    assert names(app) == ["pooled", "renamed"]


@only_sqlite
def test_a_link_leads_to_the_same_file_and_memory_does_not(url, app, ship, tmp_path):
    (tmp_path / "link.db").symlink_to(callers.path_of(url))
    with contextlib.closing(sqlite3.connect(tmp_path / "link.db")) as connection, connection:
        ship.using(connection=connection).enqueue("linked")
    with contextlib.closing(sqlite3.connect(":memory:")) as memory, pytest.raises(ValueError, match="memory"):
        ship.using(connection=memory).enqueue("lost")
    assert names(app) == ["linked"]


@only_postgres
def test_first_use_inside_an_old_snapshot_holds_up_nobody(url, app, ship):
    with plain_connection(url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT * FROM orders")
        ship.using(connection=connection, key="k").enqueue("inside")
        ship.enqueue("beside").cancel()
    assert names(app) == ["beside", "inside"]


@only_sqlite
def test_a_deferred_transaction_waits_for_a_busy_writer(url, app, ship, cleanup):
    app.counts()
    writer = cleanup.enter_context(contextlib.closing(plain_connection(url, check_same_thread=False)))
    writer.execute("INSERT INTO orders VALUES ('busy')")
    caller = callers.SQLiteExplicit(url, cleanup)
    caller.begin()
    threading.Timer(0.3, writer.commit).start()
    caller.enqueue(ship.using(connection=caller.connection), "waited")
    caller.commit()
    assert names(app) == ["waited"]


def test_with_no_transaction_open_an_autocommit_connection_stores_all_or_nothing(url, app, ship):
    mode = {"isolation_level": None} if url.startswith("sqlite") else {"autocommit": True}
    with contextlib.closing(plain_connection(url, **mode)) as connection:
        ship.using(connection=connection, key="k").enqueue("at once")
        with pytest.raises(KeyConflict):
            app.enqueue_many([ship.bind("half"), ship.using(key="k").bind("other")], connection=connection)
        ship.using(connection=connection).enqueue("plain")
        assert names(app) == ["at once", "plain"]


def test_migrate_false_holds_for_the_callers_connection(url):
    ship = App(url, migrate=False).task(name="ship")(lambda: None)
    with contextlib.closing(plain_connection(url)) as connection, pytest.raises(SchemaMismatch):
        ship.using(connection=connection).enqueue()


def test_one_members_connection_serves_the_whole_workflow(url, app, ship):
    with contextlib.closing(plain_connection(url)) as one, contextlib.closing(plain_connection(url)) as two:
        chain(ship.using(connection=one).bind("a"), ship.bind("b")).enqueue()
        ship.enqueue("d", ship.using(connection=one).bind("c").output)
        app.enqueue_many([ship.bind("e"), ship.using(connection=one).bind("f")])
        app.enqueue_json("ship", ["g"], connection=one)
        with pytest.raises(ValueError, match="different connections"):
            ship.using(connection=one).bind("h").enqueue(connection=two)
        one.rollback()
    assert names(app) == []


@only_postgres
def test_misuse_is_refused_with_the_fix(url, app, ship, cleanup):
    with pytest.raises(TypeError, match=r"holds your transaction.*not Engine"):
        ship.using(connection=sqlalchemy.create_engine("sqlite://"))
    with pytest.raises(TypeError, match="aenqueue"):
        ship.using(connection=callers.Asyncpg(url, cleanup).connection).enqueue("a")
    joined = ship.using(connection=cleanup.enter_context(contextlib.closing(sqlite3.connect(":memory:"))))
    with pytest.raises(ConfigurationError, match="another database"):
        joined.enqueue("a")
    for attach in (ship.bind("a").undo, ship.bind("a").on_failure):
        with pytest.raises(ValueError, match="connection="):
            attach(joined.bind("b"))
    for store in (app.schedule, app.schedules.put):
        with pytest.raises(ValueError, match="connection="):
            store("nightly", chain(joined.bind("a"), ship.bind("b")), every(60))
    assert names(app) == []


@only_sqlite
def test_spawn_refuses_a_connection(project):
    jobs = project.write("""
        import sqlite3

        @app.task(retry=None)
        def parent(ctx: Context):
            ctx.spawn("child", parent.using(connection=sqlite3.connect(":memory:")).bind())
    """)
    job = jobs.parent.enqueue()
    project.drain()
    with pytest.raises(JobFailed, match="spawn cannot use connection="):
        job.result(0)


@only_postgres
def test_a_failing_statement_does_not_quote_the_arguments(url, app, ship, cleanup):
    caller = callers.AlchemySession(url, cleanup)
    caller.execute("SET TRANSACTION READ ONLY")
    with pytest.raises(sqlalchemy.exc.DBAPIError, match="read-only") as failure:
        caller.enqueue(ship.using(connection=caller.connection), "4111-1111")
    assert "4111-1111" not in str(failure.value)


@only_postgres
@pytest.mark.parametrize("kind", [callers.AsyncPsycopg, callers.Asyncpg])
def test_a_cancelled_enqueue_leaves_nothing_and_the_loop_runs_meanwhile(url, kind, app, ship, cleanup):
    caller = kind(url, cleanup)
    rival = cleanup.enter_context(plain_connection(url))
    ship.using(connection=rival, key="k").enqueue("rival")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"

    async def give_up():
        calls = [ship.bind("half"), ship.using(key="k").bind("rival")]
        enqueue = asyncio.create_task(app.aenqueue_many(calls, connection=caller.connection))
        await asyncio.to_thread(wait_until, lambda: sql(url, waiting))
        enqueue.cancel()
        with pytest.raises(asyncio.CancelledError):
            await enqueue

    caller.begin()
    caller.wait(give_up())
    rival.rollback()
    caller.enqueue(ship.using(connection=caller.connection), "afterwards")
    caller.commit()
    assert names(app) == ["afterwards"]


def test_many_async_callers_who_want_one_key_do_not_starve_its_holder(url, app, ship):
    from sqlalchemy.ext.asyncio import create_async_engine

    async def place(engine, number):
        async with engine.begin() as connection:
            await ship.using(connection=connection, key="k").aenqueue("shared")
            await ship.using(connection=connection).aenqueue("own")

    async def crowd():
        address = callers.engine_url(url, ("aiosqlite", "asyncpg"))
        engine = create_async_engine(address, pool_size=12, connect_args={"timeout": 60})
        await asyncio.gather(*(place(engine, number) for number in range(12)))
        await engine.dispose()

    asyncio.run(crowd())
    assert names(app) == ["own"] * 12 + ["shared"]


def test_an_async_enqueue_that_waits_for_a_lock_leaves_the_loop_free(url, app, ship):
    app.counts()

    async def wait_for_rival(rival):
        enqueue = asyncio.create_task(ship.using(key="k").aenqueue("a"))
        for _ in range(20):
            await asyncio.sleep(0.005)
        assert not enqueue.done()
        rival.commit()
        return await enqueue

    with contextlib.closing(plain_connection(url)) as rival:
        ship.using(connection=rival, key="k").enqueue("a")
        assert asyncio.run(wait_for_rival(rival)).duplicate


def test_workers_are_hinted_by_the_callers_commit(direct_postgres_url, sqlite_url):
    for url in (direct_postgres_url, sqlite_url):
        with contextlib.closing(App(url)) as app, contextlib.closing(plain_connection(url)) as connection:
            app.counts()
            listener = app.database.listen("test")
            app.task(name="ship")(lambda: None).using(connection=connection).enqueue()
            connection.commit()
            assert select.select([listener], [], [], 30)[0]
            assert wait_until(lambda listener=listener: listener.drain() is not None)
            listener.close()


def test_a_running_worker_sees_a_job_only_with_its_row_even_if_the_caller_dies_at_once(project):
    project.sql("CREATE TABLE orders (name TEXT)")
    jobs = project.write("""
        import sqlite3, psycopg

        def connect():
            url = os.environ["ONWARD_URL"]
            return sqlite3.connect(url[10:], timeout=30) if url.startswith("sqlite") else psycopg.connect(url)

        @app.task
        def ship(name):
            connection = connect()
            note("saw", [name, connection.execute("SELECT name FROM orders").fetchall()])
            connection.close()

        if __name__ == "__main__":
            connection = connect()
            for name, finish in (("gone", connection.rollback), ("kept", connection.commit)):
                connection.execute(f"INSERT INTO orders VALUES ('{name}')")
                ship.using(connection=connection).enqueue(name)
                wait_at(name)
                finish()
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.worker()
    jobs.ship.enqueue("warm").result(60)
    project.start(sys.executable, "jobs.py")
    for name in ("gone", "kept"):
        project.wait_for(name)
        time.sleep(0.6)  # Longer than a worker's slowest poll: nothing must happen.
        assert len(project.notes("saw")) == 1
        project.open(name)
    project.wait_for("saw", 2)
    assert project.notes("saw") == [["warm", []], ["kept", [["kept"]]]]
    assert len(jobs.app.jobs()) == 2


@only_sqlite
def test_a_scoped_session_is_the_callers_own(url, app, ship):
    from sqlalchemy import orm
    from sqlalchemy.ext import asyncio as aio

    async def place(session, name, finish):
        await ship.using(connection=session).aenqueue(name)
        if inspect.isawaitable(ended := finish()):
            await ended

    async def place_all():
        engine = aio.create_async_engine(callers.engine_url(url, ("aiosqlite",)))
        by_task = aio.async_scoped_session(aio.async_sessionmaker(engine), asyncio.current_task)
        for name, session in (("thread", by_thread), ("task", by_task)):
            await place(session, "rolled back", session.rollback)
            await place(session, name, session.commit)
        await engine.dispose()

    by_thread = orm.scoped_session(
        orm.sessionmaker(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool))
    )
    asyncio.run(place_all())
    ship.using(connection=by_thread).enqueue("blocking")
    by_thread.commit()
    assert names(app) == ["blocking", "task", "thread"]


def test_a_session_that_binds_its_tables_is_joined_or_told_what_to_pass(app, ship, url, cleanup):
    from sqlalchemy.ext.asyncio import AsyncSession
    from sqlalchemy.orm import Session

    orders, other = (sqlalchemy.Table(name, sqlalchemy.MetaData()) for name in ("orders", "other"))
    engine = callers.AlchemyConnection(url, cleanup).connection.engine
    awaiting = callers.AsyncAlchemyConnection(url, cleanup)
    app.counts()
    for ending in ("rollback", "commit"):
        with Session(binds={orders: engine, other: engine}) as session:
            ship.using(connection=session).enqueue(ending)
            getattr(session, ending)()
        session = AsyncSession(binds={orders: awaiting.connection.engine})
        awaiting.enqueue(ship.using(connection=session), f"async {ending}")
        awaiting.wait(getattr(session, ending)())
    assert names(app) == ["async commit", "commit"]
    several = Session(binds={orders: engine, other: sqlalchemy.create_engine("sqlite://")})
    with pytest.raises(ConfigurationError, match=r"2 engines.*bind_arguments"):
        ship.using(connection=several).enqueue("unclear")


@only_postgres
@pytest.mark.parametrize("options", [{"yield_per": 100}, {"stream_results": True}])
def test_a_connection_that_streams_its_results_is_joined(app, ship, url, cleanup, options):
    connection = callers.AlchemyConnection(url, cleanup).connection.execution_options(**options)
    ship.using(connection=connection).enqueue("plain")
    ship.using(connection=connection, key="k", labels=["a"]).enqueue("keyed")
    assert names(app) == []
    connection.commit()
    assert names(app) == ["keyed", "plain"]


@only_postgres
@pytest.mark.parametrize("kind", [callers.Psycopg, callers.AsyncPsycopg])
def test_a_pipeline_is_joined_if_it_has_a_transaction(app, ship, url, cleanup, kind):
    caller = kind(url, cleanup)

    @contextlib.contextmanager
    def pipeline():
        block = caller.connection.pipeline()
        caller.wait(block.__aenter__() if caller.is_async else block.__enter__())
        yield
        caller.wait((block.__aexit__ if caller.is_async else block.__exit__)(None, None, None))

    for ending in ("rollback", "commit"):
        with pipeline():
            caller.execute(f"INSERT INTO orders VALUES ('{ending}')")
            caller.enqueue(ship.using(connection=caller.connection), ending)
            caller.enqueue(ship.using(connection=caller.connection, key="k"), f"keyed {ending}")
            getattr(caller, ending)()
    assert (names(app), sql(url, "SELECT name FROM orders")) == (["commit", "keyed commit"], [("commit",)])
    caller.wait(caller.connection.set_autocommit(True))
    with pipeline(), pytest.raises(ConfigurationError, match=r"connection\.transaction"):
        caller.enqueue(ship.using(connection=caller.connection), "refused")


@only_sqlite
@pytest.mark.skipif(sys.version_info < (3, 12), reason="sqlite3 has autocommit= from Python 3.12")
@pytest.mark.parametrize("autocommit", [True, False])
def test_aiosqlite_with_autocommit_set_loses_nothing(app, ship, url, autocommit):
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    async def order():
        arguments = {"autocommit": autocommit, "check_same_thread": True}
        engine = create_async_engine(callers.engine_url(url, ("aiosqlite", "")), connect_args=arguments)
        async with AsyncSession(engine) as session:
            await ship.using(connection=session).aenqueue("a")
            await session.execute(sqlalchemy.text("INSERT INTO orders VALUES ('a')"))
            await session.commit()
        await engine.dispose()

    asyncio.run(order())
    assert (names(app), sql(url, "SELECT name FROM orders")) == (["a"], [("a",)])
