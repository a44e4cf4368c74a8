"""When a worker commits and claims."""

import pytest

from onward.model.errors import DatabaseUnavailable, OnwardError
from onward.worker.protocol import JobDone, RunJobs


def tick_until_quiet(parts):
    for _ in range(3):
        parts.poller.tick(claiming=True)


def finish_first_job(parts):
    now = parts.runners.clock.now()
    parts.runners.first.start(0)
    parts.runners.first.say(JobDone(0, "null", now - 1, now))
    parts.runners.pool.tick()


def test_one_commit_stores_a_result_and_claims_the_next_job(parts):
    first, second = parts.driver.work.enqueue(), parts.driver.work.enqueue()
    tick_until_quiet(parts)
    finish_first_job(parts)
    writes = parts.database.writes
    parts.poller.tick(claiming=True)
    assert (first.info().state, second.info().state) == ("succeeded", "running")
    assert parts.database.writes == writes + 1


def test_an_idle_worker_only_reads(parts, clock):
    tick_until_quiet(parts)
    writes = parts.database.writes
    for _ in range(10):
        clock.advance(1)
        parts.poller.tick(claiming=True)
    assert parts.database.writes == writes
    assert parts.poller.is_drained()


@pytest.mark.parametrize("notified", [True, False])
def test_a_new_job_is_claimed_on_a_notification_or_after_the_next_poll(parts, clock, notified):
    tick_until_quiet(parts)
    job = parts.driver.work.enqueue()
    tick_until_quiet(parts)
    assert job.info().state == "queued"
    if notified:
        parts.poller.expect_work()
    else:
        clock.advance(parts.poller.poll_interval)
    tick_until_quiet(parts)
    assert job.info().state == "running"


def test_a_stopping_worker_claims_nothing(parts):
    parts.driver.work.enqueue()
    parts.poller.tick(claiming=False)
    assert parts.runners.first.received(RunJobs) == []


def test_a_result_outlasts_an_outage(parts):
    job = parts.driver.work.enqueue()
    tick_until_quiet(parts)
    finish_first_job(parts)
    parts.database.failures.append(DatabaseUnavailable("down"))
    with pytest.raises(DatabaseUnavailable):
        parts.poller.tick(claiming=True)
    parts.poller.tick(claiming=True)
    assert job.info().state == "succeeded"


def test_a_result_that_is_refused_by_itself_too_fails_its_attempt(parts):
    job = parts.driver.work.enqueue()
    tick_until_quiet(parts)
    finish_first_job(parts)
    parts.database.failures += [OnwardError("too big"), OnwardError("too big")]
    parts.poller.tick(claiming=True)
    assert job.info().attempts[0].error.type == "OutcomeRefused"
