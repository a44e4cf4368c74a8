"""`aliases=`, `ctx.patched`, `ctx.restart`, and the guard for a renamed `once` step."""

import asyncio

import pytest

from onward import Abort, Context, JobFailed, JobInDoubt, KeyConflict, Retry
from onward.store.engine import prune, restarts
from onward.testing import Sandbox
from tests.support import servers
from tests.support.counting import statements


@pytest.fixture
def code():
    """What a test changes, as a deploy would."""
    return {"version": 1}


def test_patched_keeps_old_jobs_on_the_old_path(app, box, log, code):
    @app.task
    def subscribe(ctx: Context, name):
        if code["version"] == 2 and ctx.patched("fee"):
            ctx.step("fee", lambda: log.append(f"fee {name}"))
        for month in range(3):
            ctx.step(f"outer-{month}", lambda month=month: ctx.step(f"inner-{month}", int))
            ctx.sleep(f"month-{month}", 10)
        ctx.step("last", lambda: ctx.step("inside", int))
        if code["version"] == 2 and ctx.patched("gift"):
            ctx.step("gift", lambda: log.append(f"gift {name}"))
        ctx.receive("end")

    ending = subscribe.enqueue("ending")
    box.advance(15)
    midway = subscribe.enqueue("midway")
    box.advance(16)
    code["version"] = 2
    for job in (ending, midway, subscribe.enqueue("new")):
        job.signal("end")
        job.result()
    assert sorted(log) == ["fee new", "gift midway", "gift new"]


def test_patched_is_not_misled_by_a_clean_up_or_by_a_step_that_was_added(app, code):
    @app.task
    def undo():
        pass

    @app.task
    def new_job(ctx: Context):
        try:
            ctx.step("pay", lambda: 1 / (ctx.attempt - 1), undo=undo.bind())
        except ZeroDivisionError:
            ctx.step("clean up", int)
            raise
        return ctx.patched("receipt")

    @app.task
    def old_job(ctx: Context):
        answer = code["version"] == 2 and (ctx.step("added", int) or ctx.patched("fee"))
        ctx.receive("go")
        return answer

    with Sandbox(app) as box:
        assert new_job.enqueue().result() is True
        job = old_job.enqueue()
        box.run()
        code["version"] = 2
        job.signal("go")
        assert job.result() is False


@pytest.mark.parametrize(("fails_in", "answer"), [("outer", False), ("before", True)])
def test_patched_inside_a_failed_step_goes_by_how_far_that_step_got(app, box, fails_in, answer):
    @app.task
    def order(ctx: Context):
        def fail_once(place):
            if ctx.attempt == 1 and place == fails_in:
                raise OSError

        def outer():
            try:
                ctx.step("middle", lambda: ctx.step("before", lambda: fail_once("before")))
            except OSError:
                ctx.step("clean up", int)
                raise
            is_patched = ctx.attempt > 1 and ctx.patched("fee")
            ctx.step("beyond", int)
            fail_once("outer")
            return is_patched

        return ctx.step("outer", outer)

    assert order.enqueue().result() is answer


def test_aliases_carry_records_signals_and_keys_over(app, log, code):
    @app.task
    def child():
        log.append("child")

    def charge(ctx, name):
        log.append(ctx.idempotency_key(name))
        if code["version"] == 1:
            raise Abort

    @app.task
    def order(ctx: Context, early_key=False):
        def call(method, name, *args, **options):
            if code["version"] == 1:
                return method(name, *args, **options)
            return method(f"new {name}", *args, **options, aliases=[name])

        call(ctx.step, "mail", lambda: log.append("mail"), once=True)
        call(ctx.transaction, "book", lambda db: log.append("book"))
        call(ctx.spawn, "child", child.bind())
        call(ctx.sleep, "pause", 100)
        got = call(ctx.receive, "go")
        name = "charge" if code["version"] == 1 else "new charge"
        if early_key:
            ctx.idempotency_key(name)
        call(ctx.step, "charge", lambda: charge(ctx, name))
        return got

    with Sandbox(app) as box:
        failed, waiting = order.enqueue(), order.enqueue()
        failed.signal("go", 1)
        box.advance(101)
        key = log.pop()
        assert sorted(log) == ["book", "book", "child", "child", "mail", "mail"]
        log.clear()
        code["version"], now = 2, box.now
        failed.retry()
        waiting.signal("new go", 2)
        assert (failed.result(), waiting.result(), box.now) == (1, 2, now)
        assert len(log) == 2
        assert key in log
        fresh = order.enqueue(early_key=True)
        fresh.signal("go")
        with pytest.raises(JobFailed, match="before that step named its aliases"):
            fresh.result()
        assert fresh.info().steps[0].name == "new mail"


