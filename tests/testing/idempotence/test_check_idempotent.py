import asyncio
import itertools
import sys

import pytest

from onward import Abort, Context, Retry, chain, group
from onward.testing import NotIdempotent, acheck_idempotent, check_idempotent
from tests.testing.idempotence import helpers


@pytest.fixture
def check(log):
    return lambda call, **options: check_idempotent(call, reset=log.clear, observe=lambda: log, **options)


@pytest.fixture
def keyed(log):
    """A service that ignores a key that it has seen."""
    return lambda what, key: None if (what, key) in log else log.append((what, key))


def line_of(task, offset):
    return task.fn.__code__.co_firstlineno + offset


def rejection(check, call, **options):
    with pytest.raises(NotIdempotent) as failure:
        check(call, **options)
    return failure.value


def test_an_unguarded_charge_then_email_is_rejected_with_line_difference_and_fix(app, box, log, check):
    @app.task
    def order():
        log.append("charge")
        log.append("email")

    failure = rejection(check, order.bind())
    assert (failure.clean, failure.rerun) == (["charge", "email"], ["charge", "charge", "email"])
    for part in (
        f"test_check_idempotent.py:{line_of(order, 3)}",
        'log.append("charge")\n        > cut here',
        "'charge' appears twice instead of once",
        "check=lookup",
    ):
        assert part in str(failure)


def test_a_charge_guarded_by_a_metadata_flag_is_rejected(app, box, log, check):
    @app.task
    def order(ctx: Context):
        if not ctx.metadata.get("charged"):
            log.append("charge")
            ctx.save("charged", True)

    failure = rejection(check, order.bind())
    assert failure.place.line == line_of(order, 4)
    assert "flag from ctx.save" in str(failure)


def test_two_writes_behind_one_guard_are_rejected(app, box, log, check):
    def write_both():
        log.append("invoice")
        log.append("lines")

    @app.task
    def order(ctx: Context):
        ctx.step("write", write_both, check=lambda: "invoice" in log)

    failure = rejection(check, order.bind())
    assert (failure.place.step, failure.rerun) == ("write", ["invoice"])
    assert "'lines' is missing" in str(failure) and "a step of its own" in str(failure)


def test_a_plain_step_is_rejected_between_effect_and_record(app, box, log, check):
    @app.task
    async def order(ctx: Context):
        await asyncio.gather(ctx.astep("charge", lambda: log.append("charge")))

    failure = rejection(check, order.bind())
    assert f"step 'charge' and its record, at {failure.place.where}" in str(failure)
    assert failure.place.line == line_of(order, 2)


def test_an_effect_on_the_last_line_is_rejected(app, log, check):
    task = app.task(lambda: log.append("charge"), name="order")
    assert "after its last line" in str(rejection(check, task.bind()))


def test_checked_and_keyed_steps_are_accepted(app, box, log, check, keyed):
    @app.task
    def order(ctx: Context):
        ctx.step("charge", lambda: log.append("charge"), check=lambda: "charge" in log)
        ctx.sleep("nap", 86400)
        ctx.step("email", lambda: keyed("email", ctx.idempotency_key("email")))

    report = check(order.bind())
    assert report.crash_points >= 8 and report.in_doubt == []


def test_a_transaction_is_accepted_and_an_effect_beside_it_is_not(app, box, log):
    database = box.connect()
    database.execute("CREATE TABLE t (n INTEGER)")

    @app.task
    async def order(ctx: Context, leaks):
        def write(connection):
            connection.execute("INSERT INTO t VALUES (1)")
            connection.execute("INSERT INTO t VALUES (2)")
            log.extend(["email"] * leaks)

        await ctx.atransaction("write", write)

    def check(call):
        return check_idempotent(
            call,
            reset=lambda: (database.execute("DELETE FROM t"), log.clear()),
            observe=lambda: {"rows": database.execute("SELECT n FROM t ORDER BY n").fetchall(), "mail": log},
        )

    assert check(order.bind(False)).observed == {"rows": [(1,), (2,)], "mail": []}
    text = str(rejection(check, order.bind(True)))
    assert "['mail']: 'email' appears twice" in text and "rolled back" in text


def test_a_once_step_is_accepted_and_its_doubts_are_listed(app, box, log, check):
    @app.task
    def order(ctx: Context):
        ctx.step("wire", lambda: log.append("wire"), once=True)

    doubts = check(order.bind()).in_doubt
    assert [(place.step, place.moment) for place in doubts] == [
        ("wire", "before_line"),
        ("wire", "before_record"),
    ]


def test_a_task_that_is_never_recovered_is_listed(app, log, check):
    report = check(app.task(lambda: log.append(1), name="one", recover=False).bind())
    assert len(report.not_recovered) == report.crash_points == 2


def test_a_rerun_that_fails_on_its_own_leftovers_is_rejected(app, log, check):
    @app.task(retry=None)
    def create():
        if log:
            raise FileExistsError("the account exists")
        log.append("account")

    assert "FileExistsError: the account exists" in str(rejection(check, create.bind()))


@pytest.mark.parametrize("careful", [True, False])
def test_the_undos_of_a_workflow_are_cut_too(app, box, log, check, keyed, careful):
    @app.task
    def book(what):
        keyed("book", what)

    @app.task
    def release(what):
        keyed("release", what) if careful else log.append(("release", what))

    @app.task
    def pay():
        raise Abort("declined")

    trip = chain(group(*(book.bind(what).undo(release.bind(what)) for what in ("room", "seat"))), pay.bind())
    if careful:
        assert [what for what, _ in check(trip).observed] == ["book", "book", "release", "release"]
    else:
        assert rejection(check, trip).place.task == release.name


