"""`replace=`: making a job that has not started into the job of a later enqueue."""

from typing import cast

from onward.model.new_jobs import NewJob
from onward.model.states import State
from onward.model.task_spec import JobOptions, dump_options, load_options
from onward.store.db.transaction import Transaction
from onward.store.jobs import state_sql

_SCHEDULE_OPTIONS = ("schedule", "schedule_id", "scheduled_for", "exclusive")

_UNSTARTED = """
SELECT options, linked FROM onward_jobs WHERE id = ? AND attempt = 0 AND ended_at IS NULL FOR UPDATE
"""


def overwrite(tx: Transaction, holder: str, new: NewJob, parent: str | None) -> bool:
    """Gives the job `holder` all of `new` but its id. Returns False if it has started or ended.

    It may run in a caller's transaction, which must hold up no other job. So if the job waits for a lock,
    a worker updates that later, in `locks.release_outdated`.
    """
    if not (found := tx.query(_UNSTARTED, holder)):
        return False
    ((old_options, had_dependents),) = found
    template = new.template
    due_at = template.due_at(tx.now)
    state, wake_at = template.first_state(tx.now)
    if had_dependents and state is State.QUEUED:  # it may wait for a lock, so a worker must queue it
        state, wake_at = State.WAITING, due_at
    elif had_dependents and tx.query("SELECT 1 FROM onward_turns WHERE owner = ?", holder):
        wake_at = min(due_at, tx.now)  # others must not wait behind it until it is due
    row = state_sql.NewJobRow(
        id=holder,
        args=new.args,
        task=template.task,
        queue=template.queue,
        priority=template.priority,
        options=_merged_options(load_options(old_options), template.options),
        parent=parent,
        created_at=tx.now,
        due_at=due_at,
        state=state.value,
        wake_at=wake_at,
        expires_at=template.expiry(tx.now),
        has_dependents=int(had_dependents or template.has_dependents),  # jobs may be joining it
    )
    state_sql.replace(tx, row)
    if "labels" in load_options(old_options):
        tx.execute("DELETE FROM onward_labels WHERE job_id = ?", holder)
    tx.insert("onward_labels", "label, job_id", [(label, holder) for label in template.labels])
    return True


def _merged_options(old: JobOptions, new_text: str | None) -> str | None:
    """The new options, but a schedule's run stays one, since the schedule waits for its end."""
    new = load_options(new_text)
    if "schedule_id" not in old or old["schedule_id"] == new.get("schedule_id"):
        return new_text
    options = {name: value for name, value in new.items() if name not in _SCHEDULE_OPTIONS}
    options |= {name: value for name, value in old.items() if name in _SCHEDULE_OPTIONS}
    return dump_options(cast(JobOptions, options))
