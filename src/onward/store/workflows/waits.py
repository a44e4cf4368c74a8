"""Sleeps, signals and joins.

A wait is looked at twice: when the task reaches it, and again in the transaction that suspends the job.
Whatever comes in between is seen by the second look, and whatever comes later finds the job suspended.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onward.model.claims import Fence, Record, RecordKind, RecordStatus
from onward.model.errors import JobInDoubt, OnwardError, SignalTimeout, StepMisuse
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.jobs import records, results
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import descendants, joins

_BY_THE_CLOCK = (RecordKind.SLEEP, RecordKind.TIMER)


class WaitResult(NamedTuple):
    """A stored result, an error for the task, or neither while the wait goes on."""

    value: str | None = None
    error: OnwardError | None = None
    at: float = 0.0  # when the wait ended, if that was asked for


def reach(tx: Transaction, fence: Fence, wait: Record, span: float | None, timed: bool) -> WaitResult | None:
    """Records the wait, which lasts `span` from its first time. None if the claim is lost.

    With `timed`, the answer says when the wait ended, so that the earliest of several can win a race.
    """
    if fence[:2] not in records.owned(tx, [fence]):
        return None
    known = records.get(tx, fence.job_id, wait.kind, wait.name)
    if known is not None and known.status != RecordStatus.ERROR:
        wait = (
            known._replace(status=RecordStatus.WAITING.value)
            if known.status == RecordStatus.CANCELLED
            else known
        )
    if wait.until is None and span is not None and wait.status == RecordStatus.WAITING:
        wait = wait._replace(until=tx.now + span)
    answer = _answer(tx, fence.job_id, wait)
    if wait.kind == RecordKind.JOIN and wait.name == fence.job_id:
        answer = WaitResult(error=StepMisuse("a job cannot join itself"))
    elif wait.kind == RecordKind.JOIN and answer.error and descendants.is_being_cancelled(tx, fence.job_id):
        answer = WaitResult()  # the child was cancelled with it: suspending ends this job as cancelled too
    if answer.value is not None:
        wait = wait._replace(status=RecordStatus.DONE.value, value=answer.value)
    elif isinstance(answer.error, SignalTimeout):
        wait = wait._replace(status=RecordStatus.TIMED_OUT.value)
    records.put(tx, [(fence, [wait])])
    return answer._replace(at=_end_of(tx, fence.job_id, wait)) if timed and answer != WaitResult() else answer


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
    """For jobs retried by hand: a signal whose timeout the task did not catch is waited for afresh."""
    sql = "DELETE FROM onward_records WHERE job_id IN (?ids) AND kind = 'receive' AND status = 'timed_out'"
    tx.execute(sql, job_ids)


def _answer(tx: Transaction, job_id: str, wait: Record) -> WaitResult:
    if wait.status == RecordStatus.DONE:
        return WaitResult(wait.value)
    expired = has_ended(wait, tx.now)
    if wait.kind in _BY_THE_CLOCK:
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
    tx = jobs.tx
    if targets := [name for kind, name in awaited if kind == RecordKind.JOIN]:
        tx.take_global_lock()
        for target in jobs.load(
            targets
        ):  # locked, so that none can end between the look and the registration
            target.linked = 1
    waits = [wait for kind, name in awaited if (wait := records.get(tx, job.id, kind, name))]
    if not waits or any(_answer(tx, job.id, wait) != WaitResult() for wait in waits):
        job.due_at = tx.now
        jobs.release(job)
        return
    if targets:
        joins.register(tx, job.id, targets)
    job.wake_at = min((wait.until for wait in waits if wait.until is not None), default=None)
    job.due_at = job.wake_at or tx.now
    job.state = State.SCHEDULED if all(wait.kind in _BY_THE_CLOCK for wait in waits) else State.WAITING
    jobs.touch(job)
