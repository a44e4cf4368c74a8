"""What becomes of results that meet a busy lock."""

from onward import chain
from onward.store.db.lock_order import LockKind
from onward.store.engine.claim import ClaimConfig
from onward.store.engine.cycle import CycleRequest
from onward.worker.pool.blocked_batches import RETRY_PAUSE
from onward.worker.supervisor.committer import Committer
from onward.worker.supervisor.database_calls import DatabaseCalls
from tests.support.driving import StoreDriver
from tests.worker.fakes import FakeLog


def test_results_that_were_set_aside_are_stored_although_others_keep_coming(
    postgres_url, make_runners, clock
):
    driver, pool = StoreDriver(postgres_url), make_runners().pool
    config = ClaimConfig("w", driver.app.identity, driver.app.tasks.specs())
    database = DatabaseCalls(driver.database, lambda: None)
    committer = Committer(database, pool, config, lambda *_: None, FakeLog(), clock)
    driver.app.enqueue_many(chain(driver.work.bind(), driver.work.bind()) for _ in range(8))
    blocked, *others = driver.claim(8)

    def end_in_one_pass(claim):
        pool.outbox.add_successes([(claim, "null", clock.now(), clock.now())])
        committer.retry_blocked()
        committer.cycle(CycleRequest())
        clock.advance(RETRY_PAUSE)

    frozen = driver.database.connect()
    try:
        frozen.begin(with_global_lock=False)
        frozen.lock(LockKind.WORKFLOW, [blocked.id])
        frozen.query("SELECT 1")
        end_in_one_pass(blocked)
        end_in_one_pass(others.pop())
        assert driver.app.job(blocked.id).info().state == "running"
        frozen.rollback()
        for claim in others:
            end_in_one_pass(claim)
        assert driver.app.counts()["succeeded"] == 8 and not pool.outbox.blocked.pieces
    finally:
        frozen.close()
        driver.close()
