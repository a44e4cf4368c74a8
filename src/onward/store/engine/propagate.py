"""The unit of work in which jobs are changed, and everything that follows from a change.

One job's end can wake or cancel its dependants, free its locks, start a rollback and raise events. Every
transition passes here, except those that `jobs/state_sql/` makes in SQL.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from onward.model.states import State
from onward.model.task_spec import GROUP_TASK
from onward.store.concurrency import gate_wakeups, locks, schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.jobs import events, state
from onward.store.jobs.keys import unique_keys
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.schedules import run_results
from onward.store.workflows import cancellation, deadlocks, dependencies, groups, joins, phases


@contextmanager
def unit_of_work(tx: Transaction) -> Iterator[UnitOfWork]:
    """Gives a block the means to change jobs, and afterwards stores its changes and all that follows.

    This is the only way to get a `UnitOfWork`. If the block raises, the transaction must be rolled back.
    One in which nothing is changed costs no statement.
    """
    jobs = UnitOfWork(tx)
    yield jobs
    catch_up(jobs)
    gate_wakeups.wake_at_freed(jobs)


def cancel_late_children(tx: Transaction, parent_id: str, children: list[str]) -> None:
    """Cancels jobs that this transaction has just spawned, if their parent is already being cancelled."""
    if cancellation.is_being_cancelled(tx, parent_id):
        with unit_of_work(tx) as jobs:
            (parent,) = jobs.load([parent_id])
            cancellation.cancel_new_children(jobs, parent, children)


def catch_up(jobs: UnitOfWork) -> None:
    """Applies the consequences of all changes so far, and theirs in turn, and then stores the events.

    It is a loop and not a recursion, as one job's end can set off a chain of any length.
    """
    unsearched: dict[str, JobRow] = {}
    while jobs.has_changes or jobs.schedules_to_check or jobs.workflows_to_conclude or jobs.deadlock_suspects:
        changed = _flush_until_stable(jobs)
        unsearched.update((job.id, job) for job in changed)
        schedule_overlap.wake_next_runs(jobs, [job for job in changed if "schedule_id" in job.options])
        if not jobs.has_changes:
            deadlocks.check(jobs, list(unsearched.values()))
            unsearched.clear()
    while jobs.awaiting_answers:
        jobs.awaiting_answers.pop()()
    events.store_for(jobs)


def note_closed(jobs: UnitOfWork, workflow_ids: list[str]) -> None:
    """Tells the schedules of workflows that have closed after the end of their last member."""
    closed = jobs.load(workflow_ids)
    schedule_overlap.record_ends(jobs.tx, closed)
    jobs.schedules_to_check.update(job.options["exclusive"] for job in closed if "exclusive" in job.options)


def _flush_until_stable(jobs: UnitOfWork) -> list[JobRow]:
    """Stores changes and their effects on workflows until there are no more. Returns the changed rows."""
    everything = []
    while jobs.has_changes or jobs.workflows_to_conclude:
        if not jobs.has_changes:  # only now do the tables show which spawned jobs are still stopping
            note_closed(jobs, phases.conclude_undoable(jobs))
        while jobs.runnable:
            _queue_runnable(jobs)
        changed = jobs.flush()
        jobs.tx.wakes_workers |= any(job.state is State.QUEUED or job.wake_at is not None for job in changed)
        finished = [job for job in changed if job.state.finished]
        cancellation.cancel_descendants(jobs, changed)
        if finished:
            _propagate_ends(jobs, finished)
        everything += changed
    return everything


def _queue_runnable(jobs: UnitOfWork) -> None:
    """Queues the runnable jobs, except those that are cancelled or wait for jobs, a time or a lock."""
    runnable = list(jobs.runnable.values())
    jobs.runnable.clear()
    locks.release_outdated(jobs, runnable)
    due = []
    for job in runnable:
        if job.cancel_reason is not None:
            state.confirm_cancel(jobs, job)
        elif job.pending:
            continue
        elif job.due_at > jobs.tx.now:
            state.schedule(jobs, job)
        else:
            due.append(job)
    # `replace=` may have postponed a job that was in line for a lock. It must hold up nobody meanwhile.
    locks.release_own(jobs, [job for job in runnable if job.state is State.SCHEDULED and not job.attempt])
    locks.acquire(jobs.tx, due)
    due = [job for job in due if job.gate is None]
    for job in due:
        if job.task != GROUP_TASK:
            state.queue(jobs, job)
    if ready_groups := [job for job in due if job.task == GROUP_TASK]:
        groups.complete(jobs, ready_groups)


def _propagate_ends(jobs: UnitOfWork, finished: list[JobRow]) -> None:
    """Frees what finished jobs held, and tells their schedules, workflows and joiners."""
    phases.promote_to_workflow(jobs, [job for job in finished if job.state is not State.SUCCEEDED])
    if not (with_dependents := [job for job in finished if job.has_dependents]):
        return
    # What the later parts need is asked for first, so that it shares one round trip.
    members = [job for job in with_dependents if job.workflow is not None]
    workflows = phases.ask_for(jobs.tx, list({str(job.workflow) for job in members}))
    joined = joins.ask_which_are_joined(jobs.tx, [job.id for job in with_dependents])
    outermost = [job for job in with_dependents if job.workflow in (None, job.id)]
    unique_keys.release_unique(jobs.tx, outermost)
    run_results.record(jobs.tx, outermost)
    locks.release_outdated(jobs, with_dependents)
    locks.release_own(jobs, with_dependents)
    if members:
        dependencies.update_dependants(jobs, members)
        phases.count_finished(jobs, members, workflows())
    schedule_overlap.record_ends(jobs.tx, with_dependents)
    joins.wake_joiners(jobs, joined())
