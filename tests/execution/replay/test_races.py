"""A rerun takes the path that the first run acted on. A sleep stands for any end of an attempt."""

import asyncio
import concurrent.futures
import contextvars
import threading
import time
from contextlib import suppress

import pytest

from onward import Abort, Context, JobFailed, Retry, SignalTimeout
from onward.execution.replay import call_order
from onward.testing.inline_attempt import InlineAttempt


async def by_wait(contenders):
    tasks = {name: asyncio.ensure_future(work) for name, work in contenders.items()}
    done, rest = await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
    for task in rest:
        task.cancel()
    return next(name for name, task in tasks.items() if task in done)


async def by_wait_without_cancelling(contenders):
    tasks = {name: asyncio.ensure_future(work) for name, work in contenders.items()}
    done, _ = await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
    return next(name for name, task in tasks.items() if task in done)


async def named(name, work):
    await work
    return name


async def by_as_completed(contenders):
    return await next(iter(asyncio.as_completed([named(*each) for each in contenders.items()])))


async def by_task_group(contenders):
    finished = asyncio.Queue()

    async def report(name, work):
        finished.put_nowait(await named(name, work))

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(report(*each)) for each in contenders.items()]
        winner = await finished.get()
        for task in tasks:
            task.cancel()
    return winner


each_race = pytest.mark.parametrize(
    "race", [by_wait, by_wait_without_cancelling, by_as_completed, by_task_group]
)


async def act(ctx, log, path):
    await ctx.astep(f"act-{path}", lambda: log.append(path), once=True)
    for number in range(3):
        await ctx.asleep(f"nap-{number}", 60)
    return path


@each_race
def test_a_signal_that_comes_after_the_winner_changes_nothing(app, box, log, race):
    @app.task
    async def review(ctx: Context):
        return await act(ctx, log, await race({name: ctx.areceive(name) for name in ("approve", "reject")}))

    job = review.enqueue()
    box.advance(1)
    job.signal("reject")
    box.advance(1)
    assert job.signal("approve") == (race in (by_wait_without_cancelling, by_as_completed))
    assert (job.result(), log) == ("reject", ["reject"])


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
def test_of_signals_that_came_while_no_worker_ran_the_first_wins(app, box, log, order):
    @app.task
    async def review(ctx: Context):
        return await act(ctx, log, await by_wait({name: ctx.areceive(name) for name in "ab"}))

    job = review.enqueue()
    box.advance(1)
    for name in order:
        job.signal(name)
        box.engine.now += 1
    assert (job.result(), log) == (order[0], [order[0]])


@each_race
def test_the_quicker_step_wins_every_rerun(app, box, log, race):
    @app.task
    async def order(ctx: Context):
        acted = asyncio.Event()

        async def slow():
            if race in (by_wait_without_cancelling, by_as_completed) or ctx.attempt == 1:
                await acted.wait()

        winner = await race({"slow": ctx.astep("slow", slow), "quick": ctx.astep("quick", lambda: 1)})
        acted.set()
        return await act(ctx, log, winner)

    assert (order.enqueue().result(), log) == ("quick", ["quick"])


def test_steps_complete_in_the_same_order_on_every_rerun(app, box, log):
    @app.task
    async def order(ctx: Context):
        turns = [asyncio.Event() for _ in range(6)]
        turns[0].set()
        steps = [named(n, ctx.astep(f"s{n}", turns[n].wait)) for n in (3, 1, 4, 0, 2)]
        seen = []
        for step in asyncio.as_completed(steps):
            seen.append(await step)
            turns[len(seen)].set()
        log.append(seen)
        await ctx.asleep("nap", 1)

    order.enqueue().result()
    assert log == [[0, 1, 2, 3, 4]] * 2


async def by_timeout(work, seconds):
    async with asyncio.timeout(seconds):
        return await work


@pytest.mark.parametrize("within", [by_timeout, asyncio.wait_for])
def test_a_step_that_timed_out_times_out_again_without_running(app, box, log, within):
    @app.task(timeout=60)
    async def order(ctx: Context):
        async def card():
            log.append("card")
            await asyncio.sleep(100 if ctx.attempt == 1 else 0)

        try:
            await within(ctx.astep("card", card), 0.2)
        except TimeoutError:
            return await act(ctx, log, "invoice")
        return await act(ctx, log, "paid")

    assert (order.enqueue().result(), log) == ("invoice", ["card", "invoice"])


