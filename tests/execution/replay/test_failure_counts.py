"""Retry and crash counts start again once a job gets past where it failed, and not before."""

from contextlib import suppress

import pytest

from onward import Context, JobFailed, Retry, SignalTimeout

ONE_RETRY = Retry.delays([5])


@pytest.fixture
def blip(log):
    def fail_once(where):
        if where not in log:
            log.append(where)
            raise ConnectionError

    return fail_once


def test_each_step_gets_all_the_retries(app, box, blip):
    @app.task(retry=Retry.delays([5, 1000]))
    def order(ctx: Context):
        for n in range(4):
            ctx.step(f"s{n}", lambda n=n: blip(n))

    start = box.now
    order.enqueue().result()
    assert (box.now - start).total_seconds() == 20


def time_out(ctx, name):
    with suppress(SignalTimeout):
        ctx.receive(name, 60)
    ctx.step(f"after-{name}", lambda: None)


@pytest.mark.parametrize("wait", [lambda ctx, name: ctx.sleep(name, 60), time_out])
def test_errors_outside_steps_count_afresh_after_each_wait(app, box, blip, wait):
    @app.task(retry=ONE_RETRY)
    def subscription(ctx: Context):
        for month in range(4):
            blip(month)
            wait(ctx, f"month-{month}")
        return "done"

    assert subscription.enqueue().result() == "done"


def test_going_on_to_a_fallback_is_getting_past(app, box, blip):
    @app.task(retry=ONE_RETRY)
    def order(ctx: Context):
        with suppress(ZeroDivisionError):
            ctx.step("card", lambda: blip("card") or 1 / 0)
        return ctx.step("wire", lambda: blip("wire") or "wired")

    assert order.enqueue().result() == "wired"


def new_wait(ctx):
    ctx.sleep(f"pause-{ctx.metadata.get('n', 0)}", 1)
    ctx.save("n", ctx.metadata.get("n", 0) + 1)


def fail(*_):
    raise ConnectionError


def fail_after_a_clean_up(ctx):
    try:
        ctx.step("call", fail)
    finally:
        ctx.step(f"alert-{ctx.attempt}", lambda: 1)


def fail_together(ctx):
    errors = []
    for row in range(3):
        try:
            ctx.step(f"row-{row}", fail)
        except ConnectionError as error:
            errors.append(error)
    raise ExceptionGroup("rows", errors)


def test_a_job_that_skips_the_step_that_failed_counts_afresh_after_a_wait(app, box):
    @app.task(retry=ONE_RETRY)
    def subscription(ctx: Context):
        for month in range(4):
            if ctx.metadata.get("tried", -1) < month:
                ctx.save("tried", month)
                ctx.step(f"remind-{month}", fail)
            ctx.sleep(f"month-{month}", 60)
        return "done"

    assert subscription.enqueue().result() == "done"


@pytest.mark.parametrize(
    ("records", "fails"),
    [
        (lambda ctx: ctx.step(f"log-{ctx.attempt}", lambda: 1), fail),
        (lambda ctx: ctx.step(f"log-{ctx.attempt}", lambda: 1), lambda ctx: ctx.step("call", fail)),
        (lambda ctx: ctx.save("n", ctx.attempt), lambda ctx: ctx.step(f"call-{ctx.attempt}", fail)),
        (lambda ctx: ctx.sleep("once", 1), fail),
        (lambda ctx: None, fail_after_a_clean_up),
        (lambda ctx: None, fail_together),
        (new_wait, lambda ctx: ctx.step("call", fail)),
        (lambda ctx: None, lambda ctx: ctx.receive("never", 1)),
        (lambda ctx: time_out(ctx, "never"), fail),
    ],
)
def test_a_job_that_keeps_failing_in_one_place_ends(app, box, records, fails):
    @app.task(retry=Retry.fixed(1, retries=3))
    def order(ctx: Context):
        records(ctx)
        fails(ctx)

    job = order.enqueue()
    with pytest.raises(JobFailed):
        job.result()
    assert [attempt.outcome for attempt in job.info().attempts].count("failed") == 4


def test_crashes_and_timeouts_in_real_workers_count_afresh_too(project):
    jobs = project.write("""
        def crash_once(where):
            if first_time(where):
                os._exit(1)

        @app.task
        def monthly(ctx: Context):
            for month in range(3):
                ctx.step(f"charge-{month}", lambda: crash_once(f"month-{month}"))
                ctx.sleep(f"month-{month}", 0.01)

        @app.task
        def import_rows(ctx: Context):
            for row in range(3):
                ctx.step(f"row-{row}", lambda: crash_once(f"row-{row}"))

        @app.task
        def poison(ctx: Context):
            ctx.step(f"log-{ctx.attempt}", lambda: 1)
            ctx.step("crash", lambda: os._exit(1))

        @app.task(timeout=2, retry=Retry.delays([0]))
        def slow(ctx: Context):
            for row in range(2):
                ctx.step(f"row-{row}", lambda: time.sleep(100 * first_time(f"slow-{row}")))
    """)
    monthly, rows, slow, poison = (
        t.enqueue() for t in (jobs.monthly, jobs.import_rows, jobs.slow, jobs.poison)
    )
    project.worker("--processes", "4")
    assert [job.result(90) for job in (monthly, rows, slow)] == [None] * 3
    with pytest.raises(JobFailed, match="crashed 3 times"):
        poison.result(90)
    assert len(poison.info().attempts) == 3