def test_a_renamed_once_step_parks_the_job_once_for_each_recorded_one(app, box, log, code):
    @app.task
    def subscribe(ctx: Context):
        for month in range(4):
            name = f"charge-{month}" if code["version"] == 1 else f"bill-{month}"
            aliases = [f"charge-{month}"] if code["version"] == 3 else []
            ctx.step(name, lambda month=month: log.append((ctx.job_id, month)), once=True, aliases=aliases)
            ctx.sleep(f"month-{month}", 10)

    by_hand, by_deploy = subscribe.enqueue(), subscribe.enqueue()
    box.advance(15)
    code["version"] = 2
    for month in range(2):
        with pytest.raises(JobInDoubt, match=rf"aliases=\['charge-{month}'\]"):
            by_hand.result()
        assert f"no longer reaches the once step 'charge-{month}'" in by_hand.info().error.message
        by_hand.resolve(f"bill-{month}", happened=True)
    by_hand.result()
    code["version"] = 3
    by_deploy.resolve("bill-0", happened=False)
    by_deploy.result()
    assert sorted(log) == sorted((job.id, month) for job in (by_hand, by_deploy) for month in range(4))


def test_unchanged_code_that_skips_recorded_once_steps_is_not_parked(app, log):
    @app.task
    def resuming(ctx: Context):
        ctx.step("outer", lambda: ctx.step("inner", int, once=True))
        for number in range(ctx.metadata.get("next", 0), 3):
            ctx.step(f"pay-{number}", lambda number=number: log.append(number), once=True)
            ctx.save("next", number + 1)
            ctx.sleep(f"pause-{number}", 1)

    @app.task
    def outer_runs_again(ctx: Context):
        def outer():
            ctx.step("inner", int, once=True)
            ctx.step("middle", middle)

        def middle():
            ctx.step("innermost", int, once=True)
            if ctx.attempt == 1:
                raise OSError

        ctx.step("outer", outer, once=True, safe=OSError)

    @app.task
    async def overtaking(ctx: Context):
        async def slow():
            await asyncio.sleep(0.03)
            await ctx.astep("slow", lambda: log.append("slow"), once=True)

        async def woken():
            if ctx.attempt == 1:
                await asyncio.sleep(0.06)
                raise OSError
            await ctx.astep("woken", lambda: log.append("woken"), once=True)

        await asyncio.gather(slow(), woken())

    with Sandbox(app):
        resuming.enqueue().result()
        outer_runs_again.enqueue().result()
        overtaking.enqueue().result()
    assert log == [0, 1, 2, "slow", "woken"]


@pytest.mark.parametrize("fails_in", ["a step", "its own code"])
def test_a_once_step_that_reported_an_error_does_not_park_the_retry(app, log, fails_in):
    @app.task
    def order(ctx: Context):
        def charge():
            if ctx.attempt == 1 and fails_in == "a step":
                raise OSError

        try:
            if ctx.attempt == 1 and fails_in == "its own code":
                raise OSError
            ctx.step("charge", charge, once=True, check=lambda: None)
        except OSError:
            ctx.step("tell", lambda: log.append("told"), once=True)
            raise
        ctx.sleep("pause", 1)
        ctx.step("ship", lambda: log.append("shipped"), once=True)

    with Sandbox(app):
        order.enqueue().result()
    assert log == ["told", "shipped"]


