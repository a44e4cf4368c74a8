"""Which job starts next, and where."""

import os
import random

import pytest

from tests.support.marks import only_sqlite
from tests.support.waiting import wait_until
from tests.support.watching import outcomes, serving, wait_for_heartbeats

WORK = """
    @app.task
    def one(number, gate=None):
        note("ran", number)
        if gate:
            wait_at(gate)

    @app.task(queue="other")
    def two(number):
        note("ran", number)

    @app.task
    async def three(number, gate=None):
        note("ran", number)
        if gate:
            await await_at(gate)
"""


@pytest.mark.parametrize("names", [("one", "two"), ("one", "two", "three")], ids=["sync", "mixed"])
def test_higher_priority_first_then_oldest_across_tasks_and_queues(project, names):
    jobs, chance = project.write(WORK), random.Random(1)
    plan = [(chance.choice(names), chance.choice([-1, 0, 0, 5]), chance.choice("ab")) for _ in range(120)]
    jobs.app.enqueue_many(
        getattr(jobs, name).using(priority=priority, queue=queue).bind(number)
        for number, (name, priority, queue) in enumerate(plan)
    )
    project.drain("--processes", 1)
    assert project.notes("ran") == sorted(range(120), key=lambda number: -plan[number][1])


def test_an_urgent_job_overtakes_those_that_wait(project):
    jobs = project.write(WORK)
    jobs.app.enqueue_many([jobs.one.bind(0, "first"), *(jobs.one.bind(n) for n in range(1, 50))])
    project.worker("--processes", 1)
    project.wait_for("first")
    jobs.two.using(priority=1).enqueue("urgent")
    project.open("first")
    assert [entry.value for entry in project.wait_for("ran", 51)][:3] == [0, "urgent", 1]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_slow_job_never_holds_up_the_short_ones_claimed_behind_it(project, kind):
    jobs = project.write(f"""
        @app.task
        {kind} work(number):
            if number == 300:
                note("slow")
                ctypes.PyDLL(None).sleep(600)
            note("ran", number)
    """)
    handles = jobs.app.enqueue_many(jobs.work.bind(number) for number in range(600))
    project.worker()
    project.wait_for("slow")
    wait_until(lambda: jobs.app.counts()["succeeded"] == 599)
    assert sorted(project.notes("ran")) == [number for number in range(600) if number != 300]
    assert project.sql("SELECT max(attempt) FROM onward_jobs") == [(1,)]
    assert handles[300].info().state == "running"


def test_a_worker_with_no_free_runner_gives_back_what_it_claimed_ahead(project):
    jobs = project.write(WORK)
    jobs.app.enqueue_many(jobs.one.bind(number, "slow" * (number == 300)) for number in range(600))
    worker = project.worker("--processes", 1)
    project.wait_for("slow")
    wait_until(lambda: [jobs.app.counts()[state] for state in ("running", "queued")] == [1, 299])
    worker.kill()
    assert project.sql("SELECT max(attempt) FROM onward_jobs WHERE state = 'queued'") == [(0,)]


def test_jobs_without_recovery_are_never_claimed_ahead(project):
    jobs = project.write("""
        @app.task(recover=False)
        def work(number):
            if number == 40:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(600)
    """)
    jobs.app.enqueue_many(jobs.work.bind(number) for number in range(80))
    project.worker("--processes", 1).wait()
    project.drain()
    assert [jobs.app.counts()[state] for state in ("succeeded", "failed")] == [79, 1]


def test_a_worker_runs_as_many_jobs_as_it_has_room_for_and_no_more(project):
    jobs = project.write(WORK)
    handles = jobs.app.enqueue_many(
        [*(jobs.three.bind(n, "async") for n in range(9)), *(jobs.one.bind(n, "sync") for n in range(9))]
    )
    worker = serving(project, "--processes", 3, "--threads", 2, "--async-jobs", 5, "--lease", 2)
    loop, threads = project.wait_for("async", 5), project.wait_for("sync", 4)
    wait_for_heartbeats(project, worker, 2)
    assert (len(project.notes("ran")), jobs.app.counts()["running"], len(worker.runner_pids)) == (9, 9, 3)
    assert len({entry.pid for entry in loop}) == 1 and loop[0].pid not in {entry.pid for entry in threads}
    project.open("async"), project.open("sync")
    for job in handles:
        job.result(30)
        assert outcomes(job) == ["succeeded"]


def test_a_stream_of_async_jobs_does_not_starve_a_sync_one_in_a_single_process(project):
    jobs = project.write("""
        @app.task
        async def endless():
            await endless.aenqueue()
            note("async")
            await asyncio.sleep(0.05)

        @app.task
        def sync():
            return "ran"
    """)
    jobs.endless.enqueue()
    project.worker("--processes", 1)
    project.wait_for("async", 5)
    assert jobs.sync.enqueue().result(30) == "ran"
    project.wait_for("async", len(project.notes("async")) + 2)


def test_only_the_named_queues_are_served_and_a_paused_one_waits(project):
    jobs = project.write(WORK)
    jobs.one.enqueue("default"), jobs.two.enqueue("other"), jobs.one.using(queue="paused").enqueue("paused")
    jobs.app.pause("paused")
    output = project.drain("--queues", " other, paused,Default,").output
    assert project.notes("ran") == ["other"]
    assert "no task declares the queue 'Default'. Did you mean 'default'?" in output


def naps(pids):
    """How often the processes' main threads have waited, and the seconds of CPU that they have used."""
    waits = ticks = 0
    for pid in pids:
        with open(f"/proc/{pid}/status") as status, open(f"/proc/{pid}/stat") as stat:
            waits += int(status.read().partition("\nvoluntary_ctxt_switches:")[2].split()[0])
            ticks += sum(map(int, stat.read().rpartition(")")[2].split()[11:13]))
    return waits, ticks / os.sysconf("SC_CLK_TCK")


def assert_rests(project, worker):
    pids, (waits, cpu) = worker.pids, naps(worker.pids)
    wait_for_heartbeats(project, worker, 2)
    later_waits, later_cpu = naps(pids)
    assert later_waits - waits < 500 and later_cpu - cpu < 0.3


def test_a_worker_with_nothing_that_it_can_start_does_not_spin(project):
    jobs = project.write(
        WORK
        + """
    app.on("failed")(print)

    @app.task
    async def waiting():
        note("waiting")
        await asyncio.sleep(600)
    """
    )
    jobs.app.pause("other")
    jobs.two.enqueue("paused"), jobs.one.using(delay=3600).enqueue("later")
    project.write("@app.task\ndef unknown(): ...", "newer").unknown.enqueue()
    worker = serving(project, "--async-jobs", 1)
    assert_rests(project, worker)
    jobs.waiting.enqueue(), jobs.waiting.enqueue()
    project.wait_for("waiting")
    assert_rests(project, worker)


@only_sqlite
def test_large_arguments_and_results_cross_between_the_processes(project):
    jobs = project.write("""
        @app.task
        def echo(text):
            return text
    """)
    texts = [letter * 5_000_000 for letter in "abc"]
    handles = [jobs.echo.enqueue(text) for text in texts]
    project.drain()
    assert all(job.result(0) == text for job, text in zip(handles, texts, strict=True))
