"""Jobs and the jobs that they spawned: finding descendants, and cancelling them with their ancestor.

A job's children are read from the records of its `spawn` steps. So a plain `enqueue` and a detached spawn
make no child, and neither does a spawn whose key returned a job that another job made.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from onward.model.states import ROLLING_BACK, State
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import joins

# Replaces the cancel reason of a job that is still stopping when its parent is retried.
RESTARTING = "its parent was cancelled and then retried, so it starts again once it has stopped"

# The reason is stored data: it is how a retry tells which jobs were cancelled together with their parent.
_FAMILY_REASON = re.compile(r"its (?:parent|ancestor) .* \(([0-9a-f-]{36})\) was cancelled", re.DOTALL)

# The value of a spawn's record is the child's id as a JSON string.
_CHILD_ID = {
    "sqlite": "substr(r.value, 2, 36)",
    "postgres": "CASE WHEN r.style = 'spawn' AND r.status = 'done' THEN substr(r.value, 2, 36)::uuid END",
}

# A spawned workflow stands for all its members. Its undos have no parent, so they are left out.
# `nullif` makes a NULL that has the type of an id on either database. Outer joins fix the order
# of the tables: a planner that believes one of them empty would read all of it at each level.
_DESCENDANTS = """
WITH RECURSIVE family (id, parent) AS (
    SELECT id, nullif(id, id) FROM onward_jobs WHERE id IN (?ids)
    UNION
    SELECT coalesce(member.id, child.id), f.id FROM family f
    LEFT JOIN onward_records r ON r.job_id = f.id
        AND r.kind = 'step' AND r.style = 'spawn' AND r.status = 'done'
    LEFT JOIN onward_jobs child ON child.id = {child} AND child.parent = f.id
    LEFT JOIN onward_jobs member ON member.workflow = child.id AND member.parent = f.id
)
SELECT f.id, f.parent, j.state, j.cancel_reason, j.workflow,
    (SELECT phase FROM onward_workflows WHERE id = j.workflow)
FROM family f LEFT JOIN onward_jobs j ON j.id = f.id WHERE f.id IS NOT NULL AND f.parent IS NOT NULL
"""

# It stops at a job that spawned nothing, as a line of plain enqueues can be of any length.
_ANCESTORS = """
WITH RECURSIVE above (id, parent) AS (
    SELECT id, parent FROM onward_jobs WHERE id IN (?ids)
    UNION
    SELECT j.id, j.parent FROM above LEFT JOIN onward_jobs j ON j.id = above.parent AND (
        SELECT 1 FROM onward_records WHERE job_id = j.id AND kind = 'step' AND style = 'spawn' LIMIT 1
    ) = 1
)
SELECT id, parent, (SELECT ended_at FROM onward_jobs WHERE id = above.id) FROM above WHERE id IS NOT NULL
"""


class Ancestor(NamedTuple):
    """A job on the way up from another to the first of its family."""

    id: str
    parent: str | None
    ended_at: float | None


class Descendant(NamedTuple):
    """A spawned job, or a member of a spawned workflow, as read without locking its row."""

    id: str
    parent: str
    state: str
    cancel_reason: str | None
    workflow: str | None
    phase: str | None


Tree = Mapping[str, list[Descendant]]  # each job's children, by its id


def descendants(tx: Transaction, job_ids: Iterable[str]) -> Tree:
    """Everything below these jobs, finished or not, in one query."""
    tree: dict[str, list[Descendant]] = defaultdict(list)
    if roots := list(job_ids):
        for child in map(Descendant._make, tx.query(_DESCENDANTS.format(child=_CHILD_ID[tx.dialect]), roots)):
            tree[child.parent].append(child)
    return dict(tree)


def with_ancestors(tx: Transaction, job_ids: Iterable[str]) -> list[Ancestor]:
    """These jobs and all that may be their ancestors, in one query. It may include a plain enqueuer."""
    return list(map(Ancestor._make, tx.query(_ANCESTORS, list(job_ids))))


def cancelled_with(reason: str | None) -> str | None:
    """The id of the ancestor whose cancellation gave this reason, if one did."""
    match = _FAMILY_REASON.fullmatch(reason or "")
    return match[1] if match else None


def is_cancelled(reason: str | None) -> bool:
    """Whether a job with this cancel reason is to stay stopped."""
    return reason not in (None, RESTARTING)


def is_being_cancelled(tx: Transaction, job_id: str) -> bool:
    """Whether a running job has been told to stop, though its worker may not know yet."""
    return tx.value("SELECT cancel_reason FROM onward_jobs WHERE id = ?", job_id) is not None


def cancel_descendants(jobs: UnitOfWork, changed: list[JobRow]) -> None:
    """Cancels the unfinished descendants of those jobs that are cancelled, or marked to be."""
    cancelled = [job for job in changed if is_cancelled(job.cancel_reason)]
    # For each job whose children are to go, the cancelled job that their reason will name.
    causes = {job.id: job for job in cancelled if job.attempt}
    if workflows := {job.id: job for job in cancelled if job.id == job.workflow and job.blame is None}:
        sql = (
            "SELECT id, workflow FROM onward_jobs "
            "WHERE workflow IN (?ids) AND state || '' IN ('succeeded', 'failed')"
        )
        causes |= {member: workflows[flow] for member, flow in jobs.tx.query(sql, list(workflows))}
    tree, unfinished = _lock_descendants(jobs, causes)
    pending = list(causes.items())
    while pending:
        parent_id, cause = pending.pop()
        relation = "parent" if cause.id == parent_id else "ancestor"
        reason = f"its {relation} {cause.task} ({cause.id}) was cancelled"
        for child in tree.get(parent_id, ()):
            job = unfinished.get(child.id)
            if job is not None and not is_cancelled(job.cancel_reason):
                joins.stop(jobs, job, reason)
            if child.id not in causes:
                pending.append((child.id, job or cause))


def _lock_descendants(jobs: UnitOfWork, job_ids: Collection[str]) -> tuple[Tree, dict[str, JobRow]]:
    """The tree below these jobs, and the locked rows of its unfinished jobs."""
    seen_finished: set[str] = set()
    while True:
        tree = descendants(jobs.tx, job_ids)
        found = [child.id for some in tree.values() for child in some if not State(child.state).finished]
        if found:
            jobs.tx.take_global_lock()
        rows = jobs.load(sorted(found))
        # A job can spawn until its row is locked. If it is then cancelled, its children are looked up again
        # anyway. If it has finished meanwhile, only reading the tree again finds them.
        finished = {job.id for job in rows if job.state.finished}
        if finished <= seen_finished:
            return tree, {job.id: job for job in rows if not job.state.finished}
        seen_finished |= finished


def still_stopping(tree: Tree, job_ids: Iterable[str]) -> list[str]:
    """The descendants that were cancelled and still run, or whose own rollback is under way."""
    stopping = set()
    pending = list(job_ids)
    while pending:
        for child in tree.get(pending.pop(), ()):
            if child.workflow is not None and child.phase in ROLLING_BACK:
                stopping.add(child.workflow)  # that rollback waits for the jobs further down
                continue
            if child.state == State.RUNNING and child.cancel_reason is not None:
                stopping.add(child.id)
            pending.append(child.id)
    return sorted(stopping)
