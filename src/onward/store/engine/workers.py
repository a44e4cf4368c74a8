"""Keeps the table of workers: their heartbeats, what their code has, and which claims they hold."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from onward.model.schedule_rules import ScheduleDefinition
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.schedules import definitions

_COLUMNS = "id, beats, seen_at, started_at, lease, stopping, pid, host, app, queues, tasks, schedules"
_RUNNING = "state = 'running' AND state <> 'queued'"  # the second term lets SQLite use the partial index


class WorkerRecord(NamedTuple):
    """What a worker stores about itself."""

    id: str
    lease: float  # how long it may be silent before its jobs are rescued
    pid: int
    host: str
    app: str
    queues: list[str] | None  # None for all
    tasks: Sequence[str] = ()
    schedules: Sequence[str] = ()  # the digests of those that its code declares
    mismatches: Collection[str] = ()  # the causes for which it has turned down jobs that need other code
    problem: str | None = None  # why it cannot make progress


class Heartbeat(NamedTuple):
    """A worker's latest heartbeat, as others read it."""

    worker: str
    beats: int  # how many it has sent
    lease: float
    stopping: int = 0


def send_heartbeat(tx: Transaction, worker: WorkerRecord, stopping: bool) -> bool:
    """Stores a heartbeat, which renews the worker's lease.

    Returns False if the worker had no row: it is new, or was given up for dead.
    """
    if renew(tx, worker, stopping):
        return True
    unregister(tx, worker.id)  # there may be a row from `insert_placeholder`
    queues = None if worker.queues is None else json.dumps(worker.queues)
    facts = (
        worker.pid,
        worker.host,
        worker.app,
        queues,
        json.dumps(worker.tasks),
        json.dumps(worker.schedules),
        json.dumps(sorted(worker.mismatches)),
    )
    row = worker.id, 1, tx.now, tx.now, worker.lease, int(stopping), *facts
    tx.insert("onward_workers", f"{_COLUMNS}, mismatches", [row])
    return False


def renew(tx: Transaction, worker: WorkerRecord, stopping: bool = False) -> bool:
    """Stores a heartbeat only if the worker still has its row, and returns whether it had."""
    sql = (
        "UPDATE onward_workers SET beats = beats + 1, seen_at = ?, mismatches = ?, problem = ?, "
        "stopping = CASE WHEN stopping = 1 THEN 1 ELSE ? END WHERE id = ? AND pid = ?"
    )
    mismatches = json.dumps(sorted(worker.mismatches))
    return bool(tx.execute(sql, tx.now, mismatches, worker.problem, int(stopping), worker.id, worker.pid))


def ask_to_stop(tx: Transaction, worker: str) -> bool:
    """Has a worker shut down at its next heartbeat, as on SIGTERM. False if there is no such worker."""
    return bool(tx.execute("UPDATE onward_workers SET stopping = 1 WHERE id = ? AND pid <> 0", worker))


def store_code(
    tx: Transaction, worker: WorkerRecord, specs: list[TaskSpec], declared: list[ScheduleDefinition]
) -> None:
    """Stores the tasks and schedules of a worker's code, when it starts and whenever they change."""
    task_specs.save(tx, specs)
    definitions.declare(tx, worker.app, declared)
    tx.update(
        "onward_workers",
        "id, tasks, schedules",
        [(worker.id, json.dumps(worker.tasks), json.dumps(worker.schedules))],
    )


def heartbeats(tx: Transaction) -> list[Heartbeat]:
    """The latest heartbeat of every worker."""
    return [Heartbeat(*row) for row in tx.query("SELECT id, beats, lease, stopping FROM onward_workers")]


def has_row(tx: Transaction, worker: str) -> bool:
    """Whether a worker is still in the table."""
    return bool(tx.query("SELECT 1 FROM onward_workers WHERE id = ?", worker))


def missing_workers(tx: Transaction) -> set[str]:
    """The workers that hold jobs or events, but have no row."""
    holders = tx.column(
        f"SELECT DISTINCT worker FROM onward_jobs WHERE {_RUNNING} "
        "UNION SELECT worker FROM onward_events WHERE worker IS NOT NULL "
        "UNION SELECT worker FROM onward_undelivered WHERE worker IS NOT NULL"
    )
    return set(filter(None, holders)) - {heartbeat.worker for heartbeat in heartbeats(tx)}


def insert_placeholder(tx: Transaction, workers: set[str], lease: float) -> None:
    """Gives each of these missing workers a row, so that its silence is judged like any other's."""
    rows = [(worker, 0, 0.0, 0.0, lease, 1, 0, "", "", None, "[]", "[]") for worker in sorted(workers)]
    tx.insert("onward_workers", _COLUMNS, rows, "ON CONFLICT DO NOTHING")


def claims_held_by(tx: Transaction, worker: str) -> set[tuple[str, int]]:
    """The job id and token of each claim that a worker holds."""
    return set(tx.query(f"SELECT id, token FROM onward_jobs WHERE {_RUNNING} AND worker = ?", worker))


def check_claims(tx: Transaction, job_ids: list[str]) -> dict[tuple[str, int], bool]:
    """The current claims of these jobs, by job id and token, and whether each is to be stopped."""
    sql = (
        "SELECT id, token, cancel_reason, blame FROM onward_jobs "
        "WHERE id IN (?ids) AND state || '' = 'running'"
    )
    rows = tx.query(sql, job_ids)
    return {(job_id, token): reason is not None and blame is None for job_id, token, reason, blame in rows}


def unregister(tx: Transaction, worker: str) -> None:
    """Deletes a worker's row, and updates the schedules that its app declares."""
    app = tx.value("DELETE FROM onward_workers WHERE id = ? RETURNING app", worker)
    definitions.reconcile_after_departure(tx, app)
