"""Events that a listener has not heard: one row for each event and listener, retried and then kept.

They have a table of their own, so that new events are claimed at the same cost however many there are.
"""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from onward.model.claims import StoredEvent
from onward.model.deliveries import (
    DeliveryKind,
    DeliveryResult,
    UndeliveredCounts,
    UndeliveredEvent,
    retry_delay,
)
from onward.model.durations import utc
from onward.model.failure import load_error
from onward.model.ids import new_id
from onward.store.db.transaction import Row, Transaction
from onward.store.queries import job_info, summaries

Action = Literal["resend", "discard"]

RETRY_BATCH = 20
ACTION_BATCH = 1000

_EVENT = "id, kind, job_id, task, queue, attempt, error"
_WAITING = "retry_at IS NOT NULL AND worker IS NULL"
_FIRST_RETRY = (
    f"(SELECT retry_at FROM onward_undelivered WHERE task = t.name AND isolated = {{}} AND {_WAITING} "
    "ORDER BY retry_at LIMIT 1)"
)


class NextRetry(NamedTuple):
    """When the earliest retry of one kind is due, and for which task."""

    at: float
    task: str


def record(tx: Transaction, worker: str, results: Sequence[DeliveryResult]) -> None:
    """Replaces each event by a row for every listener that missed it.

    An event that the worker no longer holds is skipped: it was discarded, rescued or recorded already.
    """
    earlier: dict[str, Row] = {}  # by id: tries, last error, since
    if new := [result.stored_event.id for result in results if result.stored_event.listener is None]:
        sql = "DELETE FROM onward_events WHERE id IN (?ids) AND worker = ? RETURNING id"
        earlier |= dict.fromkeys(tx.column(sql, new, worker), (0, None, tx.now))
    if retried := [result.stored_event.id for result in results if result.stored_event.listener is not None]:
        sql = (
            "DELETE FROM onward_undelivered WHERE id IN (?ids) AND worker = ? "
            "RETURNING id, tries, last_error, since"
        )
        earlier |= {row[0]: row[1:] for row in tx.query(sql, retried, worker)}
    rows = []
    for stored_event, listeners, missed in results:
        if stored_event.id not in earlier:
            continue
        earlier_tries, last_error, since = earlier.pop(stored_event.id)
        for position, call in enumerate(missed):
            keeps_id = position == 0 and stored_event.listener is not None  # an operator may have noted it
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
            )
            state = tries, call.error or last_error, since, retry_at, int(call.isolate)
            rows.append(
                (
                    stored_event.id if keeps_id else new_id(),
                    *event,
                    call.listener,
                    json.dumps(listeners),
                    *state,
                )
            )
    columns = f"{_EVENT}, listener, listeners, tries, last_error, since, retry_at, isolated"
    tx.insert("onward_undelivered", columns, rows)


def next_retries(tx: Transaction, task_names: list[str]) -> dict[DeliveryKind, NextRetry]:
    """The earliest retry of each kind. It probes the index for each task, and passes no other app's rows."""
    sql = (
        f"SELECT * FROM (SELECT name, {_FIRST_RETRY.format(0)} AS shared, {_FIRST_RETRY.format(1)} AS alone "
        "FROM onward_tasks t WHERE name IN (?names)) firsts WHERE shared IS NOT NULL OR alone IS NOT NULL"
    )
    earliest: dict[DeliveryKind, NextRetry] = {}
    for task, shared, alone in tx.query(sql, task_names):
        for kind, at in ((DeliveryKind.RETRY, shared), (DeliveryKind.ISOLATED_RETRY, alone)):
            if at is not None and (kind not in earliest or at < earliest[kind].at):
                earliest[kind] = NextRetry(at, task)
    return earliest


