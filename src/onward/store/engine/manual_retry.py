"""Retries a finished job by hand, with the workflow members and spawned jobs that were cancelled with it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from onward.model.errors import InvalidState
from onward.model.new_jobs import EdgeKind
from onward.model.states import Phase, State
from onward.store.jobs import state, unique_keys
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of
from onward.store.workflows import cancellation, descendants, phases
from onward.store.workflows.phases import WorkflowRow


class _Parent(NamedTuple):
    """A job that another one comes after in its workflow."""

    id: str
    link: str  # an `EdgeKind`
    exists: int | None


_Parents = dict[str, list[_Parent]]  # by the child's id

_UNSUCCESSFUL = (
    "SELECT id FROM onward_jobs WHERE workflow = ? AND state || '' IN ('failed', 'cancelled') ORDER BY id"
)

_PARENTS = """
SELECT e.child, e.parent, e.link, (SELECT 1 FROM onward_jobs WHERE id = e.parent)
FROM onward_edges e WHERE e.child IN (?ids)
"""

# Finds a row if retrying a job concerns others: a parent has not succeeded, or it has cancelled a child.
_CONCERNS_OTHERS = """
SELECT 1 FROM onward_edges e
WHERE e.child = ? AND (SELECT state FROM onward_jobs WHERE id = e.parent) <> 'succeeded'
UNION ALL
SELECT 1 FROM onward_edges e
WHERE e.parent = ? AND (SELECT blame FROM onward_jobs WHERE id = e.child) = e.parent
LIMIT 1
"""


def retry(jobs: UnitOfWork, job: JobRow) -> None:
    """Makes a failed or cancelled job run again. Raises `InvalidState` if its work was rolled back."""
    workflow = phases.workflow_of(jobs.tx, job)
    retried = {job.id}
    if workflow is None:
        _retry_rows(jobs, [job])
    elif job.is_undo:
        workflow.phase = Phase.UNDOING
        _retry_rows(jobs, [job])
    elif workflow.phase in (Phase.OPEN, Phase.CLOSED):
        retried = _retry_members(jobs, workflow, job)
    else:
        raise InvalidState(f"cannot retry job {job.id}: {_why_not(jobs, workflow)}")
    parents = [each.id for each in jobs.load(retried) if each.attempt]
    if workflow is not None:
        phases.save(jobs.tx, [workflow])
        if workflow.id in retried:  # cancelling a workflow also cancels what its finished members spawned
            sql = "SELECT id FROM onward_jobs WHERE workflow = ? AND state || '' IN ('succeeded', 'failed')"
            parents += jobs.tx.column(sql, workflow.id)
    _retry_descendants(jobs, job, retried, set(parents))


def _retry_descendants(jobs: UnitOfWork, asked: JobRow, retried: set[str], parents: set[str]) -> None:
    """Retries the jobs that were cancelled with these parents, and not those cancelled on their own."""
    tree = descendants.descendants(jobs.tx, parents)
    family = parents | {child.id for children in tree.values() for child in children}
    to_retry: dict[str, descendants.Descendant] = {}
    pending = list(parents)
    while pending:
        for child in tree.get(pending.pop(), ()):
            cause = descendants.cancelled_with(child.cancel_reason)
            # A cause outside the family is an ancestor of the job that is retried.
            if cause is not None and (cause in retried or cause in to_retry or cause not in family):
                to_retry[child.id] = child
            if child.id in to_retry or child.cancel_reason is None:
                pending.append(child.id)
    if not to_retry:
        return
    children = jobs.load(sorted(to_retry))
    _refuse_if_rolled_back(jobs, asked, children, to_retry)
    for child_job in children:
        if child_job.state is State.RUNNING:
            state.request_cancel(jobs, child_job, cancellation.RESTARTING)
    cancelled = [job for job in children if job.state is State.CANCELLED]
    _retry_rows(jobs, [job for job in cancelled if job.workflow is None], keep_delay=True)
    if members := [job for job in cancelled if job.workflow is not None]:
        _retry_spawned_members(jobs, members)


def _refuse_if_rolled_back(
    jobs: UnitOfWork, asked: JobRow, children: list[JobRow], found: dict[str, descendants.Descendant]
) -> None:
    """Raises `InvalidState` if the work of one of these spawned jobs is being or was rolled back.

    The parent would go on as if the work of such a child still held.
    """
    undone = [job.id for job in children if found[job.id].phase not in (None, Phase.OPEN, Phase.CLOSED)]
    if not undone and (stopping := [job.id for job in children if job.state is State.RUNNING]):
        sql = "SELECT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = 'step_undo' LIMIT 1"
        undone = jobs.tx.column(sql, stopping)
    if undone:
        raise InvalidState(
            f"cannot retry job {asked.id}: job {undone[0]}, which it spawned, was cancelled with it and "
            "is being or was rolled back, so its recorded steps no longer hold. Enqueue it anew."
        )


def _retry_spawned_members(jobs: UnitOfWork, members: list[JobRow]) -> None:
    """Retries members of any number of workflows at once, except those that need an unsuccessful job."""
    needs = defaultdict(list)
    for child, parent, link, _ in jobs.tx.query(_PARENTS, [job.id for job in members]):
        if link == EdgeKind.NEED:
            needs[child].append(parent)
    needed = jobs.load(parent for parents in needs.values() for parent in parents)
    alive = {job.id for job in needed if job.state not in (State.FAILED, State.CANCELLED)}
    retried: dict[str, JobRow] = {}
    for job in members:  # parents come first
        if all(parent in alive or parent in retried for parent in needs[job.id]):
            retried[job.id] = job
    _retry_rows(jobs, list(retried.values()), keep_delay=True)
    _reopen_edges(jobs, set(retried))
    counts = Counter(str(job.workflow) for job in retried.values())
    workflows = phases.load(jobs.tx, list(counts))
    for workflow in workflows:
        if workflow.id in retried:
            workflow.blame = None
        elif workflow.blame in retried:
            workflow.blame = workflow.id
        workflow.phase, workflow.ended_at, workflow.unfinished = (
            Phase.OPEN,
            None,
            workflow.unfinished + counts[workflow.id],
        )
    phases.save(jobs.tx, workflows)


def _why_not(jobs: UnitOfWork, workflow: WorkflowRow) -> str:
    """Why a job of a workflow that is rolling back, or was rolled back, cannot be retried."""
    if workflow.phase == Phase.STUCK:
        undo = next(job for job in jobs.find(_UNSUCCESSFUL, workflow.id) if job.is_undo)
        return f"its work is being rolled back, and the undo {undo.id} is {undo.state}. Retry that."
    tense = "is being" if workflow.ended_at is None else "was"
    return f"its work {tense} rolled back, so its recorded steps no longer hold. Enqueue it anew."


def _retry_rows(jobs: UnitOfWork, unsuccessful: list[JobRow], keep_delay: bool = False) -> None:
    """Makes the jobs runnable again. With `keep_delay`, those that never started keep their due time."""
    for job in unsuccessful:
        state.retry(jobs, job)
        if job.attempt or (job.workflow is None and not keep_delay):
            job.due_at = jobs.tx.now
    if outermost := [job.id for job in unsuccessful if job.has_dependents and job.workflow in (None, job.id)]:
        unique_keys.retake_unique(jobs.tx, outermost)


def _retry_members(jobs: UnitOfWork, workflow: WorkflowRow, asked: JobRow) -> set[str]:
    """Retries a workflow's job with those that it needs or had cancelled, and returns all their ids."""
    # With undos, all must be retried: any failure that stayed would roll the rest back at once.
    whole = bool(workflow.undoable and workflow.blame)
    by_itself = not (
        whole
        or asked.id in (workflow.id, workflow.blame)
        or jobs.tx.query(_CONCERNS_OTHERS, asked.id, asked.id)
    )
    unsuccessful = {job.id: job for job in ([asked] if by_itself else jobs.find(_UNSUCCESSFUL, workflow.id))}
    parents: _Parents = defaultdict(list)
    for child, parent, link, exists in jobs.tx.query(_PARENTS, list(unsuccessful)):
        parents[child].append(_Parent(parent, link, exists))
    retried = _with_ancestors([asked.id, workflow.id] if whole else [asked.id], unsuccessful, parents)
    _add_dependants(jobs, retried, unsuccessful, parents)
    _retry_rows(jobs, [unsuccessful[job_id] for job_id in retried])
    _reopen_edges(jobs, retried)
    if (
        last := unsuccessful.get(workflow.id)
    ) is not None:  # the last job is cancelled with any member that it needs
        workflow.blame = None if last.id in retried else last.blame or last.id
    workflow.phase, workflow.ended_at, workflow.unfinished = (
        Phase.OPEN,
        None,
        workflow.unfinished + len(retried),
    )
    return retried


