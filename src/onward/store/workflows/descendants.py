"""Finds the jobs that a job has spawned, at any depth, and the jobs that spawned it.

A job's children are read from the records of its `spawn` steps. So a plain `enqueue` and a detached spawn
make no child, and neither does a spawn whose key returned a job that another job made.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onward.store.db.transaction import Row, Transaction
from onward.store.workflows import cascades
from onward.store.workflows.cascades import Listing

# The reason is stored data: `cancellation` writes it, and it is how a retry tells which jobs were
# cancelled together with their parent.
_FAMILY_REASON = re.compile(r"its (?:parent|ancestor) .* \(([0-9a-f-]{36})\) was cancelled", re.DOTALL)

# The value of a spawn's record is the child's id as a JSON string.
CHILD_ID = {
    "sqlite": "substr(r.value, 2, 36)",
    "postgres": "CASE WHEN r.style = 'spawn' AND r.status = 'done' THEN substr(r.value, 2, 36)::uuid END",
}

# The joins by which a recursive query gets from the job `f` to each `coalesce(member.id, child.id)` below it.
# A spawned workflow stands for all its members. Its undos have no parent, so they are left out.
CHILD_JOINS = {
    dialect: f"""
    LEFT JOIN onward_records r ON r.job_id = f.id
        AND r.kind = 'step' AND r.style = 'spawn' AND r.status = 'done'
    LEFT JOIN onward_jobs child ON child.id = {child} AND child.parent = f.id
    LEFT JOIN onward_jobs member ON member.workflow = child.id AND member.parent = f.id
    """
    for dialect, child in CHILD_ID.items()
}

# `nullif` makes a NULL that has the type of an id on either database. Outer joins fix the order
# of the tables: a planner that believes one of them empty would read all of it at each level.
_DESCENDANTS = """
WITH RECURSIVE family (id, parent) AS (
    SELECT id, nullif(id, id) FROM onward_jobs WHERE id IN (?ids)
    UNION
    SELECT coalesce(member.id, child.id), f.id FROM family f
    {children}
)
SELECT f.id, f.parent, j.state, j.cancel_reason, j.workflow,
    (SELECT phase FROM onward_workflows WHERE id = j.workflow)
