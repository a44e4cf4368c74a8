"""Decides whether jobs that have been cancelled for it can be deleted, and deletes them now or later.

A job stays until the cascades of its cancellation are over, as they go by its edges and records.
"""

from onward.model.states import ENDED_PHASES, State
from onward.store.db.transaction import Transaction
from onward.store.engine import prune
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, phases, rollback
from onward.store.workflows.cascades import Cascade, Remainder

_WITH_PARENTS = """
SELECT id FROM onward_jobs j
WHERE id IN (?ids) AND (SELECT 1 FROM onward_edges WHERE child = j.id LIMIT 1) = 1
"""

# The workflows that will not just close once their members are cancelled.
_WILL_GO_ON = """
SELECT id FROM onward_workflows w WHERE id IN (?ids) AND (
    SELECT 1 FROM onward_jobs WHERE workflow = w.id
    AND (state || '' = 'running' OR (w.undoable = 1 AND attempt > 0)) LIMIT 1
) = 1
"""


def still_needed(tx: Transaction, finished: list[JobRow]) -> set[str]:
    """Those of these jobs with which a workflow that has not ended would lose a result or an undo."""
    workflows = phases.load(tx, list({job.workflow for job in finished if job.workflow}))
    unsettled = {each.id: each for each in workflows if each.phase not in ENDED_PHASES}
    members = [job for job in finished if job.workflow in unsettled]
    needed = {job.id for job in members if job.id == job.workflow or job.state is State.SUCCEEDED}
    if being_cancelled := [each for each in needed if each in unsettled and each in tx.cascade_owners]:
        needed -= set(being_cancelled).difference(tx.column(_WILL_GO_ON, being_cancelled))
    members = [job for job in members if job.id != job.workflow and job.id not in needed]
    # Such a job may be the only sign that the work before it is to be undone.
    if in_regions := [job.id for job in members if "region" in job.options]:
        needed.update(tx.column(_WITH_PARENTS, in_regions))
    undoable = [job for job in members if unsettled[str(job.workflow)].undoable]
    needed.update(job.id for job in undoable if job.may_have_effects)
    return needed | rollback.with_wider_undos(tx, [job.id for job in undoable])


def delete(tx: Transaction, finished: list[JobRow]) -> None:
    """Deletes jobs, each with all of its workflow if it is the last job."""
    _delete_unless_busy(tx, finished, tx.cascade_owners.copy())


def go_on(jobs: UnitOfWork, job_ids: list[str]) -> None:
    """Goes on with deletions that an earlier transaction has left."""
    tx, rows = jobs.tx, jobs.load(job_ids)
    owners = [cascades.FAMILIES, *(job.workflow or job.id for job in rows)]
    busy = cascades.under_way(tx, owners, set(Cascade) - {Cascade.DELETE, Cascade.REMOVE_ROWS})
    # A member may have been claimed just as the rest were cancelled. Its workflow then stays.
    unsettled = {each.id for each in phases.load(tx, job_ids) if each.phase not in ENDED_PHASES} - busy
    _delete_unless_busy(jobs.for_direct_sql(), [job for job in rows if job.id not in unsettled], busy)
    if without_last_job := set(job_ids).difference(job.id for job in rows):
        prune.remove_workflows(tx, list(without_last_job))


def _delete_unless_busy(tx: Transaction, finished: list[JobRow], busy: set[str]) -> None:
    whole = {job.id for job in finished if job.id == job.workflow}
    now, later = list[JobRow](), list[JobRow]()
    for job in finished:
        if job.id == job.workflow or job.workflow not in whole:
            is_busy = cascades.FAMILIES in busy or (job.workflow or job.id) in busy
            (later if is_busy else now).append(job)
    cascades.leave(tx, Cascade.DELETE, (Remainder(job.workflow or job.id, [job.id]) for job in later))
    prune.remove_jobs(tx, [job.id for job in now if job.id not in whole])
    prune.remove_workflows(tx, [job.id for job in now if job.id in whole])
