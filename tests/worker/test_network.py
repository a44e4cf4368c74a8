"""Real workers a network away or beside a frozen one, and what becomes of their prefetched jobs."""

import signal

from onward import chain
from onward.store.db.lock_order import LockKind
from tests.support.waiting import wait_until


def test_a_worker_goes_on_while_a_frozen_transaction_holds_a_workflow_and_a_limit(project_at, postgres_url):
    project = project_at(postgres_url)
    jobs = project.write("""
        @app.task
        def member(name):
            wait_at(name)

        @app.task(limit=Limit(5, name="crm"))
        def limited():
            pass

        @app.task
        def plain():
            pass
    """)
    blocked = chain(jobs.member.bind("gate"), jobs.plain.bind()).enqueue()
    project.worker("--processes", "1")
    project.wait_for("gate")
    frozen = jobs.app.database.connect()
    try:
        frozen.begin(with_global_lock=False)
        frozen.lock(LockKind.WORKFLOW, [blocked.id])
        frozen.lock(LockKind.GATE, ["limit:crm"])
        frozen.query("SELECT set_config('idle_in_transaction_session_timeout', '0', true)")
        project.open("gate")
        held_back = jobs.limited.using(priority=1).enqueue()
        for _ in range(2):
            chain(jobs.plain.bind(), jobs.plain.using(lock="l").bind()).enqueue().result(60)
        assert (blocked.info().state, held_back.info().attempts) == ("waiting", [])
    finally:
        frozen.close()
    assert blocked.result(60) is held_back.result(60) is None
    assert len(held_back.info().attempts) == 1


def test_jobs_that_only_waited_in_a_killed_worker_are_charged_no_attempt(project):
    jobs = project.write("""
        @app.task
        def work(ctx: Context, kills):
            if kills and ctx.attempt == 1:
                os.kill(os.getppid(), signal.SIGKILL)
                wait_at("never")
            return ctx.attempt
    """)
    worker = project.worker("--processes", "1")
    jobs.app.enqueue_many(jobs.work.bind(False) for _ in range(500))  # from these it learns to prefetch
    wait_until(lambda: jobs.app.counts()["succeeded"] == 500, 60)
    batch = jobs.app.enqueue_many(jobs.work.bind(n == 1) for n in range(6))
    assert worker.wait() == -signal.SIGKILL
    assert [job.info().state for job in batch[1:]] == ["running"] * 5
    project.worker("--processes", "1")
    assert [job.result(60) for job in batch[1:]] == [2, 1, 1, 1, 1]
    assert [len(job.info().attempts) for job in batch[1:]] == [2, 1, 1, 1, 1]


def test_far_from_the_database_no_write_is_lost_or_overtaken_when_connections_break(project_at, proxy):
    project = project_at(proxy.url)
    jobs = project.write("""
        @app.task
        def order(ctx: Context, n):
            for step in range(3):
                ctx.progress(step, 3)
                ctx.step(f"pay-{step}", lambda: note("paid", [n, step]), once=True)
            ctx.progress(3, 3)
            time.sleep(0.01)
    """)
    orders = jobs.app.enqueue_many(map(jobs.order.bind, range(60)))
    proxy.delay = 0.002
    project.worker("--processes", "2", "--threads", "2")
    for paid in (40, 100):
        project.wait_for("paid", paid, timeout=60)
        proxy.cut(b"onward_records")
    wait_until(lambda: len(project.notes("paid")) >= 180, 120)
    proxy.delay = 0.0
    for job in orders:
        job.result(60)
    assert sorted(project.notes("paid")) == [[n, step] for n in range(60) for step in range(3)]
    infos = [job.info() for job in orders]
    assert {(len(info.attempts), info.progress.done, len(info.steps)) for info in infos} == {(1, 3, 3)}
