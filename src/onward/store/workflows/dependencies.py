"""Dependencies between a workflow's jobs: releasing and cancelling dependants, and carrying results."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from onward.model.failure import ErrorInfo, Failure, dump_error
from onward.model.new_jobs import EdgeKind
from onward.model.states import State
from onward.model.values import MAX_BYTES, encode
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of

_ALL_THAT_NEED = """
WITH RECURSIVE below (parent, child) AS (
    SELECT parent, child FROM onward_edges WHERE parent IN (?ids) AND link = 'need' AND done = 0
    UNION
    SELECT e.parent, e.child FROM below b JOIN onward_edges e ON e.parent = b.child
    WHERE e.link = 'need' AND e.done = 0
)
SELECT parent, child FROM below
"""

# An edge that only orders its child has a negative position.
_INPUTS = """
SELECT e.child, e.parent, (SELECT result FROM onward_jobs WHERE id = e.parent) FROM onward_edges e
WHERE e.child IN (?ids) AND e.position >= 0 ORDER BY e.child, e.position
"""


def follow(jobs: UnitOfWork, finished: list[JobRow]) -> None:
    lost = [job for job in finished if job.state is not State.SUCCEEDED and not job.is_undo]
    if lost:
        _cancel_dependants(jobs, lost)
    mark_done(jobs, [job.id for job in finished if job.state is State.SUCCEEDED or not job.is_undo])


def mark_done(jobs: UnitOfWork, parents: list[str]) -> None:
    """Each edge is counted once, whatever is retried or delivered twice."""
    sql = "UPDATE onward_edges SET done = 1 WHERE parent IN (?ids) AND done = 0 RETURNING child"
    released = jobs.tx.column(sql, parents)
    children = {child.id: child for child in jobs.load(released) if child.state is State.WAITING}
    for child in filter(None, map(children.get, released)):
        child.pending -= 1
        jobs.release(child)


def _cancel_dependants(jobs: UnitOfWork, lost: list[JobRow]) -> None:
    children = defaultdict(list)
    for parent, child in jobs.tx.query(_ALL_THAT_NEED, [job.id for job in lost]):
        children[parent].append(child)
    rows = {job.id: job for job in jobs.load(child for group in children.values() for child in group)}
    for job in sorted(lost, key=lambda job: job.state is not State.FAILED):
        culprit, stack = root_cause(jobs, job), [job.id]
        while stack:
            for child in filter(None, map(rows.get, children.pop(stack.pop(), ()))):
                if not child.state.finished:
                    jobs.cancel(child, because_of(culprit), culprit)
                    stack.append(child.id)


def root_cause(jobs: UnitOfWork, job: JobRow) -> JobRow:
    return (jobs.get(job.blame) if job.blame else None) or job


def inputs_of(tx: Transaction, job_ids: list[str]) -> dict[str, list[str]]:
    """The stored results that each job's arguments refer to."""
    inputs: dict[str, list[str]] = defaultdict(list)
    for child, _, result in tx.query(_INPUTS, job_ids) if job_ids else ():
        inputs[child].append(result or "null")
    return dict(inputs)


def complete_group(jobs: UnitOfWork, group: JobRow) -> None:
    members = [row[1:] for row in jobs.tx.query(_INPUTS, [group.id])]
    lost = {job.id: job for job in jobs.load(job_id for job_id, result in members if result is None)}
    results = [result or encode(_failure(jobs, job_id, lost.get(job_id))) for job_id, result in members]
    if sum(map(len, results)) + len(results) > MAX_BYTES:
        why = "the results of this group add up to more than 16 MiB; return ids instead of whole records"
        group.error = dump_error(ErrorInfo("UnstorableValue", why))
        jobs.finish(group, State.FAILED)
    else:
        group.result, group.error = f"[{','.join(results)}]", None
        jobs.finish(group, State.SUCCEEDED)


def _failure(jobs: UnitOfWork, job_id: str, job: JobRow | None) -> Failure:
    if job is None:
        return Failure(job_id, "", ErrorInfo("JobCancelled", "it was deleted"))
    return root_cause(jobs, job).failure


def chain_in_order(tx: Transaction, ids: Sequence[str]) -> None:
    rows = [(child, -1, parent, EdgeKind.HOLD.value) for parent, child in pairwise(ids)]
    tx.insert("onward_edges", "child, position, parent, link", rows)
