"""Cancels a job, and with it the jobs that it has spawned."""

from collections.abc import Collection

from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows.descendants import Tree, descendants

# Replaces the cancel reason of a job that is still stopping when its parent is retried.
RESTARTING = "its parent was cancelled and then retried, so it starts again once it has stopped"


def stop(jobs: UnitOfWork, job: JobRow, reason: str, cause: JobRow | None = None) -> None:
    """Cancels a job unless it has finished. Its descendants follow when the unit of work ends.

    A running job is only marked, and its worker stops it. But if the reason is the end of another job,
    `cause`, it is left to run to its own end.
    """
    if job.state is State.RUNNING:
        state.request_cancel(jobs, job, reason, cause)
        jobs.tx.wakes_workers = True
    elif not job.state.finished:
        state.cancel(jobs, job, reason, cause)


def is_cancelled(reason: str | None) -> bool:
    """Whether a job with this cancel reason is to stay stopped."""
    return reason not in (None, RESTARTING)


def is_being_cancelled(tx: Transaction, job_id: str) -> bool:
    """Whether a running job has been told to stop, though its worker may not know yet."""
    return tx.value("SELECT cancel_reason FROM onward_jobs WHERE id = ?", job_id) is not None


def cancel_descendants(jobs: UnitOfWork, changed: list[JobRow]) -> None:
    """Cancels the unfinished descendants of those jobs that are cancelled, or marked to be."""
    cancelled = [job for job in changed if is_cancelled(job.cancel_reason)]
    # For each job whose children are to be cancelled, the cancelled job that their reason will name.
    causes = {job.id: job for job in cancelled if job.attempt}
    if workflows := {job.id: job for job in cancelled if job.id == job.workflow and job.blame is None}:
        sql = (
            "SELECT id, workflow FROM onward_jobs "
            "WHERE workflow IN (?ids) AND state || '' IN ('succeeded', 'failed')"
        )
        causes |= {
            member: workflows[workflow_id] for member, workflow_id in jobs.tx.query(sql, list(workflows))
        }
    tree, unfinished = _lock_descendants(jobs, causes)
    pending = list(causes.items())
    while pending:
        parent_id, cause = pending.pop()
        relation = "parent" if cause.id == parent_id else "ancestor"
        # This text is stored data: `descendants.cancelled_with` reads it.
        reason = f"its {relation} {cause.task} ({cause.id}) was cancelled"
        for child in tree.get(parent_id, ()):
            job = unfinished.get(child.id)
            if job is not None and not is_cancelled(job.cancel_reason):
                stop(jobs, job, reason)
            if child.id not in causes:
                pending.append((child.id, job or cause))


def _lock_descendants(jobs: UnitOfWork, job_ids: Collection[str]) -> tuple[Tree, dict[str, JobRow]]:
    """The tree below these jobs, and the locked rows of its unfinished jobs."""
    seen_finished: set[str] = set()
    while True:
        tree = descendants(jobs.tx, job_ids)
        found = [child.id for some in tree.values() for child in some if not State(child.state).finished]
        rows = jobs.load(sorted(found))
        # A job can spawn until its row is locked. If it is then cancelled, its children are looked up again
        # anyway. If it has finished meanwhile, only reading the tree again finds them.
        finished = {job.id for job in rows if job.state.finished}
        if finished <= seen_finished:
            return tree, {job.id: job for job in rows if not job.state.finished}
        seen_finished |= finished