def test_a_steps_undo_and_a_spawned_child_are_cut_too(app, box, log, check, keyed):
    refund = app.task(lambda: keyed("refund", 1), name="refund")
    child = app.task(lambda: keyed("child", 1), name="child")

    @app.task
    def order(ctx: Context):
        ctx.step("charge", lambda: keyed("charge", 1), undo=refund.bind())
        ctx.join(ctx.spawn("child", child.bind()))
        raise Abort("no stock")

    assert check(order.bind()).observed == [("charge", 1), ("child", 1), ("refund", 1)]


def test_trace_adds_the_lines_of_a_module(app, log, check):
    task = app.task(lambda: helpers.write_both(log), name="order")
    assert check(task.bind()).crash_points == 2
    for trace in ([helpers], [helpers.__name__], helpers.__name__, [helpers.write_both]):
        assert rejection(check, task.bind(), trace=trace).place.file == helpers.__file__


def test_twice_finds_what_only_a_second_job_repeats(app, box, log):
    keys = {}

    @app.task
    def order(ctx: Context):
        ctx.step("charge", lambda: keys.setdefault(ctx.idempotency_key("charge"), 5))

    def check(call, **options):
        return check_idempotent(call, reset=keys.clear, observe=lambda: sum(keys.values()), **options)

    assert "10 instead of 5" in str(rejection(check, order.bind(), twice=True))
    assert check(order.using(key="order-1").bind(), twice=True).observed == 5


def test_the_enclosing_sandbox_keeps_its_own_jobs_and_time(app, box, log, check, keyed):
    @app.task
    def nap(ctx: Context, name):
        ctx.sleep("nap", 60)
        keyed(name, 1)

    earlier, start = nap.using(labels=["mine"]).enqueue("earlier"), box.now
    box.advance(0)
    before = earlier.info()
    assert check(nap.bind("checked")).observed == [("checked", 1)]
    assert (box.now, box.enqueued()) == (start, [before])
    assert earlier.result() is None


def test_the_async_twin_uses_the_callers_loop_and_the_plain_one_works_there_too(app, log, check):
    loops = set()

    @app.task
    async def order(ctx: Context):
        loops.add(asyncio.get_running_loop())
        await asyncio.to_thread(helpers.write_both, log)

    async def observe():
        return log

    async def test():
        with pytest.raises(NotIdempotent, match="is missing"):
            await acheck_idempotent(order.bind(), reset=log.clear, observe=observe, trace=[helpers])
        assert loops == {asyncio.get_running_loop()}
        assert check_idempotent(order.bind(), reset=log.clear, observe=observe).crash_points == 3

    asyncio.run(test())


def test_a_check_that_could_prove_nothing_says_why(app, log, check):
    numbers = itertools.count()

    @app.task
    def waits(ctx: Context):
        ctx.receive("answer")

    with pytest.raises(AssertionError, match="two clean runs differ"):
        check(app.task(lambda: log.append(next(numbers)), name="counts").bind())
    with pytest.raises(AssertionError, match=r"no effect to check.*ZeroDivisionError"):
        check(app.task(lambda: 1 / 0, name="broken", retry=Retry.fixed(1, retries=1)).bind())
    with pytest.raises(AssertionError, match=r"does not finish.*answer"):
        check(waits.bind())
    with pytest.raises(TypeError, match="bind"):
        check(waits)


def test_what_follows_a_signal_is_checked_once_the_signal_is_given(app, log, check):
    @app.task
    def pay(ctx: Context, checked):
        who = ctx.receive("approval", timeout=60)
        ctx.step("wire", lambda: log.append(who), check=lambda: checked and who in log)

    @app.task
    def parent(ctx: Context):
        ctx.sleep("first", 3600)
        ctx.join(ctx.spawn("pay", pay.bind(True)))

    for call in (pay.bind(True), parent.bind()):
        assert check(call, signals={"approval": "ann"}).observed == ["ann"]
    with pytest.raises(NotIdempotent, match="twice"):
        check(pay.bind(False), signals={"approval": "ann"})
    with pytest.raises(AssertionError, match=r"pass signals=\{'approval': value\}"):
        check(pay.using(retry=None).bind(True))
    with pytest.raises(AssertionError, match=r"'aproval'\. Did you mean 'approval'"):
        check(pay.bind(True), signals={"approval": "ann", "aproval": "bob"})
    with pytest.raises(TypeError, match="dict of names"):
        check(pay.bind(True), signals=["approval"])


def test_coverage_measures_the_task_and_all_that_follows_the_check(project_at, sqlite_url):
    project = project_at(sqlite_url)
    source = """
        from onward.testing import acheck_idempotent, check_idempotent
        seen = set()

        @app.task
        def plain(ctx: Context):
            ctx.sleep("nap", 5)
            seen.add(1)

        @app.task
        async def concurrent(ctx: Context):
            await asyncio.gather(ctx.asleep("nap", 5), asyncio.to_thread(seen.add, 2))
            seen.add(1)

        def test(task):
            report = check_idempotent(task.bind(), reset=seen.clear, observe=lambda: seen)
            assert report.crash_points >= 3
            return report

        async def atest(task):
            report = await acheck_idempotent(task.bind(), reset=seen.clear, observe=lambda: seen)
            assert report.crash_points >= 3
            return report

        test(plain)
        test(concurrent)
        asyncio.run(atest(concurrent))
        print("finished")
    """
    project.write(source, load=False)
    coverage = sys.executable, "-m", "coverage"
    run = project.start(*coverage, "run", "--include=jobs.py", "jobs.py")
    assert (run.wait(), run.output) == (0, "finished\n")
    report = project.start(*coverage, "report", "-m", "--fail-under=100")
    assert report.wait() == 0, report.output
