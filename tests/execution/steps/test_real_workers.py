"""Steps under real workers, real signals and a bad network."""

import pytest

from onward import DatabaseUnavailable, JobInDoubt
from onward.store.db.open import open_database
from onward.store.db.url import parse_url
from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until
from tests.support.watching import freeze_between_commits

IN_THE_WINDOW = """
    def charge(name):
        note(name)
        wait_at("window")
        return "charged"

    @app.task
    def checked(ctx: Context):
        check = lambda: "found" if notes("checked") else None
        return ctx.step("charge", lambda: charge("checked"), check=check)

    @app.task
    def once(ctx: Context, name, looks=False):
        check = (lambda: None) if looks else None
        return ctx.step("charge", lambda: charge(name), once=True, check=check)

    @app.task
    def transaction(ctx: Context):
        def write(connection):
            connection.execute(f"INSERT INTO t VALUES ({ctx.attempt})")
            charge("transaction")

        ctx.transaction("write", write)
        wait_at("committed")
"""


def wait_for_state(job, state):
    wait_until(lambda: job.info().state == state, what=f"the state {state}")


def test_a_kill_between_effect_and_record_repeats_nothing(project):
    jobs = project.write(IN_THE_WINDOW)
    checked, happened, lost = jobs.checked.enqueue(), jobs.once.enqueue("happened"), jobs.once.enqueue("lost")
    settled = jobs.once.enqueue("settled", looks=True)
    worker = project.worker("--processes", "1", "--threads", "4")
    project.wait_for("window", 4)
    worker.kill()
    project.open("window")
    project.drain()
    assert (checked.result(0), settled.result(0)) == ("found", "charged")
    for job in (happened, lost):
        with pytest.raises(JobInDoubt):
            job.result(0)
    happened.resolve("charge", True, "told")
    lost.resolve("charge", False)
    project.drain()
    assert (happened.result(0), lost.result(0)) == ("told", "charged")
    assert [len(project.notes(name)) for name in ("checked", "happened", "lost")] == [1, 1, 2]


def test_kills_before_and_after_a_transactions_commit_leave_one_row(project):
    job = project.write(IN_THE_WINDOW).transaction.enqueue()
    project.sql("CREATE TABLE t (n INTEGER)")
    for gate in ("window", "committed"):
        worker = project.worker()
        project.wait_for(gate)
        worker.kill()
        project.open(gate)
    project.worker()
    job.result(30)
    assert project.sql("SELECT n FROM t") == [(2,)]


def test_a_frozen_workers_once_step_stays_in_doubt_and_it_starts_no_other(project):
    jobs = project.write(
        IN_THE_WINDOW
        + """
    @app.task
    def two_steps(ctx: Context):
        if ctx.attempt == 1:
            wait_at("window")
        ctx.step("second", lambda: note("second", ctx.attempt))
    """
    )
    doubted, moved = jobs.once.enqueue("wire", looks=True), jobs.two_steps.enqueue()
    frozen = project.worker("--lease", "2", "--processes", "1", "--threads", "2")
    project.wait_for("window", 2)
    frozen.freeze()
    while not can_write(project):  # it froze in the middle of a heartbeat
        frozen.thaw()
        frozen.freeze()
    project.worker("--lease", "2", other_host=True)
    wait_for_state(doubted, "in_doubt")
    moved.result(30)
    project.open("window")
    frozen.thaw()
    assert frozen.stop() == 0
    assert (doubted.info().state, len(project.notes("wire")), project.notes("second")) == ("in_doubt", 1, [2])


def test_a_transaction_that_waited_for_its_connection_past_the_lease_does_not_start(project):
    jobs = project.write("""
        from onward.store.db.database import Database

        begin = Database.user_transaction

        def begin_late(database):
            if first_time("waited"):
                wait_at("connection")
            return begin(database)

        Database.user_transaction = begin_late

        @app.task
        def pay(ctx: Context):
            ctx.transaction("book", lambda connection: note("booked", ctx.attempt))
    """)
    job = jobs.pay.enqueue()
    frozen = project.worker("--lease", "1", "--processes", "1")
    project.wait_for("connection")
    freeze_between_commits(project, frozen)
    project.worker("--lease", "1", other_host=True)
    job.result(30)
    project.open("connection")
    frozen.thaw()
    assert frozen.stop() == 0
    assert project.notes("booked") == [2]


