"""No other work delays a heartbeat, yet a worker that is stuck says so, and loses its jobs in the end."""

import sys

import psycopg
import pytest

from tests.support.marks import only_postgres
from tests.support.waiting import wait_until
from tests.support.watching import all_dead, beats, outcomes, serving, wait_for_heartbeats

JOBS = """
    @app.task(retry=None, limit=Limit(1))
    def limited():
        wait_at("limited")

    @app.task(retry=None)
    def plain():
        wait_at("plain")
"""

# A worker whose polls hang in their transaction while the file `hang` exists, with short thresholds.
HANGING_WORKER = """
import os, runpy, time
from onward.store.engine import due
from onward.worker.supervisor import progress

progress.STALLED_AFTER, progress.STUCK_AFTER_LEASES = 1, 3

def ask_times(*args, real=due.ask_times):
    while os.path.exists("hang"):
        time.sleep(0.01)
    return real(*args)

due.ask_times = ask_times
runpy.run_module("onward", run_name="__main__")
"""


@only_postgres
@pytest.mark.parametrize("options", ["", "?notify=off"])
def test_heartbeats_go_on_while_a_lock_blocks_all_other_work(project, direct_postgres_url, options):
    jobs = project.write(JOBS)
    limited = jobs.limited.enqueue()
    worker = serving(project, "--lease", 2, "--url", project.url + options)
    project.wait_for("limited")
    with psycopg.connect(direct_postgres_url) as blocker:
        blocker.execute("LOCK TABLE onward_jobs")
        wait_for_heartbeats(project, worker, 8)  # the lease lasts for five
    project.open("limited"), project.open("plain")
    limited.result(30), jobs.plain.enqueue().result(30)
    assert outcomes(limited) == ["succeeded"]


def test_a_worker_that_hangs_beats_on_then_fails_health_then_loses_its_jobs(project):
    jobs = project.write(JOBS)
    limited, plain = jobs.limited.enqueue(), jobs.plain.enqueue()
    worker = project.start(sys.executable, "-c", HANGING_WORKER, "worker", "jobs:app", "--lease", 2)
    pids = [project.wait_for(name)[0].pid for name in ("limited", "plain")]
    rescuer = serving(project, "--queues", "none")
    (project.folder / "hang").touch()
    wait_for_heartbeats(project, worker, 8)
    assert [info.problem for info in jobs.app.workers()] == [
        "its work in the database has not ended in over 1 s",
        None,
    ]

    all_dead(pids[:1])
    assert "interrupted" not in rescuer.output and "lets others take its jobs" in worker.output
    wait_until(lambda: not beats(project, worker), what="the worker to be given up")
    for command in ("health", "doctor"):
        done = project.cli(command)
        assert done.returncode == 1 and "has not ended in over 1 s" in done.stdout + done.stderr

    (project.folder / "hang").unlink()
    all_dead(pids)
    project.open("limited"), project.open("plain")
    limited.result(30), plain.result(30)
    assert outcomes(limited) == outcomes(plain) == ["interrupted", "succeeded"]
    wait_until(lambda: project.cli("health").returncode == 0)
