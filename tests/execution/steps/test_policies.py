"""A step's own `retry=` and `timeout=`."""

import asyncio
import os
import time

import pytest

from onward import Context, JobFailed, JobInDoubt, Retry
from onward.testing import Sandbox
from tests.support.waiting import wait_until


def test_a_step_is_retried_while_the_job_is_suspended_and_then_raises_in_the_task(app, box, log):
    def flaky(name, failures):
        log.append((name, box.now))
        if sum(logged == name for logged, _ in log) <= failures:
            raise ConnectionError(f"{name} is down")
        return name

    policy = Retry.fixed(10, retries=2)

    @app.task
    def pay(ctx: Context):
        got = [ctx.step("first", lambda: flaky("first", 2), retry=policy)]
        try:
            ctx.step("second", lambda: flaky("second", 9), retry=policy)
        except ConnectionError as error:
            got.append(ctx.step("fallback", lambda text=str(error): text))
        return [*got, ctx.step("third", lambda: flaky("third", 4), retry=policy)]

    job, start = pay.enqueue(), box.now
    box.advance(1)
    info = job.info()
    assert info.state == "scheduled"
    assert info.waiting_for == "try 2 of the step 'first', after ConnectionError: first is down"
    with pytest.raises(JobFailed, match="third is down"):
        job.result()
    assert [(moment - start).seconds for _, moment in log] == [0, 10, 20, 20, 30, 40, 40, 50, 60]
    assert [attempt.outcome for attempt in job.info().attempts] == ["suspended"] * 6 + ["failed"]
    job.retry()  # gives that step its retries afresh
    assert job.result() == ["first", "second is down", "third"]
    assert [name for name, _ in log[9:]] == ["third", "third"]


def test_once_and_check_keep_their_meaning_on_every_try(app, log):
    errors = [ConnectionRefusedError(), ConnectionRefusedError(), ConnectionResetError()]

    def charge():
        log.append("charge")
        raise errors[len(log) - 1]

    @app.task
    def pay(ctx: Context, checked):
        check = (lambda: "found" if len(log) == 3 else None) if checked else None
        options = {"once": True, "safe": ConnectionRefusedError, "retry": Retry.fixed(5), "check": check}
        return ctx.step("charge", charge, **options)

    @app.task
    def nested(ctx: Context):
        ctx.step("outer", lambda: ctx.step("inner", int, retry=Retry.fixed(5)))

    with Sandbox(app):
        with pytest.raises(JobInDoubt):
            pay.enqueue(False).result()
        assert len(log) == 3
        log.clear()
        assert pay.enqueue(True).result() == "found"
        assert len(log) == 3
        with pytest.raises(JobFailed, match="retry= inside a step"):
            nested.enqueue().result()


def test_a_timeout_counts_as_the_step_raising_timeout_error(app, log):
    def hang():
        log.append("hang")
        time.sleep(60)

    @app.task(retry=None, recover=False)
    def blocking(ctx: Context, once):
        try:
            ctx.step("slow", hang, timeout=0.02, once=once, retry=Retry.fixed(5, retries=1))
        except TimeoutError as error:
            return str(error)

    async def stubborn():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "not a result"

    async def pay():
        await asyncio.sleep(0.1)
        log.append("paid")

    @app.task(retry=None)
    async def awaiting(ctx: Context):
        calls = ctx.astep("slow", stubborn, timeout=0.02), ctx.astep("pay", pay, once=True)
        return [type(outcome).__name__ for outcome in await asyncio.gather(*calls, return_exceptions=True)]

    with Sandbox(app):
        assert blocking.enqueue(False).result() == "step 'slow' ran past its timeout of 20 ms"
        assert log == ["hang", "hang"]
        with pytest.raises(JobInDoubt):
            blocking.enqueue(True).result()
        assert awaiting.enqueue().result() == ["TimeoutError", "NoneType"]
        assert log == ["hang"] * 3 + ["paid"]