def test_a_rerun_does_not_sit_out_a_timeout_again(app, box, log):
    @app.task
    async def order(ctx: Context):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.3) as limit:
                await ctx.astep("card", lambda: asyncio.sleep(100))
        log.append((limit.expired(), asyncio.get_running_loop().time() >= limit.when() - 0.001))
        await ctx.asleep("nap", 1)

    order.enqueue().result()
    assert log == [(True, True), (True, False)]


def test_a_step_that_outlasted_a_wait_with_a_timeout_is_late_again(app, box, log):
    @app.task
    async def order(ctx: Context):
        reminded = asyncio.Event()
        card = asyncio.create_task(ctx.astep("card", reminded.wait))
        done, _ = await asyncio.wait([card], timeout=0.05)
        await ctx.astep("thank" if done else "remind", lambda: (log.append(bool(done)), reminded.set())[0])
        await card
        await ctx.asleep("nap", 1)

    order.enqueue().result()
    assert log == [False]


def test_a_timeout_that_ends_the_attempt_lets_the_step_run_again(app, box):
    @app.task
    async def order(ctx: Context):
        try:
            async with asyncio.timeout(0.05 if ctx.attempt == 1 else 60):
                return await ctx.astep("card", lambda: asyncio.sleep(100 if ctx.attempt == 1 else 0, "paid"))
        except TimeoutError:
            await ctx.astep("tell", lambda: None)
            raise

    assert order.enqueue().result() == "paid"


@pytest.mark.parametrize("tells", [False, True])
def test_steps_that_a_task_group_cancelled_run_again_with_the_one_that_failed(app, box, log, tells):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def order(ctx: Context):
        first = ctx.attempt == 1
        try:
            async with asyncio.TaskGroup() as group:
                slow = group.create_task(
                    ctx.astep("slow", lambda: asyncio.sleep(100 if first else 0, "slow"))
                )
                flaky = group.create_task(ctx.astep("flaky", lambda: 1 / (not first)))
        except ExceptionGroup:
            if tells:
                await ctx.astep("tell", lambda: None)
            raise
        return slow.result(), flaky.result()

    assert order.enqueue().result() == ("slow", 1)


@pytest.mark.parametrize("more", [False, True])
def test_a_timeout_that_comes_while_a_result_is_stored_takes_effect_after_it(app, box, log, more):
    @app.task
    async def order(ctx: Context):
        loop, expired = asyncio.get_running_loop(), threading.Event()

        def charge(_):
            loop.call_soon_threadsafe(expire, context=context)
            expired.wait()
            return "charged"

        def expire():
            limit.reschedule(loop.time() + 0.001)
            loop.call_later(0.01, expired.set)

        context = contextvars.copy_context()
        try:
            async with asyncio.timeout(None) as limit:
                log.append(await ctx.atransaction("charge", charge))
                if more:
                    await ctx.astep("next", lambda: log.append("next"))
        except TimeoutError:
            log.append("timed out")
        await ctx.astep("last", lambda: log.append("last"))

    order.enqueue().result()
    assert log == (["charged", "timed out", "last"] if more else ["charged", "last"])


def test_one_signal_can_race_many_sleeps(app, box):
    @app.task
    async def subscription(ctx: Context):
        for month in range(5):
            if await by_wait({"end": ctx.areceive("end"), "due": ctx.asleep(f"month-{month}", 100)}) == "end":
                return month
        return None

    job = subscription.enqueue()
    box.advance(250)
    assert (job.signal("end"), job.result()) == (True, 2)


def test_a_race_inside_a_step_has_one_winner_too(app, box, log):
    @app.task
    async def order(ctx: Context):
        async def outer():
            acted = asyncio.Event()
            slow = asyncio.create_task(ctx.astep("slow", acted.wait))
            quick = asyncio.create_task(ctx.astep("quick", lambda: 1))
            await asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED)
            log.append("slow" if slow.done() else "quick")
            acted.set()
            await slow
            return 1 / (ctx.attempt > 1)

        await ctx.astep("outer", outer)

    order.enqueue().result()
    assert log == ["quick", "quick"]


