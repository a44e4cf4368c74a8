"""How much a worker claims, and which runner gets each job."""

import pytest

from onward.model.states import Cause, Outcome
from onward.worker.pool.dispatcher import PREFETCH_PAUSE, RECALL_AFTER
from onward.worker.protocol import RunJobs
from tests.worker.fakes import make_claim, task_spec


def held(runners):
    return ["".join(claim.id for claim in runner.jobs.claims.values()) for runner in runners.pool.runners]


def test_a_runners_threads_are_filled_before_the_next_runner_is_used(make_runners):
    runners = make_runners(processes=2, threads=2)
    runners.give(*map(make_claim, "abc"))
    assert held(runners) == ["ab", "c"]
    assert runners.pool.dispatcher.capacity().free_threads == 1


def test_async_jobs_share_one_runner_and_leave_the_other_to_sync_jobs(make_runners):
    runners = make_runners(task_spec(), task_spec("fetch", is_async=True), processes=2, async_jobs=2)
    runners.give(*(make_claim(job_id, "fetch") for job_id in "abc"), make_claim("d"))
    assert held(runners) == ["ab", "d"]


def test_a_job_that_must_run_alone_gets_no_neighbour(make_runners):
    runners = make_runners(processes=3, threads=4)
    runners.give(make_claim("a"), make_claim("b", run_isolated=1), make_claim("c"))
    assert held(runners) == ["a", "b", "c"]


def test_a_job_that_finds_no_runner_in_time_is_handed_back(make_runners):
    runners = make_runners()
    runners.give(make_claim("a"), make_claim("b"))
    runners.wait(RECALL_AFTER / 2)
    assert runners.causes() == {}
    runners.wait(RECALL_AFTER)
    assert runners.causes() == {"b": Cause.UNSTARTED}


def test_short_jobs_are_prefetched_evenly(make_runners):
    runners = make_runners(processes=2)
    runners.pool.dispatcher.measure("work", 0.001)
    runners.give(*map(make_claim, "abcdef"))
    assert held(runners) == ["acd", "bef"]


@pytest.mark.parametrize(
    ("fields", "prefetches"),
    [
        ({"options": '{"recover":false}'}, False),
        ({"options": '{"recover": false}'}, False),
        ({"token": 2, "last_outcome": Outcome.INTERRUPTED}, False),
        ({"options": '{"recover":true}'}, True),
        ({"options": '{"trace":{"recover":false}}'}, True),
        ({"options": "corrupt"}, True),
    ],
)
def test_prefetching_pauses_for_a_job_that_a_crash_would_harm(make_runners, clock, fields, prefetches):
    dispatcher = make_runners().pool.dispatcher
    dispatcher.measure("work", 0.001)
    dispatcher.accept([make_claim("a", **fields)])
    dispatcher.take_backlog()
    assert bool(dispatcher.capacity().costs) is prefetches
    clock.advance(PREFETCH_PAUSE + 0.01)
    assert dispatcher.capacity().costs == {"work": pytest.approx(0.001)}


def test_a_runner_retires_with_its_last_allowed_job(make_runners):
    runners = make_runners(threads=4, max_jobs=2)
    runners.give(*map(make_claim, "abc"))
    assert held(runners) == ["ab"]
    assert runners.pool.runners[0].retiring


def test_nothing_is_handed_over_without_a_lease(make_runners):
    runners = make_runners(lease=0)
    runners.give(make_claim("a"))
    assert runners.first.received(RunJobs) == []
