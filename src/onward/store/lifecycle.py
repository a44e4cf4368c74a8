"""Carries changes through to their end. Every job that is not a plain success passes here."""

from onward.model.specs import GROUP_TASK
from onward.model.states import State
from onward.store import (
    deadlocks,
    edges,
    events,
    families,
    joins,
    keys,
    overlap,
    replacing,
    revival,
    run_results,
    turns,
    workflows,
)
from onward.store.rows import JobRow, JobSet
from onward.store.transaction import Transaction


def settle(jobs: JobSet) -> None:
    """A loop and not a recursion, as one ending can set off a chain of any length."""
    unsearched: dict[str, JobRow] = {}
    while jobs.has_changes or jobs.contested or jobs.concluding or jobs.deadlock_suspects:
        changed = _carry_through(jobs)
        unsearched.update((job.id, job) for job in changed)
        overlap.pass_on(jobs, [job for job in changed if "schedule_id" in job.options])
        revival.restart_stopped(jobs, changed)
        if not jobs.has_changes:
            deadlocks.break_cycles(jobs, list(unsearched.values()))
            unsearched.clear()
    events.store_for(jobs)


def cancel_late_child(tx: Transaction, parent_id: str) -> None:
    """For the transaction of a spawn: if the parent is already being cancelled, the child never starts."""
    if families.is_being_cancelled(tx, parent_id):
        jobs = JobSet(tx)
        families.cancel_descendants(jobs, jobs.load([parent_id]))
        settle(jobs)


def _carry_through(jobs: JobSet) -> list[JobRow]:
    """Returns all that changed."""
    everything = []
    while jobs.has_changes or jobs.concluding:
        if not jobs.has_changes:  # only now do the tables show which spawned jobs are still stopping
            closed = jobs.load(workflows.conclude_undoable(jobs))
            overlap.note_ends(jobs.tx, closed)
            jobs.contested.update(job.options["exclusive"] for job in closed if "exclusive" in job.options)
        while jobs.unplaced:
            _place_all(jobs)
        changed = jobs.flush()
        jobs.tx.wakes_workers |= any(job.state is State.QUEUED or job.wake_at is not None for job in changed)
        finished = [job for job in changed if job.state.finished]
        families.cancel_descendants(jobs, changed)
        if finished:
            _follow_endings(jobs, finished)
        everything += changed
    return everything


def _place_all(jobs: JobSet) -> None:
    unplaced = list(jobs.unplaced.values())
    jobs.unplaced.clear()
    replacing.give_up_old_turns(jobs, unplaced)
    due = [job for job in unplaced if not _must_wait(jobs, job)]
    # `replace` may have put off a job that was in line, and it must hold up nobody meanwhile.
    turns.give_up_own(jobs, [job for job in unplaced if job.state is State.SCHEDULED and not job.attempt])
    turns.take(jobs.tx, due)
    for job in due:
        if job.gate is not None:
            continue
        if job.task == GROUP_TASK:
            edges.complete_group(jobs, job)
        else:
            job.state = State.QUEUED


def _must_wait(jobs: JobSet, job: JobRow) -> bool:
    """Places a released job that is unwanted, or that waits for other jobs or for its time."""
    if job.cancel_reason is not None:
        jobs.finish(job, State.CANCELLED)
    elif not job.pending and job.due_at > jobs.tx.now:
        job.state, job.wake_at = State.SCHEDULED, job.due_at
    else:
        return bool(job.pending)
    return True


def _follow_endings(jobs: JobSet, finished: list[JobRow]) -> None:
    workflows.adopt_those_with_undos(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    if not (linked := [job for job in finished if job.linked]):
        return
    jobs.tx.coordinate()
    outermost = [job for job in linked if job.workflow in (None, job.id)]
    keys.give_up_unique(jobs.tx, outermost)
    replacing.give_up_old_turns(jobs, linked)
    turns.give_up_own(jobs, linked)
    run_results.record(jobs.tx, outermost)
    if members := [job for job in linked if job.workflow is not None]:
        edges.follow(jobs, members)
        workflows.account_for(jobs, members)
    overlap.note_ends(jobs.tx, linked)
    joins.wake_joiners(jobs, [job.id for job in linked])
