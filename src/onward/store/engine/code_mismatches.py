"""Holds jobs that do not fit the code that claimed them, until a worker with other code takes them.

Such a job is `waiting` behind a gate that lists every cause for which a worker has turned it down. Each
worker remembers the causes that it has met itself, and claims straight from the gates that list none of
them. So a worker tries a job at most once, and a few jobs tell it about all the others behind their gate.

After an hour the job is queued again like any that has a timer, and a mismatch then fails it.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from onward.model.claims import AttemptResult, LoggedTransition, RecordKind, RecordStatus
from onward.model.mismatches import cause_of
from onward.model.states import Cause, State
from onward.store.db.transaction import CLAIM_COLUMNS, Row, Transaction
from onward.store.engine import complete
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

WAIT_TIMEOUT = 3600.0
EXTENSION = 300.0  # past the timeout, while a live worker may fit but has not come to the job
GATE_KIND = "code"

_GIVING_UP = (
    "no worker whose code fits took it within an hour. Deploy code that fits it, and then retry the job"
)

# Hops from one gate to the next, so its cost is that of the gates and not of their jobs.
_NEXT_GATE = f"SELECT gate FROM onward_jobs WHERE gate > {{}} AND gate < '{GATE_KIND};' ORDER BY gate LIMIT 1"
_OF_FIRST_JOB = "SELECT {} FROM onward_jobs WHERE gate = g.name ORDER BY priority DESC, due_at, id LIMIT 1"
GATES_CTE = f"""
code_gates (name) AS (
    SELECT ({_NEXT_GATE.format(f"'{GATE_KIND}:'")})
    UNION ALL
    SELECT ({_NEXT_GATE.format("g.name")}) FROM code_gates g WHERE g.name IS NOT NULL
), held_lanes (task, queue, gate) AS (
    SELECT ({_OF_FIRST_JOB.format("task")}), ({_OF_FIRST_JOB.format("queue")}), name
    FROM code_gates g WHERE name IS NOT NULL
)
"""

FRONT = (
    "SELECT -priority, due_at, id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id LIMIT ?"
)

_CLAIM = f"""
UPDATE onward_jobs SET state = 'running', gate = NULL, wake_at = NULL, worker = ?, started_at = ?,
    token = token + 1, attempt = attempt + 1
WHERE id IN (?ids) RETURNING {CLAIM_COLUMNS}
"""

_RECORD_COLUMNS = "job_id, kind, name, status, ordinal, attempt, recorded_at, until, value"
_OVERWRITE = (
    "ON CONFLICT (job_id, kind, name) DO UPDATE SET attempt = excluded.attempt, "
    "recorded_at = excluded.recorded_at, until = excluded.until, value = excluded.value"
)


class _Wait(NamedTuple):
    """A job's wait for other code, as its record holds it."""

    deadline: float
    causes: frozenset[str]


class _Worker(NamedTuple):
    """A live worker, and the causes for which it has turned jobs down."""

    id: str
    tasks: set[str]
    queues: list[str] | None
    mismatches: set[str]

    def may_fit(self, job: JobRow, wait: _Wait) -> bool:
        serves = job.task in self.tasks and (self.queues is None or job.queue in self.queues)
        return serves and self.id != job.worker and self.mismatches.isdisjoint(wait.causes)


def causes_at(gate: str) -> list[str]:
    """The causes for which the jobs behind this gate were turned down."""
    return gate.split(":")[2:]


def explanation(value: str) -> str:
    """The latest mismatch in words, from the value of a job's record."""
    return str(json.loads(value)["why"])


def claim(tx: Transaction, worker: str, gate: str, count: int) -> list[Row]:
    """Like `Transaction.claim_lane`, for the jobs behind a gate."""
    chosen = [job_id for _, _, job_id in tx.query(f"{FRONT} FOR UPDATE SKIP LOCKED", gate, count)]
    rows = {row[0]: row for row in tx.query(_CLAIM, worker, tx.now, chosen)}
    return [rows[job_id] for job_id in chosen]


