"""Firing and trimming take bounded transactions, however many schedules there are and whatever they carry."""

from datetime import UTC, datetime

import pytest

from onward import every
from onward.model.ids import new_ids
from onward.store.schedules import backfill, scheduler, slot_gaps
from tests.store.engine.test_plans import MOST_WORK, metered
from tests.support import counting, servers

LARGE = "x" * 10_000


def runs_by_cycle(driver):
    """Fires until nothing is due, and returns how many runs each transaction made."""
    counts = []
    while True:
        with counting.readings() as readings:
            driver.cycle()
        assert max(each.bytes for each in readings) < 2 * scheduler.BATCH_BYTES
        if not (new := sum(driver.app.counts().values()) - sum(counts)):
            return counts
        counts.append(new)


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(scheduler, "BATCH_BYTES", 35_000)


def test_schedules_with_large_calls_fire_a_few_at_a_time(driver):
    for number in range(10):
        driver.app.schedules.put(str(number), driver.work.bind(LARGE), every(100))
    driver.skip(100)
    assert runs_by_cycle(driver) == [3, 3, 3, 1]


@pytest.mark.parametrize("overlap", ["skip", "queue", "allow"])
def test_a_large_catch_up_goes_in_batches_and_runs_every_slot_once(driver, overlap):
    driver.app.schedules.put("s", driver.work.bind(LARGE), every(20), missed="all", overlap=overlap)
    began = driver.now
    driver.skip(200)
    assert runs_by_cycle(driver) == [3, 3, 3, 1]
    slots = driver.sql("SELECT slot FROM onward_runs WHERE skipped IS NULL ORDER BY number")
    assert [slot - began for (slot,) in slots] == list(range(20, 201, 20))


def test_a_backfill_past_the_limit_in_bytes_is_refused(driver, monkeypatch):
    monkeypatch.setattr(backfill, "MAX_BYTES", 35_000)
    driver.app.schedules.put("s", driver.work.bind(LARGE), every(20))
    start, end = (datetime.fromtimestamp(driver.now - ago, UTC) for ago in (200, 0))
    with pytest.raises(ValueError, match="end it there"):
        driver.app.schedules.backfill("s", start, end)


def test_trimming_takes_no_statement_for_each_schedule(driver, monkeypatch):
    monkeypatch.setattr(scheduler, "TRIM_GAPS_EVERY", 1)
    monkeypatch.setattr(scheduler, "HISTORY_SIZE", 1)
    monkeypatch.setattr(slot_gaps, "MAX_GAPS", 1)
    for number in range(8):
        driver.app.schedules.put(str(number), driver.work.bind(), every(10))
    for _ in range(4):  # the first run never starts, so each later slot leaves a gap
        driver.skip(10)
        with counting.statements(driver.app) as run:
            driver.cycle()
    assert sum("DELETE FROM onward_slot_gaps" in sql or "DELETE FROM onward_runs" in sql for sql in run) == 2
    assert driver.sql("SELECT count(*) FROM onward_slot_gaps") == [(2 * 8,)]


def test_trimming_reads_no_other_schedules_rows_when_statistics_are_stale(driver, url, monkeypatch):
    monkeypatch.setattr(scheduler, "TRIM_GAPS_EVERY", 1)
    monkeypatch.setattr(scheduler, "HISTORY_SIZE", 1)
    driver.app.schedules.put("s", driver.work.bind(), every(10))
    servers.sql(url, "ANALYZE")

    def add_others(tx):
        tx.insert("onward_slot_gaps", "schedule, first_slot, last_slot", [(n, 0, 0) for n in new_ids(1000)])
        tx.insert("onward_runs", "schedule, number, slot, going", [(n, 0, 0, 0) for n in new_ids(1000)])

    driver.database.write(add_others)
    driver.close()  # only a new connection to SQLite reads new statistics
    driver.skip(10)
    with metered(driver, monkeypatch) as work:
        driver.cycle()
    trims = [amount for sql, amount in work.items() if sql.startswith("DELETE") and "r.schedule" in sql]
    assert len(trims) == 2 and max(trims) <= MOST_WORK[driver.app.location.dialect]