def _with_ancestors(start: list[str], unsuccessful: dict[str, JobRow], parents: _Parents) -> set[str]:
    """The unsuccessful jobs in `start`, and the unsuccessful jobs before them that must run first."""
    found: set[str] = set()
    while start:
        if (job_id := start.pop()) in found or job_id not in unsuccessful:
            continue
        found.add(job_id)
        for parent, link, exists in parents[job_id]:
            if link == EdgeKind.NEED and not exists:
                raise InvalidState(
                    f"cannot retry job {job_id}: it depends on job {parent}, which was deleted"
                )
            if link == EdgeKind.NEED or (
                parent in unsuccessful and unsuccessful[parent].state is State.CANCELLED
            ):
                start.append(parent)
    return found


def _add_dependants(
    jobs: UnitOfWork, retried: set[str], unsuccessful: dict[str, JobRow], parents: _Parents
) -> None:
    """Adds to `retried` the cancelled jobs that no other failure blocks. The rest are blamed on one that
    does.
    """
    blamed = []
    for job in unsuccessful.values():  # parents come first
        if job.id in retried or job.blame is None:
            continue
        needs = {parent: exists for parent, link, exists in parents[job.id] if link == EdgeKind.NEED}
        if blocking := sorted(parent for parent in needs if parent in unsuccessful and parent not in retried):
            # Blame the middle failed parent. Blaming the first or last would rewrite this row on every
            # retry of a bulk retry.
            parent = unsuccessful[blocking[len(blocking) // 2]]
            cause = parent if parent.blame in retried else unsuccessful.get(parent.blame or "", parent)
            if cause.id != job.blame:
                job.blame_on(cause, because_of(cause))
                blamed.append(job)
        elif all(needs.values()):
            retried.add(job.id)
    jobs.write_columns("id, blame, cancel_reason, error", blamed)


def _reopen_edges(jobs: UnitOfWork, retried: set[str]) -> None:
    """Opens the edges out of retried jobs again, and counts what each child now waits for."""
    sql = "UPDATE onward_edges SET done = 0 WHERE parent IN (?ids) AND done = 1 RETURNING child"
    reopened = Counter(jobs.tx.column(sql, list(retried)))
    for child in jobs.load(reopened.keys() - retried):
        if child.state is State.WAITING:
            child.pending += reopened[child.id]
            state.wake(jobs, child)
    sql = "SELECT child, count(*) FROM onward_edges WHERE child IN (?ids) AND done = 0 GROUP BY child"
    open_edges: dict[str, int] = dict(jobs.tx.query(sql, list(retried)))
    for job in jobs.load(retried):
        job.pending = open_edges.get(job.id, 0)
