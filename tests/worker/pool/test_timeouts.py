"""The deadlines of the jobs that a runner holds."""

import pytest

from onward.model.states import Cause
from onward.worker.pool.dispatcher import RECALL_AFTER
from onward.worker.pool.timeouts import LOG_RUNNING_AFTER, UNRESPONSIVE_AFTER
from onward.worker.protocol import Quit, StopJob
from tests.worker.fakes import make_claim, task_spec


@pytest.mark.parametrize(("options", "timeout"), [(None, 10), ('{"timeout":3}', 3)])
def test_a_job_is_asked_to_stop_once_it_is_past_its_timeout(make_runners, options, timeout):
    runners = make_runners(task_spec(timeout=10))
    runners.run(make_claim("a", options=options))
    runners.wait(timeout - 0.1)
    assert runners.first.received(StopJob) == []
    runners.wait(0.2)
    runners.wait()
    assert runners.first.received(StopJob) == [StopJob(0, force=False)]


@pytest.mark.parametrize("options", ['{"timeout":0}', '{"timeout":-1}'])
def test_a_lifted_or_corrupt_timeout_never_fires(make_runners, options):
    runners = make_runners(task_spec(timeout=10))
    runners.run(make_claim("a", options=options))
    runners.wait(1000)
    assert runners.first.received(StopJob) == []


def test_a_long_job_is_logged_as_running_once(make_runners, log):
    runners = make_runners()
    runners.run(make_claim("a"))
    assert log.jobs == []
    runners.wait(2 * LOG_RUNNING_AFTER)
    runners.wait()
    assert log.jobs == [("a", "running")]


def test_a_job_queued_behind_a_slow_one_is_recalled(make_runners):
    runners = make_runners()
    runners.pool.dispatcher.measure("work", 0.001)
    runners.give(make_claim("a"), make_claim("b"))
    runners.first.start(0)
    runners.wait(2 * RECALL_AFTER)
    runners.wait(2 * RECALL_AFTER)
    assert runners.causes() == {"b": Cause.UNSTARTED}
    assert [claim.id for claim in runners.pool.claims()] == ["a"]


def test_a_runner_that_starts_nothing_is_replaced(make_runners):
    runners = make_runners(processes=2)
    runners.give(make_claim("a"))
    runners.wait(UNRESPONSIVE_AFTER + 0.1)
    assert runners.first.received(Quit) == [Quit()]
    assert [claim.id for claim in runners.pool.runners[1].jobs.claims.values()] == ["a"]