def test_a_race_of_threads_has_one_winner(app, box, log):
    @app.task
    def order(ctx: Context):
        began, acted = threading.Event(), threading.Event()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            slow = pool.submit(ctx.step, "slow", lambda: (began.set(), acted.wait())[1])
            quick = pool.submit(ctx.step, "quick", began.wait)
            concurrent.futures.wait([slow, quick], return_when=concurrent.futures.FIRST_COMPLETED)
            winner = "slow" if slow.done() else "quick"
            ctx.step(f"act-{winner}", lambda: (log.append(winner), acted.set())[0])
        ctx.sleep("nap", 1)

    order.enqueue().result()
    assert log == ["quick"]


@pytest.mark.parametrize("change", ["a step is removed", "a step is added", "the timeout is removed"])
def test_code_that_has_changed_does_not_wait_for_ever(app, box, log, monkeypatch, change):
    monkeypatch.setattr(call_order, "MISSING_CALL_TIMEOUT", 1000 if change == "a step is added" else 0.05)

    @app.task(timeout=60)
    async def order(ctx: Context):
        changed = change if ctx.attempt > 1 else None
        over = asyncio.Event()

        async def branch():
            if changed == "a step is added":
                await ctx.astep("added", lambda: 1)
            if changed != "a step is removed":
                await ctx.astep("removed", lambda: 1)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if changed == "the timeout is removed" else 0.05):
                    log.append(await ctx.astep("card", lambda: asyncio.sleep(0 if changed else 100, "card")))
            await ctx.astep("last", over.set)

        await asyncio.gather(ctx.astep("long", over.wait), branch())
        await ctx.asleep("nap", 1)
        return "done"

    assert (order.enqueue().result(), log) == ("done", ["card"] if "timeout" in change else [])


def test_each_try_of_a_step_gets_what_it_got_before(app, box, log):
    @app.task
    def order(ctx: Context):
        for number in range(5):
            with suppress(ZeroDivisionError):
                ctx.step("card", lambda number=number: 1 / (number == 2))
                break
        ctx.step(f"report-{number}", lambda: log.append(number))
        ctx.sleep("nap", 1)

    order.enqueue().result()
    assert log == [2]


@pytest.mark.parametrize(
    ("safe", "calls"), [((), ["card", "wire", "wire"]), (OSError, ["card", "wire", "card"])]
)
def test_a_primary_runs_again_only_if_its_fallback_had_no_effect(app, box, log, safe, calls):
    def pay(how):
        log.append(how)
        if len(log) < 3:
            raise OSError

    @app.task
    def order(ctx: Context):
        try:
            ctx.step("card", lambda: pay("card"))
        except OSError:
            ctx.step("wire", lambda: pay("wire"), safe=safe)

    order.enqueue().result()
    assert log == calls


def test_an_error_between_a_primary_and_its_finished_fallback_keeps_the_primary_failed(app, box, log):
    @app.task
    def order(ctx: Context):
        try:
            ctx.step("card", lambda: log.append("card") or 1 / 0)
        except ZeroDivisionError:
            if ctx.attempt == 2:
                raise ConnectionError  # noqa: B904
            ctx.step("wire", lambda: log.append("wire"))
        ctx.sleep("nap", 1)

    order.enqueue().result()
    assert log == ["card", "wire"]


@pytest.mark.parametrize("then", ["nothing ran", "it was caught"])
def test_a_signal_after_its_timeout_is_refused(app, box, then):
    @app.task
    def approval(ctx: Context):
        with suppress(SignalTimeout):
            return ctx.receive("answer", 60)
        return ctx.sleep("nap", 60)

    job = approval.enqueue()
    box.advance(0)
    box.engine.now += 60
    if then == "it was caught":
        box.advance(0)
    assert (job.signal("answer", "late"), job.info().signals, job.result()) == (False, {}, None)