FROM family f LEFT JOIN onward_jobs j ON j.id = f.id WHERE f.id IS NOT NULL AND f.parent IS NOT NULL
"""

# For each workflow, the descendants of its members that were cancelled and still run, and the spawned
# workflows whose own rollback is under way. Such a rollback itself waits for the jobs further down.
_STILL_STOPPING = """
WITH RECURSIVE family (root, id, is_member, rolling_back) AS (
    SELECT workflow, id, 1, nullif(id, id) FROM onward_jobs
    WHERE workflow IN (?ids) AND attempt > 0 AND (workflow IN (?ids) OR state || '' = 'cancelled')
    UNION
    SELECT f.root, coalesce(member.id, child.id), 0,
        (SELECT id FROM onward_workflows WHERE id = child.workflow AND phase IN ('unwinding', 'undoing'))
    FROM family f
    {children}
    WHERE f.rolling_back IS NULL
), stopping AS (
    SELECT DISTINCT root, coalesce(rolling_back, id) AS id FROM family f
    WHERE is_member = 0 AND (rolling_back IS NOT NULL OR (
        SELECT 1 FROM onward_jobs WHERE id = f.id AND state || '' = 'running' AND cancel_reason IS NOT NULL
    ) = 1)
)
SELECT root, id FROM (
    SELECT root, id, row_number() OVER (PARTITION BY root ORDER BY id) AS place FROM stopping
) numbered WHERE place <= ? ORDER BY root, id
"""

# For each spawned job: how many rows were visited at and below it, and whether one of them is unfinished.
_VISITS = """
WITH RECURSIVE family (root, id, ended_at) AS (
    SELECT child.id, coalesce(member.id, child.id), {ended_at} FROM onward_jobs child
    LEFT JOIN onward_jobs member ON child.ended_at IS NOT NULL
        AND member.workflow = child.id AND member.parent = child.parent
    WHERE child.id IN (?ids)
    UNION
    SELECT f.root, coalesce(member.id, child.id), {ended_at} FROM family f
    {children}
    WHERE f.ended_at IS NOT NULL {inner_limit}
)
SELECT root, count(*), max(CASE WHEN id IS NOT NULL AND ended_at IS NULL THEN 1 ELSE 0 END)
FROM (SELECT * FROM family {outer_limit}) visited GROUP BY root
"""
# Each database stops the recursion early with the limit in another place.
_WITH_UNFINISHED = {
    dialect: _VISITS.format(
        children=children,
        ended_at="CASE WHEN member.id IS NULL THEN child.ended_at ELSE member.ended_at END",
        inner_limit="LIMIT ?" if dialect == "sqlite" else "",
        outer_limit="" if dialect == "sqlite" else "LIMIT ?",
    )
    for dialect, children in CHILD_JOINS.items()
}
_NO_LIMIT = 2**62

# In both of these a row ends with a job's id, its parent, whether it stands for a whole workflow, its
# attempt and its end.
CHILDREN = {
    dialect: Listing(
        f"onward_records r LEFT JOIN onward_jobs c ON c.id = {child} AND c.parent = r.job_id "
        "WHERE r.kind = 'step' AND r.style = 'spawn' AND r.status = 'done'",
        "r.job_id",
        ("r.name",),
        "c.id, c.parent, CASE WHEN c.workflow IS NULL THEN 0 ELSE 1 END, c.attempt, c.ended_at",
    )
    for dialect, child in CHILD_ID.items()
}
MEMBERS = Listing(
    "onward_jobs m WHERE 1 = 1", "m.workflow", ("m.id",), "id AS job, parent, 0, attempt, ended_at"
)

# It stops at a job that spawned nothing, as a line of plain enqueues can be of any length.
_ANCESTORS = """
WITH RECURSIVE above (id, parent) AS (
    SELECT id, parent FROM onward_jobs WHERE id IN (?ids)
    UNION
    SELECT j.id, j.parent FROM above LEFT JOIN onward_jobs j ON j.id = above.parent AND (
        SELECT 1 FROM onward_records WHERE job_id = j.id AND kind = 'step' AND style = 'spawn' LIMIT 1
    ) = 1
)
SELECT a.id, a.parent, j.ended_at, j.workflow, CASE WHEN j.cancel_reason IS NULL THEN 0 ELSE 1 END
FROM above a LEFT JOIN onward_jobs j ON j.id = a.id WHERE a.id IS NOT NULL
"""


class Ancestor(NamedTuple):
    """A job on the way from another one up to the job that spawned them all."""

    id: str
    parent: str | None
    ended_at: float | None
    workflow: str | None
    is_cancelled: int  # or is running and has been told to stop


class Descendant(NamedTuple):
    """A spawned job, or a member of a spawned workflow, as read without locking its row."""

    id: str
    parent: str
    state: str
    cancel_reason: str | None
    workflow: str | None
    phase: str | None


Tree = Mapping[str, list[Descendant]]  # each job's children, by its id


def has_spawned(job_id: str) -> str:
    """An SQL condition for whether the job with this id has the record of a spawn."""
    spawns = f"SELECT 1 FROM onward_records WHERE job_id = {job_id} AND kind = 'step' AND style = 'spawn'"
    return f"({spawns} LIMIT 1) = 1"


def descendants(tx: Transaction, job_ids: Iterable[str]) -> Tree:
    """All that these jobs have spawned, at any depth and finished or not, read in one query.

    There may be any number, so a worker uses `at_most`.
    """
    roots = list(job_ids)
    return _tree(tx.query(_DESCENDANTS.format(children=CHILD_JOINS[tx.dialect]), roots) if roots else [])


def at_most(tx: Transaction, job_ids: Iterable[str], limit: int) -> Tree | None:
    """Like `descendants`, but None if there are more than `limit`."""
    tree, last_level = first_levels(tx, list(job_ids), limit)
    return None if last_level else tree


def first_levels(tx: Transaction, job_ids: list[str], limit: int) -> tuple[Tree, list[str]]:
    """As many whole levels of the tree below these jobs as have `limit` jobs at most, which may be none.

    Also returns the jobs of the last level, if there is more below it. Both databases go level by level.
    """
    sql = f"{_DESCENDANTS.format(children=CHILD_JOINS[tx.dialect])} LIMIT ?"
    rows = tx.query(sql, job_ids, limit + 1) if job_ids else []
    tree = _tree(rows)
    if len(rows) <= limit:
        return tree, []
    roots, level = set(job_ids), job_ids
    while True:
        below = [child.id for parent in level for child in tree.get(parent, ()) if child.id not in roots]
        if not any(job_id in tree for job_id in below):  # this is the level that was cut off
            cut_off = set(level)
            return {parent: some for parent, some in tree.items() if parent not in cut_off}, level
        level = below


def _tree(rows: list[Row]) -> Tree:
    tree: dict[str, list[Descendant]] = defaultdict(list)
    for child in map(Descendant._make, rows):
        tree[child.parent].append(child)
    return dict(tree)


def with_unfinished(tx: Transaction, children: list[str]) -> dict[str, bool]:
    """Whether each spawned job or workflow is unfinished, or has an unfinished job below it.

    It reads one row for each. It answers for as many as the database can visit in a batch, and for one at
    least.
    """
    limit = cascades.history_batch_size()
    while children:
        rows = tx.query(_WITH_UNFINISHED[tx.dialect], children, limit if len(children) > 1 else _NO_LIMIT)
        if len(children) == 1 or sum(visits for _, visits, _ in rows) < limit:
            return dict.fromkeys(children, False) | {child: bool(found) for child, _, found in rows}
        children = children[: max(1, len(children) // 4)]
    return {}


def with_ancestors(tx: Transaction, job_ids: Iterable[str]) -> list[Ancestor]:
    """These jobs and all that may be their ancestors, in one query. It may include a plain enqueuer."""
    return list(map(Ancestor._make, tx.query(_ANCESTORS, list(job_ids))))


def cancelled_with(reason: str | None) -> str | None:
    """The id of the ancestor whose cancellation gave this reason, if one did."""
    match = _FAMILY_REASON.fullmatch(reason or "")
    return match[1] if match else None


def still_stopping(
    tx: Transaction, workflows: list[str], failed: list[str], limit: int
) -> dict[str, list[str]]:
    """For each workflow that has any, the first `limit` of the spawned jobs that its undos must wait for.

    Those are below any member of the workflows in `failed`, and below the cancelled members of the others.
    """
    stopping = defaultdict(list)
    sql = _STILL_STOPPING.format(children=CHILD_JOINS[tx.dialect])
    for workflow, job_id in tx.query(sql, workflows, failed, limit) if workflows else ():
        stopping[workflow].append(job_id)
    return dict(stopping)