def end_claims(jobs: UnitOfWork, ended: Sequence[AttemptResult], clock_offset: float) -> None:
    """Like `complete.end_claims`, but a job that did not fit waits for other code instead of failing."""
    causes = {attempt_result[:2]: cause for attempt_result in ended if (cause := cause_of(attempt_result))}
    if not causes:
        complete.end_claims(jobs, ended, clock_offset)
        return
    tx, rows = jobs.tx, jobs.load(attempt_result.job_id for attempt_result in ended)
    owned = [job for job in rows if (job.id, job.token) in causes and job.state is State.RUNNING]
    failures = {attempt_result[:2]: attempt_result for attempt_result in ended if cause_of(attempt_result)}
    earlier = _waits_in_progress(tx, owned)
    others = _live_workers(tx) if any(wait.deadline <= tx.now for wait in earlier.values()) else []
    held, replaced = [], {}
    for job in owned:
        key = job.id, job.token
        wait = earlier.get(job.id) or _Wait(tx.now + WAIT_TIMEOUT, frozenset())
        wait = wait._replace(causes=wait.causes | {causes[key]})
        if wait.deadline > tx.now or any(worker.may_fit(job, wait) for worker in others):
            replaced[key] = _uncharged(job, failures[key])
            held.append((job, wait, failures[key]))
        else:
            replaced[key] = _given_up(failures[key])
    complete.end_claims(
        jobs, [replaced.get(attempt_result[:2], attempt_result) for attempt_result in ended], clock_offset
    )
    records = []
    for job, wait, failure in held:
        if job.cancel_reason is None:
            records.append(_hold(jobs, job, wait, failure, is_new=job.id not in earlier))
    tx.insert("onward_records", _RECORD_COLUMNS, records, _OVERWRITE)


def _waits_in_progress(tx: Transaction, running: list[JobRow]) -> dict[str, _Wait]:
    """A record is of an earlier wait if the job has made an attempt since, or was retried or replaced."""
    by_id = {job.id: job for job in running}
    sql = (
        "SELECT job_id, attempt, recorded_at, until, value FROM onward_records "
        "WHERE job_id IN (?ids) AND kind = ?"
    )
    return {
        job_id: _Wait(until, frozenset(json.loads(value)["causes"]))
        for job_id, attempt, recorded_at, until, value in tx.query(
            sql, list(by_id), RecordKind.MISMATCH.value
        )
        if attempt == by_id[job_id].attempt - 1 and recorded_at >= by_id[job_id].due_at
    }


def _live_workers(tx: Transaction) -> list[_Worker]:
    sql = (
        "SELECT id, tasks, queues, mismatches FROM onward_workers WHERE stopping = 0 AND seen_at + lease > ?"
    )
    return [
        _Worker(worker, set(json.loads(tasks)), json.loads(queues or "null"), set(json.loads(met or "[]")))
        for worker, tasks, queues, met in tx.query(sql, tx.now)
    ]


def _uncharged(job: JobRow, failure: AttemptResult) -> AttemptResult:
    """The claim is taken back, unless the job's code began in it for the first time.

    That attempt stays, as a suspension. A job with none counts as never started, and could then expire or
    be replaced halfway.
    """
    if failure.harmless:
        return AttemptResult(job.id, job.token, Cause.UNSTARTED)
    if job.attempt == 1:
        return AttemptResult(job.id, job.token, Cause.SUSPENDED, failure.started, failure.ended)
    job.touched = 1
    return AttemptResult(job.id, job.token, Cause.UNSTARTED)


def _given_up(failure: AttemptResult) -> AttemptResult:
    error = failure.error and replace(failure.error, message=f"{failure.error.message}; {_GIVING_UP}")
    return failure._replace(error=error, waits=(), summary=f"{failure.summary}; {_GIVING_UP}")


def _hold(jobs: UnitOfWork, job: JobRow, wait: _Wait, failure: AttemptResult, is_new: bool) -> Row:
    """Puts a job that has just been released behind its gate instead, and returns its record."""
    now, causes = jobs.tx.now, sorted(wait.causes)
    lane = hashlib.sha256(json.dumps([job.task, job.queue]).encode()).hexdigest()[:16]
    jobs.unplaced.pop(job.id, None)
    job.state, job.gate = State.WAITING, ":".join([GATE_KIND, lane, *causes])
    job.wake_at = wait.deadline if wait.deadline > now else now + EXTENSION
    jobs.touch(job)
    if is_new:
        summary = f"for a worker whose code fits, for up to an hour: {failure.summary}"
        jobs.changes.append(LoggedTransition(job.id, job.task, job.queue, 0, job.state, summary=summary))
    value = json.dumps({"causes": causes, "why": failure.error.message if failure.error else ""})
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
