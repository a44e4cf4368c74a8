"""Takes jobs and events back from a worker that has died or fallen silent."""

from collections.abc import Collection

from onward.model.claims import AttemptResult, LoggedTransition
from onward.model.failure import ErrorInfo
from onward.model.states import Cause
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.engine import complete, expiry, propagate, workers
from onward.store.engine.workers import Heartbeat
from onward.store.jobs import events, records
from onward.store.schedules import definitions
from onward.store.workflows import cascades


def rescue(
    tx: Transaction, heartbeat: Heartbeat, proven_dead: bool, only_waited: Collection[str] = ()
) -> list[LoggedTransition]:
    """Ends the claims of the worker that sent `heartbeat`, frees its events, and deletes its row.

    It does nothing if the worker has sent another heartbeat since, or another rescuer came first. The jobs in
    `only_waited` are known not to have started, and are charged no attempt. If the worker has more than a
    batch of claims, its row stays for the next call.
    """
    worker = heartbeat.worker
    sql = "SELECT app FROM onward_workers WHERE id = ? AND beats = ? FOR UPDATE"
    if (app := tx.value(sql, worker, heartbeat.beats)) is None:
        return []
    fate = "died" if proven_dead else f"was silent for its whole lease of {heartbeat.lease:g} s"
    error = ErrorInfo("WorkerLost", f"worker {worker} {fate}")
    held = sorted(workers.claims_held_by(tx, worker))
    claims = held[: cascades.BATCH_SIZE]
    job_ids = [job_id for job_id, _ in claims]
    tx.lock(LockKind.WORKFLOW, job_ids)
    tx.lock(LockKind.JOB, job_ids)
    unstarted = expiry.never_started(tx, job_ids).union(only_waited)
    attempt_results = [
        AttemptResult(job_id, token, Cause.UNSTARTED)
        if job_id in unstarted
        else AttemptResult(job_id, token, Cause.WORKER_DIED, error=error, summary=error.message)
        for job_id, token in claims
    ]
    with propagate.unit_of_work(tx) as jobs:
        complete.end_claims(jobs, attempt_results, clock_offset=0.0)
        if claims and not proven_dead:
            # The worker may still be running a `once` step, so a check that finds no effect proves nothing.
            records.doubt_intents(tx, job_ids)
    if len(claims) < len(held):
        return jobs.changes
    tx.execute_later("DELETE FROM onward_workers WHERE id = ?", worker)
    if event_ids := events.held_by(tx, worker):
        events.requeue(tx, worker, event_ids)
    # The schedules that are in force are those that an app's remaining workers declare.
    definitions.reconcile_after_departure(tx, app)
    return jobs.changes
