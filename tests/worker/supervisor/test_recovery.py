"""Jobs outlive their workers, and a live worker keeps its jobs."""

import os
import shutil
import sys
from collections import Counter

import pytest

from tests.support.marks import only_postgres
from tests.support.waiting import wait_until
from tests.support.watching import freeze_between_commits, outcomes, reaches, serving, wait_for_heartbeats

ORDER = """
    @app.task(retry=None)
    def order(ctx: Context):
        note("recovering", ctx.recovering)
        ctx.step("charge", lambda: note("charge"))
        ctx.step("stock", lambda: wait_at("stock"))
        ctx.step("email", lambda: note("email"))
"""


def kill_mid_order(project, *flags):
    job = project.write(ORDER).order.enqueue()
    worker = project.worker(*flags)
    project.wait_for("stock")
    worker.kill()
    return job


def assert_resumed(project, job, fate):
    job.result(60)
    lost, resumed = job.info().attempts
    assert (lost.outcome, lost.error.type, resumed.outcome) == ("interrupted", "WorkerLost", "succeeded")
    assert fate in lost.error.message and lost.worker != resumed.worker
    assert [len(project.notes(step)) for step in ("charge", "stock", "email")] == [1, 2, 1]
    assert project.notes("recovering") == [False, True]


def test_on_the_same_host_a_killed_workers_job_resumes_without_waiting_for_the_lease(project):
    job = kill_mid_order(project, "--lease", 3600)
    project.open("stock")
    assert "interrupted" in project.drain().output
    assert_resumed(project, job, "died")


def test_on_another_host_it_resumes_once_the_lease_has_run_out(project):
    job = kill_mid_order(project, "--lease", 2)
    project.open("stock")
    project.drain(other_host=True)
    assert_resumed(project, job, "silent for its whole lease of 2 s")


@only_postgres
def test_a_copy_of_a_live_workers_lock_file_proves_nothing(project):
    job = project.write(ORDER).order.enqueue()
    project.worker()
    project.wait_for("stock")
    cloned = shutil.copytree(project.folder / "run", project.folder / "cloned")  # as a machine's image does
    project.worker(env={"ONWARD_RUN_DIR": cloned})
    wait_until(lambda: project.sql("SELECT count(*) FROM onward_workers WHERE beats > 1") == [(2,)])
    project.open("stock")
    job.result(60)
    assert outcomes(job) == ["succeeded"]


def test_a_job_is_rescued_even_if_its_workers_row_is_gone(project):
    job = kill_mid_order(project)
    project.sql("DELETE FROM onward_workers")
    project.open("stock")
    project.drain("--lease", 1, other_host=True)
    assert_resumed(project, job, "silent")


def test_a_worker_restarted_with_the_same_host_name_and_pid_is_another_worker(project):
    job = project.write(ORDER).order.enqueue()
    project.write(
        """
        os.getpid = lambda: 7
        from onward.cli import main
        main()
        """,
        "container",
        app=None,
        load=False,
    )
    for arrivals in (1, 2, 3):  # the second dies too, having just rescued the job
        worker = project.start(sys.executable, "container.py", "worker", "jobs:app", "--lease", 3600)
        project.wait_for("stock", arrivals)
        if arrivals < 3:
            worker.kill()
    project.open("stock")
    job.result(30)
    assert outcomes(job) == ["interrupted", "interrupted", "succeeded"]
    assert len({attempt.worker for attempt in job.info().attempts}) == 3


def test_jobs_that_outlast_the_lease_stay_with_their_worker_whatever_they_do(project):
    jobs = project.write("""
        @app.task
        def long():
            wait_at("long")

        @app.task
        def holding_the_gil():
            note("gil")
            ctypes.PyDLL(None).sleep(6)

        @app.task
        async def blocking_the_loop():
            note("loop")
            time.sleep(6)

        @app.task
        def later():
            note("later")
    """)
    handles = [task.enqueue() for task in (jobs.holding_the_gil, jobs.blocking_the_loop, jobs.long)]
    delayed = jobs.later.using(delay=3600).enqueue()
    project.worker("--lease", 2), project.worker("--lease", 2, other_host=True)
    handles[0].result(60), handles[1].result(60)
    project.open("long")
    handles[2].result(30)
    assert [outcomes(job) for job in handles] == [["succeeded"]] * 3
    assert [len(project.notes(key)) for key in ("gil", "loop", "long", "later")] == [1, 1, 1, 0]
    assert (delayed.info().state, outcomes(delayed)) == ("scheduled", [])


