"""Ends claims: records each attempt, and applies the transition that `model.attempt_outcome` decides on."""

from collections.abc import Sequence
from dataclasses import replace

from onward.model.attempt_outcome import (
    AttemptFacts,
    FailureCounts,
    Transition,
    decide,
    event_for,
    unlogged_error,
)
from onward.model.claims import AttemptResult, LoggedTransition
from onward.model.failure import dump_error
from onward.model.passed_secrets import NextRun
from onward.model.states import Cause, Outcome, State
from onward.store.concurrency import limits
from onward.store.db.transaction import Row, Transaction
from onward.store.engine import restarts
from onward.store.jobs import state, task_specs
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cancellation, waits

_STOPPED_FROM_OUTSIDE = (
    Cause.TIMED_OUT,
    Cause.CRASHED,
    Cause.SUSPECT,
    Cause.NEIGHBOUR,
    Cause.WORKER_DIED,
    Cause.SHUTDOWN,
)
_ATTEMPT_COLUMNS = "job_id, number, outcome, started_at, ended_at, worker, error"

# The latest attempt that completed something, and whether a `once` step has begun and has no outcome.
_RECORDED = """
SELECT job_id, max(CASE WHEN status IN ('done', 'error') THEN attempt ELSE 0 END),
    max(CASE WHEN status IN ('intent', 'unproven') THEN 1 ELSE 0 END)
FROM onward_records WHERE job_id IN (?ids)
    AND kind IN ('step', 'metadata', 'sleep', 'receive', 'join', 'message', 'first')
GROUP BY job_id
"""


def end_claims(jobs: UnitOfWork, attempt_results: Sequence[AttemptResult], clock_offset: float) -> None:
    """Ends the claims that these results are of, and frees their slots under limits and rates.

    It ignores the result of a claim that is lost, and any but the first for a claim. `clock_offset` turns the
    results' times into the database's.
    """
    rows = {job.id: job for job in jobs.load(attempt_result.job_id for attempt_result in attempt_results)}
    task_specs.expect(jobs.tx, {job.task for job in rows.values()})  # for their events
    first_of_each: dict[tuple[str, int], AttemptResult] = {}
    for attempt_result in attempt_results:
        first_of_each.setdefault((attempt_result.job_id, attempt_result.token), attempt_result)
    owned = [
        (job, attempt_result)
        for attempt_result in first_of_each.values()
        if (job := rows.get(attempt_result.job_id))
        and job.token == attempt_result.token
        and job.state is State.RUNNING
    ]
    full_facts = _facts_with_records(
        jobs.tx,
        [job for job, attempt_result in owned if attempt_result.cause in _STOPPED_FROM_OUTSIDE or job.deaths],
    )
    attempts: list[Row] = []
    released: list[limits.ReleasedSlot] = []
    suspended = []
    restarted: list[tuple[JobRow, NextRun]] = []
    for job, attempt_result in owned:
        cause = Cause(attempt_result.cause)
        facts = full_facts.get(job.id) or _facts_from_row(job)
        if job.cancel_reason == cancellation.RESTARTING:
            transition = _restart(job, facts, cause, attempt_result.delay)
        else:
            transition = decide(facts, cause, attempt_result.delay)
        if attempt_result.started is not None:
            job.started_at = attempt_result.started + clock_offset
        started = job.started_at or jobs.tx.now
        ended = max(
            started, jobs.tx.now if attempt_result.ended is None else attempt_result.ended + clock_offset
        )
        if job.has_dependents:
            ran, reported = transition.outcome is not None, attempt_result.started is not None
            released.append(limits.ReleasedSlot(job.id, job.token, ran, started if reported else None, ended))
        waited = started - job.due_at
        if attempt := _record_attempt(job, attempt_result, transition, started, ended):
            attempts.append(attempt)
        _count_failures(job, transition.counts)
        if transition.state is State.WAITING:
            suspended.append((job, attempt_result))
        else:
            _apply(jobs, job, attempt_result, transition, ended)
        if cause is Cause.RESTARTED and transition.state is State.QUEUED:
            restarted.append((job, NextRun.load(attempt_result.result or "")))
        if event := "vetoed" if cause is Cause.VETOED else event_for(transition, cause):
            jobs.events.append((event, job))
        if transition.outcome is not None:
            summary = "; ".join(filter(None, (attempt_result.summary, transition.why)))
            jobs.changes.append(
                LoggedTransition(
                    job.id,
                    job.task,
                    job.shown_queue,
                    job.attempt,
                    transition.state,
                    transition.outcome,
                    duration=ended - started,
                    waited=waited,
                    delay=transition.delay,
                    summary=summary,
                    unlogged_error=unlogged_error(attempt_result, transition),
                    is_spared=attempt_result.is_spared,
                )
            )
    waits.suspend(jobs, suspended)
    jobs.tx.insert("onward_attempts", _ATTEMPT_COLUMNS, attempts)
    restarts.begin_next_runs(jobs, restarted)
    limits.release(jobs, released)


