"""What a heartbeat stores, and what it does to the running jobs."""

import pytest

from onward.model.errors import DatabaseUnavailable
from onward.worker.protocol import ExtendLease, StopJob
from onward.worker.supervisor.maintenance.claim_checker import CHECK_DELAY


@pytest.fixture
def running_job(parts):
    job = parts.driver.work.enqueue()
    parts.maintenance.run_due(stopping=False)
    parts.runners.run(*parts.driver.claim(worker="me"))
    return job


def row(parts):
    return parts.driver.sql("SELECT beats, stopping FROM onward_workers WHERE id = 'me'")


def test_a_heartbeat_is_sent_each_interval_and_at_once_on_stopping(parts, clock):
    for seconds, stopping, expected in (
        (0, False, 1),
        (0.5, False, 1),
        (0.5, False, 2),
        (0, True, 3),
        (0, True, 3),
    ):
        clock.advance(seconds)
        parts.maintenance.run_due(stopping)
        assert row(parts) == [(expected, int(stopping))]
    parts.maintenance.deregister()
    assert row(parts) == []


def test_only_a_stored_heartbeat_extends_the_runners_lease(parts, running_job, clock):
    parts.database.failures.append(DatabaseUnavailable("down"))
    with pytest.raises(DatabaseUnavailable):
        parts.maintenance.heartbeat.send(stopping=False)
    assert parts.runners.first.received(ExtendLease) == []
    parts.maintenance.heartbeat.send(stopping=False)
    assert parts.runners.first.received(ExtendLease) == [ExtendLease(clock.lease_time() + 15)]


def test_a_worker_that_was_given_up_kills_the_jobs_that_it_lost(parts, running_job, log):
    parts.driver.sql("DELETE FROM onward_workers RETURNING id")
    parts.driver.kill("me")
    assert parts.maintenance.heartbeat.send(stopping=False).is_new
    assert parts.runners.first.code == -9
    assert any("given up for dead" in line for line in log.lines)


def test_a_notification_gets_a_cancellation_noticed_before_the_next_heartbeat(parts, running_job, clock):
    running_job.cancel()
    parts.maintenance.run_due(stopping=False)
    assert parts.runners.first.received(StopJob) == []
    parts.maintenance.claim_checker.on_notification()
    clock.advance(CHECK_DELAY)
    parts.maintenance.run_due(stopping=False)
    assert parts.runners.first.received(StopJob) == [StopJob(0, force=False)]
    assert row(parts) == [(1, 0)]
