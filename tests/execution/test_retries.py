"""Failures and retries through a real worker."""

import pytest

from onward import Retry
from tests.support.waiting import wait_until


def test_linear_waits_5_10_and_15_seconds_and_leaves_four_tracebacks(project):
    jobs = project.write("""
        @app.task(retry=Retry.linear(5, retries=3))
        def sync(ctx: Context, account):
            if not notes("mended"):
                raise ConnectionError(f"try {ctx.attempt}")
            return account
    """)
    job, waits = jobs.sync.enqueue(7), []
    project.worker()
    for _ in range(3):
        info = wait_until(lambda: (info := job.info()).state == "scheduled" and info)
        waits.append((info.due_at - info.attempts[-1].ended_at).total_seconds())
        job.retry()
    info = wait_until(lambda: (info := job.info()).state == "failed" and info)
    assert waits == pytest.approx([5, 10, 15], abs=1e-4)
    assert (info.state, info.args, info.error.message) == ("failed", (7,), "try 4")
    assert [(attempt.number, attempt.outcome) for attempt in info.attempts] == [
        (n, "failed") for n in range(1, 5)
    ]
    for attempt in info.attempts:
        assert "in sync" in attempt.error.traceback
        assert attempt.error.traceback.endswith(f"ConnectionError: try {attempt.number}\n")
    project.note("mended")
    job.retry()
    assert job.result(30) == 7


def test_the_error_and_the_policy_decide_what_follows(project):
    jobs = project.write("""
        ERRORS = {"abort": Abort("no"), "later": RetryAfter(600), "key": KeyError(),
                  "denied": PermissionError(), "down": ConnectionError(), "exit": SystemExit(0)}

        @app.task(retry=Retry.fixed(0, retries=2, on=[OSError, SystemExit], stop_on=PermissionError))
        def fail(how):
            raise ERRORS[how]

        @app.task(retry=Retry.custom(lambda failures, error: 0 if failures < error.args[0] else None))
        async def custom(times):
            raise ValueError(times)

        @app.task(timeout=0.05, retry=Retry.fixed(0, retries=1, on=TimeoutError))
        def slow():
            time.sleep(60)
    """)
    fail = jobs.fail
    expected = {
        fail.enqueue("abort"): ("failed", 1),
        fail.enqueue("later"): ("scheduled", 1),
        fail.enqueue("key"): ("failed", 1),
        fail.enqueue("denied"): ("failed", 1),
        fail.enqueue("down"): ("failed", 3),
        fail.enqueue("exit"): ("failed", 3),
        fail.using(retry=None).enqueue("down"): ("failed", 1),
        fail.using(retry=None).enqueue("later"): ("failed", 1),
        fail.using(retry=Retry.delays([0, 0.05, 0])).enqueue("key"): ("failed", 4),
        jobs.custom.enqueue(5): ("failed", 5),
        jobs.slow.enqueue(): ("failed", 2),
        jobs.slow.using(retry=Retry.fixed(0, on=KeyError)).enqueue(): ("failed", 1),
    }
    project.worker()
    wait_until(lambda: {job: (job.info().state, len(job.info().attempts)) for job in expected} == expected)
    (later,) = jobs.app.jobs("scheduled")
    assert (later.due_at - later.attempts[0].ended_at).total_seconds() == pytest.approx(600)


def test_a_broken_or_overflowing_policy_still_gives_a_sane_wait(project):
    jobs = project.write("""
        @app.task(retry=Retry.custom(lambda failures, error: float(error.args[0])))
        def broken(answer):
            raise ValueError(answer)

        @app.task(retry=Retry.exponential(retries=10**6, jitter=0))
        def veteran():
            raise ValueError
    """)
    broken = [jobs.broken.enqueue(answer) for answer in ("nan", "-1", "inf", "not a number")]
    veterans = [jobs.veteran.enqueue() for _ in range(4)]
    for job, failures in zip(veterans, (17, 47, 1025, 100_000), strict=True):
        project.sql(f"UPDATE onward_jobs SET failures = {failures} WHERE id = '{job.id}'")
    assert project.drain().output.count("the default policy was used") >= 4

    def wait(job):
        ((due_at,),) = project.sql(f"SELECT due_at FROM onward_jobs WHERE id = '{job.id}'")
        return due_at - job.info().attempts[-1].ended_at.timestamp()

    assert [wait(job) for job in veterans] == pytest.approx([86400] * 4)
    for job in broken:  # under load, a second attempt may have come and gone
        assert wait(job) == pytest.approx(3 ** len(job.info().attempts), rel=0.11)


def test_an_order_whose_email_fails_twice_is_charged_once(project):
    jobs = project.write("""
        def charge(how):
            note("charged", how)
            return {"receipt": (how, Decimal("9.90"))}

        def email(ctx, how):
            note(how, ctx.idempotency_key("email"))
            if ctx.attempt < 3:
                raise ConnectionError("the mail server is down")

        @app.task(retry=Retry.fixed(0, retries=2))
        def by_save(ctx: Context):
            if "receipt" not in ctx.metadata:
                ctx.save("receipt", charge("save"))
            email(ctx, "save")
            return ctx.metadata["receipt"]

        @app.task(retry=Retry.fixed(0, retries=2))
        def by_step(ctx: Context):
            receipt = ctx.step("charge", lambda: charge("step"))
            ctx.step("email", lambda: email(ctx, "step"))
            return receipt
    """)
    orders = {"save": jobs.by_save.enqueue(), "step": jobs.by_step.enqueue()}
    project.drain()
    assert sorted(project.notes("charged")) == ["save", "step"]
    for how, job in orders.items():
        assert job.result(0) == {"receipt": (how, jobs.Decimal("9.90"))}
        assert [attempt.outcome for attempt in job.info().attempts] == ["failed", "failed", "succeeded"]
        assert project.notes(how) == project.notes(how)[:1] * 3
    assert project.notes("save")[0] != project.notes("step")[0]


def test_a_renamed_task_runs_its_old_jobs_and_a_changed_signature_makes_them_wait(project):
    old = project.write("""
        renamed = app.task(name="old")(lambda number: None)
        changed = app.task(name="changed")(lambda number: None)
        dropped = app.task(name="dropped")(lambda: None)
    """)
    renamed, changed, dropped = old.renamed.enqueue(1), old.changed.enqueue(1), old.dropped.enqueue()
    project.write("""
        app.task(name="new", aliases=["old"])(lambda number: number + 1)
        app.task(name="changed")(lambda number, other: None)
    """)
    project.drain()
    assert renamed.result(0) == 2
    assert changed.info().state == "waiting" and "'other'" in changed.info().waiting_for
    assert (dropped.info().state, dropped.info().unserved) == ("queued", True)
