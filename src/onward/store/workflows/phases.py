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
from onward.store.workflows import cancellation, cascades, descendants, failure_handlers, joins, rollback
from onward.store.workflows.cascades import Cascade, Remainder
from onward.store.workflows.dependencies import failed_first, load_root_causes, root_cause

_COLUMNS = "id, phase, unfinished, undoable, skipped, blame, lock, ended_at"
_values_of = attrgetter(*_COLUMNS.split(", "))

_WITH_SPAWNERS = f"""
SELECT id FROM onward_workflows w WHERE id IN (?ids)
AND (SELECT 1 FROM onward_jobs j WHERE workflow = w.id AND {descendants.has_spawned("j.id")} LIMIT 1) = 1
"""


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


def save(tx: Transaction, workflows: list[WorkflowRow]) -> None:
    """Writes changed rows back."""
    tx.update("onward_workflows", _COLUMNS, list(map(_values_of, workflows)))


def promote_to_workflow(jobs: UnitOfWork, unsuccessful: list[JobRow]) -> None:
    """Makes a workflow of each of these jobs that is in none, but whose steps registered undos.

    One mechanism then rolls back both.
    """
    lone = {job.id: job for job in unsuccessful if job.workflow is None and job.attempt}
    if not lone:
        return
    sql = "SELECT DISTINCT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = 'step_undo'"
    promoted, workflows = [lone[job_id] for job_id in jobs.tx.column(sql, list(lone))], []
    for job in promoted:
        job.workflow, job.has_dependents = job.id, 1
        lock = job.options.get("lock")
        workflows.append(WorkflowRow(job.id, Phase.OPEN, unfinished=1, undoable=1, lock=lock))
    jobs.tx.insert("onward_workflows", _COLUMNS, list(map(_values_of, workflows)))
    jobs.write_columns("id, workflow, linked", promoted)
    with_lock = [job for job in promoted if "lock" in job.options]
    for job in with_lock:  # it is now held through the rollback
        jobs.read_whole_options(job)
        job.options = {**job.options, "workflow_lock": job.options["lock"]}
        del job.options["lock"]
        job.options_text = dump_options(job.options)
    jobs.write_columns("id, options", with_lock)


def count_finished(jobs: UnitOfWork, finished: list[JobRow], workflows: list[WorkflowRow]) -> None:
    """Counts finished jobs in their `workflows`, starts their failure handlers, and calls `advance`."""
    failure_handlers.start_handlers(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    by_workflow = defaultdict(list)
    for job in finished:
        by_workflow[str(job.workflow)].append(job)
    unblamed = (workflow.id for workflow in workflows if workflow.blame is None)
    load_root_causes(jobs, (job for workflow_id in unblamed for job in by_workflow[workflow_id]))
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
    _unwind(jobs, [each for each in workflows if each.phase == Phase.OPEN and each.blame and each.undoable])
    for workflow in workflows:
        if workflow.unfinished == 0 and workflow.ended_at is None:
            if _may_start_undos(workflow):
                jobs.workflows_to_conclude.add(workflow.id)
            else:
                _close(jobs.tx, workflow)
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
    waiting = _behind_cascades(tx, [workflow.id for workflow in workflows])
    cascades.leave(tx, Cascade.CONCLUDE, (Remainder(each, [each]) for each in waiting))
    stopping = _lock_stopping_descendants(jobs, [each for each in workflows if each.id not in waiting])
    if waiting or stopping:
        joins.register(jobs, {each: [] for each in waiting} | stopping)
        jobs.deadlock_suspects.update(("workflow", workflow_id) for workflow_id in stopping)
    preparations = []
    for workflow in workflows:
        workflow.phase = Phase.UNWINDING
        if workflow.id not in waiting and workflow.id not in stopping:
            workflow.unfinished = 1  # stands for its undos until they are made, so that this happens once
            everything, has_lock = workflow.blame is not None, workflow.lock is not None
            preparations.append(rollback.Preparation(workflow.id, everything, has_lock=has_lock))
    return prepare_undos(jobs, workflows, preparations)


def prepare_undos(
    jobs: UnitOfWork, workflows: list[WorkflowRow], preparations: list[rollback.Preparation]
) -> list[str]:
    """Goes on making the undos of some of these workflows, and stores them all. Returns those that closed."""
    counts = rollback.prepare(jobs, preparations)
    for workflow in workflows:
        if workflow.id in counts:
            workflow.unfinished = counts[workflow.id]
            if workflow.unfinished:
                workflow.phase = Phase.UNDOING
            else:
                _close(jobs.tx, workflow)
    _save_and_wake(jobs, workflows)
    return [workflow.id for workflow in workflows if workflow.ended_at is not None]


def _behind_cascades(tx: Transaction, ids: list[str]) -> set[str]:
    """Those of these workflows that may have descendants which a cascade has yet to cancel.

    Also those with a member that has restarted, and may still have undos of its last run.
    """
    if not ids:
        return set()
    kinds = Cascade.CANCEL_DESCENDANTS, Cascade.STOP_MEMBERS
    sql = "SELECT 1 FROM onward_deferred WHERE owner IS NOT NULL AND kind IN (?names) LIMIT 1"
    cancelling = tx.query_later(sql, [kind.value for kind in kinds])
    restarting = cascades.under_way(tx, ids, [Cascade.FORGET_RUN])
    return restarting.union(tx.column(_WITH_SPAWNERS, ids) if cancelling() else ())


def _may_start_undos(workflow: WorkflowRow) -> bool:
    return bool(workflow.undoable) and workflow.phase in (Phase.OPEN, Phase.UNWINDING)


def _lock_stopping_descendants(jobs: UnitOfWork, workflows: list[WorkflowRow]) -> dict[str, list[str]]:
    """The spawned jobs that each one's undos wait for, locked so that none ends before it is joined.

    If there are more than a batch, the workflow looks again when these have ended.
    """
    ids, failed = [each.id for each in workflows], [each.id for each in workflows if each.blame is not None]
    locked: set[str] = set()
    while True:
        stopping = descendants.still_stopping(jobs.tx, ids, failed, cascades.BATCH_SIZE)
        if not (new := {job_id for some in stopping.values() for job_id in some} - locked):
            return stopping
        jobs.load(new)
        locked |= new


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


def _unwind(jobs: UnitOfWork, workflows: list[WorkflowRow]) -> None:
    """Begins rollbacks by cancelling the workflows' unfinished jobs.

    Running jobs are left to end, since an undo must not overtake a slow write.
    """
    causes = {job.id: job for job in jobs.load(str(workflow.blame) for workflow in workflows)}
    stops = []
    for workflow in workflows:
        workflow.phase, reason = Phase.UNWINDING, "its workflow is rolling back"
        if cause := causes.get(str(workflow.blame)):
            reason = f"{reason}: {because_of(cause)}"
        if workflow.unfinished:
            stops.append(cancellation.Stop(workflow.id, reason, cause.id if cause else None, overrides=False))
    cancellation.stop_members(jobs, stops)


def _close(tx: Transaction, workflow: WorkflowRow) -> None:
    """Ends a workflow that has no unfinished job, and no undo left to make."""
    if workflow.phase in (Phase.UNDOING, Phase.STUCK):
        workflow.phase = Phase.ABANDONED if workflow.skipped else Phase.ROLLED_BACK
    else:
        workflow.phase = Phase.CLOSED
    workflow.ended_at = tx.now
