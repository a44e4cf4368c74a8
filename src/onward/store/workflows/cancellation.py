"""Cancels a job, the members of a workflow, and the jobs that those have spawned."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onward.model.states import State
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import deferred, state
from onward.store.jobs.keys import held_jobs
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, descendants
from onward.store.workflows.cascades import Cascade, Cursor, Listing, Page, Remainder
from onward.store.workflows.descendants import Tree

# Replaces the cancel reason of a job that is still stopping when its parent is retried.
RESTARTING = "its parent was cancelled and then retried, so it starts again once it has stopped"

# Ids rise from parents to children. So in this order a job is cancelled before those that it waits for, and
# gets the reason that was given, and not their end.
_UNFINISHED_MEMBERS = Listing("onward_jobs WHERE ended_at IS NULL", "workflow", ("id",), "NULL")

_RUNNING_MEMBERS = """
SELECT id FROM onward_jobs WHERE state = 'running' AND state <> 'queued'
AND CAST(workflow AS TEXT) || '' IN (?names)
"""

_FINISHED_SPAWNERS = f"""
SELECT id, workflow FROM onward_jobs j WHERE workflow IN (?ids) AND state || '' IN ('succeeded', 'failed')
AND {descendants.has_spawned("j.id")} LIMIT ?
"""


class Stop(NamedTuple):
    """The cancellation of a workflow's unfinished jobs. It is stored by position."""

    workflow: str
    reason: str
    cause: str | None = None  # as for `stop`
    overrides: bool = True  # it also replaces the reason of a job that was already told to stop
    cursor: Cursor = None


class Branch(NamedTuple):
    """A job whose children, or a workflow whose members, have yet to be cancelled. Stored by position."""

    id: str
    is_workflow: bool
    cause_task: str  # of the cancelled job that their reason will name
    cause_id: str
    cursor: Cursor = None


class HeldChild(NamedTuple):
    """A descendant to cancel once a caller's open `replace=` has let go of it. Stored by position."""

    id: str
    parent: str
    reason: str


def stop(jobs: UnitOfWork, job: JobRow, reason: str, cause: JobRow | None = None) -> None:
    """Cancels a job unless it has finished. Its descendants follow when the unit of work ends.

    A running job is only marked, and its worker stops it. But if the reason is the end of another job,
    `cause`, it is left to run to its own end.
    """
    if job.state is State.RUNNING:
        state.request_cancel(jobs, job, reason, cause)
        jobs.tx.wakes_workers = True
    elif not job.state.finished:
        state.cancel(jobs, job, reason, cause)


def is_cancelled(reason: str | None) -> bool:
    """Whether a job with this cancel reason is to stay stopped."""
    return reason not in (None, RESTARTING)


def is_being_cancelled(tx: Transaction, job_id: str) -> bool:
    """Whether a running job has been told to stop, though its worker may not know yet."""
    return tx.value("SELECT cancel_reason FROM onward_jobs WHERE id = ?", job_id) is not None


def stop_members(jobs: UnitOfWork, stops: Iterable[Stop]) -> None:
    """Cancels a batch of these workflows' unfinished jobs, but no undo, and leaves the rest for later."""
    wanted = {each.workflow: each for each in sorted(stops, key=lambda each: each.overrides)}
    if not wanted:
        return
    page = Page(jobs.tx, _UNFINISHED_MEMBERS, {each.workflow: each.cursor for each in wanted.values()})
    ids, rest = [member for _, member, _ in page.rows], page.rest()
    # Code that is to be killed must not run on until its batch comes.
    if urgent := [each for each in rest if wanted[each].overrides and wanted[each].cursor is None]:
        ids += jobs.tx.column(_RUNNING_MEMBERS, urgent)
    jobs.load([*ids, *filter(None, (each.cause for each in wanted.values()))])
    for job in jobs.load(sorted(ids)):
        how = wanted[str(job.workflow)]
        if not job.is_undo and (how.overrides or not is_cancelled(job.cancel_reason)):
            stop(jobs, job, how.reason, jobs.get(how.cause) if how.cause else None)
    cascades.leave(
        jobs.tx,
        Cascade.STOP_MEMBERS,
        (Remainder(each, wanted[each]._replace(cursor=at), at is not None) for each, at in rest.items()),
    )