def can_write(project):
    database = open_database(parse_url(project.url), timeout=0.5)
    try:
        database.write(
            lambda tx: tx.execute("UPDATE onward_workers SET beats = beats"), with_global_lock=True
        )
    except DatabaseUnavailable:
        return False
    finally:
        database.close()
    return True


def test_a_timeout_or_cancellation_in_a_once_step_never_repeats_it(project):
    jobs = project.write("""
        @app.task(retry=Retry.fixed(0, retries=1))
        def plain(ctx: Context, name):
            def wire():
                try:
                    wait_at(name)
                except BaseException:
                    return "swallowed"

            ctx.step("wire", wire, once=True)

        @app.task(retry=None)
        async def concurrent(ctx: Context, name):
            await asyncio.gather(ctx.astep("wire", lambda: await_at(name), once=True))
    """)

    def time_out_in_step(task, name, timeout=2):
        job = task.using(timeout=timeout).enqueue(name)
        wait_until(lambda: job.info().state in ("failed", "in_doubt"))
        # On a busy machine the timeout can come before the step has begun.
        return job if project.notes(name) else time_out_in_step(task, name, 2 * timeout)

    project.worker()
    timed = [time_out_in_step(jobs.plain, "a"), time_out_in_step(jobs.concurrent, "b")]
    cancelled = jobs.plain.enqueue("c")
    project.wait_for("c")
    cancelled.cancel()
    wait_for_state(cancelled, "cancelled")
    cancelled.retry()
    for job in (*timed, cancelled):
        wait_for_state(job, "in_doubt")
    assert [len(project.notes(name)) for name in "abc"] == [1, 1, 1]


def test_a_write_that_the_task_stops_waiting_for_is_not_forgotten(project):
    jobs = project.write("""
        @app.task
        async def order(ctx: Context):
            def charge():
                note("charge")
                asyncio.get_running_loop().call_soon(first.cancel)
                return "charged"

            first = asyncio.create_task(ctx.astep("charge", charge, once=True))
            await asyncio.wait([first])
            return first.cancelled(), await ctx.astep("charge", charge, once=True)
    """)
    job = jobs.order.enqueue()
    project.drain()
    assert (job.result(0), len(project.notes("charge"))) == ((True, "charged"), 1)


def test_gathered_steps_resume_by_name_when_their_order_is_reversed(project):
    jobs = project.write("""
        @app.task
        async def fan_out(ctx: Context):
            async def branch(name, delay):
                await asyncio.sleep(delay)
                return await ctx.astep(name, lambda: note("ran", name) or name.upper())

            delays = [0, 0.02, 0.04][:: 1 if ctx.attempt == 1 else -1]
            results = await asyncio.gather(*map(branch, "abc", delays))
            await await_at("gathered")
            return results
    """)
    job, worker = jobs.fan_out.enqueue(), project.worker()
    project.wait_for("gathered")
    worker.kill()
    project.open("gathered")
    project.drain()
    assert (job.result(0), sorted(project.notes("ran"))) == (["A", "B", "C"], ["a", "b", "c"])


def test_a_suspended_job_resumes_under_edited_code(project):
    source = """
        @app.task
        def order(ctx: Context):
            {}
            first = ctx.step("first", lambda: note("ran", "first") or "kept")
            return first, ctx.receive("go")
    """
    job = project.write(source.format("pass")).order.enqueue()
    project.drain()
    project.write(source.format('ctx.step("new", lambda: note("ran", "new") or "other")'))
    job.signal("go", 1)
    project.drain()
    assert (job.result(0), project.notes("ran")) == (("kept", 1), ["first", "new"])


