"""Onward as a Django app: its database, `atomic()`, `manage.py onward` and connections between jobs."""

import contextlib
import json
import subprocess
import sys

import pytest

from onward import App
from tests.support.django_sites import DjangoSite
from tests.support.marks import only_postgres, only_sqlite

SHIP = """
    @app.task
    def ship(name):
        return Order.objects.filter(name=name).count()
"""


def test_enqueueing_joins_atomic_and_manage_py_runs_the_jobs(project):
    site = DjangoSite(project, SHIP)
    site.run("""
        from asgiref.sync import async_to_sync

        def order(name, enqueue=ship.enqueue, keep=True):
            with transaction.atomic():
                Order.objects.create(name=name)
                enqueue(name)
                transaction.set_rollback(not keep)

        order("rolled back", keep=False)
        order("awaited", async_to_sync(ship.aenqueue), keep=False)
        order("workflow", lambda name: chain(ship.bind(name), ship.bind(name)).enqueue(), keep=False)
        with transaction.atomic():
            order("savepoint", keep=False)
            order("kept")
        transaction.set_autocommit(False)
        ship.enqueue("manual")
        transaction.rollback()
        transaction.set_autocommit(True)
        ship.enqueue("outside")
    """)
    site.manage("onward", "worker", "--burst", "--settings=settings")
    listed = json.loads(site.manage("onward", "jobs", "--json"))
    with contextlib.closing(App(project.url)) as app:
        found = [app.job(job["id"]).info() for job in listed]
    assert [(job.args, job.result) for job in found] == [(("outside",), 0), (("kept",), 1)]
    assert "no command 'jbos'" in site.manage("onward", "jbos", status=2)


@only_postgres
@pytest.mark.no_pooler("it tells connections apart by their server processes")
def test_a_connection_that_dies_between_jobs_harms_no_job(project):
    tasks = """
        from asgiref.sync import sync_to_async

        @app.task(retry=None)
        def count():
            Order.objects.count()
            return len(connection.queries), connection.connection.info.backend_pid

        @app.task(retry=None)
        async def acount():
            return await sync_to_async(count.fn)()

        @app.task(retry=None)
        def leave_open():
            transaction.atomic().__enter__()
            Order.objects.create(name="never committed")

        @app.task(retry=None)
        def in_atomic():
            return connection.in_atomic_block, Order.objects.count()
    """
    DjangoSite(project, tasks, {"CONN_MAX_AGE": None}, DEBUG=True).run("""
        from django.db import connections

        with app.worker(processes=1):
            for task in (count, acount):
                queries, first = task.enqueue().result(60)
                assert task.enqueue().result(60) == (queries, first) == (1, first)
                connection.cursor().execute("SELECT pg_terminate_backend(%s, 30000)", [first])
                assert task.enqueue().result(60)[1] != first
            leave_open.enqueue().result(60)
            assert in_atomic.enqueue().result(60) == (False, 0)
    """)


@only_postgres
@pytest.mark.no_pooler("it uses Django's server-side cursors")
def test_async_jobs_spare_each_others_cursors_and_listeners_get_live_connections(project):
    tasks = """
        @app.task(retry=None)
        async def read_all():
            return [await await_at("reading") or order.name async for order in Order.objects.aiterator(1)]

        @app.task
        async def nothing(): ...

        @app.on("succeeded", task="*.nothing")
        def hear(event):
            note("heard", [Order.objects.count(), connection.connection.info.backend_pid])
    """
    DjangoSite(project, tasks).run("""
        def wait_for(key, count):
            while len(notes(key)) < count:
                time.sleep(0.02)

        Order.objects.bulk_create(Order(name=name) for name in "abc")
        with app.worker(processes=1):
            reading = read_all.enqueue()
            wait_for("reading", 1)
            nothing.enqueue().result(60)
            _ledger.open("reading")
            assert reading.result(60) == ["a", "b", "c"]
            wait_for("heard", 1)
            connection.cursor().execute("SELECT pg_terminate_backend(%s, 30000)", [notes("heard")[0][1]])
            nothing.enqueue()
            wait_for("heard", 2)
    """)
    assert [count for count, _ in project.notes("heard")] == [3, 3]


