"""Finds the jobs that a job has spawned, at any depth, and the jobs that spawned it.

A job's children are read from the records of its `spawn` steps. So a plain `enqueue` and a detached spawn
make no child, and neither does a spawn whose key returned a job that another job made.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onward.model.states import ROLLING_BACK, State
from onward.store.db.transaction import Transaction

# The reason is stored data: `cancellation` writes it, and it is how a retry tells which jobs were
# cancelled together with their parent.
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
    """A job on the way from another one up to the job that spawned them all."""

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
    """All that these jobs have spawned, at any depth and finished or not, read in one query."""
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