def test_a_restart_keeps_the_job_and_forgets_the_run(app, box, log):
    @app.task
    def undo():
        log.append("undo")

    @app.task
    def child(ctx: Context, waits):
        return waits and ctx.receive("never")

    @app.task
    def loop(ctx: Context, number):
        assert (dict(ctx.metadata), ctx.labels, dict(ctx.headers)) == (
            {},
            ("mine",),
            {"h": 1},
        ) or ctx.attempt > number + 1
        ctx.save("seen", True)
        ctx.step(
            "key", lambda: log.append(ctx.idempotency_key("key")), undo=undo.bind() if number < 2 else None
        )
        ctx.spawn("child", child.bind(number == 0))
        ctx.emit([number, ctx.message("mail"), ctx.receive("go")])
        ctx.restart(number + 1)

    enqueue = loop.using(key="k", lock="l", labels=["mine"], headers={"h": 1}).enqueue
    job = enqueue(0)
    for number in range(3):
        job.send("mail", number)
    for signal in ("a", "b"):
        box.advance(1)
        assert job.signal("go", signal)
        box.run()
    info = job.info()
    assert (info.run, info.args, info.labels, info.headers) == (3, (2,), ("mine",), {"h": 1})
    assert (info.waiting_for, len(set(log))) == ("the signal 'go'", 3)
    assert enqueue(0) == job
    with pytest.raises(KeyConflict):
        enqueue(2)
    rival = child.using(lock="l").enqueue(False)
    box.advance(app.keep + 10)
    assert rival.status().state == "waiting"
    app.database.write(lambda tx: prune.prune_some(tx, app.keep, prune.PruneCursor()))
    # The finished child of an earlier run is not kept for ever.
    assert sorted(each.state for each in box.enqueued(child, parent_id=job.id)) == ["succeeded", "waiting"]
    job.cancel()
    box.run()
    assert [each.state for each in box.enqueued(child.bind(True))] == ["cancelled"]
    assert [item.value for item in job.stream()] == [[0, 0, "a"], [1, 1, "b"]]
    assert "undo" not in log


def test_a_late_restart_costs_what_an_early_one_did(app, box, monkeypatch):
    @app.task
    async def loop(ctx: Context, number):
        await ctx.astep("work", int)
        await ctx.amessage("go")
        await ctx.arestart(number + 1)

    def cost():
        with statements(app) as executed:
            job.send("go")
            box.run()
        tables = ("records", "attempts", "messages", "arrivals")
        return sum("onward_" in sql for sql in executed), [
            servers.sql(box.url, f"SELECT count(*) FROM onward_{name}") for name in tables
        ]

    monkeypatch.setattr(restarts, "KEPT_ATTEMPTS", 4)
    job = loop.enqueue(0)
    costs = [cost() for _ in range(12)]
    assert costs[5] == costs[11]


async def by_gather(*branches):
    await asyncio.gather(*branches)


async def by_task_group(*branches):
    async with asyncio.TaskGroup() as group:
        for branch in branches:
            group.create_task(branch)


@pytest.mark.parametrize("together", [by_gather, by_task_group])
@pytest.mark.parametrize(
    ("error", "step_retry", "outcomes"),
    [
        (ConnectionError, None, ["failed", "restarted", "succeeded"]),
        (ConnectionError, Retry.fixed(5), ["suspended", "restarted", "succeeded"]),
        (Abort, None, ["failed"]),
    ],
)
def test_a_restart_does_not_drop_a_step_that_fails_beside_it(
    app, box, log, together, error, step_retry, outcomes
):
    @app.task
    async def subscribe(ctx: Context, year):
        billing, restarting = asyncio.Event(), asyncio.Event()

        async def bill():
            billing.set()
            await restarting.wait()
            if ctx.attempt == 1:
                raise error("the bank is down")
            log.append("billed")

        async def renew():
            await billing.wait()
            restarting.set()
            await ctx.arestart(year + 1)

        if year == 1:
            await together(ctx.astep("bill", bill, retry=step_retry), renew(), ctx.areceive("never"))

    job = subscribe.enqueue(1)
    box.run()
    assert [attempt.outcome for attempt in job.info().attempts] == outcomes
    assert log == ([] if error is Abort else ["billed"])


def test_a_restart_goes_ahead_if_the_task_catches_the_error_of_a_step_beside_it(app, box):
    @app.task(retry=None)
    async def subscribe(ctx: Context, year):
        billing = asyncio.Event()

        async def bill():
            billing.set()
            await asyncio.sleep(0.01)
            raise PermissionError("declined")

        async def renew():
            await billing.wait()
            await ctx.arestart(year + 1)

        if year == 1:
            await asyncio.gather(ctx.astep("bill", bill), renew(), return_exceptions=True)
        return year

    assert subscribe.enqueue(1).result() == 2
