"""The outbox of events for listeners.

An event commits with the change that it reports, and stays until a worker has delivered it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onward.model.claims import StoredEvent
from onward.model.ids import new_ids
from onward.model.new_jobs import NewJob
from onward.store.db.sizes import LEFT_OUT
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs import task_specs
from onward.store.jobs.unit_of_work import UnitOfWork

_COLUMNS = "id, kind, job_id, task, queue, attempt, error, shown_queue"
_MAX_CLAIMED = 100
# For the events of jobs that were loaded without their large errors.
_COPY_ERRORS = """
UPDATE onward_events SET error = (SELECT j.error FROM onward_jobs j WHERE j.id = onward_events.job_id)
WHERE id IN (?ids)
"""


class NewEvent(NamedTuple):
    """An event that has yet to be stored and given an id."""

    kind: str
    job_id: str | None
    task: str
    queue: str
    attempt: int
    error: str | None
    shown_queue: str | None = None  # the name without any redacted value. `queue` chooses the listeners


def store_for(jobs: UnitOfWork) -> None:
    """Stores the events that a unit of work has gathered."""
    happened, jobs.events = jobs.events, []
    store(
        jobs.tx,
        [
            (kind, job.id, job.task, job.queue, job.attempt, job.error, job.shown_queue)
            for kind, job in happened
        ],
    )


def store(tx: Transaction, happened: Sequence[Row]) -> None:
    """Stores those events that have a listener. Each is given as the fields of a `NewEvent`."""
    if not happened:
        return
    new = [NewEvent(*fields) for fields in happened]
    specs = task_specs.load(tx, {event.task for event in new})
    insert(tx, [event for event in new if event.task in specs and event.kind in specs[event.task].events])


def enqueued(job: NewJob) -> NewEvent:
    """Returns a job's "enqueued" event."""
    template = job.template
    return NewEvent("enqueued", job.id, template.task, template.queue, 0, None, template.shown_queue)


def insert(tx: Transaction, wanted: Sequence[NewEvent]) -> None:
    """Stores events that are known to have a listener."""
    rows = [(event_id, *event) for event_id, event in zip(new_ids(len(wanted)), wanted, strict=True)]
    tx.insert("onward_events", _COLUMNS, rows)
    if unread := [row[0] for row, event in zip(rows, wanted, strict=True) if event.error == LEFT_OUT]:
        tx.execute_later(_COPY_ERRORS, unread)
    tx.wakes_workers |= bool(rows)


def claim(tx: Transaction, worker: str, task_names: list[str]) -> list[StoredEvent]:
    """Takes the oldest new events of these tasks for a worker.

    Those that a listener has missed are in `undelivered_events`.
    """
    sql = (
        f"SELECT {_COLUMNS} FROM onward_events WHERE worker IS NULL AND task IN (?names) "
        f"ORDER BY id LIMIT {_MAX_CLAIMED} FOR UPDATE SKIP LOCKED"
    )
    claimed = [StoredEvent(*row) for row in tx.query(sql, task_names)]
    if claimed:
        ids = [event.id for event in claimed]
        tx.execute("UPDATE onward_events SET worker = ? WHERE id IN (?ids)", worker, ids)
    return claimed


def delete(tx: Transaction, ids: list[str]) -> None:
    """Removes events that every listener has received."""
    tx.execute("DELETE FROM onward_events WHERE id IN (?ids)", ids)


def requeue(tx: Transaction, worker: str, ids: list[str]) -> None:
    """Lets any worker claim these events, new or retried, as they were."""
    for table in ("onward_events", "onward_undelivered"):
        tx.execute(f"UPDATE {table} SET worker = NULL WHERE id IN (?ids) AND worker = ?", ids, worker)


def held_by(tx: Transaction, worker: str) -> list[str]:
    """The ids of the events, new or retried, that a worker has claimed."""
    sql = (
        "SELECT id FROM onward_events WHERE worker = ? "
        "UNION ALL SELECT id FROM onward_undelivered WHERE worker = ?"
    )
    return tx.column(sql, worker, worker)
