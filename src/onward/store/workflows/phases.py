"""A workflow's course: counting its members out, unwinding it on failure, and closing it."""

from collections import defaultdict
from dataclasses import astuple, dataclass

from onward.model.states import Phase, State
from onward.model.task_spec import dump_options
from onward.store.concurrency import locks
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of
from onward.store.workflows import descendants, joins, rollback
from onward.store.workflows.dependencies import root_cause

COLUMNS = "id, phase, unfinished, undoable, skipped, blame, lock, ended_at"


@dataclass(slots=True)
class WorkflowRow:
    id: str
    phase: str
    unfinished: int
    undoable: int
    skipped: int = 0
    blame: str | None = None
    lock: str | None = None
    ended_at: float | None = None


def load(tx: Transaction, ids: list[str]) -> list[WorkflowRow]:
    return [
        WorkflowRow(*row)
        for row in tx.query(f"SELECT {COLUMNS} FROM onward_workflows WHERE id IN (?ids)", ids)
    ]


def of(tx: Transaction, job: JobRow) -> WorkflowRow | None:
    return next(iter(load(tx, [job.workflow])), None) if job.workflow else None


def save(tx: Transaction, flows: list[WorkflowRow]) -> None:
    tx.update("onward_workflows", COLUMNS, [astuple(flow) for flow in flows])


def unfinished_members(jobs: UnitOfWork, workflow_id: str) -> list[JobRow]:
    sql = "SELECT id FROM onward_jobs WHERE workflow = ? AND ended_at IS NULL"
    return [job for job in jobs.find(sql, workflow_id) if not job.state.finished]


def promote_to_workflow(jobs: UnitOfWork, lost: list[JobRow]) -> None:
    """A lone job whose steps registered undos becomes a workflow, so that one mechanism rolls back both."""
    lone = {job.id: job for job in lost if job.workflow is None and job.attempt}
    if not lone:
        return
    sql = "SELECT DISTINCT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = 'step_undo'"
    for job_id in jobs.tx.column(sql, list(lone)):
        job = lone[job_id]
        job.workflow, job.linked = job.id, 1
        if (lock := job.options.get("lock")) is not None:  # it is now held through the rollback
            job.options = {**job.options, "workflow_lock": lock}
            del job.options["lock"]
        flow = WorkflowRow(job.id, Phase.OPEN, 1, 1, lock=lock)
        jobs.tx.insert("onward_workflows", COLUMNS, [astuple(flow)])
        sql = "UPDATE onward_jobs SET workflow = id, linked = 1, options = ? WHERE id = ?"
        jobs.tx.execute(sql, dump_options(job.options), job.id)