def test_a_job_that_failed_for_want_of_a_signal_waits_afresh_when_retried(app, box):
    @app.task(retry=None)
    def approval(ctx: Context):
        return ctx.receive("answer", 60)

    job = approval.enqueue()
    with pytest.raises(JobFailed, match="SignalTimeout"):
        job.result()
    assert not job.signal("answer", "late")
    job.retry()
    box.advance(59)
    assert (job.signal("answer", "yes"), job.result()) == (True, "yes")


def test_an_abort_in_a_task_group_ends_the_job_and_its_undo_does_not_run(app, box, log):
    refund = app.task(lambda: log.append("refund"), name="refund")

    def decline():
        raise ExceptionGroup("nested", [Abort("declined")])

    @app.task
    async def order(ctx: Context):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.astep("card", decline, once=True, undo=refund.bind()))
            group.create_task(ctx.astep("stock", lambda: 1))

    job = order.enqueue()
    box.run()
    assert (job.info().state, len(job.info().attempts), log) == ("failed", 1, [])


def test_a_once_step_that_lost_a_race_stays_in_doubt_until_somebody_answers(app, box, log):
    @app.task
    async def order(ctx: Context):
        begun = asyncio.Event()

        async def wire():
            log.append("wire")
            begun.set()
            await asyncio.Event().wait()

        async def cheque():
            if ctx.attempt == 1:
                await begun.wait()

        winner = await by_wait({"wire": ctx.astep("wire", wire, once=True), "cheque": cheque()})
        return await act(ctx, log, winner)

    job = order.enqueue()
    box.run()
    job.cancel()
    job.retry()  # this leaves the same records as a crash just before the doubt is stored
    box.run()
    assert (job.info().state, log.count("wire")) == ("in_doubt", 1)


async def by_wait_with_timeout(work, seconds):
    done, _ = await asyncio.wait([asyncio.ensure_future(work)], timeout=seconds)
    if not done:
        raise TimeoutError


@pytest.mark.parametrize("within", [by_timeout, asyncio.wait_for, by_wait_with_timeout])
@pytest.mark.parametrize(("signal_at", "path"), [(3500, "approved"), (3610, "lapsed")])
def test_an_asyncio_timeout_goes_on_while_the_job_is_suspended(app, box, log, within, signal_at, path):
    @app.task
    async def review(ctx: Context):
        async def both():
            await ctx.asleep("first", 1000)
            await ctx.areceive("approve")

        try:
            await within(both(), 3600)
        except TimeoutError:
            return await act(ctx, log, "lapsed")
        return await act(ctx, log, "approved")

    job = review.enqueue()
    box.advance(signal_at)
    assert log == ([] if path == "approved" else ["lapsed"])
    job.signal("approve")
    assert (job.result(), log) == (path, [path])


def test_a_wait_that_timed_out_stays_closed_when_a_step_beside_it_runs_again(app, box, log):
    @app.task(retry=Retry.fixed(60, retries=1))
    async def order(ctx: Context):
        async def approval():
            try:
                await asyncio.wait_for(ctx.areceive("approve"), 0.05)
            except TimeoutError:
                await ctx.astep("lapse", lambda: log.append("lapsed"))
                lapsed.set()

        async def refuse(first=None):
            if first:
                await first.wait()
            raise ConnectionError

        async def charge():
            with suppress(ConnectionError):
                await ctx.astep("charge", refuse)
            await ctx.astep("charge", lambda: refuse(lapsed))

        lapsed = asyncio.Event()
        await asyncio.gather(approval(), charge())

    job = order.enqueue()
    box.advance(0)
    assert (log, job.signal("approve")) == (["lapsed"], False)


def test_a_save_that_lost_a_race_loses_it_again(app, box, log):
    @app.task
    async def order(ctx: Context):
        async def save():
            await asyncio.sleep(0)
            saving = asyncio.ensure_future(ctx.asave("place", 1))
            await asyncio.sleep(0)
            if ctx.attempt == 1:
                saving.cancel()
            else:
                asyncio.get_running_loop().call_later(0.05, saving.cancel)
            await asyncio.wait([saving])
            return "cancelled" if saving.cancelled() else "saved"

        return await act(ctx, log, await save())

    assert (order.enqueue().result(), log) == ("cancelled", ["cancelled"])


