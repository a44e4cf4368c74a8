"""Applies the state machine's decision to claims that have ended."""

from collections.abc import Sequence
from dataclasses import replace

from onward.model.attempt_outcome import AttemptFacts, FailureCounts, Transition, decide, event_for
from onward.model.claims import AttemptResult, LoggedTransition
from onward.model.failure import dump_error
from onward.model.states import Cause, Outcome, State
from onward.store.concurrency import limits
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs import task_specs
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import waits

_CUT_OFF = (Cause.TIMED_OUT, Cause.CRASHED, Cause.SUSPECT, Cause.NEIGHBOUR, Cause.WORKER_DIED, Cause.SHUTDOWN)
_ATTEMPT_COLUMNS = "job_id, number, outcome, started_at, ended_at, worker, error"

# The latest attempt that completed something, and whether a `once` step has begun and has no outcome.
_RECORDED = """
SELECT job_id, max(CASE WHEN status IN ('done', 'error') THEN attempt ELSE 0 END),
    max(CASE WHEN status IN ('intent', 'unproven') THEN 1 ELSE 0 END)
FROM onward_records WHERE job_id IN (?ids) AND kind IN ('step', 'metadata', 'sleep', 'receive', 'join')
GROUP BY job_id
"""


def end_claims(jobs: UnitOfWork, attempt_results: Sequence[AttemptResult], clock_offset: float) -> None:
    """Ignores endings of lost claims. `clock_offset` turns the endings' times into the database's."""
    rows = {job.id: job for job in jobs.load(attempt_result.job_id for attempt_result in attempt_results)}
    first_of_each = {attempt_result[:2]: attempt_result for attempt_result in reversed(attempt_results)}
    owned = [
        (job, attempt_result)
        for attempt_result in reversed(first_of_each.values())
        if (job := rows.get(attempt_result.job_id))
        and job.token == attempt_result.token
        and job.state is State.RUNNING
    ]
    standings = _standings(
        jobs.tx, [job for job, attempt_result in owned if attempt_result.cause in _CUT_OFF or job.deaths]
    )
    attempts: list[Row] = []
    freed: list[limits.ReleasedSlot] = []
    for job, attempt_result in owned:
        cause = Cause(attempt_result.cause)
        standing = standings.get(job.id) or _standing(job)
        move = decide(standing, cause, attempt_result.delay)
        if attempt_result.started is not None:
            job.started_at = attempt_result.started + clock_offset
        started = job.started_at or jobs.tx.now
        ended = max(
            started, jobs.tx.now if attempt_result.ended is None else attempt_result.ended + clock_offset
        )
        if job.linked:
            freed.append(limits.ReleasedSlot(job.id, job.token, move.outcome is not None, started, ended))
        waited = started - job.due_at
        if attempt := _note_attempt(job, attempt_result, move, started, ended):
            attempts.append(attempt)
        _move(jobs, job, attempt_result, move, ended)
        if event := "vetoed" if cause is Cause.VETOED else event_for(move, cause):
            jobs.events.append((event, job))
        if move.outcome is not None:
            summary = "; ".join(filter(None, (attempt_result.summary, move.why)))
            facts = move.state, move.outcome, ended - started, waited, move.delay, summary
            jobs.changes.append(LoggedTransition(job.id, job.task, job.queue, job.attempt, *facts))
    jobs.tx.insert("onward_attempts", _ATTEMPT_COLUMNS, attempts)
    limits.free(jobs, freed)


def _standing(job: JobRow) -> AttemptFacts:
    tally = FailureCounts(job.failures, job.crashes, job.deaths, bool(job.alone))
    return AttemptFacts(
        tally, job.options.get("recover", True), cancel_requested=job.cancel_reason is not None
    )


def _standings(tx: Transaction, jobs: list[JobRow]) -> dict[str, AttemptFacts]:
    """In full, for jobs whose fate may turn on what they have recorded."""
    if not jobs:
        return {}
    specs = task_specs.load(tx, {job.task for job in jobs})
    records = tx.query(_RECORDED, [job.id for job in jobs])
    recorded = {job_id: (attempt, unsettled) for job_id, attempt, unsettled in records}
    standings = {}
    for job in jobs:
        standing, (attempt, unsettled) = _standing(job), recorded.get(job.id, (0, 0))
        recover = standing.recover and (job.task not in specs or specs[job.task].recover)
        standings[job.id] = replace(
            standing, recover=recover, unsettled_step=bool(unsettled), progressed=attempt == job.attempt
        )
    return standings


def _note_attempt(
    job: JobRow, attempt_result: AttemptResult, move: Transition, started: float, ended: float
) -> Row | None:
    if move.outcome is None:
        job.attempt, job.started_at, job.worker = job.attempt - 1, None, None
        return None
    job.touched = job.touched or int(not attempt_result.harmless)
    if move.outcome is Outcome.SUCCEEDED:
        job.result, job.error = attempt_result.result, None
        return None
    error = attempt_result.error
    if error is not None and move.why:
        error = replace(error, message=f"{error.message}; {move.why}")
    if job.blame is None or move.state is State.FAILED:
        job.error = dump_error(error)
    job.outcome = move.outcome.value
    return job.id, job.attempt, job.outcome, started, ended, job.worker, dump_error(error)


def _move(
    jobs: UnitOfWork, job: JobRow, attempt_result: AttemptResult, move: Transition, ended: float
) -> None:
    tally = move.tally
    job.failures, job.crashes, job.deaths, job.alone = (
        tally.failures,
        tally.crashes,
        tally.deaths,
        int(tally.alone),
    )
    if move.state is State.CANCELLED:
        job.cancel_reason = job.cancel_reason or attempt_result.summary or "cancelled"
    if move.state.finished:
        jobs.finish(job, move.state, ended)
    elif move.state is State.IN_DOUBT:
        job.state = move.state
        jobs.touch(job)
    elif move.state is State.WAITING:
        waits.suspend(jobs, job, attempt_result.waits)
    else:
        if attempt_result.cause in (Cause.RAISED, Cause.TIMED_OUT) or move.delay:
            job.due_at = ended + move.delay if move.delay else jobs.tx.now
        jobs.release(job)
