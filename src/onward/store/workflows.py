"""A workflow's course: counting its members out, unwinding it on failure, and closing it."""

from collections import defaultdict
from dataclasses import astuple, dataclass

from onward.model.specs import dump_options
from onward.model.states import Phase, State
from onward.store import followups, joins, turns
from onward.store.edges import root_cause
from onward.store.rows import JobRow, JobSet, because_of
from onward.store.transaction import Transaction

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


def unfinished_members(jobs: JobSet, workflow_id: str) -> list[JobRow]:
    sql = "SELECT id FROM onward_jobs WHERE workflow = ? AND ended_at IS NULL"
    return [job for job in jobs.find(sql, workflow_id) if not job.state.finished]


def adopt_those_with_undos(jobs: JobSet, lost: list[JobRow]) -> None:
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


def account_for(jobs: JobSet, finished: list[JobRow]) -> None:
    followups.start_handlers(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    by_workflow = defaultdict(list)
    for job in finished:
        by_workflow[str(job.workflow)].append(job)
    flows = load(jobs.tx, list(by_workflow))
    for flow in flows:
        for job in sorted(by_workflow[flow.id], key=lambda job: job.state is not State.FAILED):
            _count_out(jobs, flow, job)
    advance(jobs, flows)


def _count_out(jobs: JobSet, flow: WorkflowRow, job: JobRow) -> None:
    lost = job.state is not State.SUCCEEDED
    if lost and job.is_undo:
        flow.phase = Phase.STUCK
        return
    flow.unfinished -= 1
    if lost and flow.blame is None and "region" not in job.options:
        flow.blame = root_cause(jobs, job).id


def advance(jobs: JobSet, flows: list[WorkflowRow]) -> None:
    for flow in flows:
        if flow.phase == Phase.OPEN and flow.blame and flow.undoable:
            _unwind(jobs, flow)
        if flow.unfinished == 0 and flow.ended_at is None:
            _conclude(jobs, flow)
    save(jobs.tx, flows)
    closed = [flow for flow in flows if flow.ended_at is not None]
    turns.give_up(jobs, [(flow.id, flow.lock) for flow in closed if flow.lock])
    if told := [flow.id for flow in flows if flow.undoable and (flow.ended_at or flow.phase == Phase.STUCK)]:
        joins.wake_joiners_of_workflows(jobs, told)


def _unwind(jobs: JobSet, flow: WorkflowRow) -> None:
    """Nothing more starts. What runs is left to end, since an undo must not overtake a slow write."""
    flow.phase = Phase.UNWINDING
    culprit = jobs.get(str(flow.blame))
    reason = (
        f"its workflow is rolling back: {because_of(culprit)}" if culprit else "its workflow is rolling back"
    )
    for job in unfinished_members(jobs, flow.id):
        if job.cancel_reason is None:
            joins.stop(jobs, job, reason, culprit)


def _conclude(jobs: JobSet, flow: WorkflowRow) -> None:
    if flow.phase in (Phase.UNDOING, Phase.STUCK):
        flow.phase, flow.ended_at = Phase.ABANDONED if flow.skipped else Phase.ROLLED_BACK, jobs.tx.now
    elif flow.undoable and (undos := followups.start_undos(jobs, flow.id, everything=flow.blame is not None)):
        flow.phase, flow.unfinished = Phase.UNDOING, undos
    else:
        flow.phase, flow.ended_at = Phase.CLOSED, jobs.tx.now