def _restart(job: JobRow, facts: AttemptFacts, cause: Cause, retry_delay: float | None) -> Transition:
    """For a job whose cancelled parent was retried while it ran. It never counts as cancelled.

    Otherwise its failure handlers would start, and a group that allows failures would finish without it.
    """
    job.cancel_reason = None
    transition = decide(replace(facts, cancel_requested=False), cause, retry_delay)
    return replace(transition, state=State.QUEUED) if cause is Cause.CANCELLED else transition


def uncount_attempt(job: JobRow) -> None:
    """Takes back what a claim wrote to the row, for a claim that does not count as an attempt."""
    job.attempt, job.started_at, job.worker = job.attempt - 1, None, None


def _facts_from_row(job: JobRow) -> AttemptFacts:
    """The facts that a job's row gives, which are enough after most attempts."""
    counts = FailureCounts(job.failures, job.crashes, job.deaths, bool(job.run_isolated))
    return AttemptFacts(
        counts, job.options.get("recover", True), cancel_requested=job.cancel_reason is not None
    )


def _facts_with_records(tx: Transaction, jobs: list[JobRow]) -> dict[str, AttemptFacts]:
    """All the facts, for jobs whose transition may depend on their task or on what they have recorded."""
    if not jobs:
        return {}
    specs = task_specs.load(tx, {job.task for job in jobs})
    records = tx.query(_RECORDED, [job.id for job in jobs])
    recorded = {job_id: (attempt, in_doubt) for job_id, attempt, in_doubt in records}
    full_facts = {}
    for job in jobs:
        facts, (attempt, in_doubt) = _facts_from_row(job), recorded.get(job.id, (0, 0))
        recover = specs[job.task].allows_recovery(job.options) if job.task in specs else facts.recover
        full_facts[job.id] = replace(
            facts, recover=recover, has_step_in_doubt=bool(in_doubt), progressed=attempt == job.attempt
        )
    return full_facts


def _record_attempt(
    job: JobRow, attempt_result: AttemptResult, transition: Transition, started: float, ended: float
) -> Row | None:
    """Notes an attempt in the job's row, and returns its row for `onward_attempts` if it needs one."""
    if transition.outcome is None:
        uncount_attempt(job)
        return None
    if not attempt_result.had_no_effect:
        job.may_have_effects = 1
    if transition.outcome is Outcome.SUCCEEDED:
        return None  # the job's own row describes its last attempt
    error = attempt_result.error
    if error is not None and transition.why:
        error = replace(error, message=f"{error.message}; {transition.why}")
    if job.blame is None or transition.state is State.FAILED:
        job.error = dump_error(error)
    job.outcome = transition.outcome.value
    return job.id, job.attempt, job.outcome, started, ended, job.worker, dump_error(error)


def _count_failures(job: JobRow, counts: FailureCounts) -> None:
    job.failures, job.crashes, job.deaths = counts.failures, counts.crashes, counts.deaths
    job.run_isolated = int(counts.run_isolated)


def _apply(
    jobs: UnitOfWork, job: JobRow, attempt_result: AttemptResult, transition: Transition, ended: float
) -> None:
    if transition.state is State.SUCCEEDED:
        state.succeed(jobs, job, attempt_result.result, ended)
    elif transition.state is State.FAILED:
        state.fail(jobs, job, ended)
    elif transition.state is State.CANCELLED:
        job.cancel_reason = job.cancel_reason or attempt_result.summary or "cancelled"
        state.confirm_cancel(jobs, job, ended)
    elif transition.state is State.IN_DOUBT:
        state.doubt(jobs, job)
    else:
        if attempt_result.cause in (Cause.RAISED, Cause.TIMED_OUT, Cause.RESTARTED) or transition.delay:
            job.due_at = ended + transition.delay if transition.delay else jobs.tx.now
        state.requeue(jobs, job)
