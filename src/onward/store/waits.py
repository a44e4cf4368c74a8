"""Sleeps, signals and joins.

A wait is looked at twice: when the task reaches it, and again in the transaction that suspends the job.
Whatever comes in between is seen by the second look, and whatever comes later finds the job suspended.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onward.model.errors import JobInDoubt, OnwardError, SignalTimeout, StepMisuse
from onward.model.states import State
from onward.model.work import Fence, Kind, Record, Status
from onward.store import families, joins, records, results
from onward.store.rows import JobRow, JobSet
from onward.store.transaction import Transaction

_BY_THE_CLOCK = (Kind.SLEEP, Kind.TIMER)


class Answer(NamedTuple):
    """A stored result, an error for the task, or neither while the wait goes on."""

    value: str | None = None
    error: OnwardError | None = None
    at: float = 0.0  # when the wait ended, if that was asked for


def reach(tx: Transaction, fence: Fence, wait: Record, span: float | None, timed: bool) -> Answer | None:
    """Records the wait, which lasts `span` from its first time. None if the claim is lost.

    With `timed`, the answer says when the wait ended, so that the earliest of several can win a race.
    """
    if fence[:2] not in records.owned(tx, [fence]):
        return None
    known = records.get(tx, fence.job_id, wait.kind, wait.name)
    if known is not None and known.status != Status.ERROR:
        wait = known._replace(status=Status.WAITING.value) if known.status == Status.CANCELLED else known
    if wait.until is None and span is not None and wait.status == Status.WAITING:
        wait = wait._replace(until=tx.now + span)
    answer = _answer(tx, fence.job_id, wait)
    if wait.kind == Kind.JOIN and wait.name == fence.job_id:
        answer = Answer(error=StepMisuse("a job cannot join itself"))
    elif wait.kind == Kind.JOIN and answer.error and families.is_being_cancelled(tx, fence.job_id):
        answer = Answer()  # the child was cancelled with it: suspending ends this job as cancelled too
    if answer.value is not None:
        wait = wait._replace(status=Status.DONE.value, value=answer.value)
    elif isinstance(answer.error, SignalTimeout):
        wait = wait._replace(status=Status.TIMED_OUT.value)
    records.put(tx, [(fence, [wait])])
    return answer._replace(at=_end_of(tx, fence.job_id, wait)) if timed and answer != Answer() else answer


def _end_of(tx: Transaction, job_id: str, wait: Record) -> float:
    """When the signal came, the joined job finished, or the time was up."""
    if wait.kind == Kind.JOIN:
        moment = tx.value("SELECT ended_at FROM onward_jobs WHERE id = ?", wait.name)
    elif wait.kind == Kind.RECEIVE and wait.status == Status.DONE:
        sql = "SELECT recorded_at FROM onward_records WHERE job_id = ? AND kind = 'signal' AND name = ?"
        moment = tx.value(sql, job_id, wait.name)
    else:
        moment = wait.until
    return float(moment or tx.now)


def has_ended(wait: Record, now: float) -> bool:
    """Whether a wait that got no value is over: its time is up, or the task has cancelled it."""
    return wait.status != Status.WAITING or (wait.until is not None and wait.until <= now)


def restart_timed_out(tx: Transaction, job_ids: list[str]) -> None:
    """For jobs retried by hand: a signal whose timeout the task did not catch is waited for afresh."""
    sql = "DELETE FROM onward_records WHERE job_id IN (?ids) AND kind = 'receive' AND status = 'timed_out'"
    tx.execute(sql, job_ids)


def _answer(tx: Transaction, job_id: str, wait: Record) -> Answer:
    if wait.status == Status.DONE:
        return Answer(wait.value)
    expired = has_ended(wait, tx.now)
    if wait.kind in _BY_THE_CLOCK:
        return Answer("null" if expired else None)
    if wait.kind == Kind.RECEIVE:
        if signal := records.get(tx, job_id, Kind.SIGNAL.value, wait.name):
            return Answer(signal.value)
        return Answer(error=SignalTimeout(f"no signal {wait.name!r} came in time") if expired else None)
    try:
        return Answer(results.result_of(tx, wait.name))
    except JobInDoubt:
        return Answer()
    except OnwardError as error:
        return Answer(error=error)


def suspend(jobs: JobSet, job: JobRow, awaited: Sequence[tuple[str, str]]) -> None:
    tx = jobs.tx
    if targets := [name for kind, name in awaited if kind == Kind.JOIN]:
        tx.coordinate()
        for target in jobs.load(
            targets
        ):  # locked, so that none can end between the look and the registration
            target.linked = 1
    waits = [wait for kind, name in awaited if (wait := records.get(tx, job.id, kind, name))]
    if not waits or any(_answer(tx, job.id, wait) != Answer() for wait in waits):
        job.due_at = tx.now
        jobs.release(job)
        return
    if targets:
        joins.register(tx, job.id, targets)
    job.wake_at = min((wait.until for wait in waits if wait.until is not None), default=None)
    job.due_at = job.wake_at or tx.now
    job.state = State.SCHEDULED if all(wait.kind in _BY_THE_CLOCK for wait in waits) else State.WAITING
    jobs.touch(job)
