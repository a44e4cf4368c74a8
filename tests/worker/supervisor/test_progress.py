"""When a worker counts as stalled, and when as so stuck that it must lose its jobs."""

import pytest

from onward.model.claims import AttemptResult
from onward.model.errors import DatabaseUnavailable
from onward.model.states import Cause
from onward.store.engine.cycle import Batch
from onward.worker.supervisor.cycles.refusals import Refusals
from onward.worker.supervisor.lease import Lease
from onward.worker.supervisor.progress import STALLED_AFTER, STUCK_AFTER_LEASES, Progress
from tests.worker.fakes import make_claim

LEASE = 15


@pytest.fixture
def runners(make_runners):
    return make_runners()


@pytest.fixture
def lease(clock):
    return Lease(LEASE, clock)


@pytest.fixture
def progress(runners, lease, log, clock):
    return Progress(runners.pool, lease, Refusals(log, clock), clock)


@pytest.mark.parametrize(
    ("heartbeats", "has_results", "is_stuck"),
    [(True, True, True), (True, False, False), (False, True, False)],
)
def test_only_results_that_cannot_be_stored_while_heartbeats_can_make_it_stuck(
    progress, runners, lease, clock, heartbeats, has_results, is_stuck
):
    if has_results:
        runners.pool.outbox.add_result(AttemptResult("job", 1, Cause.UNSTARTED))
    for second in range(1, STUCK_AFTER_LEASES * LEASE + 2):
        assert not progress.is_stuck
        progress.begin_pass()
        clock.advance(1)
        if heartbeats:
            lease.renew(clock.lease_time()), progress.note_heartbeat()
        progress.end_pass(DatabaseUnavailable("disk I/O error"))
        assert progress.check() == ("disk I/O error" if second > STALLED_AFTER else None)
    assert progress.is_stuck is is_stuck
    progress.end_pass(None)
    assert (progress.is_stuck, progress.check()) == (False, None)


def test_a_lock_stalls_a_worker_only_once_it_has_no_free_slot(progress, runners, clock):
    runners.pool.outbox.blocked.set_aside(Batch(attempt_results=[AttemptResult("a", 1, Cause.UNSTARTED)]))
    clock.advance(STALLED_AFTER + 1)
    assert progress.check() is None
    runners.run(make_claim("b"))
    assert progress.check() is None
    clock.advance(STALLED_AFTER + 1)
    assert "holds a lock" in progress.check()


def test_a_worker_whose_runners_cannot_start_is_stalled(progress, runners):
    runners.first.code = -9
    runners.wait()
    runners.pool.spawner.note_start_failure("no module named shop")
    assert progress.check() is None
    runners.clock.advance(STALLED_AFTER)
    assert progress.check() == "it has no runner: no module named shop"


def test_a_worker_whose_heartbeats_outlast_its_lease_is_stalled(progress, lease, clock):
    for _ in range(2):
        assert progress.check() is None
        requested_at = clock.lease_time()
        clock.advance(LEASE + 1)
        lease.renew(requested_at), progress.note_heartbeat()
    assert "longer than its --lease" in progress.check()