def claim(tx: Transaction, worker: str, kind: DeliveryKind, task: str) -> list[StoredEvent]:
    """Takes a task's due retries. An isolated one comes alone, so that a crash is known to be its own."""
    isolated = kind is DeliveryKind.ISOLATED_RETRY
    sql = (
        f"SELECT {_EVENT}, listener, listeners, tries FROM onward_undelivered "
        f"WHERE task = ? AND isolated = ? AND {_WAITING} AND retry_at <= ? "
        f"ORDER BY retry_at LIMIT {1 if isolated else RETRY_BATCH} FOR UPDATE SKIP LOCKED"
    )
    stored_events = sorted(StoredEvent(*row) for row in tx.query(sql, task, int(isolated), tx.now))
    if stored_events:
        ids = [stored_event.id for stored_event in stored_events]
        tx.execute("UPDATE onward_undelivered SET worker = ? WHERE id IN (?ids)", worker, ids)
    return stored_events


def counts(tx: Transaction, cap: int = 2**62) -> UndeliveredCounts:
    """Counts at most `cap` rows."""
    sql = "SELECT count(retry_at), count(*) FROM (SELECT retry_at FROM onward_undelivered LIMIT ?) counted"
    retrying, total = tx.query(sql, cap)[0]
    return UndeliveredCounts(retrying, total - retrying)


def counts_by_listener(tx: Transaction) -> list[tuple[str, str, str, UndeliveredCounts]]:
    """The counts for each listener, event name and task."""
    sql = (
        "SELECT listener, kind, task, count(retry_at), count(*) FROM onward_undelivered "
        "GROUP BY listener, kind, task ORDER BY listener, kind, task"
    )
    return [
        (listener, kind, task, UndeliveredCounts(retrying, total - retrying))
        for listener, kind, task, retrying, total in tx.query(sql)
    ]


def _newest(tx: Transaction, columns: str, listener: str | None, before: str | None, limit: int) -> list[Row]:
    where, params = "id < ?", [before or summaries.LAST_ID]
    if listener is not None:
        where, params = f"{where} AND listener = ?", [*params, listener]
    sql = f"SELECT {columns} FROM onward_undelivered WHERE {where} ORDER BY id DESC LIMIT ?"
    return tx.query(sql, *params, limit)


def find_ids(tx: Transaction, listener: str | None, before: str | None) -> list[str]:
    """As many ids as one transaction should act on, newest first."""
    return [row[0] for row in _newest(tx, "id", listener, before, ACTION_BATCH)]


def page(tx: Transaction, listener: str | None, before: str | None, limit: int) -> list[UndeliveredEvent]:
    """Newest first."""
    rows = _newest(tx, f"{_EVENT}, listener, tries, last_error, since, retry_at", listener, before, limit)
    # Errors are redacted before they are stored, but `redact` may have named an argument only later.
    redactors = job_info.redactors_of(tx, [row[2] for row in rows if row[2]], {row[3] for row in rows})
    found = []
    for event_id, kind, job_id, task, queue, attempt, stored, name, tries, last, since, retry_at in rows:
        error, last_error = load_error(stored), load_error(last)
        if (redactor := redactors.get(job_id)) is not None:
            error, last_error = redactor.error(error), redactor.error(last_error)
        found.append(
            UndeliveredEvent(
                *(event_id, kind, name, job_id, task, queue, attempt, error, tries, last_error),
                since=utc(since),
                retry_at=None if retry_at is None else utc(retry_at),
            )
        )
    return found


def stored_jobs(tx: Transaction, events: list[UndeliveredEvent]) -> set[str]:
    """The ids of the events' jobs that were not pruned or deleted."""
    ids = [event.job_id for event in events if event.job_id is not None]
    return set(tx.column("SELECT id FROM onward_jobs WHERE id IN (?ids)", ids))


def act(tx: Transaction, action: Action, ids: list[str]) -> int:
    """Deletes the events, or makes them due now with all their tries ahead. Returns how many exist."""
    if action == "discard":
        return tx.execute("DELETE FROM onward_undelivered WHERE id IN (?ids)", ids)
    tx.wakes_workers = True
    return tx.execute("UPDATE onward_undelivered SET retry_at = ?, tries = 0 WHERE id IN (?ids)", tx.now, ids)
