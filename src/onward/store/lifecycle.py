"""Carries changes through to their end. Every job that is not a plain success passes here."""

from onward.model.specs import GROUP_TASK
from onward.model.states import State
from onward.store import edges, events, firing, joins, turns, workflows
from onward.store.rows import JobRow, JobSet


def settle(jobs: JobSet) -> None:
    """A loop and not a recursion, as one ending can set off a chain of any length."""
    while jobs.has_changes:
        while jobs.unplaced:
            _place_all(jobs)
        changed = jobs.flush()
        jobs.tx.wakes_workers |= any(job.state is State.QUEUED or job.wake_at is not None for job in changed)
        if finished := [job for job in changed if job.state.finished]:
            _follow_endings(jobs, finished)
    events.store_for(jobs)


def _place_all(jobs: JobSet) -> None:
    unplaced = list(jobs.unplaced.values())
    jobs.unplaced.clear()
    for job in unplaced:
        _place(jobs, job)


def _place(jobs: JobSet, job: JobRow) -> None:
    if job.cancel_reason is not None:
        if not joins.awaits_children(jobs.tx, job):
            jobs.finish(job, State.CANCELLED)
    elif job.pending:
        job.state = State.WAITING
    elif job.due_at > jobs.tx.now:
        job.state, job.wake_at = State.SCHEDULED, job.due_at
    elif not turns.take(jobs.tx, job):
        job.state = State.WAITING
    elif job.task == GROUP_TASK:
        edges.complete_group(jobs, job)
    else:
        job.state = State.QUEUED


def _follow_endings(jobs: JobSet, finished: list[JobRow]) -> None:
    workflows.adopt_those_with_undos(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    if not (linked := [job for job in finished if job.linked]):
        return
    jobs.tx.coordinate()
    members = [job for job in linked if job.workflow is not None]
    if len(members) < len(linked) or any(job.id == job.workflow for job in members):
        ids = [job.id for job in linked]
        jobs.tx.execute("DELETE FROM onward_keys WHERE job_id IN (?ids) AND kind = 'unique'", ids)
    turns.give_up(jobs, [(job.id, job.options["lock"]) for job in linked if "lock" in job.options])
    firing.note_ends(jobs.tx, linked)
    if members:
        edges.follow(jobs, members)
        workflows.account_for(jobs, members)
    joins.wake_joiners(jobs, [job.id for job in linked])
