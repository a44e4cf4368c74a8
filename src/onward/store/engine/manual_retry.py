"""Retrying a finished job by hand, together with the workflow members and spawned jobs that fell with it."""

from collections import Counter, defaultdict

from onward.model.errors import InvalidState
from onward.model.new_jobs import EdgeKind
from onward.model.states import Phase, State
from onward.store.jobs import unique_keys
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of
from onward.store.workflows import descendants, phases
from onward.store.workflows.phases import WorkflowRow

Parents = dict[str, list[tuple[str, str, int | None]]]  # each with its link, and whether it still exists

_LOST = "SELECT id FROM onward_jobs WHERE workflow = ? AND state || '' IN ('failed', 'cancelled') ORDER BY id"

_PARENTS = """
SELECT e.child, e.parent, e.link, (SELECT 1 FROM onward_jobs WHERE id = e.parent)
FROM onward_edges e WHERE e.child IN (?ids)
"""

_ENTANGLED = """
SELECT 1 FROM onward_edges e
WHERE e.child = ? AND (SELECT state FROM onward_jobs WHERE id = e.parent) <> 'succeeded'
UNION ALL
SELECT 1 FROM onward_edges e
WHERE e.parent = ? AND (SELECT blame FROM onward_jobs WHERE id = e.child) = e.parent
LIMIT 1
"""


def revive(jobs: UnitOfWork, job: JobRow) -> None:
    """Makes a failed or cancelled job run again. Raises `InvalidState` if its work was rolled back."""
    flow = phases.of(jobs.tx, job)
    revived = {job.id}
    if flow is None:
        _renew(jobs, [job])
    elif job.is_undo:
        flow.phase = Phase.UNDOING
        _renew(jobs, [job])
    elif flow.phase in (Phase.OPEN, Phase.CLOSED):
        revived = _revive_members(jobs, flow, job)
    else:
        raise InvalidState(f"cannot retry job {job.id}: {_why_not(jobs, flow)}")
    parents = [each.id for each in jobs.load(revived) if each.attempt]
    if flow is not None:
        phases.save(jobs.tx, [flow])
        if flow.id in revived:  # cancelling a workflow also cancels what its finished members spawned
            sql = "SELECT id FROM onward_jobs WHERE workflow = ? AND state || '' IN ('succeeded', 'failed')"
            parents += jobs.tx.column(sql, flow.id)
    _revive_descendants(jobs, job, revived, set(parents))


def restart_stopped(jobs: UnitOfWork, changed: list[JobRow]) -> None:
    """Revives the jobs that were still stopping when their cancelled parent was retried."""
    for job in changed:
        if job.state is State.CANCELLED and job.cancel_reason == descendants.RESTARTING:
            try:
                revive(jobs, job)
            except InvalidState:  # it, or a child, registered an undo in its last moments and rolls back
                continue


def _revive_descendants(jobs: UnitOfWork, asked: JobRow, revived: set[str], parents: set[str]) -> None:
    """Brings back the jobs that were cancelled with these parents, and not those cancelled on their own."""
    tree = descendants.descendants(jobs.tx, parents)
    family = parents | {child.id for children in tree.values() for child in children}
    returning: dict[str, descendants.Descendant] = {}
    pending = list(parents)
    while pending:
        for child in tree.get(pending.pop(), ()):
            cause = descendants.cancelled_with(child.cancel_reason)
            # A cause outside the family is an ancestor of the job that is retried.
            if cause is not None and (cause in revived or cause in returning or cause not in family):
                returning[child.id] = child
            if child.id in returning or child.cancel_reason is None:
                pending.append(child.id)
    if not returning:
        return
    children = jobs.load(sorted(returning))
    _refuse_if_rolled_back(jobs, asked, children, returning)
    for child_job in children:
        if child_job.state is State.RUNNING:
            jobs.request_cancel(child_job, descendants.RESTARTING)
    cancelled = [job for job in children if job.state is State.CANCELLED]
    _renew(jobs, [job for job in cancelled if job.workflow is None], keep_delay=True)
    if members := [job for job in cancelled if job.workflow is not None]:
        _revive_spawned_members(jobs, members)


def _refuse_if_rolled_back(
    jobs: UnitOfWork, asked: JobRow, children: list[JobRow], found: dict[str, descendants.Descendant]
) -> None:
    """The parent would go on as if the work of such a child still held."""
    undone = [job.id for job in children if found[job.id].phase not in (None, Phase.OPEN, Phase.CLOSED)]
    if not undone and (stopping := [job.id for job in children if job.state is State.RUNNING]):
        sql = "SELECT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = 'step_undo' LIMIT 1"
        undone = jobs.tx.column(sql, stopping)
    if undone:
        raise InvalidState(
            f"cannot retry job {asked.id}: job {undone[0]}, which it spawned, was cancelled with it and "
            "is being or was rolled back, so its recorded steps no longer hold. Enqueue it anew."
        )