def test_one_process_serves_joining_parents_and_racing_signals(project):
    jobs = project.write("""
        @app.task
        def child(n):
            return n

        @app.task
        def parent(ctx: Context, n):
            note("waiting", ctx.job_id)
            return ctx.receive("go") + ctx.join(ctx.spawn("child", child.bind(n)))
    """)
    project.worker("--processes", "1")
    parents = []
    for n in range(25):
        parents.append(job := jobs.parent.enqueue(n))
        while n % 5 and job.id not in project.notes("waiting"):
            pass  # so that the signal lands while the job is suspending
        job.signal("go", 100)
    assert [job.result(60) for job in parents] == [100 + n for n in range(25)]


def test_many_sleeping_jobs_hold_no_runner_and_survive_a_restart(project):
    jobs = project.write("""
        @app.task
        def trial(ctx: Context):
            ctx.sleep("trial", timedelta(days=30))
            return "over"
    """)
    sleepers = jobs.app.enqueue_many(jobs.trial.bind() for _ in range(300))
    worker = project.worker("--processes", "1")
    wait_until(lambda: jobs.app.counts()["scheduled"] == 300, timeout=90)
    worker.kill()
    sleepers[0].retry()
    project.drain()
    assert (sleepers[0].result(0), jobs.app.counts()["scheduled"]) == ("over", 299)


@pytest.mark.parametrize("call", ["transaction", "spawn"])
def test_a_commit_whose_reply_is_lost_happens_once(project_at, proxy, call):
    project = project_at(proxy.url)
    jobs = project.write("""
        @app.task
        def child():
            pass

        @app.task
        def order(ctx: Context, call):
            wait_at("ready")
            if call == "spawn":
                ctx.spawn("uncertain", child.bind())
            else:
                ctx.transaction("uncertain", lambda _: note("ran") or child.enqueue().id)
    """)
    job = jobs.order.enqueue(call)
    project.worker()
    project.wait_for("ready")
    dropped = proxy.drop_commit(b"uncertain")
    project.open("ready")
    job.result(30)
    assert dropped.is_set()
    assert (len(job.info().attempts), len(jobs.app.jobs(task="jobs.child"))) == (1, 1)
    assert len(project.notes("ran")) == (call == "transaction")


@only_sqlite
def test_a_transaction_that_outlasts_the_lease_costs_no_worker_its_jobs(project):
    jobs = project.write("""
        @app.task(queue="a")
        def slow(ctx: Context):
            ctx.transaction("write", lambda _: note("ran", "slow") or time.sleep(5))

        @app.task(queue="b")
        def bystander(ctx: Context):
            wait_at("running")
            ctx.step("after", lambda: note("ran", "bystander"))

        @app.task(queue="b", limit=Limit(1))
        def limited():
            wait_at("running")
    """)
    others = [jobs.bystander.enqueue(), jobs.limited.enqueue()]
    for queue in "ab":
        project.worker("--lease", "2", "--queues", queue)
    project.wait_for("running", 2)
    slow = jobs.slow.enqueue()
    slow.result(60)
    project.open("running")
    for job in (slow, *others):
        job.result(30)
        assert [attempt.outcome for attempt in job.info().attempts] == ["succeeded"]
    assert project.notes("ran") == ["slow", "bystander"]


@pytest.mark.parametrize("kind", ["step", "transaction", "thread", "unaware"])
def test_a_step_that_returns_early_for_a_shutdown_runs_again(project, kind):
    jobs = project.write("""
        from concurrent.futures import ThreadPoolExecutor

        @app.task
        def load(ctx: Context, kind):
            def work(*_):
                if ctx.cancelled or not first_time("working"):
                    return "all rows"
                note("began")
                while not (ctx._attempt.stop_asked if kind == "unaware" else ctx.cancelled):
                    time.sleep(0.01)
                return "first try"

            if kind == "thread":
                return ctx.step("rows", lambda: ThreadPoolExecutor().submit(work).result())
            return (ctx.transaction if kind == "transaction" else ctx.step)("rows", work)
    """)
    job = jobs.load.enqueue(kind)
    worker = project.worker("--grace", "0")
    project.wait_for("began")
    worker.stop()
    project.drain()
    # A step that happens to finish while the job is stopped keeps its result.
    assert job.result(0) == ("first try" if kind == "unaware" else "all rows")
