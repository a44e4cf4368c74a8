"""Workers' heartbeats, and taking jobs back from those that are gone."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from onward.model.claims import AttemptResult, LoggedTransition
from onward.model.failure import ErrorInfo
from onward.model.schedule_rules import ScheduleDefinition
from onward.model.states import Cause
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction
from onward.store.engine import complete, expiry, propagate
from onward.store.jobs import events, records
from onward.store.jobs import task_specs as tasks
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.schedules import definitions as schedules

_COLUMNS = "id, beats, seen_at, started_at, lease, stopping, pid, host, app, queues, tasks, schedules"
_RUNNING = "state = 'running' AND state <> 'queued'"  # the second term lets SQLite use the partial index


class WorkerRecord(NamedTuple):
    id: str
    lease: float
    pid: int
    host: str
    app: str
    queues: list[str] | None
    tasks: Sequence[str] = ()
    schedules: Sequence[str] = ()  # digests
    mismatches: Collection[str] = ()  # the causes for which it has turned down jobs that need other code


class Heartbeat(NamedTuple):
    worker: str
    beats: int
    lease: float
    stopping: int = 0


def beat(tx: Transaction, me: WorkerRecord, stopping: bool) -> bool:
    """Renews the lease. False if the worker had no row: it is new, or was given up for dead."""
    sql = (
        "UPDATE onward_workers SET beats = beats + 1, seen_at = ?, mismatches = ?, "
        "stopping = CASE WHEN stopping = 1 THEN 1 ELSE ? END WHERE id = ? AND pid = ?"
    )
    if tx.execute(sql, tx.now, json.dumps(sorted(me.mismatches)), int(stopping), me.id, me.pid):
        return True
    leave(tx, me.id)  # there may be a stand-in, from `insert_placeholder`
    queues = None if me.queues is None else json.dumps(me.queues)
    facts = me.pid, me.host, me.app, queues, json.dumps(me.tasks), json.dumps(me.schedules)
    tx.insert("onward_workers", _COLUMNS, [(me.id, 1, tx.now, tx.now, me.lease, int(stopping), *facts)])
    return False


def ask_to_stop(tx: Transaction, worker: str) -> bool:
    """At its next heartbeat it shuts down as on SIGTERM. False if there is no such worker."""
    return bool(tx.execute("UPDATE onward_workers SET stopping = 1 WHERE id = ? AND pid <> 0", worker))


def announce(
    tx: Transaction, me: WorkerRecord, specs: list[TaskSpec], declared: list[ScheduleDefinition]
) -> None:
    """Stores what a worker's code has, when it starts and whenever that changes."""
    tasks.save(tx, specs)
    schedules.declare(tx, me.app, declared)
    tx.update(
        "onward_workers", "id, tasks, schedules", [(me.id, json.dumps(me.tasks), json.dumps(me.schedules))]
    )


def heartbeats(tx: Transaction) -> list[Heartbeat]:
    return [Heartbeat(*row) for row in tx.query("SELECT id, beats, lease, stopping FROM onward_workers")]


def missing(tx: Transaction) -> set[str]:
    """Workers that hold jobs or events, and have no row."""
    holders = tx.column(
        f"SELECT DISTINCT worker FROM onward_jobs WHERE {_RUNNING} "
        "UNION SELECT worker FROM onward_events WHERE worker IS NOT NULL "
        "UNION SELECT worker FROM onward_undelivered WHERE worker IS NOT NULL"
    )
    return set(filter(None, holders)) - {pulse.worker for pulse in heartbeats(tx)}


def insert_placeholder(tx: Transaction, workers: set[str], lease: float) -> None:
    """Gives each a row, so that its silence is judged like any other's."""
    rows = [(worker, 0, 0.0, 0.0, lease, 1, 0, "", "", None, "[]", "[]") for worker in sorted(workers)]
    tx.insert("onward_workers", _COLUMNS, rows, "ON CONFLICT DO NOTHING")


def claims_of(tx: Transaction, worker: str) -> set[tuple[str, int]]:
    return set(tx.query(f"SELECT id, token FROM onward_jobs WHERE {_RUNNING} AND worker = ?", worker))


def check_claims(tx: Transaction, job_ids: list[str]) -> dict[tuple[str, int], bool]:
    """The claims that still stand, and whether each is to be stopped."""
    sql = (
        "SELECT id, token, cancel_reason, blame FROM onward_jobs "
        "WHERE id IN (?ids) AND state || '' = 'running'"
    )
    rows = tx.query(sql, job_ids)
    return {(job_id, token): reason is not None and blame is None for job_id, token, reason, blame in rows}


def rescue(tx: Transaction, pulse: Heartbeat, proven_dead: bool) -> list[LoggedTransition]:
    """Does nothing if the worker has beaten since `pulse`, or another rescuer came first."""
    sql = "DELETE FROM onward_workers WHERE id = ? AND beats = ? RETURNING app"
    if (app := tx.value(sql, pulse.worker, pulse.beats)) is None:
        return []
    fate = "died" if proven_dead else f"was silent for its whole lease of {pulse.lease:g} s"
    error = ErrorInfo("WorkerLost", f"worker {pulse.worker} {fate}")
    held = sorted(claims_of(tx, pulse.worker))
    jobs = UnitOfWork(tx)
    unstarted = expiry.never_started(tx, [job_id for job_id, _ in held])
    lost = [
        AttemptResult(job_id, token, Cause.UNSTARTED)
        if job_id in unstarted
        else AttemptResult(job_id, token, Cause.WORKER_DIED, error=error, summary=error.message)
        for job_id, token in held
    ]
    complete.end_claims(jobs, lost, 0.0)
    if held and not proven_dead:
        records.doubt_intents(tx, [job_id for job_id, _ in held])
    propagate.propagate_changes(jobs)
    if requeued := events.held_by(tx, pulse.worker):
        events.hand_back(tx, pulse.worker, requeued)
    schedules.reconcile_after_departure(tx, app)
    return jobs.changes


def leave(tx: Transaction, worker: str) -> None:
    app = tx.value("DELETE FROM onward_workers WHERE id = ? RETURNING app", worker)
    schedules.reconcile_after_departure(tx, app)
