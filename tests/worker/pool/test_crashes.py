"""A job that kills its process harms no other, and runners are replaced when they should be."""

import os
import signal
from collections import Counter

import pytest

from onward.worker.platform import posix
from tests.support.marks import only_sqlite
from tests.support.watching import all_dead, outcomes, reaches, serving

POISON = """
    def act(number, poison):
        if poison == "SIGSEGV":
            ctypes.string_at(0)
        elif poison == "SIGKILL":
            os.kill(os.getpid(), signal.SIGKILL)
        elif poison:
            os._exit(0)
        note("ran", number)

    @app.task
    def work(number, poison=None):
        act(number, poison)

    @app.task(retry=None)
    def shared(poison=None):
        if poison:
            while len(notes("beside")) < 2:
                time.sleep(0.01)
            act(0, poison)
        wait_at("beside")

    @app.task(retry=None)
    async def ashared(poison=None):
        if poison:
            while len(notes("beside")) < 2:
                await asyncio.sleep(0.01)
            act(0, poison)
        await await_at("beside")
"""


def test_poison_jobs_fail_after_three_crashes_and_the_others_run_exactly_once(project):
    jobs = project.write(POISON)
    poisons = {50: "SIGSEGV", 100: "SIGKILL", 150: "exited with status 0"}
    handles = jobs.app.enqueue_many(jobs.work.bind(n, poisons.get(n)) for n in range(202))
    project.drain()
    assert Counter(project.notes("ran")) == Counter(set(range(202)) - poisons.keys())
    for number, job in enumerate(handles):
        assert outcomes(job) == (["crashed"] * 3 if number in poisons else ["succeeded"])
    for number, name in poisons.items():
        info = handles[number].info()
        assert info.state == "failed" and name in info.error.message
    assert "in act" in handles[50].info().error.traceback


@pytest.mark.parametrize("task", ["shared", "ashared"])
def test_jobs_that_share_a_crashed_process_run_again_alone_and_uncharged(project, task):
    task = getattr(jobs := project.write(POISON), task)
    *neighbours, poison = jobs.app.enqueue_many([task.bind(), task.bind(), task.bind("SIGSEGV")])
    project.worker("--threads", 3)
    reaches(poison, "failed")
    assert outcomes(poison) == ["interrupted", "crashed", "crashed", "crashed"]
    project.open("beside")
    for job in neighbours:
        job.result(30)
        assert outcomes(job) == ["interrupted", "succeeded"]


def test_without_recovery_an_attempt_that_is_cut_off_in_any_way_is_the_last(project):
    jobs = project.write("""
        @app.task(recover=False, retry=Retry.fixed(0))
        def fragile(how):
            if how == "crash":
                os._exit(3)
            if how == "raise" and first_time("raise"):
                raise ValueError
            if how != "raise":
                wait_at(how)
    """)
    crash, error = jobs.fragile.enqueue("crash"), jobs.fragile.enqueue("raise")
    timeout, death = jobs.fragile.using(timeout=0.1).enqueue("timeout"), jobs.fragile.enqueue("death")
    worker = project.worker()
    for job, state in ((crash, "failed"), (timeout, "failed"), (error, "succeeded")):
        reaches(job, state)
    project.wait_for("death")
    worker.kill()
    shutdown = jobs.fragile.enqueue("shutdown")
    worker = project.worker("--grace", 0)
    project.wait_for("shutdown")
    assert worker.stop() == 0
    cut_off = [crash, timeout, death, shutdown]
    assert [outcomes(job) for job in cut_off] == [
        ["crashed"],
        ["timed_out"],
        ["interrupted"],
        ["interrupted"],
    ]
    assert all("recover=False" in reaches(job, "failed").error.message for job in cut_off)


