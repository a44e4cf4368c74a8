"""`replace=`: making a job that has not started into the job of a later enqueue."""

from typing import cast

from onward.model.new_jobs import NewJob
from onward.model.states import State
from onward.model.task_spec import JobOptions, dump_options, load_options
from onward.store.concurrency import locks
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork

_SCHEDULE_OPTIONS = ("schedule", "schedule_id", "scheduled_for", "exclusive")

_UNSTARTED = """
SELECT options, linked FROM onward_jobs WHERE id = ? AND attempt = 0 AND ended_at IS NULL FOR UPDATE
"""
_OVERWRITE = """
UPDATE onward_jobs SET task = ?, queue = ?, priority = ?, options = ?, args = ?, parent = ?, linked = ?,
    state = ?, due_at = ?, wake_at = ?, expires_at = ?, gate = NULL
WHERE id = ?
"""


def overwrite(tx: Transaction, holder: str, new: NewJob, parent: str | None) -> bool:
    """Gives the job `holder` all of `new` but its id. False if it has started or ended.

    It may run in a caller's transaction, so it leaves the line for a lock to `give_up_old_turns`.
    """
    if not (found := tx.query(_UNSTARTED, holder)):
        return False
    old_options, was_linked = found[0]
    template = new.template
    due_at = template.due_at(tx.now)
    state, wake_at = template.first_state(tx.now)
    if was_linked and state is State.QUEUED:  # it may be in line for a lock, so a worker must place it
        state, wake_at = State.WAITING, due_at
    elif was_linked and tx.query("SELECT 1 FROM onward_turns WHERE owner = ?", holder):
        wake_at = min(due_at, tx.now)  # others must not wait behind it until it is due
    tx.execute(
        _OVERWRITE,
        template.task,
        template.queue,
        template.priority,
        _options(load_options(old_options), template.options),
        new.args,
        parent,
        int(was_linked or template.linked),  # jobs may be joining it
        state.value,
        due_at,
        wake_at,
        template.expiry(tx.now),
        holder,
    )
    if "labels" in load_options(old_options):
        tx.execute("DELETE FROM onward_labels WHERE job_id = ?", holder)
    tx.insert("onward_labels", "label, job_id", [(label, holder) for label in template.labels])
    return True


def _options(old: JobOptions, new_text: str | None) -> str | None:
    """A schedule's run stays one, since the schedule waits to hear of its end."""
    new = load_options(new_text)
    if "schedule_id" not in old or old["schedule_id"] == new.get("schedule_id"):
        return new_text
    options = {name: value for name, value in new.items() if name not in _SCHEDULE_OPTIONS}
    options |= {name: value for name, value in old.items() if name in _SCHEDULE_OPTIONS}
    return dump_options(cast(JobOptions, options))


def give_up_old_turns(jobs: UnitOfWork, rows: list[JobRow]) -> None:
    """Takes replaced jobs out of the lines that they joined with an earlier lock or due time."""
    unstarted = {job.id: job for job in rows if job.linked and not job.attempt and job.workflow is None}
    if not unstarted:
        return
    held = jobs.tx.query("SELECT owner, lock, since FROM onward_turns WHERE owner IN (?ids)", list(unstarted))
    locks.give_up(
        jobs,
        [
            (owner, lock)
            for owner, lock, since in held
            if (lock, since) != (unstarted[owner].options.get("lock"), unstarted[owner].due_at)
        ],
    )
