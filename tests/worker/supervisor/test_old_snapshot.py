"""While an old snapshot keeps dead index entries, claims step over none of them and still find every job."""

import contextlib

import psycopg
import pytest

from onward.model.capacity import Capacity
from onward.model.task_spec import TaskSpec
from onward.store.engine import cycle
from onward.store.engine.claiming import start_positions
from onward.store.engine.claiming.claim import ClaimConfig
from onward.worker.supervisor.cycles import front_searcher
from onward.worker.supervisor.cycles.poller import Poller
from tests.support.driving import StoreDriver, names
from tests.worker.fakes import DirectCalls

DEAD = 600


@pytest.fixture
def bloated(direct_postgres_url, make_runners, clock, log, monkeypatch):
    """A driver, a poller that has noticed the dead entries, and the connection that has the snapshot."""
    monkeypatch.setattr(front_searcher, "MAX_DEAD_ENTRIES", DEAD // 2)
    with (
        contextlib.closing(StoreDriver(direct_postgres_url)) as driver,
        psycopg.connect(direct_postgres_url) as old,
    ):
        driver.database.clock = None
        driver.other = driver.app.task(name="other")(lambda name: None)
        driver.store_tasks()
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        old.execute("SELECT 1")
        driver.app.enqueue_many(driver.work.bind() for _ in range(DEAD))
        driver.sql("UPDATE onward_jobs SET state = 'succeeded', ended_at = 1")
        runners = make_runners(
            *map(TaskSpec.load, (spec for (spec,) in driver.sql("SELECT spec FROM onward_tasks")))
        )
        runners.pool.connections.resize(100, 1)
        config = ClaimConfig("me", "app", runners.manifest.tasks)
        poller = Poller(DirectCalls(driver.database), runners.pool, config, log, clock)
        poller.tick(claiming=True)
        assert config.positions is not None
        yield driver, poller, old


def claim(driver, poller, slots):
    """Returns the names of the claimed jobs, and how many entries of the claim index that read."""

    def work(tx):
        before = start_positions.count_entries_read(tx)
        request = cycle.CycleRequest(Capacity(idle_runners=slots))
        claims = cycle.run(tx, poller.claim_config, cycle.Batch(), request, tx.now).claims
        return names(claims), start_positions.count_entries_read(tx)() - before()

    return driver.database.write(work)


def search(poller, clock):
    clock.advance(60)
    for _ in range(2):
        poller._searcher.tick(poller.claim_config)


def test_new_jobs_are_claimed_in_order_without_reading_dead_entries(bloated, monkeypatch):
    driver, poller, _ = bloated
    monkeypatch.setattr(start_positions, "RECENT_SECONDS", 600)
    driver.app.enqueue_many([driver.work.bind("a"), driver.other.bind("b"), driver.work.bind("c")])
    driver.work.using(priority=1).enqueue("urgent")
    rounds = [claim(driver, poller, 1) for _ in range(5)]
    assert [claimed for claimed, _ in rounds] == [["urgent"], ["a"], ["b"], ["c"], []]
    assert max(read for _, read in rounds) < 20


def test_a_job_that_is_not_new_is_found_by_the_search_from_the_front(bloated, clock, monkeypatch):
    driver, poller, _ = bloated
    monkeypatch.setattr(start_positions, "RECENT_SECONDS", -600)
    driver.work.enqueue("old")
    assert claim(driver, poller, 1)[0] == []
    search(poller, clock)
    assert claim(driver, poller, 1)[0] == ["old"]


def test_claims_start_from_the_front_again_once_the_entries_are_gone(bloated, clock):
    _, poller, old = bloated
    search(poller, clock)
    assert poller.claim_config.positions is not None
    old.rollback()
    old.autocommit = True
    old.execute("VACUUM onward_jobs")
    search(poller, clock)
    assert poller.claim_config.positions is None
