"""Building graphs, carrying results, and what a failure does to the rest."""

import sys
from decimal import Decimal

import pytest

from onward import Abort, Context, Failure, InvalidState, JobCancelled, JobFailed, chain, group
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from tests.support.driving import leftovers, names


@pytest.fixture
def echo(app):
    @app.task
    def echo(value, *more):
        if value == "bad":
            raise Abort("no good")
        return [value, *more] if more else value

    return echo


@pytest.mark.parametrize("size", [0, 1, 2, 50])
def test_a_group_of_any_size_gives_a_list_in_declared_order(app, box, echo, size):
    members = [echo.using(priority=n % 7).bind(n) for n in range(size)]
    assert echo.bind(group(*members).output).enqueue().result() == list(range(size))
    assert group(*members, app=app).enqueue().result() == list(range(size))


def test_outputs_keep_their_types_at_any_depth(box, echo):
    price = echo.bind(Decimal("1.10"))
    nested = group(price, chain(echo.bind(1), group(echo.bind((2,)))))
    job = echo.bind({"prices": [(price.output,)]}, nested.output).enqueue()
    assert job.result() == [{"prices": [(Decimal("1.10"),)]}, [Decimal("1.10"), [(2,)]]]
    assert job.workflow().progress == (6, 6)


def test_a_cycle_is_refused_and_nothing_is_stored(app, box, echo):
    first = echo.bind(1)
    last = echo.bind(first.output)
    first.after(last)
    with pytest.raises(ValueError, match="cycle"):
        last.enqueue()
    assert app.jobs() == []


def test_depth_costs_no_recursion(app, box, echo):
    depth = sys.getrecursionlimit() + 100
    nested = call = echo.bind(0)
    for _ in range(depth):
        call = echo.bind(call.output)
        nested = chain(nested, group())
    flat = chain(nested, echo.bind("end")).enqueue()
    job = call.enqueue()
    app.job(job.workflow().members[0].id).cancel()
    assert app.counts()["cancelled"] == depth + 1
    job.retry()
    assert app.counts()["cancelled"] == 0
    job.delete()
    assert flat.result() == "end"


def test_a_fan_in_counts_members_and_not_completions(box_driver, echo):
    echo.bind("sum", group(*(echo.bind(n) for n in range(4))).output).enqueue()
    retried, twice, killed, plain = box_driver.claim()
    box_driver.fail(retried, retry_in=0.0)
    box_driver.end(killed, Cause.WORKER_DIED)
    for _ in range(3):
        box_driver.succeed(twice, plain, killed)
    again = box_driver.claim()
    assert sorted(names(again)) == [0, 2]
    box_driver.succeed(*again)
    assert box_driver.finish_all() == ["sum"]


@pytest.mark.parametrize("ending", ["error", "timeout", "crash", "cancel", "expiry", "delete"])
def test_every_ending_reaches_dependants_and_a_retry_revives_them(app, box_driver, echo, ending):
    @app.task
    def alert(name): ...

    first = echo.using(expires=10).bind("first")
    job = chain(first, echo.bind("second"), echo.bind("third")).on_failure(alert.bind("alert")).enqueue()
    parent = app.job(job.workflow().members[0].id)
    if ending in ("cancel", "delete"):
        getattr(parent, ending)()
    elif ending == "expiry":
        box_driver.skip(11)
    else:
        cause = {"error": Cause.RAISED, "timeout": Cause.TIMED_OUT, "crash": Cause.CRASHED}[ending]
        while parent.info().state != "failed":
            box_driver.end(*box_driver.claim(), cause, error=ErrorInfo("Root", "the root error"))
            box_driver.skip(5)
    assert box_driver.finish_all() == ["alert"]
    assert job.info().state == "cancelled" and parent.id in job.info().cancel_reason
    ran = ending in ("error", "timeout", "crash")
    with pytest.raises(JobFailed if ran else JobCancelled, match="the root error" if ran else "cancelled"):
        job.result(timeout=0)
    if ending == "delete":
        with pytest.raises(InvalidState, match="deleted"):
            job.retry()
    else:
        parent.retry()
        assert box_driver.finish_all() == ["first", "second", "third"]
    assert not leftovers(app)


