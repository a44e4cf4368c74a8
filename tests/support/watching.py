"""Helpers that read and wait on the state of jobs and workers, for tests with real workers."""

import contextlib
import fcntl

from onward.store.db.url import parse_url
from tests.support.processes import live_processes
from tests.support.waiting import wait_until


def outcomes(job):
    """Returns the outcome of each of the job's attempts."""
    return [attempt.outcome for attempt in job.info().attempts]


def reaches(job, state, timeout=60):
    """Waits for the state, and returns the job's info."""
    return wait_until(lambda: (info := job.info()).state == state and info, timeout, f"a job to be {state}")


def all_dead(pids):
    """Waits until none of the processes is alive."""
    wait_until(lambda: not set(pids) & live_processes().keys(), what=f"processes {pids} to die")


def serving(project, *flags, **options):
    """Starts a worker, and waits until the database knows it."""
    worker = project.worker(*flags, **options)
    worker.wait_for_output("tasks")
    wait_until(lambda: beats(project, worker), what="the worker's first heartbeat")
    return worker


def beats(project, worker):
    """Returns how many heartbeats the worker has stored."""
    return sum(
        count for (count,) in project.sql("SELECT beats FROM onward_workers WHERE pid = ?", [worker.pid])
    )


def wait_for_heartbeats(project, worker, count):
    """Waits for `count` more heartbeats of the worker, to show that something does not happen meanwhile."""
    wanted = beats(project, worker) + count
    wait_until(lambda: beats(project, worker) >= wanted, 60, f"{count} more heartbeats")


@contextlib.contextmanager
def write_lock(project):
    """Holds the write lock of a SQLite database, so that no Onward process can write to it."""
    with open(f"{parse_url(project.url).side_folder}/write.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def freeze_between_commits(project, worker):
    """Freezes a worker outside any SQLite transaction, where it would block every other writer."""
    with write_lock(project) if project.url.startswith("sqlite") else contextlib.nullcontext():
        worker.freeze()