def test_a_worker_thawed_after_its_lease_changes_nothing_and_starts_no_step(project):
    jobs = project.write("""
        @app.task
        def child():
            pass

        @app.task
        def work(ctx: Context, then):
            if ctx.attempt > 1:
                return "by the rescuer"
            wait_at("frozen")
            if then == "step":
                ctx.step("late", lambda: note("effect"))
            elif then == "save":
                ctx.save("late", 1)
            elif then == "spawn":
                ctx.spawn("late", child.bind())
            elif then == "raise":
                raise Abort("late")
            ctx.progress(1, 1)
            return "by the frozen"
    """)
    handles = [jobs.work.enqueue(then) for then in ("step", "save", "spawn", "raise", "return")]
    frozen = project.worker("--lease", 2, "--processes", 5)
    project.wait_for("frozen", 5)
    freeze_between_commits(project, frozen)
    project.drain(other_host=True)
    before = [job.info() for job in handles]
    assert [info.result for info in before] == ["by the rescuer"] * 5
    project.open("frozen")
    frozen.thaw()
    frozen.wait_for_output("given up for dead")
    jobs.child.enqueue().result(30)
    assert frozen.stop() == 0
    assert [job.info() for job in handles] == before
    assert project.notes("effect") == []
    assert len(jobs.app.jobs(task="jobs.child")) == 1


def test_a_worker_that_thaws_before_anyone_took_over_carries_on(project):
    job = project.write(ORDER).order.enqueue()
    worker = project.worker("--lease", 0.5)
    project.wait_for("stock")
    freeze_between_commits(project, worker)
    wait_until(lambda: not sys.modules["jobs"].app.workers()[0].live)
    project.open("stock")
    worker.thaw()
    job.result(30)
    assert outcomes(job) == ["succeeded"]


SKEWED = """
    real_time, real_ns = time.time, time.time_ns
    skew = Path(os.environ["SKEW"])
    time.time = lambda: real_time() + float(skew.read_text() or 0)
    time.time_ns = lambda: real_ns() + int(skew.read_text() or 0) * 10**9
"""


def skewed(project, name, seconds):
    """The environment of a worker whose wall clock is off by what a file says."""
    project.write(SKEWED, "sitecustomize", app=None, load=False)
    (project.folder / name).write_text(str(seconds))
    search_path = os.pathsep.join(filter(None, [str(project.folder), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": search_path, "SKEW": project.folder / name}


@only_postgres
def test_the_databases_clock_rules_when_hosts_disagree(project):
    jobs = project.write("""
        @app.task
        def long():
            wait_at("long")

        @app.task
        def tick(ctx: Context):
            note("tick", str(ctx.scheduled_for))

        app.schedule("often", tick.bind(), every(1), overlap="allow")
    """)
    long, later = jobs.long.enqueue(), jobs.long.using(delay=300).enqueue()
    behind = serving(project, "--lease", 2, env=skewed(project, "behind", -600), other_host=True)
    project.wait_for("long")
    ahead = serving(project, "--lease", 2, env=skewed(project, "ahead", 600), other_host=True)
    wait_for_heartbeats(project, ahead, 8)
    project.open("long")
    long.result(30)
    assert behind.stop() == ahead.stop() == 0
    assert (outcomes(long), later.info().state) == (["succeeded"], "scheduled")
    ticks = project.notes("tick")
    assert len(ticks) == len(set(ticks)) and 0 < len(ticks) < 100


def test_a_clock_that_jumps_mid_job_causes_no_timeout_and_no_rescue(project):
    jobs = project.write("""
        @app.task(timeout=300)
        def long():
            wait_at("long")
    """)
    job, clock = jobs.long.enqueue(), skewed(project, "clock", 0)
    workers = [serving(project, "--lease", 2, env=clock) for _ in range(2)]
    project.wait_for("long")
    for jump in (3600, -3600):
        (project.folder / "clock").write_text(str(jump))
        wait_for_heartbeats(project, workers[0], 3)
    project.open("long")
    reaches(job, "succeeded")
    assert outcomes(job) == ["succeeded"]


@pytest.mark.timeout(300)
def test_three_workers_run_fifty_thousand_jobs_exactly_once_each(project):
    jobs = project.write("""
        file = os.open("ran", os.O_WRONLY | os.O_APPEND | os.O_CREAT) if "runner" in sys.argv[0] else None

        @app.task
        def work(number):
            os.write(file, b"%d " % number)
    """)
    workers = [serving(project) for _ in range(3)]
    jobs.app.enqueue_many(jobs.work.bind(number) for number in range(50_000))
    wait_until(lambda: jobs.app.counts()["succeeded"] == 50_000, timeout=240)
    assert [worker.stop() for worker in workers] == [0, 0, 0]
    assert Counter(map(int, (project.folder / "ran").read_text().split())) == Counter(range(50_000))
    assert project.sql("SELECT max(attempt), count(DISTINCT worker) > 1 FROM onward_jobs") == [(1, True)]
