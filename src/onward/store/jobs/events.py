"""Events for listeners. They commit with the change that they report, and stay until they were heard."""

from collections.abc import Sequence

from onward.model.claims import StoredEvent
from onward.model.ids import new_ids
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs import task_specs
from onward.store.jobs.unit_of_work import UnitOfWork

_COLUMNS = "id, kind, job_id, task, queue, attempt, error"
BATCH = 100


def store_for(jobs: UnitOfWork) -> None:
    happened, jobs.events = jobs.events, []
    store(jobs.tx, [(kind, job.id, job.task, job.queue, job.attempt, job.error) for kind, job in happened])


def store(tx: Transaction, happened: Sequence[Row]) -> None:
    """Keeps those that a listener wants. Each is a `StoredEvent` without its id."""
    if not happened:
        return
    specs = task_specs.load(tx, {event[2] for event in happened})
    wanted = [event for event in happened if event[2] in specs and event[0] in specs[event[2]].events]
    rows = [(event_id, *event) for event_id, event in zip(new_ids(len(wanted)), wanted, strict=True)]
    tx.insert("onward_events", _COLUMNS, rows)
    tx.wakes_workers |= bool(rows)


def claim(tx: Transaction, worker: str, task_names: list[str]) -> list[StoredEvent]:
    """Takes the oldest new events. Those that a listener has missed are in `undelivered`."""
    sql = (
        f"SELECT {_COLUMNS} FROM onward_events WHERE worker IS NULL AND task IN (?names) "
        f"ORDER BY id LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
    )
    rows = tx.query(sql, task_names)
    if rows:
        tx.execute("UPDATE onward_events SET worker = ? WHERE id IN (?ids)", worker, [row[0] for row in rows])
    return [StoredEvent(*row) for row in rows]


def forget(tx: Transaction, ids: list[str]) -> None:
    tx.execute("DELETE FROM onward_events WHERE id IN (?ids)", ids)


def hand_back(tx: Transaction, worker: str, ids: list[str]) -> None:
    """Lets any worker claim these events, new or retried, as they were."""
    for table in ("onward_events", "onward_undelivered"):
        tx.execute(f"UPDATE {table} SET worker = NULL WHERE id IN (?ids) AND worker = ?", ids, worker)


def held_by(tx: Transaction, worker: str) -> list[str]:
    sql = (
        "SELECT id FROM onward_events WHERE worker = ? "
        "UNION ALL SELECT id FROM onward_undelivered WHERE worker = ?"
    )
    return tx.column(sql, worker, worker)
