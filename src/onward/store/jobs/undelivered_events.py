"""Stores and retries the events that could not be delivered to a listener.

There is one row for each event and listener, which stays after its last retry until someone resends or
discards it. These rows have a table of their own, so that claiming new events costs the same however many
there are.
"""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from onward.model.claims import StoredEvent
from onward.model.deliveries import (
    DeliveryKind,
    DeliveryResult,
    retry_delay,
)
from onward.model.ids import new_id
from onward.store.db.transaction import Transaction

EventAction = Literal["resend", "discard"]

RETRY_BATCH_SIZE = 20

_EVENT_COLUMNS = "id, kind, job_id, task, queue, attempt, error, shown_queue"
_AWAITS_RETRY = "retry_at IS NOT NULL AND worker IS NULL"
_FIRST_RETRY = (
    f"(SELECT retry_at FROM onward_undelivered WHERE task = t.name AND isolated = {{}} AND {_AWAITS_RETRY} "
    "ORDER BY retry_at LIMIT 1)"
)


class NextRetry(NamedTuple):
    """When the earliest retry of one kind is due, and for which task."""

    at: float
    task: str


class _FailureHistory(NamedTuple):
    """How delivery of an event has gone before the try that is being recorded."""

    tries: int
    last_error: str | None
    since: float


def record(tx: Transaction, worker: str, results: Sequence[DeliveryResult]) -> None:
    """Records how deliveries went: each event is replaced by a row for every listener that missed it.

    An event that the worker no longer holds is skipped: it was discarded, rescued or recorded already.
    """
    earlier: dict[str, _FailureHistory] = {}  # by event id
    if new := [result.stored_event.id for result in results if result.stored_event.listener is None]:
        sql = "DELETE FROM onward_events WHERE id IN (?ids) AND worker = ? RETURNING id"
        earlier |= dict.fromkeys(tx.column(sql, new, worker), _FailureHistory(0, None, tx.now))
    if retried := [result.stored_event.id for result in results if result.stored_event.listener is not None]:
        sql = (
            "DELETE FROM onward_undelivered WHERE id IN (?ids) AND worker = ? "
            "RETURNING id, tries, last_error, since"
        )
        earlier |= {
            event_id: _FailureHistory(*history) for event_id, *history in tx.query(sql, retried, worker)
        }
    rows = []
    for stored_event, listeners, missed in results:
        if stored_event.id not in earlier:
            continue
        earlier_tries, last_error, since = earlier.pop(stored_event.id)
        for position, call in enumerate(missed):
            # A retried event keeps its id, because an operator may have noted it.
            keeps_id = position == 0 and stored_event.listener is not None
            tries = earlier_tries if call.error is None else earlier_tries + 1
            delay = 0.0 if call.error is None else retry_delay(tries)
            retry_at = None if delay is None else tx.now + delay
            event = (
                stored_event.kind,
                stored_event.job_id,
                stored_event.task,
                stored_event.queue,
                stored_event.attempt,
                stored_event.error,
                stored_event.shown_queue,
            )
            retry_state = tries, call.error or last_error, since, retry_at, int(call.isolate)
            rows.append(
                (
                    stored_event.id if keeps_id else new_id(),
                    *event,
                    call.listener,
                    json.dumps(listeners),
                    *retry_state,
                )
            )
    columns = f"{_EVENT_COLUMNS}, listener, listeners, tries, last_error, since, retry_at, isolated"
    tx.insert("onward_undelivered", columns, rows)


def next_retries(tx: Transaction, task_names: list[str]) -> dict[DeliveryKind, NextRetry]:
    """Returns the earliest retry of each kind among these tasks.

    It probes the index once for each task and kind, and so reads no other app's rows.
    """
    sql = (
        f"SELECT * FROM (SELECT name, {_FIRST_RETRY.format(0)} AS shared_at, "
        f"{_FIRST_RETRY.format(1)} AS isolated_at FROM onward_tasks t WHERE name IN (?names)) firsts "
        "WHERE shared_at IS NOT NULL OR isolated_at IS NOT NULL"
    )
    earliest: dict[DeliveryKind, NextRetry] = {}
    for task, shared_at, isolated_at in tx.query(sql, task_names):
        for kind, at in ((DeliveryKind.RETRY, shared_at), (DeliveryKind.ISOLATED_RETRY, isolated_at)):
            if at is not None and (kind not in earliest or at < earliest[kind].at):
                earliest[kind] = NextRetry(at, task)
    return earliest


def claim(tx: Transaction, worker: str, kind: DeliveryKind, task: str) -> list[StoredEvent]:
    """Claims a task's due retries for a worker.

    An isolated retry is claimed alone, so that a crash can be blamed on it.
    """
    isolated = kind is DeliveryKind.ISOLATED_RETRY
    sql = (
        f"SELECT {_EVENT_COLUMNS}, listener, listeners, tries FROM onward_undelivered "
        f"WHERE task = ? AND isolated = ? AND {_AWAITS_RETRY} AND retry_at <= ? "
        f"ORDER BY retry_at LIMIT {1 if isolated else RETRY_BATCH_SIZE} FOR UPDATE SKIP LOCKED"
    )
    stored_events = sorted(StoredEvent(*row) for row in tx.query(sql, task, int(isolated), tx.now))
    if stored_events:
        ids = [stored_event.id for stored_event in stored_events]
        tx.execute("UPDATE onward_undelivered SET worker = ? WHERE id IN (?ids)", worker, ids)
    return stored_events


def resend_or_discard(tx: Transaction, action: EventAction, ids: list[str]) -> int:
    """Makes the events due now with a fresh count of tries, or deletes them. Returns how many existed."""
    if action == "discard":
        return tx.execute("DELETE FROM onward_undelivered WHERE id IN (?ids)", ids)
    tx.wakes_workers = True
    return tx.execute("UPDATE onward_undelivered SET retry_at = ?, tries = 0 WHERE id IN (?ids)", tx.now, ids)
