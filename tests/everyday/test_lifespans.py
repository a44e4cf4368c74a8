"""`@app.lifespan`, in workers and in the Sandbox."""

import asyncio
from contextlib import asynccontextmanager
from contextvars import ContextVar

import pytest

from onward.testing import Sandbox
from tests.support.marks import only_sqlite


def test_lifespans_surround_a_runners_jobs_and_share_their_loop(project):
    jobs = project.write("""
        from contextvars import ContextVar
        pool, loop = ContextVar("pool"), ContextVar("loop")

        @app.lifespan
        def connect():
            note("order", "connect")
            token = pool.set("pool")
            yield
            pool.reset(token)
            note("order", "disconnect")

        @app.lifespan
        async def client():
            async def renew():
                await await_at("renew")
                note("renewed")
            loop.set(asyncio.get_running_loop())
            async with asyncio.TaskGroup() as group:
                group.create_task(renew())
                yield
            note("order", "close")
            raise OSError("it was closed already")

        def on_its_loop(): return loop.get() is asyncio.get_running_loop()

        @app.on("process_started")
        async def started(): note("order", ["started", on_its_loop()])

        @app.on("process_stopping")
        async def stopping(): note("order", ["stopping", on_its_loop()])

        @app.on("succeeded", task="jobs.fetch")
        async def heard(): note("order", ["heard", on_its_loop()])

        @app.task
        async def fetch(): return pool.get(), on_its_loop()

        @app.task
        def query():
            wait_at("query")
            return pool.get()
    """)
    fetched = jobs.fetch.enqueue()
    worker = project.worker("--processes", "1")
    assert fetched.result(60) == ("pool", True)
    project.wait_for("order", 3)
    queried = jobs.query.enqueue()
    project.wait_for("query")
    project.open("renew")
    project.wait_for("renewed")  # the loop goes on beside a sync job
    project.open("query")
    assert queried.result(60) == "pool"
    assert worker.stop() == 0 and "it was closed already" in worker.output
    on_loop = [[name, True] for name in ("started", "heard", "stopping")]
    assert project.notes("order") == ["connect", *on_loop, "close", "disconnect"]


@only_sqlite
def test_a_runner_whose_lifespan_fails_takes_no_job(project):
    jobs = project.write("""
        @app.lifespan
        def first():
            yield
            note("closed")

        @app.lifespan
        async def client():
            if first_time("start"):
                raise ConnectionError("the broker is down")
            async def consume():
                if first_time("consume"):
                    await await_at("break")
                    raise ConnectionError("the broker went away")
            async with asyncio.TaskGroup() as group:
                group.create_task(consume())
                yield

        @app.task
        def pid(): return os.getpid()
    """)
    job = jobs.pid.enqueue()
    worker = project.worker()
    assert worker.wait(60) == 1 and job.info().state == "queued" and project.entries("closed")
    assert "the lifespan jobs:client failed at jobs.py, line" in worker.output
    worker = project.worker("--processes", "1")
    first = job.result(60)
    project.open("break")
    worker.wait_for_output("the broker went away")
    assert jobs.pid.enqueue().result(60) != first


def declare(app, log):
    loop = ContextVar("loop")

    @app.lifespan
    @asynccontextmanager
    async def client():
        loop.set(asyncio.get_running_loop())
        log.append("open")
        yield
        await asyncio.sleep(0)
        log.append("close")

    @app.task
    async def fetch():
        log.append(loop.get() is asyncio.get_running_loop())

    return fetch, loop


def test_a_sandbox_keeps_them_open_across_runs(app):
    fetch, loop = declare(app, log := [])
    with Sandbox(app):
        fetch.enqueue().result(), fetch.enqueue().result()
        assert loop.get(None) is None
    assert log == ["open", True, True, "close"]


def test_an_awaited_sandbox_runs_them_on_the_tests_loop(app):
    fetch, _ = declare(app, log := [])

    async def test():
        async with Sandbox(app) as box:
            await fetch.aenqueue()
            await box.arun()

    asyncio.run(test())
    assert log == ["open", True, "close"]


def test_a_sandbox_raises_the_error_of_a_lifespan(app, box):
    @app.lifespan
    def connect():
        raise ConnectionError
        yield

    job = app.task(lambda: None, name="t").enqueue()
    with pytest.raises(ConnectionError):
        box.run()
    assert job.info().state == "queued"


@pytest.mark.parametrize("fn", [lambda: None, lambda app: (yield)])
def test_a_lifespan_is_a_generator_without_parameters(app, fn):
    with pytest.raises(TypeError, match=r"@app\.lifespan"):
        app.lifespan(fn)