@pytest.mark.parametrize("around", [lambda save: save, asyncio.gather], ids=["alone", "in_a_branch"])
def test_a_timeout_that_passed_during_a_slow_save_passes_again(app, box, log, monkeypatch, around):
    limits, astore = [], InlineAttempt.astore

    def store_slowly(*args):
        wait = astore(*args)

        async def wait_out_the_first_timeout():
            while not limits[0].expired():
                await asyncio.sleep(0.005)
            return await wait()

        return wait_out_the_first_timeout

    monkeypatch.setattr(InlineAttempt, "astore", store_slowly)

    @app.task
    async def order(ctx: Context):
        try:
            async with asyncio.timeout(0.05) as limit:
                limits.append(limit)
                await around(ctx.asave("place", 1))
                await asyncio.sleep(0)
        except TimeoutError:
            return await act(ctx, log, "late")
        return await act(ctx, log, "in time")

    assert (order.enqueue().result(), log) == ("late", ["late"])


def test_a_save_that_won_a_race_wins_it_again_however_slow_its_commit(app, box, log, monkeypatch):
    monkeypatch.setattr(call_order, "MISSING_CALL_TIMEOUT", 0.02)
    astore = InlineAttempt.astore

    def store_slowly_on_reruns(attempt, *args):
        wait = astore(attempt, *args)

        async def wait_long():
            await asyncio.sleep(0.2 if attempt.claim.attempt > 1 else 0)
            return await wait()

        return wait_long

    monkeypatch.setattr(InlineAttempt, "astore", store_slowly_on_reruns)

    @app.task
    async def order(ctx: Context):
        decided = asyncio.Event()
        step = asyncio.ensure_future(ctx.astep("step", decided.wait))
        winner = await by_wait_without_cancelling({"step": step, "save": ctx.asave("place", 1)})
        decided.set()
        await step
        return await act(ctx, log, winner)

    assert (order.enqueue().result(), log) == ("save", ["save"])


def test_a_cancel_that_comes_together_with_a_postponed_timeout_still_stops_the_branch(app, box, log):
    @app.task
    async def order(ctx: Context):
        began, cancelled = threading.Event(), threading.Event()

        async def branch():
            async with asyncio.timeout(None) as limit:
                limits.append(limit)
                await ctx.atransaction("slow", lambda _: began.set() or cancelled.wait())
            await ctx.astep("next", lambda: log.append("next"))

        limits, task = [], asyncio.create_task(branch())
        await asyncio.to_thread(began.wait)
        limits[0].reschedule(asyncio.get_running_loop().time() + 0.001)
        task.cancel()
        await asyncio.sleep(0.01)
        cancelled.set()
        await asyncio.wait([task])
        return task.cancelled()

    assert (order.enqueue().result(), log) == (True, [])


def test_an_error_that_passes_through_nested_steps_is_forgotten_in_all_of_them(app, box, log):
    @app.task(retry=Retry.fixed(1, retries=1))
    def order(ctx: Context):
        def inner():
            log.append("inner")
            return 1 / (len(log) - 1)

        try:
            return ctx.step("outer", lambda: ctx.step("middle", lambda: ctx.step("inner", inner)))
        except ZeroDivisionError:
            ctx.step("tell", lambda: None)
            ctx.sleep("nap", 1)
            raise

    assert order.enqueue().result() == 1


def test_a_timeout_around_a_group_whose_step_finished_all_the_same_passes_again(app, box, log):
    @app.task
    async def order(ctx: Context):
        try:
            async with asyncio.timeout(0.05), asyncio.TaskGroup() as group:
                group.create_task(ctx.atransaction("slow", lambda _: time.sleep(0.1)))
        except TimeoutError:
            return await act(ctx, log, "late")
        return await act(ctx, log, "in time")

    assert (order.enqueue().result(), log) == ("late", ["late"])


@pytest.mark.parametrize("branches", [0, 2])
def test_a_deadline_that_has_passed_by_the_rerun_does_not_change_its_path(app, box, log, branches):
    @app.task
    async def order(ctx: Context):
        try:
            async with asyncio.timeout(60 if ctx.attempt == 1 else -1):
                await asyncio.gather(*(ctx.astep(f"check-{n}", int) for n in range(branches)))
                await ctx.astep("card", lambda: log.append("card"), once=True)
        except TimeoutError:
            await ctx.astep("invoice", lambda: log.append("invoice"))
        await ctx.asleep("nap", 60)

    order.enqueue().result()
    assert log == ["card"]


