"""Applies the state machine's decision to claims that have ended."""

from collections.abc import Sequence
from dataclasses import replace

from onward.model.failure import dump_error
from onward.model.states import Cause, Outcome, State
from onward.model.transitions import Move, Standing, Tally, decide, event_for
from onward.model.work import Change, Ending
from onward.store import gates, tasks, waits
from onward.store.rows import JobRow, JobSet
from onward.store.transaction import Row, Transaction

_CUT_OFF = (Cause.TIMED_OUT, Cause.CRASHED, Cause.SUSPECT, Cause.NEIGHBOUR, Cause.WORKER_DIED, Cause.SHUTDOWN)
_ATTEMPT_COLUMNS = "job_id, number, outcome, started_at, ended_at, worker, error"

# The latest attempt that completed something, and whether a `once` step has begun and has no outcome.
_RECORDED = """
SELECT job_id, max(CASE WHEN status IN ('done', 'error') THEN attempt ELSE 0 END),
    max(CASE WHEN status IN ('intent', 'unproven') THEN 1 ELSE 0 END)
FROM onward_records WHERE job_id IN (?ids) AND kind IN ('step', 'metadata', 'sleep', 'receive', 'join')
GROUP BY job_id
"""


def end_claims(jobs: JobSet, endings: Sequence[Ending], clock_offset: float) -> None:
    """Ignores endings of lost claims. `clock_offset` turns the endings' times into the database's."""
    rows = {job.id: job for job in jobs.load(ending.job_id for ending in endings)}
    first_of_each = {ending[:2]: ending for ending in reversed(endings)}
    owned = [
        (job, ending)
        for ending in reversed(first_of_each.values())
        if (job := rows.get(ending.job_id)) and job.token == ending.token and job.state is State.RUNNING
    ]
    standings = _standings(jobs.tx, [job for job, ending in owned if ending.cause in _CUT_OFF or job.deaths])
    attempts: list[Row] = []
    freed: list[gates.Freed] = []
    for job, ending in owned:
        cause = Cause(ending.cause)
        standing = standings.get(job.id) or _standing(job)
        move = decide(standing, cause, ending.delay)
        if ending.started is not None:
            job.started_at = ending.started + clock_offset
        started = job.started_at or jobs.tx.now
        ended = max(started, jobs.tx.now if ending.ended is None else ending.ended + clock_offset)
        if job.linked:
            freed.append(gates.Freed(job.id, job.token, move.outcome is not None, started, ended))
        waited = started - job.due_at
        if attempt := _note_attempt(job, ending, move, started, ended):
            attempts.append(attempt)
        _move(jobs, job, ending, move, ended)
        if event := "vetoed" if cause is Cause.VETOED else event_for(move, cause):
            jobs.events.append((event, job))
        if move.outcome is not None:
            summary = "; ".join(filter(None, (ending.summary, move.why)))
            facts = move.state, move.outcome, ended - started, waited, move.delay, summary
            jobs.changes.append(Change(job.id, job.task, job.queue, job.attempt, *facts))
    jobs.tx.insert("onward_attempts", _ATTEMPT_COLUMNS, attempts)
    gates.free(jobs, freed)


def _standing(job: JobRow) -> Standing:
    tally = Tally(job.failures, job.crashes, job.deaths, bool(job.alone))
    return Standing(tally, job.options.get("recover", True), unwanted=job.cancel_reason is not None)


def _standings(tx: Transaction, jobs: list[JobRow]) -> dict[str, Standing]:
    """In full, for jobs whose fate may turn on what they have recorded."""
    if not jobs:
        return {}
    specs = tasks.load(tx, {job.task for job in jobs})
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


def _note_attempt(job: JobRow, ending: Ending, move: Move, started: float, ended: float) -> Row | None:
    if move.outcome is None:
        job.attempt, job.started_at, job.worker = job.attempt - 1, None, None
        return None
    job.touched = job.touched or int(not ending.harmless)
    if move.outcome is Outcome.SUCCEEDED:
        job.result, job.error = ending.result, None
        return None
    error = ending.error
    if error is not None and move.why:
        error = replace(error, message=f"{error.message}; {move.why}")
    if job.blame is None or move.state is State.FAILED:
        job.error = dump_error(error)
    job.outcome = move.outcome.value
    return job.id, job.attempt, job.outcome, started, ended, job.worker, dump_error(error)


def _move(jobs: JobSet, job: JobRow, ending: Ending, move: Move, ended: float) -> None:
    tally = move.tally
    job.failures, job.crashes, job.deaths, job.alone = (
        tally.failures,
        tally.crashes,
        tally.deaths,
        int(tally.alone),
    )
    if move.state is State.CANCELLED:
        job.cancel_reason = job.cancel_reason or ending.summary or "cancelled"
    if move.state.finished:
        jobs.finish(job, move.state, ended)
    elif move.state is State.IN_DOUBT:
        job.state = move.state
        jobs.touch(job)
    elif move.state is State.WAITING:
        waits.suspend(jobs, job, ending.waits)
    else:
        if ending.cause in (Cause.RAISED, Cause.TIMED_OUT) or move.delay:
            job.due_at = ended + move.delay if move.delay else jobs.tx.now
        jobs.release(job)