def cancel_descendants(jobs: UnitOfWork, changed: list[JobRow]) -> None:
    """Cancels the unfinished descendants of those jobs that are cancelled, or marked to be.

    A few queries find them at any depth. Those for which this transaction has no room are left for later.
    """
    tx = jobs.tx
    cancelled = [
        job
        for job in changed
        if is_cancelled(job.cancel_reason) and job.id not in jobs.cancelled_as_descendants
    ]
    # For each job whose children are to be cancelled, the cancelled job that their reason will name.
    causes = {job.id: job for job in cancelled if job.attempt}
    if workflows := {job.id: job for job in cancelled if job.id == job.workflow and job.blame is None}:
        spawners = tx.query(_FINISHED_SPAWNERS, list(workflows), cascades.BATCH_SIZE + 1)
        if len(spawners) > cascades.BATCH_SIZE:
            _leave(tx, [Branch(job.id, True, job.task, job.id) for job in workflows.values()])
        else:
            causes |= {member: workflows[workflow_id] for member, workflow_id in spawners}
    _leave(
        tx,
        _cancel_levels(jobs, [Branch(each, False, cause.task, cause.id) for each, cause in causes.items()]),
    )


def _cancel_levels(jobs: UnitOfWork, branches: list[Branch]) -> list[Branch]:
    """Cancels as many whole levels below these jobs as there is room for. Returns the branches left."""
    found = {each.id: each for each in branches}
    tree, last_level, unfinished, held_ids = _lock_levels(jobs, list(found))
    pending, held = list(branches), []
    while pending:
        branch = pending.pop()
        for child in tree.get(branch.id, ()):
            below = branch._replace(id=child.id)
            reason = _family_reason(branch.id, branch.cause_task, branch.cause_id)
            if child.id in held_ids:
                held.append(HeldChild(child.id, branch.id, reason))
            elif (job := unfinished.get(child.id)) is not None:
                below = Branch(job.id, False, job.task, job.id)
                if not is_cancelled(job.cancel_reason):
                    stop(jobs, job, reason)
                    jobs.cancelled_as_descendants.add(job.id)
            if child.id not in found:
                found[child.id] = below
                pending.append(below)
    _leave_held(jobs.tx, held)
    cascades.spend(jobs.tx, sum(map(len, tree.values())))
    return [found[job_id] for job_id in last_level]


def _lock_levels(jobs: UnitOfWork, job_ids: list[str]) -> tuple[Tree, list[str], dict[str, JobRow], set[str]]:
    """What `descendants.first_levels` gives, and then the unfinished jobs in that tree.

    Those are the rows that it has locked, and the ids of the ones that callers hold.
    """
    seen, held = set[str](), set[str]()
    while True:  # a job can spawn until its row is locked
        tree, last_level = descendants.first_levels(jobs.tx, job_ids, cascades.room(jobs.tx))
        found = {child.id for some in tree.values() for child in some if not State(child.state).finished}
        held |= held_jobs.among(jobs.tx, list(found - seen))
        rows = jobs.load(sorted(found - held))
        if found <= seen or jobs.tx.dialect.capabilities.local_file:
            return tree, last_level, {job.id: job for job in rows if not job.state.finished}, held
        seen |= found


def cancel_held(jobs: UnitOfWork, children: list[HeldChild]) -> None:
    """Cancels descendants that callers held, and leaves those that they still hold for later.

    If the caller has committed, the job is that enqueue's and no longer its old parent's.
    """
    tx, by_id = jobs.tx, {child.id: child for child in children}
    _leave_held(tx, [by_id.pop(job_id) for job_id in held_jobs.among(tx, list(by_id))])
    rows = jobs.load(by_id)
    parents = dict[str, str](tx.query("SELECT id, parent FROM onward_jobs WHERE id IN (?ids)", list(by_id)))
    for job in rows:
        if parents[job.id] == by_id[job.id].parent and not is_cancelled(job.cancel_reason):
            stop(jobs, job, by_id[job.id].reason)


