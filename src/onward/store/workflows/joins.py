"""Keeps track of the jobs that wait for other jobs with `ctx.join`, and wakes them.

The job that waits is the joiner, and the job that it waits for is its target. The lock on the target's
row keeps a join from being registered while the target ends.
"""

from collections.abc import Callable, Mapping

from onward.model.states import Outcome, State
from onward.store.db.transaction import Transaction
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork


def register(jobs: UnitOfWork, targets: Mapping[str, list[str]]) -> None:
    """Replaces the targets of each joiner. A join that it has given up would hide a deadlock if it stayed."""
    tx = jobs.tx
    tx.execute_later("DELETE FROM onward_joins WHERE joiner IN (?ids)", list(targets))
    if rows := [(target, joiner) for joiner, some in targets.items() for target in some]:
        tx.insert("onward_joins", "target, joiner", rows, "ON CONFLICT DO NOTHING")
        jobs.mark_has_dependents([target for target, _ in rows])


def ask_which_are_joined(tx: Transaction, job_ids: list[str]) -> Callable[[], list[str]]:
    """Starts reading which of these jobs have a joiner. Call the result for their ids."""
    rows = tx.query_later("SELECT DISTINCT target FROM onward_joins WHERE target IN (?ids)", job_ids)
    return lambda: [target for (target,) in rows()]


def wake_joiners(jobs: UnitOfWork, targets: list[str]) -> None:
    """Wakes the joiners of these finished jobs, except where the target is still rolling back."""
    if not targets:
        return
    rolling_back = (
        "SELECT 1 FROM onward_jobs j JOIN onward_workflows w ON w.id = j.workflow "
        "WHERE j.id = onward_joins.target AND w.phase IN ('unwinding', 'undoing')"
    )
    sql = (
        f"DELETE FROM onward_joins WHERE target IN (?ids) AND NOT EXISTS ({rolling_back}) "
        "RETURNING joiner, (SELECT state FROM onward_jobs WHERE id = joiner)"
    )
    # A joiner that is under way is left alone. It looks at its targets before it is suspended, and may be
    # waiting for their locks now.
    rows = jobs.tx.query(sql, targets)
    for joiner in jobs.load(
        joiner_id
        for joiner_id, seen in rows
        if seen not in (State.QUEUED, State.RUNNING) or jobs.is_loaded(joiner_id)
    ):
        if joiner.state.finished and joiner.id == joiner.workflow:
            jobs.workflows_to_conclude.add(joiner.id)  # its rollback may be waiting for a spawned job to stop
        else:
            wake_if_suspended(jobs, joiner)


def wake_joiners_of_workflows(jobs: UnitOfWork, workflow_ids: list[str]) -> None:
    """Wakes the joiners of these workflows' finished jobs, once a rollback has ended or is stuck."""
    sql = (
        "SELECT j.id FROM onward_jobs j JOIN onward_joins w ON w.target = j.id "
        "WHERE j.workflow IN (?ids) AND j.ended_at IS NOT NULL"
    )
    if targets := jobs.tx.column(sql, workflow_ids):
        wake_joiners(jobs, targets)


def is_suspended(job: JobRow) -> bool:
    """Whether a job is set aside for a sleep, a signal or a join, and for nothing else."""
    return (
        job.state in (State.WAITING, State.SCHEDULED)
        and job.outcome == Outcome.SUSPENDED
        and job.gate is None
    )


def wake_if_suspended(jobs: UnitOfWork, job: JobRow) -> None:
    """Has a suspended job run again now, so that it looks at its waits again."""
    if is_suspended(job):
        job.due_at = jobs.tx.now
        state.wake(jobs, job)
