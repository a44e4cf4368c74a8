"""What each kind of step does when its function, its check or its result goes wrong."""

from contextlib import contextmanager

import pytest

from onward import (
    Abort,
    ConfigurationError,
    Context,
    DatabaseUnavailable,
    InvalidState,
    JobFailed,
    JobInDoubt,
    Retry,
)
from onward.store.db.database import Database

ONCE_MORE = Retry.fixed(1, retries=1)


def failure_of(job):
    with pytest.raises(JobFailed) as failure:
        job.result()
    return failure.value.error


@pytest.fixture
def charge_then_time_out(log):
    def charge():
        log.append("charge")
        if len(log) == 1:
            raise TimeoutError("no reply")
        return "second"

    return charge


def test_a_checked_step_that_raises_after_its_effect_charges_once(app, box, log, charge_then_time_out):
    @app.task
    def order(ctx: Context):
        return ctx.step("charge", charge_then_time_out, check=lambda: "found" if log else None)

    job = order.enqueue()
    assert (job.result(), log, len(job.info().attempts)) == ("found", ["charge"], 1)


@pytest.mark.parametrize(("happened", "result", "charges"), [(True, "told", 1), (False, "second", 2)])
def test_a_once_step_that_raises_parks_until_resolved(
    app, box, log, charge_then_time_out, happened, result, charges
):
    @app.task
    def order(ctx: Context):
        try:
            return ctx.step("charge", charge_then_time_out, once=True)
        except Exception:
            log.append("fallback")

    job = order.enqueue()
    with pytest.raises(JobInDoubt, match="charge"):
        job.result()
    with pytest.raises(InvalidState, match="resolve"):
        job.retry()
    job.resolve("charge", happened, "told" if happened else None)
    assert (job.result(), log) == (result, ["charge"] * charges)


def test_a_transaction_that_raises_after_its_write_leaves_one_row(app, box):
    @app.task
    def order(ctx: Context):
        def write(connection):
            connection.execute(f"INSERT INTO t VALUES ({ctx.attempt})")
            if ctx.attempt == 1:
                raise TimeoutError

        ctx.transaction("write", write)
        ctx.sleep("nap", 1)

    box.connect().execute("CREATE TABLE t (n INTEGER)")
    order.enqueue().result()
    assert box.connect().execute("SELECT n FROM t").fetchall() == [(2,)]


def test_errors_that_prove_nothing_happened_do_not_park(app, box, log):
    @app.task(retry=ONCE_MORE)
    def order(ctx: Context):
        def charge():
            log.append(ctx.attempt)
            raise ConnectionRefusedError if ctx.attempt == 1 else Abort("declined")

        ctx.step("charge", charge, once=True, safe=ConnectionRefusedError)

    assert (failure_of(order.enqueue()).message, log) == ("declined", [1, 2])


@pytest.mark.parametrize(
    ("found", "result"), [(None, "ran"), (False, "ran"), (True, None), ({"id": 1}, {"id": 1})]
)
def test_a_check_is_asked_before_the_first_run(app, box, found, result):
    @app.task
    def order(ctx: Context):
        return ctx.step("charge", lambda: "ran", check=lambda: found)

    assert order.enqueue().result() == result


@pytest.mark.parametrize(
    ("check", "error", "attempts"),
    [(list, "StepMisuse", 1), (int, "StepMisuse", 1), (lambda: 1 / 0, "ZeroDivisionError", 2)],
)
def test_an_ambiguous_or_failing_check_runs_nothing_and_cannot_be_caught(
    app, box, log, check, error, attempts
):
    @app.task(retry=ONCE_MORE)
    def order(ctx: Context):
        try:
            ctx.step("charge", lambda: log.append("charge"), check=check)
        except Exception:
            log.append("fallback")

    job = order.enqueue()
    assert (failure_of(job).type, len(job.info().attempts), log) == (error, attempts, [])


