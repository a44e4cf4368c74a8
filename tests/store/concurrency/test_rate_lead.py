"""Across a network, the slots of a rate are handed out shortly before they become free."""

import pytest

from onward import Rate
from onward.store.concurrency import gate_wakeups, limits
from onward.store.db.postgres.connection import PostgresConnection
from onward.store.engine import cycle
from onward.store.engine.claiming.claim import ClaimConfig
from tests.support.driving import StoreDriver, names


@pytest.fixture
def driver(postgres_url, monkeypatch):
    for module in (limits, gate_wakeups):
        monkeypatch.setattr(module, "rate_lead", lambda tx: 0.2)
    driver = StoreDriver(postgres_url)
    driver.call = driver.app.task(name="call", rate=Rate(1, 60, per="key"))(lambda key: None)
    yield driver
    driver.close()


def test_no_job_is_forgotten_when_more_slots_are_about_to_free_than_a_claim_reads(driver, monkeypatch):
    monkeypatch.setattr(limits, "_MAX_SOON_FREE", 1)
    driver.app.enqueue_many(map(driver.call.bind, "ab"))
    driver.succeed(*driver.claim(2))
    driver.skip(59.9)
    driver.app.enqueue_many(map(driver.call.bind, "ab"))
    early = driver.claim(2)
    driver.skip(1)
    assert len(early) == 1 and sorted(names(early + driver.claim(2))) == ["a", "b"]


def test_a_slot_that_is_freed_during_a_claim_is_handed_out_once(driver, monkeypatch):
    driver.call.enqueue("a")
    ending = cycle.Batch([(*driver.claim(), "null", driver.now, driver.now + 60)])
    config, request = ClaimConfig("w", driver.app.identity, []), cycle.CycleRequest(skips_busy=True)
    driver.skip(60.1)
    driver.app.enqueue_many(map(driver.call.bind, "aa"))
    hold_back, reads = PostgresConnection._hold_back, []

    def free_between_the_reads(connection, statement, params=()):
        if statement in (limits._TAKEN, limits._SOON_FREE):
            reads.append(statement)
            if len(reads) == 2:
                connection._send_unsent()
                driver.database.write(lambda tx: cycle.run(tx, config, ending, request, tx.now))
        return hold_back(connection, statement, params)

    monkeypatch.setattr(PostgresConnection, "_hold_back", free_between_the_reads)
    claims = driver.claim(2)
    driver.skip(1)
    claims += driver.claim(2)
    assert len(reads) >= 2 and len(claims) == 1
