"""Undelivered events in the store: they cost live events nothing, and a result is stored only once."""

import pytest

from onward.model.deliveries import DeliveryKind, DeliveryResult, MissedCall
from onward.model.ids import new_ids
from onward.store.engine import workers
from onward.store.jobs import events, undelivered_events
from tests.store.engine.test_plans import MOST_WORK, metered
from tests.support import servers

COLUMNS = "id, kind, task, queue, attempt, listener, listeners, tries, since, retry_at, isolated"
FAILED = [MissedCall("a:page", '["OSError", "down", ""]')]


def fail_and_retry(driver):
    def work(tx):
        events.store(tx, [("failed", None, "work", "default", 1, None)])
        [stored_event] = events.claim(tx, "w", ["work"])
        for _ in range(2):  # as after a commit whose reply was lost
            undelivered_events.record(tx, "w", [DeliveryResult(stored_event, ["a:page"], FAILED)])

    def retry(tx):
        assert undelivered_events.next_retries(tx, ["work"])[DeliveryKind.RETRY].at <= tx.now
        [stored_event] = undelivered_events.claim(tx, "w", DeliveryKind.RETRY, "work")
        assert (stored_event.tries, events.held_by(tx, "w"), workers.missing_workers(tx)) == (
            1,
            [stored_event.id],
            {"w"},
        )
        undelivered_events.record(tx, "w", [DeliveryResult(stored_event, ["a:page"], [])])

    driver.database.write(work)
    driver.now += 2
    driver.database.write(retry)


@pytest.mark.parametrize("analyzed", [False, True])
def test_live_events_and_retries_read_no_other_undelivered_event(driver, url, analyzed, monkeypatch):
    driver.app.on("failed")(print)
    driver.store_tasks()
    rows = [
        (event_id, "failed", task, "default", 1, "a:page", "[]", 1, 0.0, retry_at, 0)
        for task, retry_at in (("work", None), ("work", driver.now + 600), ("of another app", 0.0))
        for event_id in new_ids(2000)
    ]
    driver.database.write(lambda tx: tx.insert("onward_undelivered", COLUMNS, rows))
    if analyzed:
        servers.sql(url, "ANALYZE")
    driver.close()
    driver.sql("SELECT 1")
    with metered(driver, monkeypatch) as work:
        fail_and_retry(driver)
    most = MOST_WORK[driver.app.location.dialect]
    assert {sql: amount for sql, amount in work.items() if amount > most} == {}
    assert driver.app.discard_events(all=True) == len(rows)
