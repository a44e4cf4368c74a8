"""What becomes of results and timers that meet a busy lock."""

from contextlib import contextmanager
from unittest.mock import Mock

import pytest

from onward import chain
from onward.model.records import Record
from onward.store.db.lock_order import LockKind
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.engine.cycle import CycleRequest
from onward.store.workflows import cascades
from onward.store.workflows.cascades import Cascade, Remainder
from onward.worker.pool.unstored.blocked_batches import RETRY_PAUSE
from onward.worker.supervisor.cycles.committer import Committer
from onward.worker.supervisor.cycles.deferred_isolator import ISOLATE_FOR, POSTPONE_BY
from onward.worker.supervisor.database_calls import DatabaseCalls
from tests.support import counting
from tests.support.driving import StoreDriver
from tests.worker.fakes import FakeLog


@pytest.fixture
def driver(postgres_url):
    driver = StoreDriver(postgres_url)
    yield driver
    driver.close()


@pytest.fixture
def pool(make_runners):
    return make_runners().pool


@pytest.fixture
def committer(driver, pool, clock):
    config = ClaimConfig("w", driver.app.identity, driver.app.tasks.specs())
    database = DatabaseCalls(driver.database, lambda: None)
    return Committer(database, pool, config, lambda *_: None, FakeLog(), clock)


@contextmanager
def workflow_held(driver, job_id):
    frozen = driver.database.connect()
    try:
        frozen.begin(with_global_lock=False)
        frozen.lock(LockKind.WORKFLOW, [job_id])
        frozen.query("SELECT 1")
        yield
        frozen.rollback()
    finally:
        frozen.close()


def test_results_that_were_set_aside_are_stored_although_others_keep_coming(driver, pool, committer, clock):
    driver.app.enqueue_many(chain(driver.work.bind(), driver.work.bind()) for _ in range(8))
    blocked, *others = driver.claim(8)

    def end_in_one_pass(claim):
        pool.outbox.add_successes([(claim, "null", clock.now(), clock.now())])
        committer.retry_blocked()
        committer.cycle(CycleRequest())
        clock.advance(RETRY_PAUSE)

    with workflow_held(driver, blocked.id):
        end_in_one_pass(blocked)
        end_in_one_pass(others.pop())
        assert driver.app.job(blocked.id).info().state == "running"
    for claim in others:
        end_in_one_pass(claim)
    assert driver.app.counts()["succeeded"] == 8 and not pool.outbox.blocked.pieces


def test_a_cascade_that_needs_a_busy_workflow_stops_no_other_timer(driver, committer, clock):
    job = chain(driver.work.bind(), driver.work.bind()).enqueue()
    unrelated = driver.work.using(delay=5).enqueue()
    driver.database.write(lambda tx: cascades.leave(tx, Cascade.CONCLUDE, [Remainder(job.id, [job.id])]))
    driver.skip(10)
    with workflow_held(driver, job.id):
        committer.cycle(CycleRequest(timers=True))
        assert (unrelated.info().state, driver.cascade_owners()) == ("queued", {job.id})
        other = chain(driver.work.bind(), driver.work.bind()).enqueue()
        driver.database.write(
            lambda tx: cascades.leave(tx, Cascade.CONCLUDE, [Remainder(other.id, [other.id])])
        )
        for is_done in (False, True):  # the first piece is postponed, and the other goes ahead
            with counting.statements(driver.app) as statements:
                assert committer.cycle(CycleRequest(timers=True)) == []
            assert not any("FOR UPDATE" in sql and "onward_deferred" in sql for sql in statements)
            assert committer.run_isolated_work() is is_done
            clock.advance(RETRY_PAUSE)
        assert driver.cascade_owners() == {job.id} and committer.refusals.lasting(-1) is None
    driver.skip(POSTPONE_BY)
    assert committer.run_isolated_work() and not driver.cascade_owners()
    clock.advance(ISOLATE_FOR)
    committer.deferred.forget_done()
    assert not committer.deferred.is_active


def test_a_busy_lock_in_a_refused_batch_is_no_outage(driver, pool, committer, clock):
    driver.app.enqueue_many(chain(driver.work.bind(), driver.work.bind()) for _ in range(4))
    refused, blocked, *_ = claims = driver.claim(4)
    pool.outbox.write(Mock(), refused, [tuple(Record("step", "\0"))], 1)
    pool.outbox.add_successes([(claim, "null", clock.now(), clock.now()) for claim in claims])

    def states():
        return [driver.app.job(claim.id).info().state for claim in claims]

    with workflow_held(driver, blocked.id):
        committer._store_by_job(*pool.outbox.take_all())
        assert states()[1:] == ["running", "succeeded", "succeeded"]
    committer.retry_blocked()
    assert states()[:2] == ["failed", "succeeded"] and not pool.is_busy()
