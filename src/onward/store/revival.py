"""Retrying a finished job by hand, together with the part of its workflow that fell with it."""

from collections import Counter, defaultdict

from onward.model.errors import InvalidState
from onward.model.states import Phase, State
from onward.model.submission import Link
from onward.store import keys, workflows
from onward.store.rows import JobRow, JobSet, because_of
from onward.store.workflows import WorkflowRow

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


def revive(jobs: JobSet, job: JobRow) -> None:
    flow = workflows.of(jobs.tx, job)
    if flow is None:
        _renew(jobs, job)
        return
    if job.is_undo:
        flow.phase = Phase.UNDOING
        _renew(jobs, job)
    elif flow.phase in (Phase.OPEN, Phase.CLOSED):
        _revive_members(jobs, flow, job)
    else:
        raise InvalidState(f"cannot retry job {job.id}: {_why_not(jobs, flow)}")
    workflows.save(jobs.tx, [flow])


def _why_not(jobs: JobSet, flow: WorkflowRow) -> str:
    if flow.phase == Phase.STUCK:
        undo = next(job for job in jobs.find(_LOST, flow.id) if job.is_undo)
        return f"its work is being rolled back, and the undo {undo.id} is {undo.state}. Retry that."
    tense = "is being" if flow.ended_at is None else "was"
    return f"its work {tense} rolled back, so its recorded steps no longer hold. Enqueue it anew."


def _renew(jobs: JobSet, job: JobRow) -> None:
    job.failures = job.crashes = job.deaths = 0
    job.cancel_reason = job.blame = job.expires_at = job.error = None
    if job.attempt or job.workflow is None:
        job.due_at = jobs.tx.now
    if job.linked and job.workflow in (None, job.id):
        keys.take_unique_back(jobs.tx, job.id)
    jobs.release(job)


def _revive_members(jobs: JobSet, flow: WorkflowRow, asked: JobRow) -> None:
    # With undos, any failure that stayed would roll the rest back at once.
    whole = bool(flow.undoable and flow.blame)
    alone = not (whole or asked.id in (flow.id, flow.blame) or jobs.tx.query(_ENTANGLED, asked.id, asked.id))
    lost = {job.id: job for job in ([asked] if alone else jobs.find(_LOST, flow.id))}
    parents: Parents = defaultdict(list)
    for child, parent, link, exists in jobs.tx.query(_PARENTS, list(lost)):
        parents[child].append((parent, link, exists))
    revived = _with_ancestors([asked.id, flow.id] if whole else [asked.id], lost, parents)
    _add_dependants(jobs, revived, lost, parents)
    for job_id in revived:
        _renew(jobs, lost[job_id])
    _recount(jobs, revived)
    if (last := lost.get(flow.id)) is not None:  # it falls with any vital member
        flow.blame = None if last.id in revived else last.blame or last.id
    flow.phase, flow.ended_at, flow.unfinished = Phase.OPEN, None, flow.unfinished + len(revived)


def _with_ancestors(start: list[str], lost: dict[str, JobRow], parents: Parents) -> set[str]:
    found: set[str] = set()
    while start:
        if (job_id := start.pop()) in found or job_id not in lost:
            continue
        found.add(job_id)
        for parent, link, exists in parents[job_id]:
            if link == Link.NEED and not exists:
                raise InvalidState(
                    f"cannot retry job {job_id}: it depends on job {parent}, which was deleted"
                )
            if link == Link.NEED or (parent in lost and lost[parent].state is State.CANCELLED):
                start.append(parent)
    return found


def _add_dependants(jobs: JobSet, revived: set[str], lost: dict[str, JobRow], parents: Parents) -> None:
    """Revives those that nothing else holds down. The rest are blamed on what does."""
    blamed = []
    for job in lost.values():  # parents come first
        if job.id in revived or job.blame is None:
            continue
        needs = {parent: exists for parent, link, exists in parents[job.id] if link == Link.NEED}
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


def _recount(jobs: JobSet, revived: set[str]) -> None:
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
