"""Parks jobs that do not fit the code that claimed them, until a worker with other code takes them.

Such a job is `waiting`, and its `gate` column lists every cause for which a worker has turned it down (see
`jobs/code_gates.py`). Each worker remembers the causes that it has met itself, and claims straight from the
gates that list none of them. So a worker tries a job at most once, and a few jobs tell it about all the
others at their gate.

After an hour the job is queued again like any that has a timer, and a mismatch then fails it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from onward.model.claims import AttemptResult, LoggedTransition
from onward.model.mismatches import mismatch_cause
from onward.model.records import RecordKind, RecordStatus
from onward.model.states import Cause, State
from onward.store.db.transaction import Row, Transaction
from onward.store.engine import complete
from onward.store.jobs import code_gates, state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

WAIT_TIMEOUT = 3600.0
_WAIT_EXTENSION = 300.0  # past the timeout, while a live worker may fit but has not come to the job

_GIVING_UP = (
    "no worker whose code fits took it within an hour. Deploy code that fits it, and then retry the job"
)

_RECORD_COLUMNS = "job_id, kind, name, status, ordinal, attempt, recorded_at, until, value"
_OVERWRITE = (
    "ON CONFLICT (job_id, kind, name) DO UPDATE SET attempt = excluded.attempt, "
    "recorded_at = excluded.recorded_at, until = excluded.until, value = excluded.value"
)


class _CodeWait(NamedTuple):
    """A job's wait for other code, as its record holds it."""

    deadline: float
    causes: frozenset[str]


class _LiveWorker(NamedTuple):
    """A live worker, and the causes for which it has turned jobs down."""

    id: str
    tasks: set[str]
    queues: list[str] | None
    mismatches: set[str]

    def may_fit(self, job: JobRow, wait: _CodeWait) -> bool:
        """Whether this is another worker that serves the job, and has met none of its causes."""
        serves = job.task in self.tasks and (self.queues is None or job.queue in self.queues)
        return serves and self.id != job.worker and self.mismatches.isdisjoint(wait.causes)


def end_claims(jobs: UnitOfWork, ended: Sequence[AttemptResult], clock_offset: float) -> None:
    """Like `complete.end_claims`, but a job that did not fit waits for other code instead of failing."""
    causes = {
        _claim_key(attempt_result): cause
        for attempt_result in ended
        if (cause := mismatch_cause(attempt_result))
    }
    if not causes:
        complete.end_claims(jobs, ended, clock_offset)
        return
    tx, rows = jobs.tx, jobs.load(attempt_result.job_id for attempt_result in ended)
    owned = [job for job in rows if (job.id, job.token) in causes and job.state is State.RUNNING]
    failures = {
        _claim_key(attempt_result): attempt_result
        for attempt_result in ended
        if mismatch_cause(attempt_result)
    }
    earlier = _waits_in_progress(tx, owned)
    others = _live_workers(tx) if any(wait.deadline <= tx.now for wait in earlier.values()) else []
    to_park, replaced = [], {}
    for job in owned:
        key = job.id, job.token
        wait = earlier.get(job.id) or _CodeWait(tx.now + WAIT_TIMEOUT, frozenset())
        wait = wait._replace(causes=wait.causes | {causes[key]})
        if wait.deadline > tx.now or any(worker.may_fit(job, wait) for worker in others):
            replaced[key] = _without_failure(job, failures[key])
            to_park.append((job, wait, failures[key]))
        else:
            replaced[key] = _given_up(failures[key])
    complete.end_claims(
        jobs,
        [replaced.get(_claim_key(attempt_result), attempt_result) for attempt_result in ended],
        clock_offset,
    )
    records = []
    for job, wait, failure in to_park:
        if job.cancel_reason is None:
            records.append(_park(jobs, job, wait, failure, is_new=job.id not in earlier))
    tx.insert("onward_records", _RECORD_COLUMNS, records, _OVERWRITE)


def _claim_key(attempt_result: AttemptResult) -> tuple[str, int]:
    """What identifies the claim that a result is of."""
    return attempt_result.job_id, attempt_result.token


def _waits_in_progress(tx: Transaction, running: list[JobRow]) -> dict[str, _CodeWait]:
    """The waits for other code that these jobs were in when they were claimed.

    A record is of an earlier wait if the job has made an attempt since, or was retried or replaced.
    """
    by_id = {job.id: job for job in running}
    sql = (
        "SELECT job_id, attempt, recorded_at, until, value FROM onward_records "
        "WHERE job_id IN (?ids) AND kind = ?"
    )
    return {
        job_id: _CodeWait(until, code_gates.recorded_causes(value))
        for job_id, attempt, recorded_at, until, value in tx.query(
            sql, list(by_id), RecordKind.MISMATCH.value
        )
        if attempt == by_id[job_id].attempt - 1 and recorded_at >= by_id[job_id].due_at
    }


def _live_workers(tx: Transaction) -> list[_LiveWorker]:
    sql = (
        "SELECT id, tasks, queues, mismatches FROM onward_workers WHERE stopping = 0 AND seen_at + lease > ?"
    )
    return [
        _LiveWorker(
            worker, set(json.loads(tasks)), json.loads(queues or "null"), set(json.loads(causes or "[]"))
        )
        for worker, tasks, queues, causes in tx.query(sql, tx.now)
    ]


def _without_failure(job: JobRow, failure: AttemptResult) -> AttemptResult:
    """The result to record for a job that is to wait, so that the mismatch counts as no failure.

    The claim is taken back, unless the job's code began in it for the first time.

    That attempt stays, as a suspension. A job with none counts as never started, and could then expire or be
    replaced halfway.
    """
    if failure.had_no_effect:
        return AttemptResult(job.id, job.token, Cause.UNSTARTED)
    if job.attempt == 1:
        return AttemptResult(job.id, job.token, Cause.SUSPENDED, failure.started, failure.ended)
    job.may_have_effects = 1
    return AttemptResult(job.id, job.token, Cause.UNSTARTED)


def _given_up(failure: AttemptResult) -> AttemptResult:
    """The result to record for a job that has waited in vain."""
    error = failure.error and replace(failure.error, message=f"{failure.error.message}; {_GIVING_UP}")
    return failure._replace(error=error, waits=(), summary=f"{failure.summary}; {_GIVING_UP}")


def _park(jobs: UnitOfWork, job: JobRow, wait: _CodeWait, failure: AttemptResult, is_new: bool) -> Row:
    """Parks a job that has just been requeued, and returns the row of its record."""
    now = jobs.tx.now
    until = wait.deadline if wait.deadline > now else now + _WAIT_EXTENSION
    state.park(jobs, job, code_gates.gate_for(job.task, job.queue, wait.causes), until)
    if is_new:
        summary = f"for a worker whose code fits, for up to an hour: {failure.summary}"
        jobs.changes.append(
            LoggedTransition(job.id, job.task, job.shown_queue, 0, job.state, summary=summary)
        )
    value = code_gates.record_value(wait.causes, failure.error.message if failure.error else "")
    return (
        job.id,
        RecordKind.MISMATCH.value,
        "",
        RecordStatus.DONE.value,
        0,
        job.attempt,
        now,
        wait.deadline,
        value,
    )
