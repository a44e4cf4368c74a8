"""Jobs that wait for other jobs with `ctx.join`, and stopping a job together with what it joins."""

from onward.model.states import Outcome, State
from onward.store.rows import JobRow, JobSet
from onward.store.transaction import Transaction


def register(tx: Transaction, joiner: str, targets: list[str]) -> None:
    tx.coordinate()
    tx.insert(
        "onward_joins", "target, joiner", [(target, joiner) for target in targets], "ON CONFLICT DO NOTHING"
    )
    # This takes the targets off the path of plain successes, which looks at no other row.
    tx.execute("UPDATE onward_jobs SET linked = 1 WHERE id IN (?ids) AND linked = 0", targets)


def wake_joiners(jobs: JobSet, targets: list[str]) -> None:
    """Those whose target is still rolling back wait on."""
    rolling_back = (
        "SELECT 1 FROM onward_jobs j JOIN onward_workflows w ON w.id = j.workflow "
        "WHERE j.id = onward_joins.target AND w.phase IN ('unwinding', 'undoing')"
    )
    sql = f"DELETE FROM onward_joins WHERE target IN (?ids) AND NOT EXISTS ({rolling_back}) RETURNING joiner"
    for joiner in jobs.find(sql, targets):
        wake(jobs, joiner)


def wake_joiners_of_workflows(jobs: JobSet, workflow_ids: list[str]) -> None:
    sql = (
        "SELECT j.id FROM onward_jobs j JOIN onward_joins w ON w.target = j.id "
        "WHERE j.workflow IN (?ids) AND j.ended_at IS NOT NULL"
    )
    if targets := jobs.tx.column(sql, workflow_ids):
        wake_joiners(jobs, targets)


def is_suspended(job: JobRow) -> bool:
    return (
        job.state in (State.WAITING, State.SCHEDULED)
        and job.outcome == Outcome.SUSPENDED
        and job.gate is None
    )


def wake(jobs: JobSet, job: JobRow) -> None:
    if is_suspended(job):
        job.due_at = jobs.tx.now
        jobs.release(job)


def stop(jobs: JobSet, first: JobRow, reason: str, culprit: JobRow | None = None) -> None:
    """Cancels a job, and the children that it is joining.

    A running job is only marked. Its worker stops it, unless there is a `culprit`: then it is left to end.
    """
    pending = [(first, reason, culprit)]
    while pending:
        job, reason, culprit = pending.pop()
        if job.state is State.RUNNING:
            jobs.mark_unwanted(job, reason, culprit)
            jobs.tx.wakes_workers = True
            continue
        children = _unfinished_work(jobs, _targets_of(jobs.tx, job))
        pending += [
            (child, _parent_cancelled(job), None) for child in children if child.cancel_reason is None
        ]
        if children and _has_undos(jobs.tx, job):
            jobs.mark_unwanted(job, reason, culprit)
            job.outcome = Outcome.SUSPENDED.value
            jobs.release(job)
        elif not job.state.finished:
            jobs.cancel(job, reason, culprit)


def cancel_joined(jobs: JobSet, job: JobRow, targets: list[str]) -> None:
    """For a job that was cancelled just as it began to join."""
    targets = jobs.tx.column("SELECT id FROM onward_jobs WHERE id IN (?ids) AND parent = ?", targets, job.id)
    targets = [target.id for target in jobs.load(targets) if not target.state.finished]
    if children := _unfinished_work(jobs, targets):
        register(jobs.tx, job.id, targets)
    for child in children:
        if not child.state.finished and child.cancel_reason is None:
            stop(jobs, child, _parent_cancelled(job))


def awaits_children(tx: Transaction, job: JobRow) -> bool:
    """Whether a cancelled job's undos must wait, lest they overtake a child that is still stopping."""
    return bool(_targets_of(tx, job)) and _has_undos(tx, job)


def _parent_cancelled(parent: JobRow) -> str:
    return f"its parent {parent.task} ({parent.id}) was cancelled"


def _targets_of(tx: Transaction, job: JobRow) -> list[str]:
    """The children that it is joining. A subquery, as a join could start from a scan of all jobs."""
    if not job.attempt:
        return []
    sql = (
        "SELECT target FROM onward_joins w WHERE joiner = ? "
        "AND (SELECT parent FROM onward_jobs WHERE id = w.target) = joiner"
    )
    return tx.column(sql, job.id)


def _unfinished_work(jobs: JobSet, targets: list[str]) -> list[JobRow]:
    """The targets themselves, or all of a workflow where its last job is the target."""
    if not targets:
        return []
    members = jobs.tx.column(
        "SELECT id FROM onward_jobs WHERE workflow IN (?ids) AND ended_at IS NULL", targets
    )
    return [job for job in jobs.load(targets + members) if not job.state.finished and not job.is_undo]


def _has_undos(tx: Transaction, job: JobRow) -> bool:
    if job.workflow is not None:
        return bool(tx.value("SELECT undoable FROM onward_workflows WHERE id = ?", job.workflow))
    return bool(
        tx.query("SELECT 1 FROM onward_records WHERE job_id = ? AND kind = 'step_undo' LIMIT 1", job.id)
    )