def test_a_slow_replay_lets_no_timeout_pass(app, box, log):
    @app.task
    async def order(ctx: Context):
        steps = [asyncio.ensure_future(ctx.astep(name, lambda: 1)) for name in "ab"]
        if ctx.attempt == 2:
            asyncio.get_running_loop().call_soon(time.sleep, 1.1)
        done, _ = await asyncio.wait(steps, timeout=1)
        return await act(ctx, log, len(done))

    assert (order.enqueue().result(), log) == (2, [2])


def test_a_once_step_that_lost_a_race_and_did_not_happen_does_not_begin_again(app, box, log):
    @app.task
    async def order(ctx: Context):
        async def wire():
            log.append("wire")
            await asyncio.sleep(100)

        winner = await by_wait({"wire": ctx.astep("wire", wire, once=True), "no": ctx.areceive("no")})
        return await act(ctx, log, winner)

    job = order.enqueue()
    job.signal("no")
    box.run()
    job.resolve("wire", happened=False)
    assert (job.result(), log) == ("no", ["wire", "no"])


def test_an_inner_error_that_put_its_step_in_doubt_is_not_repeated_once_that_is_resolved(app, box):
    @app.task
    def order(ctx: Context):
        def outer():
            try:
                return ctx.step("inner", lambda: 1 / (ctx.attempt - 1))
            except ZeroDivisionError:
                ctx.step("tell", lambda: None)
                raise

        return ctx.step("outer", outer, once=True)

    job = order.enqueue()
    box.run()
    job.resolve("outer", happened=False)
    assert job.result() == 1


@pytest.mark.parametrize("tells", [False, True])
def test_a_timeout_around_a_group_that_ends_the_attempt_is_not_repeated(app, box, tells):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def order(ctx: Context):
        first = ctx.attempt == 1
        try:
            async with asyncio.timeout(0.05 if first else 0.9), asyncio.TaskGroup() as group:
                group.create_task(ctx.atransaction("finishes", lambda _: time.sleep(0.1)))
                group.create_task(ctx.astep("is cancelled", lambda: asyncio.sleep(100 if first else 0)))
        except TimeoutError:
            if tells:
                await ctx.astep("tell", lambda: None)
            raise
        return "done"

    assert order.enqueue().result() == "done"


def test_a_timeout_that_passes_while_the_losers_unwind_passes_again(app, box, log):
    @app.task
    async def order(ctx: Context):
        began = threading.Event()
        slow = asyncio.create_task(ctx.atransaction("slow", lambda _: began.set() or time.sleep(0.2)))
        await ctx.astep("quick", lambda: asyncio.sleep(0.05))
        slow.cancel()
        try:
            async with asyncio.timeout(0.02):
                await asyncio.gather(slow, return_exceptions=True)
        except TimeoutError:
            return await act(ctx, log, "late")
        return await act(ctx, log, "in time")

    result = order.enqueue().result()
    assert log == [result]


def test_a_once_step_that_timed_out_and_did_not_happen_runs_again(app, box):
    @app.task(retry=None)
    async def order(ctx: Context):
        first = ctx.attempt == 1
        async with asyncio.timeout(0.2 if first else 0.9):
            return await ctx.astep("wire", lambda: asyncio.sleep(100 if first else 0, "wired"), once=True)

    job = order.enqueue()
    box.run()
    job.resolve("wire", happened=False)
    assert job.result() == "wired"


@pytest.mark.parametrize(("raises_in_handler", "calls"), [(False, 1), (True, 2)])
def test_a_save_keeps_an_error_unless_its_handler_ends_the_attempt(app, box, log, raises_in_handler, calls):
    @app.task
    def order(ctx: Context):
        try:
            ctx.step("card", lambda: log.append("card") or 1 / (ctx.attempt - 1))
        except ZeroDivisionError:
            ctx.save("how", "invoice")
            if raises_in_handler:
                raise ConnectionError  # noqa: B904
        if ctx.attempt == 1:
            raise ConnectionError

    order.enqueue().result()
    assert len(log) == calls


