"""Records a job's waits for a time, a signal or another job, and suspends the job until one is over.

A wait is checked twice: when the task reaches it, and again in the transaction that suspends the job.
Whatever comes in between is seen by the second check, and whatever comes later finds the job suspended.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onward.model.errors import JobInDoubt, OnwardError, SignalTimeout, StepMisuse
from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.store.db.transaction import Transaction
from onward.store.jobs import records, results, state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cancellation, joins

_TIMED_KINDS = (RecordKind.SLEEP, RecordKind.TIMER)


class WaitResult(NamedTuple):
    """What a wait has come to: a stored value, an error for the task, or neither while it goes on."""

    value: str | None = None
    error: OnwardError | None = None
    at: float = 0.0  # when the wait ended, if that was asked for


def reach(tx: Transaction, fence: Fence, wait: Record, span: float | None, timed: bool) -> WaitResult | None:
    """Records a wait that a task has reached, and returns its result so far, or None if the claim is lost.

    The wait lasts `span` from when it was first reached. With `timed`, the result says when the wait ended,
    so that the earliest of several can win a race.
    """
    if (fence.job_id, fence.token) not in records.lock_current_claims(tx, [fence]):
        return None
    known = records.get(tx, fence.job_id, wait.kind, wait.name)
    if known is not None and known.status != RecordStatus.ERROR:
        wait = known
        if known.status == RecordStatus.CANCELLED:
            wait = known._replace(status=RecordStatus.WAITING.value)
    if wait.until is None and span is not None and wait.status == RecordStatus.WAITING:
        wait = wait._replace(until=tx.now + span)
    result = _result_so_far(tx, fence.job_id, wait)
    if wait.kind == RecordKind.JOIN and wait.name == fence.job_id:
        result = WaitResult(error=StepMisuse("a job cannot join itself"))
    elif wait.kind == RecordKind.JOIN and result.error and cancellation.is_being_cancelled(tx, fence.job_id):
        result = WaitResult()  # the child was cancelled with it: suspending ends this job as cancelled too
    if result.value is not None:
        wait = wait._replace(status=RecordStatus.DONE.value, value=result.value)
    elif isinstance(result.error, SignalTimeout):
        wait = wait._replace(status=RecordStatus.TIMED_OUT.value)
    records.put(tx, [(fence, [wait])])
    return result._replace(at=_end_of(tx, fence.job_id, wait)) if timed and result != WaitResult() else result


def _end_of(tx: Transaction, job_id: str, wait: Record) -> float:
    """When the signal came, the joined job finished, or the time was up."""
    if wait.kind == RecordKind.JOIN:
        moment = tx.value("SELECT ended_at FROM onward_jobs WHERE id = ?", wait.name)
    elif wait.kind == RecordKind.RECEIVE and wait.status == RecordStatus.DONE:
        sql = "SELECT recorded_at FROM onward_records WHERE job_id = ? AND kind = 'signal' AND name = ?"
        moment = tx.value(sql, job_id, wait.name)
    else:
        moment = wait.until
    return float(moment or tx.now)


def has_ended(wait: Record, now: float) -> bool:
    """Whether a wait that got no value is over: its time is up, or the task has cancelled it."""
    return wait.status != RecordStatus.WAITING or (wait.until is not None and wait.until <= now)


def restart_timed_out(tx: Transaction, job_ids: list[str]) -> None:
    """Forgets the timed-out waits for signals of jobs that are retried by hand.

    A signal whose timeout the task did not catch is then waited for afresh.
    """
    sql = "DELETE FROM onward_records WHERE job_id IN (?ids) AND kind = 'receive' AND status = 'timed_out'"
    tx.execute(sql, job_ids)


def _result_so_far(tx: Transaction, job_id: str, wait: Record) -> WaitResult:
    if wait.status == RecordStatus.DONE:
        return WaitResult(wait.value)
    expired = has_ended(wait, tx.now)
    if wait.kind in _TIMED_KINDS:
        return WaitResult("null" if expired else None)
    if wait.kind == RecordKind.RECEIVE:
        if signal := records.get(tx, job_id, RecordKind.SIGNAL.value, wait.name):
            return WaitResult(signal.value)
        return WaitResult(error=SignalTimeout(f"no signal {wait.name!r} came in time") if expired else None)
    try:
        return WaitResult(results.result_of(tx, wait.name))
    except JobInDoubt:
        return WaitResult()
    except OnwardError as error:
        return WaitResult(error=error)


def suspend(jobs: UnitOfWork, job: JobRow, awaited: Sequence[tuple[str, str]]) -> None:
    """Sets a running job aside for its waits, each a kind and a name. If one is over, it runs again."""
    tx = jobs.tx
    if targets := [name for kind, name in awaited if kind == RecordKind.JOIN]:
        # Loading locks the targets, so that none can end between this check and the registration.
        for target in jobs.load(targets):
            target.has_dependents = 1
    waits = [wait for kind, name in awaited if (wait := records.get(tx, job.id, kind, name))]
    if not waits or any(_result_so_far(tx, job.id, wait) != WaitResult() for wait in waits):
        job.due_at = tx.now
        state.requeue(jobs, job)
        return
    if targets:
        joins.register(jobs, {job.id: targets})
    until = min((wait.until for wait in waits if wait.until is not None), default=None)
    state.suspend(jobs, job, until, only_sleeps=all(wait.kind in _TIMED_KINDS for wait in waits))
