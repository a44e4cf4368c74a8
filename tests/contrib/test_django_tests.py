"""Onward inside a Django project's own tests."""

import contextlib
import sys

import pytest

from onward import App
from tests.support.django_sites import DjangoSite
from tests.support.marks import only_sqlite

TASKS = """
    @app.task(retry=None)
    def count():
        return Order.objects.count()

    @app.task(retry=None)
    def book(ctx: Context):
        ctx.transaction("book", lambda _: Order.objects.create(name="b").name, on="default")
        return Order.objects.count()

    @app.task(retry=None)
    async def abook(ctx: Context):
        await Order.objects.acreate(name="c")
        await ctx.atransaction("book", lambda _: Order.objects.create(name="d").name, on="default")
        return await Order.objects.acount(), await asyncio.to_thread(Order.objects.count)

    @app.task
    def echo(value):
        return value
"""
HEAD = """
    import django.test
    from onward.testing import Sandbox
    from shop.tasks import *
"""
WITHOUT_A_DATABASE = """
    class Simple(django.test.SimpleTestCase):
        def test_refused(self):
            from concurrent.futures import ThreadPoolExecutor

            in_thread = lambda: ThreadPoolExecutor().submit(count.enqueue).result()
            for use in (count.enqueue, app.jobs, in_thread, app.worker().__enter__):
                self.assertRaisesRegex(AssertionError, "not allowed", use)

        async def test_refused_when_awaited(self):
            with self.assertRaisesRegex(AssertionError, "not allowed"):
                await count.aenqueue()

        def test_sandbox(self):
            with Sandbox(app):
                assert echo.enqueue(1).result() == 1
"""
WITH_A_DATABASE = """
    class Sandboxed(django.test.TestCase):
        def test_1_sync_and_async_jobs_see_the_tests_rows(self):
            with Sandbox(app):
                Order.objects.create(name="a")
                assert [task.enqueue().result() for task in (count, book, abook)] == [1, 2, (4, 4)]

        async def test_2_also_in_an_async_test(self):
            await Order.objects.acreate(name="a")
            async with Sandbox(app) as box:
                for task, expected in ((count, 1), (book, 2), (abook, (4, 4))):
                    job = await task.aenqueue()
                    await box.arun()
                    assert await job.aresult(0) == expected

        def test_3_and_their_rows_were_rolled_back(self):
            assert Order.objects.count() == 0

    class Direct(django.test.TransactionTestCase):
        def test_1_a_worker_uses_the_test_database(self):
            Order.objects.create(name="a")
            echo.using(key="k").enqueue(1)
            with app.worker(processes=1):
                assert count.enqueue().result(60) == 1

        def test_2_and_its_jobs_are_gone(self):
            assert app.jobs() == []
            echo.using(key="k").enqueue(2)

    class WithoutPostMigrate(django.test.TransactionTestCase):
        available_apps = ["onward.contrib.django", "shop"]
        test_1 = test_2 = Direct.test_2_and_its_jobs_are_gone
"""


def real_jobs(project):
    with contextlib.closing(App(project.url)) as app:
        return app.jobs()


@pytest.mark.no_pooler("Django drops a database")
def test_djangos_test_runner_never_touches_the_real_database(project):
    in_a_file = {"TEST": {"NAME": "test.db"}} if project.url.startswith("sqlite") else {}
    site = DjangoSite(project, TASKS, {"CONN_MAX_AGE": None, **in_a_file})
    project.write(HEAD + WITHOUT_A_DATABASE + WITH_A_DATABASE, "shop/tests", app=None, load=False)
    assert "Ran 3 tests" in site.manage("test", "--noinput", "shop.tests.Simple")
    assert "Ran 10 tests" in site.manage("test", "--noinput")
    assert real_jobs(project) == []


@only_sqlite
def test_a_database_in_memory_needs_a_sandbox_and_a_url_of_onwards_own_too(project):
    tests = """
    class Tests(django.test.TestCase):
        def test_url(self):
            self.assertRaisesRegex(ConfigurationError, "no test database.*Sandbox", count.enqueue)
            with self.settings(ONWARD={"URL": "sqlite:///scratch.db"}):
                assert count.enqueue().info().state == "queued"

        def test_memory(self):
            with self.settings(ONWARD={}):
                self.assertRaisesRegex(ConfigurationError, "in memory.*Sandbox", count.enqueue)
            with Sandbox(app):
                assert abook.enqueue().result() == (2, 2)
    """
    site = DjangoSite(project, TASKS, ONWARD={"URL": project.url})
    project.write(HEAD + tests, "shop/tests", app=None, load=False)
    assert "Ran 2 tests" in site.manage("test", "--noinput")
    assert real_jobs(project) == []


@pytest.mark.no_pooler("Django copies and drops databases")
def test_parallel_tests_get_whole_copies_of_the_database(project):
    tests = """
    from django.contrib.auth.models import Permission

    class First(django.test.TransactionTestCase):
        def test_it(self):
            Permission.objects.get(codename="add_order")
            count.enqueue()
            assert len(app.jobs()) == 1

    class Second(First): ...
    """
    # As on a SQLite without the WAL reset bug, where Onward turns the write-ahead log on.
    newer_sqlite = """
    import onward.store.db.sqlite.settings as _settings
    _settings.has_wal_reset_bug = lambda: False
    """
    in_a_file = {"TEST": {"NAME": "test.db"}} if project.url.startswith("sqlite") else {}
    site = DjangoSite(project, TASKS + newer_sqlite, in_a_file)
    with (project.folder / "settings.py").open("a") as settings:
        settings.write("INSTALLED_APPS[:0] = ['django.contrib.contenttypes', 'django.contrib.auth']\n")
        if in_a_file:  # as the manual asks
            settings.write("import multiprocessing; multiprocessing.set_start_method('fork', force=True)\n")
    project.write(HEAD + tests, "shop/tests", app=None, load=False)
    assert "Ran 2 tests" in site.manage("test", "--noinput", "--parallel", "2")
    assert list(project.folder.glob("*test*.db*")) == []


def test_pytest_django_refuses_a_test_without_the_mark(project):
    pytest.importorskip("pytest_django", reason="`make test-django-tasks` runs this")
    tests = """
    import pytest

    def test_unmarked():
        with pytest.raises(RuntimeError, match="django_db"):
            count.enqueue()

    @pytest.mark.django_db
    def test_marked():
        with Sandbox(app):
            assert abook.enqueue().result() == (2, 2)
    """
    DjangoSite(project, TASKS)
    project.write(HEAD + tests, "test_shop", app=None, load=False)
    process = project.start(sys.executable, "-m", "pytest", "--ds=settings", "test_shop.py")
    assert process.wait(120) == 0, process.output
    assert real_jobs(project) == []
