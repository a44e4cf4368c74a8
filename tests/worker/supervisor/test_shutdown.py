"""Stop claiming, finish what fits, and hand back the rest."""

import os
import signal
import sys

import pytest

from onward.store.engine import workers
from tests.support.marks import only_sqlite
from tests.support.processes import live_processes
from tests.support.waiting import wait_until
from tests.support.watching import outcomes, serving, wait_for_heartbeats

WORK = """
    @app.task(retry=None)
    def work(gate):
        wait_at(gate)

    @app.task(retry=None)
    async def awork(gate):
        await await_at(gate)

    @app.task(retry=None)
    def deaf():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
        note("long")
        ctypes.PyDLL(None).sleep(600)
"""


@pytest.mark.parametrize(("number", "everyone"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_what_fits_in_the_grace_period_finishes_and_the_rest_is_handed_back(project, number, everyone):
    jobs = project.write(WORK)
    short = [jobs.work.enqueue("short"), jobs.awork.enqueue("short")]
    long = [jobs.work.enqueue("long"), jobs.awork.enqueue("long"), jobs.deaf.enqueue()]
    worker = project.worker("--grace", 2, "--processes", 5)
    project.wait_for("short", 2), project.wait_for("long", 3)
    worker.signal(number, everyone=everyone)
    worker.wait_for_output("stopping")
    project.open("short")
    late = jobs.work.enqueue("short")
    assert worker.wait() == 0
    assert [outcomes(job) for job in short] == [["succeeded"]] * 2
    assert [(job.info().state, outcomes(job)) for job in long] == [("queued", ["interrupted"])] * 3
    assert (late.info().state, outcomes(late)) == ("queued", [])
    assert project.sql("SELECT max(failures + crashes + deaths) FROM onward_jobs") == [(0,)]
    assert (worker.pids, jobs.app.workers()) == ([], [])


def test_a_stopping_worker_keeps_its_lease_and_a_second_signal_skips_the_wait(project):
    jobs = project.write(WORK)
    handles = [jobs.work.enqueue("long"), jobs.deaf.enqueue()]
    worker = serving(project, "--grace", 3600, "--lease", 2)
    project.wait_for("long", 2)
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("stopping")
    wait_for_heartbeats(project, worker, 3)
    assert [(info.live, info.stopping, info.running) for info in jobs.app.workers()] == [(True, True, 2)]
    assert worker.stop() == 0
    assert [(job.info().state, outcomes(job)) for job in handles] == [("queued", ["interrupted"])] * 2


def test_shutdown_in_a_flood_of_short_jobs_loses_and_repeats_none(project):
    jobs = project.write("""
        @app.task
        def work(number):
            note("ran", number)
    """)
    jobs.app.enqueue_many(jobs.work.bind(number) for number in range(8000))
    worker = project.worker()
    project.wait_for("ran", 200)
    assert worker.stop() == 0
    counts = jobs.app.counts()
    assert (counts["succeeded"], counts["running"]) == (len(project.notes("ran")), 0)
    project.drain()
    assert sorted(project.notes("ran")) == list(range(8000))
    assert project.sql("SELECT max(attempt) FROM onward_jobs") == [(1,)]


def test_a_worker_can_be_stopped_through_the_database(project):
    app = project.write(WORK).app
    worker = serving(project)
    assert not app.database.write(lambda tx: workers.ask_to_stop(tx, "nobody"))
    (known,) = app.workers()
    assert app.database.write(lambda tx: workers.ask_to_stop(tx, known.id))
    assert worker.wait() == 0
    assert "on request" in worker.output


@only_sqlite
def test_a_signal_ends_a_worker_whose_app_never_finishes_loading(project):
    project.write('wait_at("importing")', load=False)
    worker = project.worker()
    project.wait_for("importing")
    assert worker.stop() == 0
    assert worker.pids == []


@only_sqlite
def test_threads_and_hooks_that_never_end_do_not_keep_a_worker_from_exiting(project):
    jobs = project.write("""
        @app.on("process_stopping")
        def linger():
            wait_at("never")

        @app.task
        def work():
            threading.Thread(target=time.sleep, args=[600]).start()
    """)
    jobs.work.enqueue()
    assert project.drain().pids == []
    assert len(project.notes("never")) == 1


@only_sqlite
def test_as_a_containers_first_process_it_reaps_orphans_and_obeys_signals(project):
    jobs = project.write("""
        @app.task
        def orphan():
            pid = int(subprocess.check_output("sleep 0.1 >&- & echo $!", shell=True))
            while True:
                try:
                    os.kill(pid, 0)  # a zombie still answers
                except ProcessLookupError:
                    return os.getppid()
                time.sleep(0.01)
    """)
    # Where namespaces are not allowed, a process can still be made to inherit orphans as the first does.
    project.write(
        """
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
        os.getpid = lambda: 1
        from onward.cli import main
        main()
        """,
        "container",
        app=None,
        load=False,
    )
    job = jobs.orphan.enqueue()
    worker = project.start(sys.executable, "container.py", "worker", "jobs:app")
    assert job.result(30) == worker.pid
    os.kill(worker.pid, signal.SIGTERM)
    assert worker.wait() == 0
    wait_until(lambda: worker.pid not in live_processes().values())
