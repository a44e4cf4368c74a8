"""Lists and counts the events that could not be delivered to a listener."""

from collections import namedtuple
from typing import NamedTuple

from onward.model.deliveries import UndeliveredCounts, UndeliveredEvent
from onward.model.durations import utc
from onward.model.failure import load_error
from onward.store.db.transaction import Row, Transaction
from onward.store.queries.indexes import FIRST_ID, LAST_ID
from onward.store.queries.redaction import shown_names
from onward.store.queries.redaction.redactors import redactors_of

_EventColumns = namedtuple(
    "_EventColumns", "id kind job_id task queue attempt error listener tries last_error since retry_at"
)


class ListenerCounts(NamedTuple):
    """How many events of one name and task are undelivered to one listener."""

    listener: str
    event: str
    task: str
    counts: UndeliveredCounts


def counts(tx: Transaction, cap: int = 2**62) -> UndeliveredCounts:
    """Counts the events that are still being retried and those given up, reading at most `cap` rows."""
    sql = "SELECT count(retry_at), count(*) FROM (SELECT retry_at FROM onward_undelivered LIMIT ?) counted"
    retrying, total = tx.query(sql, cap)[0]
    return UndeliveredCounts(retrying, total - retrying)


def counts_by_listener(tx: Transaction) -> list[ListenerCounts]:
    """Returns the counts for each listener, event name and task."""
    sql = (
        "SELECT listener, kind, task, count(retry_at), count(*) FROM onward_undelivered "
        "GROUP BY listener, kind, task ORDER BY listener, kind, task"
    )
    return [
        ListenerCounts(listener, kind, task, UndeliveredCounts(retrying, total - retrying))
        for listener, kind, task, retrying, total in tx.query(sql)
    ]


def count_up_to(tx: Transaction, listener: str | None, newest: str | None) -> tuple[int, str]:
    """Counts the events up to the id `newest`, or up to the newest stored, and returns that id too."""
    newest = newest or next(iter(find_ids(tx, listener, None, 1)), FIRST_ID)
    where, params = ("", []) if listener is None else ("AND listener = ?", [listener])
    return tx.value(f"SELECT count(*) FROM onward_undelivered WHERE id <= ? {where}", newest, *params), newest


def _newest(tx: Transaction, columns: str, listener: str | None, before: str | None, limit: int) -> list[Row]:
    where, params = "id < ?", [before or LAST_ID]
    if listener is not None:
        where, params = f"{where} AND listener = ?", [*params, listener]
    sql = f"SELECT {columns} FROM onward_undelivered WHERE {where} ORDER BY id DESC LIMIT ?"
    return tx.query(sql, *params, limit)


def find_ids(tx: Transaction, listener: str | None, before: str | None, limit: int) -> list[str]:
    """Returns the ids of the newest `limit` events below `before`, of one listener or of all."""
    return [event_id for (event_id,) in _newest(tx, "id", listener, before, limit)]


def list_events(
    tx: Transaction, listener: str | None, before: str | None, limit: int
) -> list[UndeliveredEvent]:
    """Returns the newest `limit` events below `before`, of one listener or of all."""
    columns = ", ".join(_EventColumns._fields).replace("queue", "coalesce(shown_queue, queue)")
    rows = [_EventColumns(*row) for row in _newest(tx, columns, listener, before, limit)]
    # Errors are redacted before they are stored, but `redact` may have named an argument only later.
    redactors = redactors_of(tx, [row.job_id for row in rows if row.job_id])
    queues = shown_names.queues_of_jobs(
        tx, ((row.queue, redactors[row.job_id]) for row in rows if row.job_id in redactors)
    )
    events = []
    for row in rows:
        error, last_error = load_error(row.error), load_error(row.last_error)
        if (redactor := redactors.get(row.job_id)) is not None:
            error, last_error = redactor.error(error), redactor.error(last_error)
        events.append(
            UndeliveredEvent(
                id=row.id,
                name=row.kind,
                listener=row.listener,
                job_id=row.job_id,
                task=row.task,
                queue=queues.get(row.queue, row.queue),
                attempt=row.attempt,
                error=error,
                tries=row.tries,
                last_error=last_error,
                since=utc(row.since),
                retry_at=None if row.retry_at is None else utc(row.retry_at),
            )
        )
    return events


def stored_jobs(tx: Transaction, events: list[UndeliveredEvent]) -> set[str]:
    """Returns the ids of the events' jobs that have not been pruned or deleted."""
    ids = [event.job_id for event in events if event.job_id is not None]
    return set(tx.column("SELECT id FROM onward_jobs WHERE id IN (?ids)", ids))
