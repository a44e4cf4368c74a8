"""What the worker tests ask about jobs and workers."""

import contextlib
import fcntl

from onward.store.db.url import parse_url
from tests.support.processes import live_processes
from tests.support.waiting import wait_until


def outcomes(job):
    return [attempt.outcome for attempt in job.info().attempts]


def reaches(job, state, timeout=60):
    """Waits for the state, and returns the job's info."""
    return wait_until(lambda: (info := job.info()).state == state and info, timeout, f"a job to be {state}")


def all_dead(pids):
    wait_until(lambda: not set(pids) & live_processes().keys(), what=f"processes {pids} to die")


def serving(project, *flags, **options):
    """Starts a worker, and waits until the database knows it."""
    worker = project.worker(*flags, **options)
    worker.wait_for_output("tasks")
    wait_until(lambda: beats(project, worker), what="the worker's first heartbeat")
    return worker


def beats(project, worker):
    return sum(row[0] for row in project.sql("SELECT beats FROM onward_workers WHERE pid = ?", [worker.pid]))


def after_beats(project, worker, count):
    """Lets time pass by the worker's own measure, to show that something does not happen."""
    wanted = beats(project, worker) + count
    wait_until(lambda: beats(project, worker) >= wanted, 60, f"{count} more heartbeats")


@contextlib.contextmanager
def write_lock(project):
    """Keeps every Onward writer from a SQLite database."""
    with open(f"{parse_url(project.url).side_folder}/write.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def freeze_between_commits(project, worker):
    """A process frozen inside a SQLite transaction would hold up all others, whoever wrote it."""
    with write_lock(project) if project.url.startswith("sqlite") else contextlib.nullcontext():
        worker.freeze()
