"""Predicts which other jobs a retry, cancel or delete of some jobs would change.

It follows the same links as the engine does: a workflow's members, the edges between them, and spawned jobs.
For a retry it may name too many, since a job that also needs another failed one stays cancelled.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from onward.model.states import State, job_version
from onward.model.task_spec import may_have_option_sql
from onward.store.db.transaction import Transaction
from onward.store.workflows import descendants

JobAction = Literal["retry", "cancel", "delete"]

_SELECT = f"""
SELECT id, state, attempt, workflow, CASE WHEN cancel_reason IS NULL THEN 0 ELSE 1 END,
    CASE WHEN workflow IS NOT NULL AND {may_have_option_sql("options", "undoes")} THEN 1 ELSE 0 END,
    CASE WHEN workflow IS NOT NULL AND {may_have_option_sql("options", "region")} THEN 1 ELSE 0 END
FROM onward_jobs
"""
_DEPENDANTS = """
WITH RECURSIVE below (id) AS (
    SELECT child FROM onward_edges WHERE parent IN (?ids) AND link = 'need'
    UNION
    SELECT e.child FROM below b JOIN onward_edges e ON e.parent = b.id AND e.link = 'need'
)
SELECT id FROM below
"""


class JobStatus(NamedTuple):
    """What decides how an action affects a job."""

    id: str
    state: str
    attempt: int
    workflow: str | None
    is_cancelled: int  # it is cancelled, or is running and has been told to stop
    is_undo: int
    may_fail: int  # it is part of a member of a group that allows failures

    @property
    def version(self) -> str:
        """Its state and attempt, as an action carries them."""
        return job_version(self.state, self.attempt)

    @property
    def is_finished(self) -> bool:
        """Whether it has succeeded, failed or been cancelled."""
        return State(self.state).finished


class Reached(NamedTuple):
    """What would happen to a job that was not chosen."""

    action: JobAction  # deleting an unfinished job cancels those that depend on it
    workflow: str | None  # the workflow through which it is reached, or None if it was spawned


def load_status(tx: Transaction, ids: Iterable[str]) -> dict[str, JobStatus]:
    """Returns, by id, the status of those of these jobs that are stored."""
    wanted = list(ids)
    return {job.id: job for job in _load(tx, "id IN (?ids)", wanted)}


def reach(tx: Transaction, action: JobAction, jobs: list[JobStatus]) -> dict[str, Reached]:
    """Returns, by id, the jobs beyond `jobs` that the action on them would change."""
    if action == "retry":
        found = _retried_with(tx, jobs)
    else:
        found = _cancelled_with(tx, [job for job in jobs if action == "cancel" or not job.is_undo])
    if action == "delete":
        whole = [job.id for job in jobs if job.id == job.workflow]
        found |= {job.id: Reached("delete", job.workflow) for job in _load(tx, "workflow IN (?ids)", whole)}
    for job in jobs:
        found.pop(job.id, None)
    return found


def _load(tx: Transaction, condition: str, ids: list[str]) -> list[JobStatus]:
    return list(map(JobStatus._make, tx.query(f"{_SELECT} WHERE {condition}", ids))) if ids else []


def _dependants(tx: Transaction, members: list[JobStatus]) -> list[JobStatus]:
    ids = [job.id for job in members if job.workflow not in (None, job.id)]
    return _load(tx, "id IN (?ids)", tx.column(_DEPENDANTS, ids) if ids else [])


def _with_undos(tx: Transaction, members: list[JobStatus], condition: str) -> set[str]:
    """Returns the workflows of these jobs that have undos, and meet an SQL condition."""
    ids = list({job.workflow for job in members if job.workflow is not None and not job.is_undo})
    sql = f"SELECT id FROM onward_workflows WHERE id IN (?ids) AND undoable = 1 AND {condition}"
    return set(tx.column(sql, ids)) if ids else set()


def _cancelled_with(tx: Transaction, jobs: list[JobStatus]) -> dict[str, Reached]:
    unfinished = [job for job in jobs if not job.is_finished]
    whole = {job.id for job in jobs if job.id == job.workflow}
    # A workflow that has undos rolls back as a whole once a member that it needs is cancelled.
    rolled_back = _with_undos(tx, [job for job in unfinished if not job.may_fail], "phase = 'open'")
    members = _load(tx, "workflow IN (?ids)", list(whole | rolled_back))
    members += _dependants(tx, [job for job in unfinished if job.workflow not in whole | rolled_back])
    stopped = [job for job in members if not (job.is_finished or job.is_cancelled or job.is_undo)]
    found = {job.id: Reached("cancel", job.workflow) for job in stopped}
    # Cancelling a whole workflow also cancels what its finished members spawned.
    parents = [*unfinished, *stopped, *(job for job in members if job.workflow in whole)]
    for children in descendants.descendants(tx, {job.id for job in parents if job.attempt}).values():
        for child in children:
            if child.state and not State(child.state).finished and child.cancel_reason is None:
                found.setdefault(child.id, Reached("cancel", None))
    return found


def _retried_with(tx: Transaction, jobs: list[JobStatus]) -> dict[str, Reached]:
    ended = [job for job in jobs if job.state in (State.FAILED, State.CANCELLED) and not job.is_undo]
    # A cancelled member first needs the failed ones before it. With undos, a workflow is retried as a whole.
    whole = {job.workflow for job in ended if job.workflow is not None and job.state == State.CANCELLED}
    whole |= _with_undos(tx, ended, "blame IS NOT NULL")
    members = _load(tx, "workflow IN (?ids)", list(whole))
    retried = [job for job in members if job.state in (State.FAILED, State.CANCELLED) and not job.is_undo]
    dependants = _dependants(tx, [job for job in ended if job.workflow not in whole])
    retried += [job for job in dependants if job.state == State.CANCELLED]
    found = {job.id: Reached("retry", job.workflow) for job in retried}
    parents = {job.id for job in (*ended, *retried, *members) if job.attempt}
    for children in descendants.descendants(tx, parents).values():
        for child in children:
            if descendants.cancelled_with(child.cancel_reason) is not None:
                found.setdefault(child.id, Reached("retry", None))
    return found