def test_a_fallback_that_failed_safely_still_counts_if_it_saved(app, box, log):
    @app.task
    def order(ctx: Context):
        def invoice():
            ctx.save("how", "invoice")
            if ctx.attempt == 1:
                raise ConnectionRefusedError

        try:
            ctx.step("card", lambda: log.append("card") or 1 / (ctx.attempt - 1))
        except ZeroDivisionError:
            ctx.step("invoice", invoice, once=True, safe=ConnectionRefusedError)
            return "invoice"

    assert (order.enqueue().result(), log) == ("invoice", ["card"])


def test_a_fallback_that_failed_safely_still_counts_if_a_step_inside_it_took_effect(app, box, log):
    @app.task
    def order(ctx: Context):
        def fallback():
            ctx.step("reserve", lambda: log.append("reserve"))
            return 1 / (ctx.attempt - 1)

        try:
            ctx.step("card", lambda: log.append("card") or 1 / 0)
        except ZeroDivisionError:
            ctx.step("wire", fallback, safe=ZeroDivisionError)

    order.enqueue().result()
    assert log == ["card", "reserve"]


def test_a_timeout_that_was_acted_on_outlasts_the_failure_of_its_task_group(app, box, log):
    @app.task
    async def order(ctx: Context):
        async def pay():
            with suppress(TimeoutError):
                return await by_timeout(
                    ctx.astep("card", lambda: log.append("card") or asyncio.sleep(100)), 0.1
                )
            await ctx.astep("invoice", lambda: log.append("invoice"))
            return await ctx.astep("flaky", lambda: 1 / (ctx.attempt - 1))

        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.astep("beside", lambda: asyncio.sleep(100 if ctx.attempt == 1 else 0)))
            group.create_task(pay())

    order.enqueue().result()
    assert log == ["card", "invoice"]


async def lose_to_a_timeout(ctx, primary):
    with suppress(TimeoutError):
        await asyncio.wait_for(primary, 0.2)


async def lose_a_race(ctx, primary):
    async def rival():
        await ctx.astep("rival-1", lambda: asyncio.sleep(0.1))
        await asyncio.sleep(0.1)
        await ctx.astep("rival-2", lambda: None)

    await by_wait({"primary": primary, "rival": rival()})


@pytest.mark.parametrize("error_comes", ["as it begins", "as it unwinds"])
@pytest.mark.parametrize("lose", [lose_to_a_timeout, lose_a_race])
def test_a_cancelled_step_stays_so_when_an_unrelated_error_from_that_time_ends_the_attempt(
    app, box, log, lose, error_comes
):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def order(ctx: Context):
        first = ctx.attempt == 1
        moments = {"as it begins": asyncio.Event(), "as it unwinds": asyncio.Event()}

        async def card():
            log.append("card")
            moments["as it begins"].set()
            try:
                await asyncio.sleep(100 if first else 0)
            finally:
                moments["as it unwinds"].set()
                await asyncio.sleep(0.05)

        async def flaky():
            if first:
                await moments[error_comes].wait()
                raise ConnectionError

        beside = asyncio.ensure_future(ctx.astep("flaky", flaky))
        await lose(ctx, ctx.astep("card", card))
        await ctx.astep("invoice", lambda: log.append("invoice"))
        await asyncio.sleep(0.2)
        await beside

    order.enqueue().result()
    assert log == ["card", "invoice"]


@each_race
def test_a_race_keeps_its_winner_when_an_error_from_before_its_end_ends_the_attempt(app, box, log, race):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def order(ctx: Context):
        first = ctx.attempt == 1

        async def invoice():
            await asyncio.sleep(0.1)
            await ctx.astep("invoice", lambda: None)

        beside = asyncio.ensure_future(ctx.astep("flaky", lambda: 1 / (not first)))
        card = ctx.astep("card", lambda: asyncio.sleep(0.5 if first else 0))
        winner = await race({"card": card, "invoice": invoice()})
        await ctx.astep(f"ship-{winner}", lambda: log.append(winner))
        await beside

    order.enqueue().result()
    assert len(log) == 1