def test_a_timeout_stops_c_code_threads_and_subprocesses_before_the_task_goes_on(project):
    jobs = project.write("""
        def is_alive(pid):
            try:
                return "zombie" not in Path(f"/proc/{pid}/status").read_text()
            except OSError:
                return False

        def in_c():
            note("sync", subprocess.Popen(["sleep", "60"]).pid)
            ctypes.PyDLL(None).sleep(60)

        @app.task(retry=None)
        def blocking(ctx: Context):
            try:
                ctx.step("slow", in_c, timeout=0.3)
            except TimeoutError:
                return [is_alive(pid) for pid in notes("sync")]

        async def in_subprocess():
            process = await asyncio.create_subprocess_exec("sleep", "60")
            note("async", process.pid)
            await process.wait()

        @app.task(retry=None)
        async def awaiting(ctx: Context, clean):
            try:
                await ctx.astep("slow", (lambda: asyncio.sleep(60)) if clean else in_subprocess, timeout=0.3)
            except TimeoutError:
                return ctx.attempt if clean else [is_alive(pid) for pid in notes("async")]
    """)
    if not os.path.exists("/proc/self"):
        pytest.skip("needs /proc")
    project.worker("--processes", "2")
    assert jobs.awaiting.enqueue(True).result(60) == 1  # cancelling it was enough
    for job in (jobs.blocking.enqueue(), jobs.awaiting.enqueue(False)):
        assert job.result(60) in ([False], [])  # on a busy machine it may not have got that far
        assert job.info().attempts[0].outcome == "timed_out"


@pytest.mark.parametrize("shape", ["threads", "nested", "retried", "blocked_loop"])
def test_steps_that_time_out_side_by_side_each_raise_their_error(project, shape):
    jobs = project.write("""
        from concurrent.futures import ThreadPoolExecutor

        def hang(ctx):
            while not ctx.cancelled:  # which saves waiting for the runner to be killed
                time.sleep(0.01)
            raise SystemExit

        def ask(ctx, shape, name):
            options = {"timeout": {"a": 0.2, "b": 0.5}[name]}
            if shape == "retried":
                options["retry"] = Retry.fixed(0, retries=1)
            call = lambda: ctx.step(name, lambda: hang(ctx), **options)
            try:
                return ctx.step(f"outer {name}", call) if shape == "nested" else call()
            except TimeoutError:
                return "late"

        @app.task(retry=None)
        def threads(ctx: Context, shape):
            with ThreadPoolExecutor() as pool:
                return list(pool.map(lambda name: ask(ctx, shape, name), "ab"))

        @app.task(retry=None)
        async def blocked_loop(ctx: Context):
            calls = [ctx.astep(name, lambda: hang(ctx), timeout=0.1) for name in "ab"]
            errors = await asyncio.gather(*calls, return_exceptions=True)
            return ["late" for error in errors if isinstance(error, TimeoutError)]
    """)
    job = jobs.blocked_loop.enqueue() if shape == "blocked_loop" else jobs.threads.enqueue(shape)
    project.worker("--processes", "1")
    wait_until(lambda: (status := job.status()).state.finished or status.attempt > 12, timeout=90)
    assert job.result(0) == ["late", "late"]


def test_a_try_that_gives_up_at_its_timeout_counts_once(project):
    jobs = project.write("""
        @app.task(retry=None)
        def patient(ctx: Context):
            def hang():
                note("try")
                while not ctx.cancelled:
                    time.sleep(0.01)
                raise InterruptedError

            ctx.step("slow", hang, timeout=0.3, retry=Retry.fixed(0, retries=1))
    """)
    job = jobs.patient.enqueue()
    project.worker("--processes", "1")
    with pytest.raises(JobFailed, match="TimeoutError"):
        job.result(60)
    assert [attempt.outcome for attempt in job.info().attempts].count("timed_out") == 2
