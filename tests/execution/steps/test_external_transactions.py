"""`ctx.transaction(on=...)` takes effect exactly once in the user's database, and leaves no receipt."""

import os
import signal
import textwrap

import pytest

from onward import JobFailed
from tests.support.callers import engine_url
from tests.support.django_sites import django_database
from tests.support.marks import only_postgres, only_sqlite
from tests.support.servers import sql
from tests.support.waiting import wait_until

ENGINE = """
import sqlalchemy
on = sqlalchemy.create_engine({engine!r})
execute = lambda connection, statement: connection.exec_driver_sql(statement)
"""
ALIAS = """
import django, django.conf
if "pytest" not in sys.modules:  # The settings are for the workers alone.
    django.conf.settings.configure(DATABASES={{"default": {{}}, "books": {database!r}}})
    django.setup()
on = "books"
execute = lambda connection, statement: connection.cursor().execute(statement)
"""
COMMON = """
from onward.execution.steps import external_transactions

def book(connection, entry="paid"):
    note("booked")
    execute(connection, f"INSERT INTO books VALUES ('{entry}')")
    return Decimal("1.50")

def crash_once(name):
    if first_time(name):
        os.kill(os.getpid(), signal.SIGKILL)

def around(method, before=lambda: None, after=lambda: None):
    "Puts a fault between two of the step's commits, where no task's code runs."
    real = getattr(external_transactions.ExternalRun, method)
    def patched(*args):
        before()
        value = real(*args)
        after()
        return value
    if "pytest" not in sys.modules:  # It would outlast this test.
        setattr(external_transactions.ExternalRun, method, patched)
"""
each_target = pytest.mark.parametrize("target", [ENGINE, ALIAS], ids=["engine", "alias"])


class Books:
    def __init__(self, url):
        self.url = url
        sql(url, "CREATE TABLE books (entry TEXT)")

    def jobs(self, project, source, target=ENGINE):
        start = target.format(engine=engine_url(self.url), database=django_database(self.url))
        return project.write(start + COMMON + textwrap.dedent(source))

    @property
    def entries(self):
        return sorted(entry for (entry,) in sql(self.url, "SELECT entry FROM books"))

    @property
    def receipts(self):
        return sql(self.url, "SELECT job_id FROM onward_receipts")


@pytest.fixture
def books(url):
    return Books(url)


@pytest.fixture
def apart(project_at, tmp_path):
    """A project whose jobs are not in the database of the books."""
    return project_at(f"sqlite:///{tmp_path / 'jobs.db'}")


@each_target
def test_a_crash_at_any_point_neither_repeats_the_work_nor_leaves_a_receipt(books, apart, target):
    source = """
        where = None
        crash = lambda place: lambda: place == where and crash_once(place)
        around("result", after=crash("committed"))
        around("clean_up", before=crash("recorded"))

        @app.task
        def pay(ctx: Context, place):
            global where
            where = place
            return ctx.transaction("book", lambda c: [book(c, place), crash("working")()][0], on=on)
    """
    jobs = books.jobs(apart, source, target)
    places = ["committed", "recorded", "working"]
    apart.worker("--processes", "1")
    for place in places:
        job = jobs.pay.enqueue(place)
        assert job.result(90) == jobs.Decimal("1.50")
        assert [attempt.outcome for attempt in job.info().attempts] == ["crashed", "succeeded"]
        assert books.receipts == []
    assert books.entries == places
    assert len(apart.notes("booked")) == 4


@each_target
def test_in_onwards_own_database_an_enqueue_joins_and_a_failure_rolls_all_back(books, project, target):
    source = """
        @app.task
        def mail(about): ...

        def work(connection, entry, then=lambda connection: None):
            book(connection, entry)
            mail.enqueue(entry)
            return then(connection)

        @app.task(retry=None)
        def pay(ctx: Context):
            faults = {
                "raises": lambda c: 1 / 0,
                "commits": lambda c: c.commit(),
                "rolls back": lambda c: c.rollback(),
                "pauses": lambda c: app.pause("default"),
                "nests": lambda c: ctx.step("inner", lambda: None),
            }
            for name, fault in faults.items():
                try:
                    ctx.transaction(name, lambda c: work(c, name, fault), on=on)
                except Exception:
                    note("caught", name)
            ctx.transaction("unstorable", lambda c: work(c, "unstorable", lambda c: object()), on=on)

        @app.task(retry=None)
        async def apay(ctx: Context):
            await ctx.atransaction("book", lambda c: work(c, "kept"), on=on)
    """
    jobs = books.jobs(project, source, target)
    failing, kept = jobs.pay.enqueue(), jobs.apay.enqueue()
    project.drain("--processes", "1")
    kept.result(0)
    with pytest.raises(JobFailed, match="UnstorableValue"):
        failing.result(0)
    assert project.notes("caught") == ["raises", "commits", "rolls back", "pauses", "nests"]
    assert books.entries == [job.args[0] for job in jobs.app.jobs(task="jobs.mail")] == ["kept"]
    assert books.receipts == []


@pytest.mark.no_pooler("the job's asyncpg engine prepares statements")
def test_an_async_engine_runs_an_async_function(books, project):
    source = f"""
        from sqlalchemy.ext.asyncio import create_async_engine
        engine = create_async_engine({engine_url(books.url, ("aiosqlite", "asyncpg"))!r})

        @app.task
        def mail(): ...

        @app.task(retry=Retry.fixed(0, retries=1))
        async def pay(ctx: Context):
            async def work(connection):
                await connection.exec_driver_sql("INSERT INTO books VALUES ('paid')")
                await mail.aenqueue()
                if ctx.attempt == 1:
                    mail.enqueue()  # It would wait for the loop that it blocks.
                return 7
            return await ctx.atransaction("book", work, on=engine)
    """
    jobs = books.jobs(project, source)
    job = jobs.pay.enqueue()
    project.worker()
    assert job.result(90) == 7
    assert "aenqueue" in job.info().attempts[0].error.message
    assert (books.entries, books.receipts, len(jobs.app.jobs(task="jobs.mail"))) == (["paid"], [], 1)


