"""`ctx.emit`, `job.stream`, `job.status` and the message of `ctx.progress`."""

import asyncio
from decimal import Decimal

import pytest

from onward import Context, JobFailed, Retry
from onward.execution.replay import stream_writer
from onward.store.queries.messages import StreamReader
from onward.testing import Sandbox, check_idempotent
from tests.support import servers


def kept(job):
    return [item.value for item in job.stream() if not item.superseded]


def test_a_rerun_repeats_only_what_no_record_followed_and_says_what_it_replaces(app, box, log):
    def answer(ctx):
        ctx.emit(f"word {ctx.attempt}")
        if ctx.attempt == 2:
            raise OSError

    @app.task(retry=Retry.fixed(1), redact=["token"])
    def talk(ctx: Context, token):
        ctx.emit(Decimal(ctx.attempt))
        try:
            ctx.emit(f"key {token}")
            ctx.progress(1, 2, f"asking {token}")
            ctx.message("go")
        finally:
            ctx.emit("woken")
        ctx.save("woken", True)
        ctx.step("answer", lambda: answer(ctx))
        ctx.emit(f"end {ctx.attempt}")
        if ctx.attempt == 3:
            raise OSError

    job = talk.enqueue("s3cret-token")
    for item in job.stream():
        log.append((item.position, item.value, item.step, item.replaces))
        if item.position == 2:
            status = job.status()
            assert (status.state, status.attempt, status.progress) == ("waiting", 1, (1, 2))
            assert status.progress.message == job.info().progress.message == "asking [redacted]"
            job.send("go")
    assert log == [
        (1, Decimal(1), None, None),
        (2, "key [redacted]", None, None),
        (3, "woken", None, None),
        (4, "word 2", "answer", None),
        (5, "word 3", "answer", 4),
        (6, "end 3", None, None),
        (7, "end 4", None, 6),
    ]
    assert [item.position for item in job.stream(after=3) if item.superseded] == [4, 6]
    assert job.info().stream_length == 7
    job.delete()
    assert servers.sql(box.url, "SELECT * FROM onward_stream_items") == []


def test_a_retry_that_takes_another_path_loses_no_item(app):
    @app.task
    async def pay(ctx: Context):
        async def branch(name, seconds):
            await asyncio.sleep(seconds)
            ctx.emit(name)
            await ctx.astep(name, int)

        try:
            await ctx.astep("pay", lambda: 1 / (ctx.attempt - 1))
            ctx.emit("paid")
        except ZeroDivisionError:
            ctx.emit("failed")
            await ctx.astep("clean up", int)
            raise
        async with asyncio.timeout(0.05 if ctx.attempt == 2 else 60):
            await asyncio.gather(branch("slow", 60 if ctx.attempt == 2 else 0), branch("quick", 0))

    with Sandbox(app):
        assert sorted(kept(pay.enqueue())) == ["failed", "paid", "quick", "slow"]


def test_an_item_is_not_repeated_when_the_failed_try_of_the_step_before_it_is_forgotten(app):
    @app.task
    def pay(ctx: Context):
        try:
            ctx.step("pay", lambda: 1 / 0)
        except ZeroDivisionError:
            ctx.step("pay", int)
        ctx.emit("paid")
        ctx.step("last", lambda: ctx.save("begun", True) or 1 / (ctx.attempt - 1))

    with Sandbox(app):
        assert kept(pay.enqueue()) == ["paid"]


@pytest.mark.parametrize("shape", ["steps", "checkpoints", "branches", "restarts"])
def test_wherever_a_crash_comes_the_items_that_stand_are_those_of_a_clean_run(app, shape):
    @app.task
    def steps(ctx: Context):
        for number in range(2):
            ctx.emit("tick")
            ctx.step(f"work-{number}", lambda: ctx.emit("inside"))
            ctx.transaction(f"write-{number}", lambda db: ctx.emit("in a transaction"))
            ctx.sleep(f"pause-{number}", 5)
        ctx.emit(ctx.message("mail"))

    @app.task
    def checkpoints(ctx: Context):
        for number in range(ctx.metadata.get("next", 0), 3):
            ctx.emit(number)
            ctx.save("next", number + 1)
        ctx.sleep("pause", 5)

    @app.task
    async def branches(ctx: Context):
        async def branch(name, seconds):
            await ctx.asleep(name, seconds)
            ctx.emit(name)

        await asyncio.gather(branch("a", 2), branch("b", 3))

    @app.task
    def restarts(ctx: Context, number=0):
        ctx.emit(number)
        ctx.step("work", lambda: ctx.emit("inside"))
        if number < 2:
            ctx.restart(number + 1)

    task = locals()[shape]

    def observe():
        return [kept(app.job(info.id)) for info in app.jobs()]

    messages = {"mail": ["hello"]} if shape == "steps" else None
    report = check_idempotent(task.bind(), reset=lambda: None, observe=observe, messages=messages)
    assert [len(items) for items in report.observed] == [
        {"steps": 7, "checkpoints": 3, "branches": 2, "restarts": 6}[shape]
    ]


def test_a_stream_is_limited_and_is_read_in_pages_of_limited_size(app, monkeypatch):
    @app.task
    def flood(ctx: Context):
        for _ in range(5):
            ctx.emit("x" * 600_000)

    @app.task
    def silent(ctx: Context):
        ctx.receive("never")

    monkeypatch.setattr(stream_writer, "MAX_STREAM_ITEMS", 4)
    with Sandbox(app):
        job = flood.enqueue()
        with pytest.raises(JobFailed, match="StreamFull"):
            job.result()
        assert len(kept(job)) == 4
        assert len(app.database.read(StreamReader(job.id).next_page)) == 2
        with pytest.raises(TimeoutError, match="waiting for the signal 'never'"):
            next(silent.enqueue().stream())
        with pytest.raises(ValueError, match="position"):
            job.stream(after=-1)


def test_a_reader_in_another_process_follows_a_stream_live_and_through_a_kill(project):
    jobs = project.write("""
        @app.task
        async def talk(ctx: Context):
            async def answer():
                ctx.emit("hello")
                await await_at("middle")
                for number in range(3000):
                    ctx.emit(number)

            ctx.emit("start")
            await ctx.astep("think", lambda: None)
            await ctx.astep("answer", answer)
    """)
    job = jobs.talk.enqueue()
    worker = project.worker()
    items = job.stream(timeout=30)
    assert [next(items).value, next(items).value] == ["start", "hello"]
    with pytest.raises(TimeoutError, match="emitted nothing"):
        next(job.stream(after=2, timeout=0.01))
    worker.kill()
    project.open("middle")
    project.worker()

    async def rest():
        return [item async for item in job.astream(after=2, timeout=30)]

    again, *numbers = asyncio.run(rest())
    assert (again.value, again.attempt, again.replaces) == ("hello", 2, 2)
    assert [item.value for item in numbers] == list(range(3000))