def _revive_spawned_members(jobs: UnitOfWork, members: list[JobRow]) -> None:
    """Revives members of any number of workflows at once, except those that need a job that is lost."""
    needs = defaultdict(list)
    for child, parent, link, _ in jobs.tx.query(_PARENTS, [job.id for job in members]):
        if link == EdgeKind.NEED:
            needs[child].append(parent)
    needed = jobs.load(parent for parents in needs.values() for parent in parents)
    alive = {job.id for job in needed if job.state not in (State.FAILED, State.CANCELLED)}
    revived: dict[str, JobRow] = {}
    for job in members:  # parents come first
        if all(parent in alive or parent in revived for parent in needs[job.id]):
            revived[job.id] = job
    _renew(jobs, list(revived.values()), keep_delay=True)
    _recount(jobs, set(revived))
    counts = Counter(str(job.workflow) for job in revived.values())
    flows = phases.load(jobs.tx, list(counts))
    for flow in flows:
        if flow.id in revived:
            flow.blame = None
        elif flow.blame in revived:
            flow.blame = flow.id
        flow.phase, flow.ended_at, flow.unfinished = Phase.OPEN, None, flow.unfinished + counts[flow.id]
    phases.save(jobs.tx, flows)


def _why_not(jobs: UnitOfWork, flow: WorkflowRow) -> str:
    if flow.phase == Phase.STUCK:
        undo = next(job for job in jobs.find(_LOST, flow.id) if job.is_undo)
        return f"its work is being rolled back, and the undo {undo.id} is {undo.state}. Retry that."
    tense = "is being" if flow.ended_at is None else "was"
    return f"its work {tense} rolled back, so its recorded steps no longer hold. Enqueue it anew."


def _renew(jobs: UnitOfWork, lost: list[JobRow], keep_delay: bool = False) -> None:
    """Releases the jobs with a fresh budget. With `keep_delay`, those that never started keep their time."""
    for job in lost:
        job.failures = job.crashes = job.deaths = 0
        job.cancel_reason = job.blame = job.expires_at = job.error = None
        if job.attempt or (job.workflow is None and not keep_delay):
            job.due_at = jobs.tx.now
        jobs.release(job)
    if outermost := [job.id for job in lost if job.linked and job.workflow in (None, job.id)]:
        unique_keys.take_unique_back(jobs.tx, outermost)


def _revive_members(jobs: UnitOfWork, flow: WorkflowRow, asked: JobRow) -> set[str]:
    # With undos, any failure that stayed would roll the rest back at once.
    whole = bool(flow.undoable and flow.blame)
    alone = not (whole or asked.id in (flow.id, flow.blame) or jobs.tx.query(_ENTANGLED, asked.id, asked.id))
    lost = {job.id: job for job in ([asked] if alone else jobs.find(_LOST, flow.id))}
    parents: Parents = defaultdict(list)
    for child, parent, link, exists in jobs.tx.query(_PARENTS, list(lost)):
        parents[child].append((parent, link, exists))
    revived = _with_ancestors([asked.id, flow.id] if whole else [asked.id], lost, parents)
    _add_dependants(jobs, revived, lost, parents)
    _renew(jobs, [lost[job_id] for job_id in revived])
    _recount(jobs, revived)
    if (last := lost.get(flow.id)) is not None:  # it falls with any vital member
        flow.blame = None if last.id in revived else last.blame or last.id
    flow.phase, flow.ended_at, flow.unfinished = Phase.OPEN, None, flow.unfinished + len(revived)
    return revived


def _with_ancestors(start: list[str], lost: dict[str, JobRow], parents: Parents) -> set[str]:
    found: set[str] = set()
    while start:
        if (job_id := start.pop()) in found or job_id not in lost:
            continue
        found.add(job_id)
        for parent, link, exists in parents[job_id]:
            if link == EdgeKind.NEED and not exists:
                raise InvalidState(
                    f"cannot retry job {job_id}: it depends on job {parent}, which was deleted"
                )
            if link == EdgeKind.NEED or (parent in lost and lost[parent].state is State.CANCELLED):
                start.append(parent)
    return found


def _add_dependants(jobs: UnitOfWork, revived: set[str], lost: dict[str, JobRow], parents: Parents) -> None:
    """Revives those that nothing else holds down. The rest are blamed on what does."""
    blamed = []
    for job in lost.values():  # parents come first
        if job.id in revived or job.blame is None:
            continue
        needs = {parent: exists for parent, link, exists in parents[job.id] if link == EdgeKind.NEED}
        if fallen := sorted(parent for parent in needs if parent in lost and parent not in revived):
            # The middle one, so that retrying thousands in either order seldom comes this way.
            parent = lost[fallen[len(fallen) // 2]]
            culprit = parent if parent.blame in revived else lost.get(parent.blame or "", parent)
            if culprit.id != job.blame:
                job.blame_on(culprit, because_of(culprit))
                blamed.append((job.id, job.blame, job.cancel_reason, job.error))
        elif all(needs.values()):
            revived.add(job.id)
    jobs.tx.update("onward_jobs", "id, blame, cancel_reason, error", blamed)


def _recount(jobs: UnitOfWork, revived: set[str]) -> None:
    """Opens the edges out of revived jobs again, and counts what each child now waits for."""
    sql = "UPDATE onward_edges SET done = 0 WHERE parent IN (?ids) AND done = 1 RETURNING child"
    reopened = Counter(jobs.tx.column(sql, list(revived)))
    for child in jobs.load(reopened.keys() - revived):
        if child.state is State.WAITING:
            child.pending += reopened[child.id]
            jobs.release(child)
    sql = "SELECT child, count(*) FROM onward_edges WHERE child IN (?ids) AND done = 0 GROUP BY child"
    open_edges: dict[str, int] = dict(jobs.tx.query(sql, list(revived)))
    for job in jobs.load(revived):
        job.pending = open_edges.get(job.id, 0)