@only_sqlite
def test_jobs_that_meddle_with_their_process_cannot_wedge_the_worker(project):
    jobs = project.write("""
        @app.task(retry=None)
        def exiting():
            sys.exit(2)

        @app.task(retry=None)
        def interrupting():
            raise KeyboardInterrupt

        @app.task(retry=None)
        def closing_its_files():
            os.closerange(3, 1024)
            time.sleep(600)

        @app.task(retry=None)
        def scribbling():
            os.write(int(sys.argv[1]), bytes([3, 0, 0, 0, 1, 2, 3]))

        @app.task(retry=None, timeout=0.2)
        def freezing():
            os.kill(os.getpid(), signal.SIGSTOP)

        @app.task(retry=None)
        async def exiting_the_loop():
            sys.exit(2)

        @app.task(retry=None)
        async def stopping_the_loop():
            asyncio.get_running_loop().stop()
            await asyncio.sleep(0.01)

        @app.task(retry=None)
        def forking():
            if child := os.fork():
                os.waitpid(child, 0)

        @app.task(retry=None)
        def using_processes():
            import multiprocessing

            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.map(abs, [-1]) == [1]
    """)
    expected = {
        jobs.exiting: ["failed"],
        jobs.interrupting: ["failed"],
        jobs.closing_its_files: ["crashed"] * 3,
        jobs.scribbling: ["crashed"] * 3,
        jobs.freezing: ["timed_out"],
        jobs.exiting_the_loop: ["failed"],
        jobs.stopping_the_loop: ["succeeded"],
        jobs.forking: ["succeeded"],
        jobs.using_processes: ["succeeded"],
    }
    handles = {task: task.enqueue() for task in expected}
    project.drain()
    assert {task: outcomes(job) for task, job in handles.items()} == expected


@only_sqlite
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_an_idle_runner_that_is_killed_or_frozen_costs_no_job_an_attempt(project, fate):
    jobs = project.write(POISON)
    worker = serving(project)
    (runner,) = worker.runner_pids
    os.kill(runner, fate)
    job = jobs.work.enqueue(1)
    job.result(30)
    assert outcomes(job) == ["succeeded"]


def test_nothing_outlives_a_supervisor_that_is_killed_alone(project):
    jobs = project.write("""
        @app.task
        def work():
            shell = subprocess.Popen("sleep 600 & echo $!; wait", shell=True, stdout=-1)
            note("offspring", [os.getpid(), shell.pid, int(shell.stdout.readline())])
            ctypes.PyDLL(None).sleep(600)
    """)
    jobs.work.enqueue()
    worker = project.worker()
    (family,) = project.wait_for("offspring")
    worker.signal(signal.SIGKILL)
    all_dead(family.value)


def test_runners_are_replaced_after_so_many_jobs(project):
    jobs = project.write("""
        @app.task
        def work(number):
            note("ran", number)

        @app.task
        async def awork(number):
            note("ran", number)
    """)
    calls = [task.bind(n) for task in (jobs.work, jobs.awork) for n in range(20)]
    handles = jobs.app.enqueue_many(calls)
    project.drain("--max-jobs", 8, "--processes", 2)
    assert max(Counter(entry.pid for entry in project.entries("ran")).values()) == 8
    assert len(project.notes("ran")) == 40
    assert all(outcomes(job) == ["succeeded"] for job in handles)


def test_a_runner_that_leaks_is_replaced_between_jobs(project):
    jobs = project.write("""
        hoard = []

        @app.task
        def leak():
            hoard.append(b"x" * 50_000_000)
            note("hoard", len(hoard))
    """)
    handles = [jobs.leak.enqueue() for _ in range(6)]
    project.drain("--max-memory", 100, "--processes", 1)
    assert max(project.notes("hoard")) == 2
    assert all(outcomes(job) == ["succeeded"] for job in handles)


@only_sqlite
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_what_a_failed_job_allocated_is_freed_at_once(project, kind):
    jobs = project.write(f"""
        @app.task(retry=None)
        {kind} fail():
            note("resident", onward.worker.platform.posix.resident_bytes(os.getpid()))
            ballast = b"x" * 20_000_000
            raise ValueError(len(ballast))
    """)
    jobs.app.enqueue_many(jobs.fail.bind() for _ in range(200))
    project.drain("--processes", 1, "--async-jobs", 1)
    resident = project.notes("resident")
    assert len(resident) == 200
    assert max(resident) - resident[0] < 50_000_000


@only_sqlite
def test_the_supervisor_keeps_no_file_of_a_dead_runner(project):
    jobs = project.write(POISON)
    worker = serving(project, "--max-jobs", 1, "--processes", 1)

    def open_files_after(count):
        for job in jobs.app.enqueue_many(jobs.work.bind(n) for n in range(count)):
            job.result(60)
        return len(os.listdir(f"/proc/{worker.pid}/fd")) if posix.LINUX else 0

    one_runners_worth = 12
    assert open_files_after(1) + one_runners_worth >= open_files_after(8)
