"""Carries changes through to their end. Every job that is not a plain success passes here."""

from onward.model.states import State
from onward.model.task_spec import GROUP_TASK
from onward.store.concurrency import locks, schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.engine import manual_retry
from onward.store.jobs import events, replacing, unique_keys
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.schedules import run_results
from onward.store.workflows import deadlocks, dependencies, descendants, joins, phases


def propagate_changes(jobs: UnitOfWork) -> None:
    """A loop and not a recursion, as one ending can set off a chain of any length."""
    unsearched: dict[str, JobRow] = {}
    while jobs.has_changes or jobs.contested or jobs.concluding or jobs.deadlock_suspects:
        changed = _carry_through(jobs)
        unsearched.update((job.id, job) for job in changed)
        schedule_overlap.pass_on(jobs, [job for job in changed if "schedule_id" in job.options])
        manual_retry.restart_stopped(jobs, changed)
        if not jobs.has_changes:
            deadlocks.break_cycles(jobs, list(unsearched.values()))
            unsearched.clear()
    events.store_for(jobs)


def cancel_late_child(tx: Transaction, parent_id: str) -> None:
    """For the transaction of a spawn: if the parent is already being cancelled, the child never starts."""
    if descendants.is_being_cancelled(tx, parent_id):
        jobs = UnitOfWork(tx)
        descendants.cancel_descendants(jobs, jobs.load([parent_id]))
        propagate_changes(jobs)


def _carry_through(jobs: UnitOfWork) -> list[JobRow]:
    """Returns all that changed."""
    everything = []
    while jobs.has_changes or jobs.concluding:
        if not jobs.has_changes:  # only now do the tables show which spawned jobs are still stopping
            closed = jobs.load(phases.conclude_undoable(jobs))
            schedule_overlap.note_ends(jobs.tx, closed)
            jobs.contested.update(job.options["exclusive"] for job in closed if "exclusive" in job.options)
        while jobs.unplaced:
            _place_all(jobs)
        changed = jobs.flush()
        jobs.tx.wakes_workers |= any(job.state is State.QUEUED or job.wake_at is not None for job in changed)
        finished = [job for job in changed if job.state.finished]
        descendants.cancel_descendants(jobs, changed)
        if finished:
            _follow_endings(jobs, finished)
        everything += changed
    return everything


def _place_all(jobs: UnitOfWork) -> None:
    unplaced = list(jobs.unplaced.values())
    jobs.unplaced.clear()
    replacing.give_up_old_turns(jobs, unplaced)
    due = [job for job in unplaced if not _must_wait(jobs, job)]
    # `replace` may have put off a job that was in line, and it must hold up nobody meanwhile.
    locks.give_up_own(jobs, [job for job in unplaced if job.state is State.SCHEDULED and not job.attempt])
    locks.take(jobs.tx, due)
    for job in due:
        if job.gate is not None:
            continue
        if job.task == GROUP_TASK:
            dependencies.complete_group(jobs, job)
        else:
            job.state = State.QUEUED


def _must_wait(jobs: UnitOfWork, job: JobRow) -> bool:
    """Places a released job that is unwanted, or that waits for other jobs or for its time."""
    if job.cancel_reason is not None:
        jobs.finish(job, State.CANCELLED)
    elif not job.pending and job.due_at > jobs.tx.now:
        job.state, job.wake_at = State.SCHEDULED, job.due_at
    else:
        return bool(job.pending)
    return True


def _follow_endings(jobs: UnitOfWork, finished: list[JobRow]) -> None:
    phases.promote_to_workflow(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    if not (linked := [job for job in finished if job.linked]):
        return
    jobs.tx.take_global_lock()
    outermost = [job for job in linked if job.workflow in (None, job.id)]
    unique_keys.give_up_unique(jobs.tx, outermost)
    replacing.give_up_old_turns(jobs, linked)
    locks.give_up_own(jobs, linked)
    run_results.record(jobs.tx, outermost)
    if members := [job for job in linked if job.workflow is not None]:
        dependencies.follow(jobs, members)
        phases.account_for(jobs, members)
    schedule_overlap.note_ends(jobs.tx, linked)
    joins.wake_joiners(jobs, [job.id for job in linked])