@only_postgres
def test_an_async_jobs_slow_call_holds_up_no_other_job(project):
    tasks = """
        from asgiref.sync import sync_to_async

        @app.task(retry=None)
        async def slow():
            await sync_to_async(wait_at)("slow query")

        @app.task(retry=None)
        async def plain(): ...

        @app.task(retry=None)
        async def count():
            await Order.objects.acount()
            await asyncio.sleep(0.01)
            return await sync_to_async(threading.get_ident)()
    """
    DjangoSite(project, tasks, ONWARD={"ASYNC_THREADS": 3}).run("""
        with app.worker(processes=1):
            held = slow.enqueue()
            while not notes("slow query"):
                time.sleep(0.02)
            plain.enqueue().result(30)
            count.enqueue().result(30)
            _ledger.open("slow query")
            held.result(30)
            threads = {job.result(30) for job in app.enqueue_many(count.bind() for _ in range(20))}
            assert len(threads) <= 3
        assert len(held.info().attempts) == 1
    """)


def test_hooks_callbacks_and_flush_follow_the_projects_transactions(project):
    tasks = """
        from contextvars import ContextVar

        user = ContextVar("user")

        @app.on("enqueued")
        def hear(event):
            note("heard", [*event.args, os.getpid()])

        @app.task
        def greet(name):
            return user.get(None)

        @app.task(retry=None)
        def book(ctx: Context):
            def work(_):
                transaction.on_commit(lambda: {}["no such key"])
                transaction.on_commit(lambda: greet.enqueue("after the error"))
            ctx.transaction("book", work, on="default")
    """
    onward = {"PROPAGATE": ["shop.tasks.user"], "DEFAULTS": {"queue": "shop"}}
    DjangoSite(project, tasks, ONWARD=onward).run("""
        user.set("ada")
        with transaction.atomic():
            kept = greet.using(key="k").enqueue("kept")
            with transaction.atomic():
                greet.enqueue("rolled back")
                transaction.set_rollback(True)
            assert notes("heard") == []
        assert notes("heard") == [["kept", os.getpid()]]
        booked = book.enqueue()
        call_command("onward", "worker", "--burst", "--processes", "1")
        assert (kept.result(0), kept.info().queue, booked.result(0)) == ("ada", "shop", None)
        assert [info.args for info in app.jobs(task=greet.name)] == [("after the error",), ("kept",)]
        assert any("KeyError: 'no such key'" in line.message for line in booked.info().logs)

        app.schedules.put("nightly", greet.bind("x"), every(3600))
        call_command("flush", interactive=False)
        assert (app.jobs(), app.schedules.list()) == ([], [])
        assert not greet.using(key="k").enqueue("other arguments").duplicate
    """)


@only_sqlite
def test_a_path_that_manage_py_adds_reaches_the_runners_wherever_it_is(project):
    site = DjangoSite(project, "import vendored\n" + "@app.task\ndef work(): note('ran')")
    (folder := project.folder / "prefix" / "apps").mkdir(parents=True)
    (folder / "vendored.py").touch()
    manage = project.folder / "manage.py"
    start = f"import sys; sys.prefix = {str(folder.parent)!r}; sys.path.append({str(folder)!r})\n"
    manage.write_text(start + manage.read_text())
    site.run("work.enqueue(); call_command('onward', 'worker', '--burst', '--processes', '1')")
    assert len(project.notes("ran")) == 1


@only_sqlite
def test_jobs_can_live_in_a_database_of_their_own(project, tmp_path):
    url = f"sqlite:///{tmp_path / 'jobs.db'}"
    DjangoSite(project, SHIP, ONWARD={"URL": url, "KEEP": 5}).run("""
        with transaction.atomic():
            ship.enqueue("a")
        assert app.keep == 5
    """)
    with contextlib.closing(App(url)) as app:
        assert len(app.jobs()) == 1
    assert project.sql("SELECT name FROM sqlite_master WHERE name = 'onward_jobs'") == []


@only_sqlite
def test_a_mistyped_setting_names_the_right_one(project):
    assert "Did you mean 'DATABASE'" in DjangoSite(project, SHIP, ONWARD={"database": "x"}).manage(
        "check", status=1
    )


@pytest.mark.slow
def test_onward_itself_loads_no_framework():
    script = (
        "import sys, sqlite3, onward; app = onward.App('sqlite:///unused.db');"
        "app.task(name='t')(lambda: 0).using(connection=sqlite3.connect(':memory:'));"
        "print({'django', 'sqlalchemy', 'psycopg', 'asyncpg', 'asyncio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
