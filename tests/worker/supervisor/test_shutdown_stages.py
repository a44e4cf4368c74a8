"""The stages of a shutdown, by the clock. `test_shutdown.py` sends real signals to real workers."""

from types import SimpleNamespace

import pytest

from onward.model.states import Cause
from onward.model.stopped_attempts import STOP_TIMEOUT
from onward.worker.protocol import JobDone, StopJob
from onward.worker.supervisor.shutdown import FORCED_STOP_TIMEOUT, OUTAGE_TIMEOUT, Shutdown
from tests.worker.fakes import make_claim

GRACE = 10


@pytest.fixture
def runners(make_runners):
    """Job `a` is running, and `b` is queued behind it."""
    runners = make_runners()
    runners.pool.dispatcher.measure("work", 0.001)
    runners.give(make_claim("a"), make_claim("b"))
    runners.first.start(0)
    return runners


@pytest.fixture
def signals():
    return SimpleNamespace(requested=True, forced=False)


@pytest.fixture
def shutdown(runners, signals, log, clock):
    shutdown = Shutdown(GRACE, signals, runners.pool, log, clock)
    shutdown.check()
    return shutdown


def test_it_is_done_once_the_running_job_has_finished_and_is_stored(shutdown, runners):
    assert runners.causes() == {"b": Cause.UNSTARTED}
    runners.first.say(JobDone(0, "null", 0.0, 1.0))
    runners.wait()
    assert not shutdown.is_done()
    runners.pool.outbox.take_all()
    assert shutdown.is_done()


def test_jobs_are_stopped_only_after_the_grace_period(shutdown, runners, clock):
    clock.advance(GRACE - 1)
    shutdown.check()
    assert runners.first.received(StopJob) == []
    clock.advance(1)
    shutdown.check()
    runners.wait(STOP_TIMEOUT)
    runners.wait()
    assert runners.causes()["a"] == Cause.SHUTDOWN


def test_a_second_signal_skips_the_grace_period(shutdown, runners, signals):
    signals.forced = True
    shutdown.check()
    runners.wait(FORCED_STOP_TIMEOUT)
    assert runners.first.code == -9


def test_the_wait_for_the_database_ends_but_never_while_a_job_runs(shutdown, runners, clock):
    clock.advance(GRACE + STOP_TIMEOUT + OUTAGE_TIMEOUT)
    assert not shutdown.is_out_of_time()
    runners.first.say(JobDone(0, "null", 0.0, 1.0))
    runners.wait()
    assert shutdown.is_out_of_time()
