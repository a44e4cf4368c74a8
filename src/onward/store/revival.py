"""Retrying a finished job by hand, together with the part of its workflow that fell with it."""

from collections import defaultdict

from onward.model.errors import InvalidState
from onward.model.states import Phase, State
from onward.model.submission import Link
from onward.store import workflows
from onward.store.rows import JobRow, JobSet, because_of
from onward.store.transaction import Transaction

_LOST = "SELECT id FROM onward_jobs WHERE workflow = ? AND state || '' IN ('failed', 'cancelled') ORDER BY id"

_PARENTS = """
SELECT e.child, e.parent, e.link, (SELECT 1 FROM onward_jobs WHERE id = e.parent)
FROM onward_edges e WHERE e.child IN (?ids)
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


def _why_not(jobs: JobSet, flow: workflows.WorkflowRow) -> str:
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
    jobs.release(job)


def _revive_members(jobs: JobSet, flow: workflows.WorkflowRow, asked: JobRow) -> None:
    tx = jobs.tx
    lost = {job.id: job for job in jobs.find(_LOST, flow.id)}
    parents = defaultdict(list)
    for child, parent, link, exists in tx.query(_PARENTS, list(lost)):
        parents[child].append((parent, link, exists))
    # With undos, any failure that stayed would roll the rest back at once.
    revived = _with_ancestors([asked.id, flow.id] if flow.undoable else [asked.id], lost, parents)
    for job in lost.values():  # parents come first
        needs = [(parent, exists) for parent, link, exists in parents[job.id] if link == Link.NEED]
        if job.id in revived or job.blame is None:
            continue
        if fallen := next(
            (lost[parent] for parent, _ in needs if parent in lost and parent not in revived), None
        ):
            culprit = lost.get(fallen.blame or "", fallen)
            job.blame = culprit.id
            sql = "UPDATE onward_jobs SET blame = ?, cancel_reason = ? WHERE id = ?"
            tx.execute(sql, culprit.id, because_of(culprit), job.id)
        elif all(exists for _, exists in needs):
            revived.add(job.id)
    for job_id in revived:
        _renew(jobs, lost[job_id])
    _recount(jobs, list(revived))
    still_lost = (job for job in lost.values() if job.id not in revived and "region" not in job.options)
    flow.blame = next((job.blame or job.id for job in still_lost), None)
    flow.phase, flow.ended_at, flow.unfinished = Phase.OPEN, None, flow.unfinished + len(revived)


def _with_ancestors(
    start: list[str], lost: dict[str, JobRow], parents: dict[str, list[tuple[str, str, int]]]
) -> set[str]:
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


def _recount(jobs: JobSet, revived: list[str]) -> None:
    """Opens the edges out of revived jobs again, and counts what each child now waits for."""
    tx = jobs.tx
    children = jobs.find("UPDATE onward_edges SET done = 0 WHERE parent IN (?ids) RETURNING child", revived)
    waiting = {
        job.id: job
        for job in [*children, *jobs.load(revived)]
        if _is_unstarted(job) or job.id in jobs.unplaced
    }
    open_edges = _open_edges(tx, list(waiting))
    for job in waiting.values():
        job.pending = open_edges.get(job.id, 0)
        jobs.release(job)


def _is_unstarted(job: JobRow) -> bool:
    return job.state is State.WAITING and job.pending > 0


def _open_edges(tx: Transaction, children: list[str]) -> dict[str, int]:
    return dict(
        tx.query(
            "SELECT child, count(*) FROM onward_edges WHERE child IN (?ids) AND done = 0 GROUP BY child",
            children,
        )
    )
