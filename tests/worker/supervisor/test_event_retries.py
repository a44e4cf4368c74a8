"""When a worker knows that an undelivered event is due again."""

import pytest

from onward.model.deliveries import DeliveryKind
from onward.worker.supervisor.cycles.event_retries import READ_INTERVAL, EventRetries


@pytest.fixture
def retries(clock):
    return EventRetries(clock)


def add_retry(parts, delay):
    columns = "id, kind, task, queue, attempt, listener, listeners, tries, isolated, since, retry_at"
    parts.driver.database.write(
        lambda tx: tx.insert(
            "onward_undelivered",
            columns,
            [("e", "failed", "work", "default", 1, "page", "[]", 1, 0, tx.now, tx.now + delay)],
        )
    )


def refresh(parts, retries):
    parts.database.read(lambda tx: retries.refresh(tx, ["work"]))


def test_a_retry_comes_due_without_another_read_if_there_is_room(parts, retries, clock):
    add_retry(parts, delay=10)
    refresh(parts, retries)
    clock.advance(9)
    assert retries.due() == {}
    clock.advance(1)
    assert retries.due() == {DeliveryKind.RETRY: "work"}
    assert retries.due(has_room=lambda kind: False) == {}


@pytest.mark.parametrize("invalidated", [True, False])
def test_it_reads_again_only_after_an_interval_or_when_invalidated(parts, retries, clock, invalidated):
    refresh(parts, retries)
    add_retry(parts, delay=0)
    refresh(parts, retries)
    assert retries.due() == {}
    if invalidated:
        retries.invalidate()
    else:
        clock.advance(READ_INTERVAL)
    refresh(parts, retries)
    assert retries.due() == {DeliveryKind.RETRY: "work"}
