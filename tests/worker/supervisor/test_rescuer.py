"""When a worker takes back the jobs of another."""

import os

import pytest

from onward.store.engine import workers
from onward.store.engine.workers import WorkerRecord
from onward.worker.platform import file_locks

OTHER = WorkerRecord("other", 10.0, 2, "elsewhere", "app", None)


@pytest.fixture
def job(parts):
    """A job that the worker `other` runs."""
    job = parts.driver.work.enqueue()
    parts.driver.claim(worker=OTHER.id)
    other_sends_heartbeat(parts)
    return job


def other_sends_heartbeat(parts):
    parts.driver.database.write(lambda tx: workers.send_heartbeat(tx, OTHER, False))


def watch(parts, seconds, each_second=lambda: None):
    for _ in range(seconds):
        each_second()
        parts.maintenance.run_due(stopping=False)
        parts.runners.clock.advance(1)


def test_a_worker_is_rescued_after_its_whole_lease_of_silence(parts, job):
    watch(parts, 11)
    assert job.info().state == "running"
    watch(parts, 1)
    assert "silent for its whole lease" in job.info().attempts[0].error.message


def test_a_worker_that_sends_heartbeats_keeps_its_jobs(parts, job):
    watch(parts, 30, lambda: other_sends_heartbeat(parts))
    assert job.info().state == "running"
    assert parts.maintenance.rescuer.seen_alive == {"other"}


@pytest.mark.parametrize("cause", ["gap", "error"])
def test_silence_counts_again_after_this_workers_own_trouble(parts, job, clock, cause):
    watch(parts, 9)
    if cause == "gap":
        clock.advance(60)
    else:
        parts.maintenance.on_database_error()
    watch(parts, 11)
    assert job.info().state == "running"
    watch(parts, 1)
    assert job.info().state != "running"


def test_a_touched_lock_file_keeps_a_worker_alive_and_a_free_one_proves_it_dead(parts, job, clock, tmp_path):
    path = tmp_path / "other.alive"
    with open(file_locks.hold_lock(str(path))):
        watch(parts, 30, lambda: os.utime(path, (clock.now(), clock.now())))
        assert job.info().state == "running"
    watch(parts, 1)
    assert job.info().attempts[0].error.message == "worker other died"
    assert not path.exists()
