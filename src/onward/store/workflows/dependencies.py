"""The edges between a workflow's jobs: waking or cancelling dependants, and passing results on.

An edge leads from a parent to the child that waits for it. A job's `pending` counts its open edges. So a job
cannot start while an edge is left for a later transaction, whatever has become of the parent.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from onward.model.new_jobs import Edge, EdgeKind
from onward.model.states import State
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of
from onward.store.workflows import cascades
from onward.store.workflows.cascades import Cascade, Remainder

_BELOW = """
WITH RECURSIVE below (child, position, parent) AS (
    SELECT child, position, parent FROM onward_edges WHERE parent IN (?ids) AND link = 'need' AND done = 0
    UNION
    SELECT e.child, e.position, e.parent FROM below b
"""
_NEEDS_IT = "e.parent = b.child AND e.link = 'need' AND e.done = 0"
# Each database stops the recursion early with the limit in another place. With a plain join, PostgreSQL would
# read all edges at each level while it believes that there are few.
_DEPENDANTS = {
    Dialect.SQLITE: f"{_BELOW} JOIN onward_edges e ON {_NEEDS_IT} LIMIT ?) SELECT * FROM below",
    Dialect.POSTGRES: f"{_BELOW}, LATERAL (SELECT * FROM onward_edges e WHERE {_NEEDS_IT} OFFSET 0) e) "
    "SELECT * FROM below LIMIT ?",
}

_FIRST_OPEN = "FROM onward_edges WHERE parent IN (?ids) AND done = 0 LIMIT ?"
_CLOSE = {
    Dialect.SQLITE: f"(child, position) IN (SELECT child, position {_FIRST_OPEN})",
    Dialect.POSTGRES: f"ctid = ANY(ARRAY(SELECT ctid {_FIRST_OPEN}))",
}

_WITH_OPEN_EDGES = """
SELECT workflow, id FROM onward_jobs j
WHERE id IN (?ids) AND (SELECT 1 FROM onward_edges WHERE parent = j.id AND done = 0 LIMIT 1) = 1
"""

# An edge that only orders its child has a negative position.
_INPUTS = """
SELECT e.child, (SELECT result FROM onward_jobs WHERE id = e.parent) FROM onward_edges e
WHERE e.child IN (?ids) AND e.position >= 0 ORDER BY e.child, e.position
"""


def update_dependants(jobs: UnitOfWork, finished: list[JobRow]) -> None:
    """Cancels what needed the results of unsuccessful jobs, and lets the other dependants go on.

    An undo that did not succeed holds the later undos back.
    """
    parents = [job for job in finished if job.state is State.SUCCEEDED or not job.is_undo]
    unsuccessful = [job for job in parents if job.state is not State.SUCCEEDED]
    if not cascades.room(jobs.tx):
        _leave(jobs.tx, [job.id for job in parents])
        return
    if unsuccessful and not _cancel_dependants(jobs, unsuccessful):
        parents = [job for job in parents if job.state is State.SUCCEEDED]
    mark_done(jobs, [job.id for job in parents])


def mark_done(jobs: UnitOfWork, parents: list[str]) -> None:
    """Closes a batch of the edges out of these jobs and wakes their children, and leaves the rest for later.

    Each edge is counted once, whatever is retried or delivered twice.
    """
    if not parents:
        return
    tx, limit = jobs.tx, cascades.room(jobs.tx) + len(parents) + 1
    sql = f"UPDATE onward_edges SET done = 1 WHERE {_CLOSE[tx.dialect]} RETURNING parent, child"
    closed = tx.query(sql, parents, limit)
    released = [child for _, child in closed]
    children = {child.id: child for child in jobs.load(released) if child.state is State.WAITING}
    for child in filter(None, map(children.get, released)):
        child.pending -= 1
        state.wake(jobs, child)
    cascades.spend(tx, len(children))
    if len(closed) == limit:
        _leave(tx, parents, begun={parent for parent, _ in closed})


def _cancel_dependants(jobs: UnitOfWork, unsuccessful: list[JobRow]) -> bool:
    """Cancels a batch of the jobs that need the result of one of these, directly or not.

    Returns whether that was all of them. If not, these jobs' other edges are left for later.
    """
    tx, ids = jobs.tx, [job.id for job in unsuccessful]
    limit = cascades.room(tx) + len(ids) + 1
    edges = [Edge._make((*row, EdgeKind.NEED.value)) for row in tx.query(_DEPENDANTS[tx.dialect], ids, limit)]
    children = defaultdict(list)
    for edge in edges:
        children[edge.parent].append(edge.child)
    blamed = [job.blame for job in unsuccessful if job.blame and job.id in children]
    rows = {job.id: job for job in jobs.load([*(edge.child for edge in edges), *blamed])}
    cancelled = []
    for job in failed_first([job for job in unsuccessful if job.id in children]):
        cause, stack = root_cause(jobs, job), [job.id]
        while stack:
            for child in filter(None, map(rows.get, children.pop(stack.pop(), ()))):
                if not child.state.finished:
                    state.cancel(jobs, child, because_of(cause), cause)
                    stack.append(child.id)
                    cancelled.append(child.id)
    cascades.spend(tx, len(cancelled))
    if len(edges) < limit:
        return True
    followed = {*ids, *cancelled}
    set_done(tx, [edge for edge in edges if edge.parent in followed], done=True)
    _leave(tx, ids, begun={edge.parent for edge in edges})
    return False


def set_done(tx: Transaction, edges: Sequence[Edge], done: bool) -> None:
    """Closes or opens stored edges, without counting that in their children."""
    conflict = "ON CONFLICT (child, position) DO UPDATE SET done = excluded.done"
    rows = [(*edge, int(done)) for edge in edges]
    tx.insert("onward_edges", "child, position, parent, link, done", rows, conflict)


def bypass(tx: Transaction, undos: list[str]) -> None:
    """Takes waiting undos out of their sequences, so that the next one waits for what they waited for."""
    if not undos:
        return
    before = tx.query_later("SELECT child, parent FROM onward_edges WHERE child IN (?ids)", undos)
    after = tx.query("SELECT child, parent FROM onward_edges WHERE parent IN (?ids)", undos)
    earlier: dict[str, str] = dict(before())
    rows = []
    for child, parent in after:
        if child not in earlier:
            while parent in earlier:
                parent = earlier[parent]
            rows.append((child, -1, parent, EdgeKind.HOLD.value))
    conflict = "ON CONFLICT (child, position) DO UPDATE SET parent = excluded.parent"
    tx.insert("onward_edges", "child, position, parent, link", rows, conflict)
    tx.execute_later("DELETE FROM onward_edges WHERE child IN (?ids)", undos)


def _leave(tx: Transaction, parents: list[str], begun: Collection[str] = ()) -> None:
    """Leaves the open edges out of these jobs for later. Of those in `begun`, a batch was not enough."""
    by_workflow = defaultdict(list)
    for workflow, job_id in tx.query(_WITH_OPEN_EDGES, parents):
        by_workflow[workflow].append(job_id)
    cascades.leave(
        tx,
        Cascade.FOLLOW_EDGES,
        (Remainder(each, ids, any(job_id in begun for job_id in ids)) for each, ids in by_workflow.items()),
    )


def failed_first(finished: list[JobRow]) -> list[JobRow]:
    """The jobs with the failed ones first, so that a failure is blamed in preference to a cancellation."""
    failed = [job for job in finished if job.state is State.FAILED]
    return failed + [job for job in finished if job.state is not State.FAILED]


def load_root_causes(jobs: UnitOfWork, rows: Iterable[JobRow]) -> None:
    """Loads what `root_cause` needs for all these jobs, in one query."""
    jobs.load(job.blame for job in rows if job.blame)


def root_cause(jobs: UnitOfWork, job: JobRow) -> JobRow:
    """The job whose end cancelled this one, or else the job itself."""
    return (jobs.get(job.blame) if job.blame else None) or job


def inputs_of(tx: Transaction, job_ids: list[str]) -> dict[str, list[str]]:
    """The stored results that each job's arguments refer to."""
    inputs: dict[str, list[str]] = defaultdict(list)
    for child, result in tx.query(_INPUTS, job_ids) if job_ids else ():
        inputs[child].append(result or "null")
    return dict(inputs)
