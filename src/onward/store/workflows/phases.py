"""Moves a workflow through its phases: counts its finished jobs, rolls it back on failure, and closes it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from onward.model.states import Phase, State
from onward.model.task_spec import dump_options
from onward.store.concurrency import locks
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of
from onward.store.workflows import cancellation, descendants, failure_handlers, joins, rollback
from onward.store.workflows.dependencies import failed_first, root_cause

_COLUMNS = "id, phase, unfinished, undoable, skipped, blame, lock, ended_at"
_values_of = attrgetter(*_COLUMNS.split(", "))


@dataclass(slots=True)
class WorkflowRow:
    """A row of `onward_workflows`. Its id is that of the workflow's last job."""

    id: str
    phase: str
    unfinished: int  # how many of its jobs have yet to end, or of its undos to succeed
    undoable: int  # it has at least one undo
    skipped: int = 0  # how many undos were deleted before they succeeded
    blame: str | None = None  # the job whose failure or cancellation failed it
    lock: str | None = None
    ended_at: float | None = None


def ask_for(tx: Transaction, ids: list[str]) -> Callable[[], list[WorkflowRow]]:
    """Starts the query of `load`. Call the result for its answer."""
    sql = f"SELECT {_COLUMNS} FROM onward_workflows WHERE id IN (?ids) ORDER BY id FOR UPDATE"
    rows = tx.query_later(sql, ids) if ids else list
    return lambda: [WorkflowRow(*row) for row in rows()]


def load(tx: Transaction, ids: list[str]) -> list[WorkflowRow]:
    """The rows of those of these workflows that exist. A workflow is locked along with its jobs."""
    return ask_for(tx, ids)()


def workflow_of(tx: Transaction, job: JobRow) -> WorkflowRow | None:
    """The workflow that a job belongs to, if any."""
    return next(iter(load(tx, [job.workflow])), None) if job.workflow else None


def save(tx: Transaction, workflows: list[WorkflowRow]) -> None:
    """Writes changed rows back."""
    tx.update("onward_workflows", _COLUMNS, list(map(_values_of, workflows)))


def unfinished_members(jobs: UnitOfWork, workflow_id: str) -> list[JobRow]:
    """Loads the jobs of a workflow that have not finished, undos included."""
    sql = "SELECT id FROM onward_jobs WHERE workflow = ? AND ended_at IS NULL"
    return [job for job in jobs.find(sql, workflow_id) if not job.state.finished]


def promote_to_workflow(jobs: UnitOfWork, unsuccessful: list[JobRow]) -> None:
    """Makes a workflow of each of these jobs that is in none, but whose steps registered undos.

    One mechanism then rolls back both.
    """
    lone = {job.id: job for job in unsuccessful if job.workflow is None and job.attempt}
    if not lone:
        return
    sql = "SELECT DISTINCT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = 'step_undo'"
    for job_id in jobs.tx.column(sql, list(lone)):
        job = lone[job_id]
        job.workflow, job.has_dependents = job.id, 1
        if (lock := job.options.get("lock")) is not None:  # it is now held through the rollback
            job.options = {**job.options, "workflow_lock": lock}
            del job.options["lock"]
        workflow = WorkflowRow(job.id, Phase.OPEN, unfinished=1, undoable=1, lock=lock)
        jobs.tx.insert("onward_workflows", _COLUMNS, [_values_of(workflow)])
        job.options_text = dump_options(job.options)
        jobs.write_columns("id, workflow, linked, options", [job])