def _leave_held(tx: Transaction, children: list[HeldChild]) -> None:
    pieces = [Remainder(child.id, child) for child in children]
    cascades.leave_to_workers(tx, Cascade.CANCEL_HELD, pieces, deferred.RETRY_HELD_AFTER)


def cancel_new_children(jobs: UnitOfWork, parent: JobRow, children: list[str]) -> None:
    """Cancels the jobs and workflows that a parent has just spawned, if it is being cancelled."""
    if is_cancelled(parent.cancel_reason):
        reason, rows = _family_reason(parent.id, parent.task, parent.id), jobs.load(children)
        for job in rows:
            stop(jobs, job, reason)
        stop_members(jobs, [Stop(job.id, reason) for job in rows if job.workflow is not None])


def cancel_branches(jobs: UnitOfWork, branches: list[Branch]) -> None:
    """Goes down a tree that is too large for one transaction, by a batch.

    A level that is itself too large is read in pages.
    """
    tx = jobs.tx
    whole = [each for each in branches if not each.is_workflow and each.cursor is None]
    branches = [each for each in branches if each.is_workflow or each.cursor is not None]
    branches += _cancel_levels(jobs, whole)
    if tx.cascade_jobs:  # what is left may again be deep and not wide
        _leave(tx, branches)
        return
    if branches:
        of_workflows = branches[0].is_workflow
        now = {each.id: each for each in branches if each.is_workflow == of_workflows}
        branches = [each for each in branches if each.is_workflow != of_workflows]
        listing = descendants.MEMBERS if of_workflows else descendants.CHILDREN[tx.dialect]
        page = Page(tx, listing, {each.id: each.cursor for each in now.values()})
        branches += [now[each]._replace(cursor=cursor) for each, cursor in page.rest().items()]
        branches += _cancel_page(jobs, now, page)
    _leave(tx, branches)


def _cancel_page(jobs: UnitOfWork, branches: Mapping[str, Branch], page: Page) -> list[Branch]:
    """Cancels the jobs in a page of children or members, and returns the branches below them."""
    below, unfinished = [], {}
    for owner, _, job_id, parent, is_workflow, attempt, ended_at in page.rows:
        branch = branches[owner]
        if job_id is None:  # it was deleted
            continue
        if ended_at is None and not is_workflow:
            unfinished[job_id] = branch, parent, _family_reason(parent, branch.cause_task, branch.cause_id)
        elif is_workflow or attempt:
            below.append(branch._replace(id=job_id, is_workflow=bool(is_workflow), cursor=None))
    held = held_jobs.among(jobs.tx, list(unfinished))
    _leave_held(jobs.tx, [HeldChild(job_id, *unfinished[job_id][1:]) for job_id in held])
    for job in jobs.load(sorted(unfinished.keys() - held)):
        branch, _, reason = unfinished[job.id]
        if job.state.finished or is_cancelled(job.cancel_reason):
            below.append(branch._replace(id=job.id, is_workflow=False, cursor=None))
        elif not job.is_undo:  # its children follow when the unit of work ends
            stop(jobs, job, reason)
    return below


def _leave(tx: Transaction, branches: list[Branch]) -> None:
    fresh = [each for each in branches if each.cursor is None]
    pieces = [Remainder(cascades.FAMILIES, some) for some in chunks(fresh, cascades.BATCH_SIZE)]
    pieces += [Remainder(cascades.FAMILIES, [each], True) for each in branches if each.cursor is not None]
    cascades.leave(tx, Cascade.CANCEL_DESCENDANTS, pieces)


def _family_reason(parent_id: str | None, cause_task: str, cause_id: str) -> str:
    """The cancel reason of a descendant. This text is stored data: `descendants.cancelled_with` reads it."""
    return f"its {'parent' if cause_id == parent_id else 'ancestor'} {cause_task} ({cause_id}) was cancelled"