@only_postgres
@pytest.mark.parametrize("frozen", ["before the receipt", "holding the receipt"])
def test_a_frozen_attempt_that_wakes_does_not_repeat_the_work(books, project, frozen):
    source = f"""
        def freeze(place):
            if place == {frozen!r} and first_time("frozen"):
                wait_at("frozen")

        around("result", before=lambda: freeze("before the receipt"), after=lambda: note("finished"))

        @app.task
        def pay(ctx: Context):
            return ctx.transaction("book", lambda c: [freeze("holding the receipt"), book(c)][1], on=on)
    """
    job = books.jobs(project, source).pay.enqueue()
    first = project.worker("--lease", "1")
    project.wait_for("frozen")
    first.freeze()
    project.worker("--lease", "5", other_host=True)
    if frozen == "before the receipt":
        job.result(90)
    else:
        blocked = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid' AND query LIKE ?"
        wait_until(lambda: project.sql(blocked, ["INSERT INTO %onward_receipts%"]), 90)
    project.open("frozen")
    for runner in first.runner_pids:  # Not its supervisor, which would stop the attempt.
        os.kill(runner, signal.SIGCONT)
    project.wait_for("finished", 2)
    job.result(90)
    assert (books.entries, len(project.notes("booked")), books.receipts) == (["paid"], 1, [])


@only_sqlite
def test_a_sweep_takes_only_receipts_that_no_retry_can_need(books, apart):
    source = """
        around("result", after=lambda: doomed and os.kill(os.getpid(), signal.SIGKILL))

        @app.task(recover=False)
        def pay(ctx: Context, entry):
            global doomed
            doomed = entry != "later" and first_time(entry)
            ctx.transaction("book", lambda c: book(c, entry), on=on)
    """
    jobs = books.jobs(apart, source)
    deleted, retried = jobs.pay.enqueue("deleted"), jobs.pay.enqueue("retried")
    apart.drain()
    deleted.delete()
    sql(books.url, "INSERT INTO onward_receipts VALUES ('foreign', 'book', 'another database', '1')")
    jobs.pay.enqueue("later")
    apart.drain()
    assert sorted(books.receipts) == [(retried.id,), ("foreign",)]
    retried.retry()
    apart.drain()
    assert (books.entries, books.receipts) == (["deleted", "later", "retried"], [("foreign",)])


@only_postgres
def test_an_error_that_the_task_can_catch_means_that_nothing_was_committed(books, apart):
    sql(books.url, "ALTER TABLE books ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED")
    source = """
        dialect, trouble = on.dialect, None
        real_commit = dialect.do_commit

        def commit_and_lose_the_answer(connection):
            real_commit(connection)
            if trouble and trouble.pop():
                raise ConnectionError("no answer")
        dialect.do_commit = commit_and_lose_the_answer

        unreachable = sqlalchemy.create_engine("sqlite:///no/such/folder.db")

        @app.task(retry=None)
        def pay(ctx: Context, case):
            def work(connection):
                global trouble
                trouble = [case == "answer lost"]
                book(connection, case)
                if case == "refused at commit":
                    book(connection, case)
                if case == "enqueues apart":
                    pay.enqueue("never")
            try:
                ctx.transaction("book", work, on=unreachable if case == "unreachable" else on)
            except Exception as error:
                return type(error).__name__
            return "done"
    """
    jobs = books.jobs(apart, source)
    cases = {"answer lost": "done", "refused at commit": "IntegrityError", "enqueues apart": "StepMisuse"}
    made = {case: jobs.pay.enqueue(case) for case in [*cases, "unreachable"]}
    apart.drain("--processes", "1")
    assert {case: made[case].result(0) for case in cases} == cases
    with pytest.raises(JobFailed, match="OperationalError"):
        made["unreachable"].result(0)
    assert (books.entries, books.receipts) == (["answer lost"], [])


@only_sqlite
def test_targets_that_cannot_commit_the_step_are_refused(books, apart):
    source = """
        import sqlalchemy
        from django.db import transaction

        async def abook(connection): ...

        @app.task(retry=None)
        def pay(ctx: Context, case):
            if case == "inside atomic":
                with transaction.atomic(on):
                    ctx.transaction("book", book, on=on)
            engine = sqlalchemy.create_engine("sqlite://", isolation_level="AUTOCOMMIT")
            targets = {"AUTOCOMMIT": engine, "not this Connection": engine.connect(), "books": "boks"}
            ctx.transaction("book", book, on=targets[case])

        @app.task(retry=None)
        async def apay(ctx: Context, case):
            await ctx.atransaction("book", abook, on=on)
    """
    jobs = books.jobs(apart, source, ALIAS)
    made = [
        jobs.pay.enqueue(case) for case in ("inside atomic", "AUTOCOMMIT", "not this Connection", "books")
    ]
    made.append(jobs.apay.enqueue("do not reach async code"))
    apart.drain("--processes", "1")
    for info in (job.info() for job in made):
        assert (info.error.type, info.args[0] in info.error.message) == ("StepMisuse", True), info.error
    assert books.entries == []
