"""The steps from asking a job to stop to killing its runner, and the results that follow."""

from onward.model.states import Cause
from onward.model.stopped_attempts import STOP_TIMEOUT
from onward.worker.pool.stopping.termination import DUMP_TIMEOUT
from onward.worker.protocol import JobDone, JobStack, JobStopped, StopJob
from tests.worker.fakes import make_claim, task_spec


def cancel(runners, job_id, **options):
    runners.pool.stop_where(lambda claim: claim.id == job_id, Cause.CANCELLED, "on request", **options)


def test_a_job_is_asked_then_forced_then_dumped_then_killed_and_only_then_has_a_result(make_runners):
    runners = make_runners()
    runners.run(make_claim("a"))
    cancel(runners, "a")
    runners.wait(STOP_TIMEOUT / 2 + 0.01)
    assert [message.force for message in runners.first.received(StopJob)] == [False, True]
    assert not runners.first.dump_requested
    runners.wait(STOP_TIMEOUT / 2)
    assert runners.first.dump_requested and runners.first.code is None
    runners.wait(DUMP_TIMEOUT + 0.01)
    assert runners.first.code == -9 and runners.causes() == {}
    runners.wait()
    assert runners.causes() == {"a": Cause.CANCELLED}


def test_a_reported_stack_needs_no_dump_and_neighbours_are_not_blamed(make_runners):
    runners = make_runners(threads=2)
    runners.run(make_claim("a"), make_claim("b"))
    cancel(runners, "a")
    runners.first.say(JobStack(0, "in charge\n", False))
    runners.wait(STOP_TIMEOUT + 0.01)
    runners.wait()
    assert not runners.first.dump_requested
    assert runners.causes() == {"a": Cause.CANCELLED, "b": Cause.NEIGHBOUR}
    assert "in charge" in runners.results()["a"].error.traceback


def test_the_kill_is_called_off_if_the_job_returns(make_runners):
    runners = make_runners()
    runners.run(make_claim("a"))
    cancel(runners, "a")
    assert not runners.pool.runners[0].usable
    runners.first.say(JobDone(0, "null", 0.0, 1.0))
    runners.wait(2 * STOP_TIMEOUT)
    assert runners.first.code is None and runners.pool.runners[0].usable


def test_an_async_job_that_stops_cleanly_spares_its_neighbours(make_runners):
    runners = make_runners(task_spec(is_async=True))
    runners.run(make_claim("a"), make_claim("b"))
    cancel(runners, "a")
    runners.first.say(JobStopped(0, is_clean=True))
    runners.wait(2 * STOP_TIMEOUT)
    assert runners.first.code is None and runners.causes() == {"a": Cause.CANCELLED}


def test_a_timeout_of_zero_kills_at_once(make_runners):
    runners = make_runners()
    runners.run(make_claim("a"))
    cancel(runners, "a", timeout=0)
    assert runners.first.code == -9


def test_a_crash_is_blamed_only_on_a_job_that_ran_alone(make_runners):
    single, shared = make_runners(), make_runners(threads=2)
    single.run(make_claim("a"))
    shared.run(make_claim("a"), make_claim("b"))
    for runners in (single, shared):
        runners.first.code = -11
        runners.wait()
    assert single.causes() == {"a": Cause.CRASHED}
    assert shared.causes() == {"a": Cause.SUSPECT, "b": Cause.SUSPECT}


def test_a_runner_that_sends_garbage_is_killed_and_counts_as_crashed(make_runners):
    runners = make_runners()
    runners.run(make_claim("a"))
    runners.first.say(b"\x01\x00\x00\x00\xff")
    for seconds in (0.1, STOP_TIMEOUT + 0.1, 0.1):
        runners.wait(seconds)
    assert runners.causes() == {"a": Cause.CRASHED}