def test_a_handler_runs_once_with_the_root_failure(app, box, echo):
    seen = []

    @app.task
    def alert(ctx: Context):
        seen.append(ctx.failure)

    job = chain(echo.bind("bad"), echo.bind(2)).on_failure(alert.bind()).enqueue()
    box.run()
    job.retry()
    box.run()
    (failure,) = seen
    assert (failure.job_id, failure.error.message) == (job.workflow().members[0].id, "no good")


def test_a_failure_stands_in_for_a_failed_or_deleted_member(app, box, echo):
    members = echo.bind("gone"), chain(echo.bind("bad"), echo.bind(1)), echo.bind(2)
    job = group(*members, allow_failures=True).enqueue()
    app.job(job.workflow().members[0].id).delete()
    deleted, failed, fine = job.result()
    assert isinstance(deleted, Failure) and "deleted" in deleted.error.message
    assert (failed.error.message, fine) == ("no good", 2)


def test_a_handler_that_takes_a_members_output_leaves_its_failure_allowed(box, echo):
    bad = echo.bind("bad")
    job = group(bad, allow_failures=True).on_failure(echo.bind(bad.output)).enqueue()
    assert job.result()[0].error.message == "no good"


def test_a_dependant_of_two_failures_tells_of_the_one_that_remains(app, box_driver, echo):
    job = group(echo.bind("a"), echo.bind("b")).enqueue()
    first, second = box_driver.claim()
    box_driver.fail(first)
    box_driver.end(second, Cause.CANCELLED)
    app.job(first.id).retry()
    assert box_driver.finish_all() == ["a"]
    with pytest.raises(JobCancelled, match=second.id):
        job.result(timeout=0)


def test_cancelling_the_returned_job_cancels_the_whole_workflow(app, box_driver, echo):
    job = chain(group(echo.bind("a"), echo.bind("b")), echo.bind("c")).enqueue()
    (running,) = box_driver.claim(1)
    job.cancel()
    assert app.job(running.id).info().cancel_reason
    box_driver.end(running, Cause.CANCELLED)
    assert {member.state for member in job.workflow().members} == {"cancelled"}
    job.retry()
    assert box_driver.finish_all() == ["a", "b", "c"]


def test_a_job_spawns_a_workflow_once_and_joins_it(app, box, echo):
    @app.task
    def parent(ctx: Context):
        return ctx.join(ctx.spawn("parts", group(echo.bind(1), chain(echo.bind(2), echo.bind(3)))))

    assert parent.enqueue().result() == [1, 3]
    box.assert_enqueued(echo, times=3)
    assert not leftovers(app)


def test_pruning_takes_nothing_that_unfinished_work_needs(app, box_driver, echo):
    def last_of(name):
        return echo.bind(name, echo.bind("input").output).enqueue()

    _, failed, going = map(last_of, ["done", "failed", "going"])
    box_driver.succeed(*box_driver.claim())
    first, second, third = box_driver.claim()
    box_driver.succeed(first)
    box_driver.fail(second)
    box_driver.skip(100)
    box_driver.prune()
    assert {info.workflow_id for info in app.jobs()} == {failed.id, going.id} and len(app.jobs()) == 4
    with pytest.raises(InvalidState, match="has not settled"):
        app.job(going.workflow().members[0].id).delete()
    failed.retry()
    box_driver.succeed(third, *box_driver.claim())
    box_driver.skip(1)
    box_driver.prune()
    for table in ("jobs", "workflows", "edges"):
        assert app.database.read(lambda tx, table=table: tx.query(f"SELECT 1 FROM onward_{table}")) == []