@pytest.mark.parametrize("kind", ["plain", "once", "checked"])
def test_an_unstorable_result_has_its_effect_once_even_after_a_retry_by_hand(app, box, log, kind):
    @app.task
    def order(ctx: Context):
        check = (lambda: object() if log else None) if kind == "checked" else None
        try:
            return ctx.step(
                "charge", lambda: log.append("charge") or object(), check=check, once=kind == "once"
            )
        except Exception:
            log.append("fallback")

    job = order.enqueue()
    assert failure_of(job).type == "UnstorableValue"
    job.retry()
    with pytest.raises(JobInDoubt):
        job.result()
    job.resolve("charge", True, "ch_1")
    assert (job.result(), log) == ("ch_1", ["charge"])


def test_a_step_gives_the_same_stored_value_live_and_on_replay(app, box, log):
    @app.task
    def order(ctx: Context):
        log.append((ctx.step("map", lambda: {1: (2, 3)}), ctx.step("none", lambda: log.append("ran"))))
        ctx.sleep("nap", 1)

    order.enqueue().result()
    assert log == ["ran", ({1: (2, 3)}, None), ({1: (2, 3)}, None)]


def test_a_name_used_twice_fails_the_job_before_the_second_run(app, box, log):
    @app.task
    def order(ctx: Context):
        for _ in range(2):
            ctx.step("charge", lambda: log.append("charge"))

    job = order.enqueue()
    assert "used twice" in failure_of(job).message
    assert (log, len(job.info().attempts)) == (["charge"], 1)


def test_an_outer_step_that_swallows_an_inner_doubt_is_not_recorded(app, box, charge_then_time_out):
    @app.task
    def order(ctx: Context):
        def outer():
            try:
                return ctx.step("charge", charge_then_time_out, once=True)
            except BaseException:
                return "made up"

        return ctx.step("outer", outer)

    job = order.enqueue()
    box.run()
    job.resolve("charge", True, "told")
    assert job.result() == "told"


def test_an_enqueue_inside_a_transaction_shares_its_fate(app, box, log):
    child = app.task(lambda attempt: log.append(attempt), name="child")

    @app.task
    def order(ctx: Context):
        ctx.transaction("write", lambda _: child.enqueue(ctx.attempt).info().state and 1 / (ctx.attempt - 1))

    order.enqueue()
    box.run()
    assert log == [2]


@pytest.mark.parametrize(
    "call",
    [
        lambda ctx, app, connection: ctx.step("inner", int),
        lambda ctx, app, connection: ctx.save("key", 1),
        lambda ctx, app, connection: ctx.sleep("nap", 1),
        lambda ctx, app, connection: ctx.transaction("inner", id),
        lambda ctx, app, connection: app.job(ctx.job_id).signal("go"),
    ],
)
def test_other_calls_inside_a_transaction_raise_and_do_not_deadlock(app, box, call):
    @app.task
    def order(ctx: Context):
        ctx.transaction("write", lambda connection: call(ctx, app, connection))

    assert failure_of(order.enqueue()).type == "StepMisuse"


def test_a_transaction_of_unknown_fate_raises_nothing_that_the_task_can_catch(app, box, log, monkeypatch):
    user_transaction = Database.user_transaction

    def refuse(*args, **kwargs):
        monkeypatch.undo()
        raise ConfigurationError("password authentication failed")

    @contextmanager
    def lose_the_reply(database):
        with user_transaction(database) as loan:
            yield loan
        monkeypatch.setattr(Database, "write", refuse)
        raise DatabaseUnavailable("the reply was lost")

    @app.task(retry=ONCE_MORE)
    def order(ctx: Context):
        try:
            return ctx.transaction("pay", lambda _: log.append("pay") or "paid")
        except Exception:
            log.append("pay another way")

    job = order.enqueue()
    monkeypatch.setattr(Database, "user_transaction", lose_the_reply)
    assert (job.result(), log) == ("paid", ["pay"])