def test_a_retry_does_not_wait_for_the_second_try_of_a_step_whose_first_is_forgotten(app, box, monkeypatch):
    monkeypatch.setattr(call_order, "MISSING_CALL_TIMEOUT", 1000)

    @app.task(retry=Retry.fixed(1, retries=1), timeout=20)
    async def order(ctx: Context):
        first, done = ctx.attempt == 1, asyncio.Event()

        async def charge():
            try:
                await ctx.astep("charge", lambda: 1 / 0)
            except ZeroDivisionError:
                await ctx.astep("charge", lambda: 1)
            done.set()

        await asyncio.gather(ctx.astep("beside", done.wait), charge())
        return 1 / (not first)

    assert order.enqueue().result() == 1


def test_a_group_that_timed_out_runs_again_although_a_branch_beside_it_went_on(app, box):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def order(ctx: Context):
        first, ended = ctx.attempt == 1, asyncio.Event()

        async def other():
            await ended.wait()
            await ctx.astep("other", lambda: None)

        beside = asyncio.ensure_future(other())
        try:
            async with asyncio.timeout(0.05 if first else 1.5), asyncio.TaskGroup() as group:
                group.create_task(ctx.astep("slow", lambda: asyncio.sleep(100 if first else 0)))
        finally:
            ended.set()
            await beside
        return "done"

    assert order.enqueue().result() == "done"


async def by_as_completed_with_timeout(work, seconds):
    return await next(iter(asyncio.as_completed([work], timeout=seconds)))


async def by_shielded_group(work, seconds):
    async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
        group.create_task(by_timeout(asyncio.gather(work), None))


@pytest.mark.parametrize(
    "within", [by_timeout, asyncio.wait_for, by_as_completed_with_timeout, by_shielded_group]
)
def test_each_timeout_of_a_job_that_resumes_from_a_save_has_its_own_deadline(app, box, log, within):
    @app.task
    async def subscription(ctx: Context):
        for month in range(ctx.metadata.get("month", 0), 4):
            try:
                await within(ctx.areceive(f"paid-{month}"), 30_000 + ctx.attempt * 7)
            except TimeoutError:
                await ctx.astep(f"suspend-{month}", lambda month=month: log.append(month))
            await ctx.asave("month", month + 1)

    job = subscription.enqueue()
    for month in range(3):
        box.advance(20_000)
        assert job.signal(f"paid-{month}")
    box.advance(29_000)
    assert log == []
    box.advance(2000)
    assert (job.info().state, log) == ("succeeded", [3])


def test_a_timeout_beside_a_wait_does_not_wake_the_job(app, box):
    @app.task
    async def order(ctx: Context):
        async def heartbeat():
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.Event().wait(), 10)

        beating = asyncio.create_task(heartbeat())
        try:
            return await asyncio.gather(ctx.areceive("go"), asyncio.wait_for(asyncio.sleep(0.1, "io"), 60))
        finally:
            beating.cancel()

    job = order.enqueue()
    box.advance(900)
    job.signal("go", 1)
    assert (job.result(), len(job.info().attempts)) == ([1, "io"], 2)


def test_a_timeout_that_ends_the_attempt_gives_the_retry_its_whole_time(app, box):
    @app.task(retry=Retry.fixed(1, retries=1))
    async def approval(ctx: Context):
        return await asyncio.wait_for(ctx.areceive("answer"), 1000)

    job = approval.enqueue()
    box.advance(1900)
    assert (job.signal("answer", "yes"), job.result()) == (True, "yes")


def test_a_rerun_that_resumes_from_a_save_does_not_wait_for_the_steps_that_it_skips(app, box, monkeypatch):
    monkeypatch.setattr(call_order, "MISSING_CALL_TIMEOUT", 1000)

    @app.task(timeout=60)
    async def import_rows(ctx: Context):
        over = asyncio.Event()

        async def rows():
            for row in range(ctx.metadata.get("next", 0), 3):
                await ctx.astep(f"row-{row}", lambda: 1)
                await ctx.asave("next", row + 1)
            over.set()

        await asyncio.gather(ctx.astep("long", over.wait), rows())
        await ctx.asleep("nap", 1)

    assert import_rows.enqueue().result() is None
