"""Jobs that wait for other jobs with `ctx.join`, and stopping a job."""

from collections.abc import Mapping

from onward.model.states import Outcome, State
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork


def register(tx: Transaction, joiner: str, targets: list[str]) -> None:
    """Notes the jobs that the joiner now waits for."""
    register_all(tx, {joiner: targets})


def register_all(tx: Transaction, targets: Mapping[str, list[str]]) -> None:
    """Replaces what each joiner waits for. A join that it has given up would hide a deadlock."""
    tx.take_global_lock()
    tx.execute("DELETE FROM onward_joins WHERE joiner IN (?ids)", list(targets))
    if rows := [(target, joiner) for joiner, some in targets.items() for target in some]:
        tx.insert("onward_joins", "target, joiner", rows, "ON CONFLICT DO NOTHING")
        # This takes the targets off the path of plain successes, which looks at no other row.
        sql = "UPDATE onward_jobs SET linked = 1 WHERE id IN (?ids) AND linked = 0"
        tx.execute(sql, [target for target, _ in rows])


def wake_joiners(jobs: UnitOfWork, targets: list[str]) -> None:
    """Those whose target is still rolling back wait on."""
    rolling_back = (
        "SELECT 1 FROM onward_jobs j JOIN onward_workflows w ON w.id = j.workflow "
        "WHERE j.id = onward_joins.target AND w.phase IN ('unwinding', 'undoing')"
    )
    sql = f"DELETE FROM onward_joins WHERE target IN (?ids) AND NOT EXISTS ({rolling_back}) RETURNING joiner"
    for joiner in jobs.find(sql, targets):
        if joiner.state.finished and joiner.id == joiner.workflow:
            jobs.concluding.add(joiner.id)  # its rollback may be waiting for a spawned job to stop
        else:
            wake(jobs, joiner)


def wake_joiners_of_workflows(jobs: UnitOfWork, workflow_ids: list[str]) -> None:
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


def wake(jobs: UnitOfWork, job: JobRow) -> None:
    if is_suspended(job):
        job.due_at = jobs.tx.now
        jobs.release(job)


def stop(jobs: UnitOfWork, job: JobRow, reason: str, culprit: JobRow | None = None) -> None:
    """Cancels a job. `lifecycle.settle` then cancels its descendants.

    A running job is only marked. Its worker stops it, unless there is a `culprit`: then it is left to end.
    """
    if job.state is State.RUNNING:
        jobs.request_cancel(job, reason, culprit)
        jobs.tx.wakes_workers = True
    elif not job.state.finished:
        jobs.cancel(job, reason, culprit)