def count_finished(jobs: UnitOfWork, finished: list[JobRow], workflows: list[WorkflowRow]) -> None:
    """Counts finished jobs in their `workflows`, starts their failure handlers, and calls `advance`."""
    failure_handlers.start_handlers(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    by_workflow = defaultdict(list)
    for job in finished:
        by_workflow[str(job.workflow)].append(job)
    for workflow in workflows:
        for job in failed_first(by_workflow[workflow.id]):
            _count_one(jobs, workflow, job)
    advance(jobs, workflows)


def _count_one(jobs: UnitOfWork, workflow: WorkflowRow, job: JobRow) -> None:
    unsuccessful = job.state is not State.SUCCEEDED
    if unsuccessful and job.is_undo:
        workflow.phase = Phase.STUCK
        return
    workflow.unfinished -= 1
    if unsuccessful and workflow.blame is None and "region" not in job.options:
        workflow.blame = root_cause(jobs, job).id


def advance(jobs: UnitOfWork, workflows: list[WorkflowRow]) -> None:
    """Moves each workflow to the phase that its counts call for, and stores it."""
    for workflow in workflows:
        if workflow.phase == Phase.OPEN and workflow.blame and workflow.undoable:
            _unwind(jobs, workflow)
        if workflow.unfinished == 0 and workflow.ended_at is None:
            if _may_start_undos(workflow):
                jobs.workflows_to_conclude.add(workflow.id)
            else:
                _conclude(jobs, workflow)
    # A workflow shares its id with its last job. Forget what that job was joining when it ended, or it would
    # be taken for a spawned job that the rollback must wait for.
    if unwound := [
        workflow.id for workflow in workflows if workflow.phase == Phase.UNWINDING and not workflow.unfinished
    ]:
        joins.register(jobs, {workflow_id: [] for workflow_id in unwound})
    _save_and_wake(jobs, workflows)


def conclude_undoable(jobs: UnitOfWork) -> list[str]:
    """Starts the undos of workflows whose members have all ended, or closes those that have none due.

    An undo must not overtake a spawned job that is still stopping, so such a workflow joins that job first.
    Returns the ids of the workflows that it has closed.
    """
    tx, ids = jobs.tx, sorted(jobs.workflows_to_conclude)
    jobs.workflows_to_conclude.clear()
    sql = (
        f"SELECT {_COLUMNS} FROM onward_workflows w WHERE id IN (?ids) AND unfinished = 0 "
        "AND (phase = 'open' OR NOT EXISTS (SELECT 1 FROM onward_joins WHERE joiner = w.id))"
    )
    workflows = list(filter(_may_start_undos, (WorkflowRow(*row) for row in tx.query(sql, ids))))
    if stopping := _lock_stopping_descendants(jobs, workflows):
        joins.register(jobs, stopping)
        jobs.deadlock_suspects.update(("workflow", workflow_id) for workflow_id in stopping)
    for workflow in workflows:
        if workflow.id in stopping:
            workflow.phase = Phase.UNWINDING
        else:
            _conclude(jobs, workflow)
    _save_and_wake(jobs, workflows)
    return [workflow.id for workflow in workflows if workflow.ended_at is not None]


def _may_start_undos(workflow: WorkflowRow) -> bool:
    return bool(workflow.undoable) and workflow.phase in (Phase.OPEN, Phase.UNWINDING)


def _lock_stopping_descendants(jobs: UnitOfWork, workflows: list[WorkflowRow]) -> dict[str, list[str]]:
    """Like `_stopping_descendants`, but locks them, so that none ends before it has been joined."""
    locked: set[str] = set()
    while True:
        stopping = _stopping_descendants(jobs.tx, workflows)
        if not (new := {job_id for some in stopping.values() for job_id in some} - locked):
            return stopping
        jobs.load(new)
        locked |= new


def _stopping_descendants(tx: Transaction, workflows: list[WorkflowRow]) -> dict[str, list[str]]:
    """For each workflow that has any, the spawned jobs that its undos must wait for."""
    failed = {workflow.id for workflow in workflows if workflow.blame is not None}
    sql = "SELECT workflow, id, state FROM onward_jobs WHERE workflow IN (?ids) AND attempt > 0"
    parents = defaultdict(list)
    for workflow_id, job_id, job_state in (
        tx.query(sql, [workflow.id for workflow in workflows]) if workflows else ()
    ):
        if workflow_id in failed or job_state == State.CANCELLED:
            parents[workflow_id].append(job_id)
    tree = descendants.descendants(tx, (job_id for some in parents.values() for job_id in some))
    found = {workflow_id: descendants.still_stopping(tree, some) for workflow_id, some in parents.items()}
    return {workflow_id: stopping for workflow_id, stopping in found.items() if stopping}


def _save_and_wake(jobs: UnitOfWork, workflows: list[WorkflowRow]) -> None:
    """Stores the workflows, frees the locks of those that have ended, and wakes their joiners."""
    save(jobs.tx, workflows)
    closed = [workflow for workflow in workflows if workflow.ended_at is not None]
    locks.release(
        jobs, [locks.LockRequest(workflow.id, workflow.lock) for workflow in closed if workflow.lock]
    )
    if decided := [
        workflow.id
        for workflow in workflows
        if workflow.undoable and (workflow.ended_at or workflow.phase == Phase.STUCK)
    ]:
        joins.wake_joiners_of_workflows(jobs, decided)


def _unwind(jobs: UnitOfWork, workflow: WorkflowRow) -> None:
    """Begins a rollback by cancelling the workflow's unfinished jobs.

    Running jobs are left to end, since an undo must not overtake a slow write.
    """
    workflow.phase = Phase.UNWINDING
    cause = jobs.get(str(workflow.blame))
    reason = f"its workflow is rolling back: {because_of(cause)}" if cause else "its workflow is rolling back"
    for job in unfinished_members(jobs, workflow.id):
        if not cancellation.is_cancelled(job.cancel_reason):
            cancellation.stop(jobs, job, reason, cause)


def _conclude(jobs: UnitOfWork, workflow: WorkflowRow) -> None:
    """For a workflow with no unfinished job: ends its rollback, starts its undos, or closes it."""
    if workflow.phase in (Phase.UNDOING, Phase.STUCK):
        workflow.phase, workflow.ended_at = (
            Phase.ABANDONED if workflow.skipped else Phase.ROLLED_BACK,
            jobs.tx.now,
        )
    elif workflow.undoable and (
        undos := rollback.start_undos(jobs, workflow.id, everything=workflow.blame is not None)
    ):
        workflow.phase, workflow.unfinished = Phase.UNDOING, undos
    else:
        workflow.phase, workflow.ended_at = Phase.CLOSED, jobs.tx.now
