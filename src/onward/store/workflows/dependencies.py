"""The edges between a workflow's jobs: waking or cancelling dependants, and passing results on.

An edge leads from a parent to the child that waits for it. A job's `pending` counts its open edges.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from onward.model.failure import ErrorInfo, Failure, dump_error
from onward.model.new_jobs import EdgeKind
from onward.model.states import State
from onward.model.values import MAX_BYTES, encode
from onward.store.db.transaction import Transaction
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of

_ALL_DEPENDANTS = """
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


def update_dependants(jobs: UnitOfWork, finished: list[JobRow]) -> None:
    """Cancels what needed the results of unsuccessful jobs, and lets the other dependants go on.

    An undo that did not succeed holds the later undos back.
    """
    unsuccessful = [job for job in finished if job.state is not State.SUCCEEDED and not job.is_undo]
    if unsuccessful:
        _cancel_dependants(jobs, unsuccessful)
    mark_done(jobs, [job.id for job in finished if job.state is State.SUCCEEDED or not job.is_undo])


def mark_done(jobs: UnitOfWork, parents: list[str]) -> None:
    """Closes the edges out of these jobs, and wakes their children.

    Each edge is counted once, whatever is retried or delivered twice.
    """
    sql = "UPDATE onward_edges SET done = 1 WHERE parent IN (?ids) AND done = 0 RETURNING child"
    released = jobs.tx.column(sql, parents)
    children = {child.id: child for child in jobs.load(released) if child.state is State.WAITING}
    for child in filter(None, map(children.get, released)):
        child.pending -= 1
        state.wake(jobs, child)


def _cancel_dependants(jobs: UnitOfWork, unsuccessful: list[JobRow]) -> None:
    """Cancels every job that needs the result of one of these, directly or not."""
    children = defaultdict(list)
    for parent, child in jobs.tx.query(_ALL_DEPENDANTS, [job.id for job in unsuccessful]):
        children[parent].append(child)
    rows = {job.id: job for job in jobs.load(child for group in children.values() for child in group)}
    for job in failed_first(unsuccessful):
        cause, stack = root_cause(jobs, job), [job.id]
        while stack:
            for child in filter(None, map(rows.get, children.pop(stack.pop(), ()))):
                if not child.state.finished:
                    state.cancel(jobs, child, because_of(cause), cause)
                    stack.append(child.id)


def failed_first(finished: list[JobRow]) -> list[JobRow]:
    """The jobs with the failed ones first, so that a failure is blamed in preference to a cancellation."""
    failed = [job for job in finished if job.state is State.FAILED]
    return failed + [job for job in finished if job.state is not State.FAILED]


def root_cause(jobs: UnitOfWork, job: JobRow) -> JobRow:
    """The job whose end cancelled this one, or else the job itself."""
    return (jobs.get(job.blame) if job.blame else None) or job


def inputs_of(tx: Transaction, job_ids: list[str]) -> dict[str, list[str]]:
    """The stored results that each job's arguments refer to."""
    inputs: dict[str, list[str]] = defaultdict(list)
    for child, _, result in tx.query(_INPUTS, job_ids) if job_ids else ():
        inputs[child].append(result or "null")
    return dict(inputs)


def complete_group(jobs: UnitOfWork, group: JobRow) -> None:
    """Ends a group's job with the list of its members' results, or `Failure`s for those without one."""
    members = [(job_id, result) for _, job_id, result in jobs.tx.query(_INPUTS, [group.id])]
    unsuccessful = {job.id: job for job in jobs.load(job_id for job_id, result in members if result is None)}
    results = [
        result or encode(_failure(jobs, job_id, unsuccessful.get(job_id))) for job_id, result in members
    ]
    if sum(map(len, results)) + len(results) > MAX_BYTES:
        why = "the results of this group add up to more than 16 MiB; return ids instead of whole records"
        group.error = dump_error(ErrorInfo("UnstorableValue", why))
        state.fail(jobs, group)
    else:
        state.succeed(jobs, group, f"[{','.join(results)}]")


def _failure(jobs: UnitOfWork, job_id: str, job: JobRow | None) -> Failure:
    """What stands for the result of a member that did not succeed."""
    if job is None:
        return Failure(job_id, "", ErrorInfo("JobCancelled", "it was deleted"))
    return root_cause(jobs, job).failure


def chain_in_order(tx: Transaction, ids: Sequence[str]) -> None:
    """Adds edges by which each of these jobs waits until the one before it has succeeded."""
    rows = [(child, -1, parent, EdgeKind.HOLD.value) for parent, child in pairwise(ids)]
    tx.insert("onward_edges", "child, position, parent, link", rows)