def account_for(jobs: UnitOfWork, finished: list[JobRow]) -> None:
    rollback.start_handlers(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    by_workflow = defaultdict(list)
    for job in finished:
        by_workflow[str(job.workflow)].append(job)
    flows = load(jobs.tx, list(by_workflow))
    for flow in flows:
        for job in sorted(by_workflow[flow.id], key=lambda job: job.state is not State.FAILED):
            _count_out(jobs, flow, job)
    advance(jobs, flows)


def _count_out(jobs: UnitOfWork, flow: WorkflowRow, job: JobRow) -> None:
    lost = job.state is not State.SUCCEEDED
    if lost and job.is_undo:
        flow.phase = Phase.STUCK
        return
    flow.unfinished -= 1
    if lost and flow.blame is None and "region" not in job.options:
        flow.blame = root_cause(jobs, job).id


def advance(jobs: UnitOfWork, flows: list[WorkflowRow]) -> None:
    for flow in flows:
        if flow.phase == Phase.OPEN and flow.blame and flow.undoable:
            _unwind(jobs, flow)
        if flow.unfinished == 0 and flow.ended_at is None:
            if _may_start_undos(flow):
                jobs.concluding.add(flow.id)
            else:
                _conclude(jobs, flow)
    # What a last job was joining when it ended must not pass for a spawned job that is still stopping.
    if unwound := [flow.id for flow in flows if flow.phase == Phase.UNWINDING and not flow.unfinished]:
        joins.register_all(jobs.tx, {workflow_id: [] for workflow_id in unwound})
    _save_and_tell(jobs, flows)


def conclude_undoable(jobs: UnitOfWork) -> list[str]:
    """Starts the undos of workflows whose members have all ended, or closes those that have none due.

    An undo must not overtake a spawned job that is still stopping, so such a workflow joins that job first.
    Returns the ids of the workflows that it has closed.
    """
    tx, ids = jobs.tx, sorted(jobs.concluding)
    jobs.concluding.clear()
    sql = (
        f"SELECT {COLUMNS} FROM onward_workflows w WHERE id IN (?ids) AND unfinished = 0 "
        "AND (phase = 'open' OR NOT EXISTS (SELECT 1 FROM onward_joins WHERE joiner = w.id))"
    )
    flows = list(filter(_may_start_undos, (WorkflowRow(*row) for row in tx.query(sql, ids))))
    if stopping := _stopping_descendants(tx, flows):
        joins.register_all(tx, stopping)
        jobs.deadlock_suspects.update(("workflow", workflow_id) for workflow_id in stopping)
    for flow in flows:
        if flow.id in stopping:
            flow.phase = Phase.UNWINDING
        else:
            _conclude(jobs, flow)
    _save_and_tell(jobs, flows)
    return [flow.id for flow in flows if flow.ended_at is not None]


def _may_start_undos(flow: WorkflowRow) -> bool:
    return bool(flow.undoable) and flow.phase in (Phase.OPEN, Phase.UNWINDING)


def _stopping_descendants(tx: Transaction, flows: list[WorkflowRow]) -> dict[str, list[str]]:
    """For each workflow that has any, the spawned jobs that its undos must wait for."""
    lost = {flow.id for flow in flows if flow.blame is not None}
    sql = "SELECT workflow, id, state FROM onward_jobs WHERE workflow IN (?ids) AND attempt > 0"
    parents = defaultdict(list)
    for workflow_id, job_id, state in tx.query(sql, [flow.id for flow in flows]) if flows else ():
        if workflow_id in lost or state == State.CANCELLED:
            parents[workflow_id].append(job_id)
    tree = descendants.descendants(tx, (job_id for some in parents.values() for job_id in some))
    found = {workflow_id: descendants.still_stopping(tree, some) for workflow_id, some in parents.items()}
    return {workflow_id: stopping for workflow_id, stopping in found.items() if stopping}


def _save_and_tell(jobs: UnitOfWork, flows: list[WorkflowRow]) -> None:
    """Stores the workflows, frees the locks of those that have ended, and wakes their joiners."""
    save(jobs.tx, flows)
    closed = [flow for flow in flows if flow.ended_at is not None]
    locks.give_up(jobs, [(flow.id, flow.lock) for flow in closed if flow.lock])
    if told := [flow.id for flow in flows if flow.undoable and (flow.ended_at or flow.phase == Phase.STUCK)]:
        joins.wake_joiners_of_workflows(jobs, told)


def _unwind(jobs: UnitOfWork, flow: WorkflowRow) -> None:
    """Nothing more starts. What runs is left to end, since an undo must not overtake a slow write."""
    flow.phase = Phase.UNWINDING
    culprit = jobs.get(str(flow.blame))
    reason = (
        f"its workflow is rolling back: {because_of(culprit)}" if culprit else "its workflow is rolling back"
    )
    for job in unfinished_members(jobs, flow.id):
        if not descendants.is_cancelled(job.cancel_reason):
            joins.stop(jobs, job, reason, culprit)


def _conclude(jobs: UnitOfWork, flow: WorkflowRow) -> None:
    if flow.phase in (Phase.UNDOING, Phase.STUCK):
        flow.phase, flow.ended_at = Phase.ABANDONED if flow.skipped else Phase.ROLLED_BACK, jobs.tx.now
    elif flow.undoable and (undos := rollback.start_undos(jobs, flow.id, everything=flow.blame is not None)):
        flow.phase, flow.unfinished = Phase.UNDOING, undos
    else:
        flow.phase, flow.ended_at = Phase.CLOSED, jobs.tx.now
