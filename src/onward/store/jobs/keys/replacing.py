"""`replace=`: making a job that has not started into the job of a later enqueue."""

from collections.abc import Mapping
from typing import cast

from onward.model.new_jobs import NewJob
from onward.model.states import State
from onward.model.task_spec import JobOptions, dump_options, load_options
from onward.store.db.transaction import Row, Transaction, chunks
from onward.store.jobs import state_sql
from onward.store.jobs.keys import held_jobs

_SCHEDULE_OPTIONS = ("schedule", "schedule_id", "scheduled_for", "exclusive")

_UNSTARTED = f"FROM onward_jobs WHERE id IN (?ids) AND {held_jobs.UNSTARTED}"
_LOCK_UNSTARTED = f"SELECT id, options, linked {_UNSTARTED} ORDER BY id FOR UPDATE"


def overwrite(tx: Transaction, new_jobs: Mapping[str, NewJob], parent: str | None) -> set[str]:
    """Gives each job, by its id, all of a new job but the id. Returns those that had not started or ended.

    It may run in a caller's transaction, which must hold up no other job. So if a job waits for a lock,
    a worker updates that later, in `locks.release_outdated`.
    """
    replaced: set[str] = set()
    for some in chunks(sorted(new_jobs), 10_000):
        found = _lock_unstarted(tx, list(some))
        linked = [holder for holder, _, had_dependents in found if had_dependents]
        in_line = set(
            tx.column("SELECT owner FROM onward_turns WHERE owner IN (?ids)", linked) if linked else ()
        )
        rows = [
            _row(
                tx, holder, new_jobs[holder], parent, load_options(options), had_dependents, holder in in_line
            )
            for holder, options, had_dependents in found
        ]
        state_sql.replace(tx, rows)
        if labelled := [holder for holder, options, _ in found if "labels" in load_options(options)]:
            tx.execute_later("DELETE FROM onward_labels WHERE job_id IN (?ids)", labelled)
        labels = [(label, row.id) for row in rows for label in new_jobs[row.id].template.labels]
        tx.insert("onward_labels", "label, job_id", labels)
        replaced.update(row.id for row in rows)
    return replaced


def _lock_unstarted(tx: Transaction, job_ids: list[str]) -> list[Row]:
    """Locks those of these jobs that have not started, and no others.

    PostgreSQL keeps the lock on a row that was claimed while the query waited for it, although it does not
    return that row. The job's worker could then store nothing of it, so the savepoint gives the lock back.
    """
    if tx.dialect.capabilities.local_file:
        return tx.query(_LOCK_UNSTARTED, job_ids)
    while True:
        tx.execute_later("SAVEPOINT onward_replace")
        before = tx.query_later(f"SELECT id {_UNSTARTED}", job_ids)
        found = tx.query(_LOCK_UNSTARTED, job_ids)
        if any_started := not {job_id for (job_id,) in before()} <= {job_id for job_id, _, _ in found}:
            tx.execute_later("ROLLBACK TO SAVEPOINT onward_replace")
        tx.execute_later("RELEASE SAVEPOINT onward_replace")
        if not any_started:
            return found


def _row(
    tx: Transaction,
    holder: str,
    new: NewJob,
    parent: str | None,
    old_options: JobOptions,
    had_dependents: int,
    is_in_line: bool,
) -> state_sql.NewJobRow:
    template = new.template
    due_at = template.due_at(tx.now)
    state, wake_at = template.first_state(tx.now)
    if had_dependents and state is State.QUEUED:  # it may wait for a lock, so a worker must queue it
        state, wake_at = State.WAITING, due_at
    elif is_in_line:
        wake_at = min(due_at, tx.now)  # others must not wait behind it until it is due
    return state_sql.NewJobRow(
        id=holder,
        args=new.args,
        task=template.task,
        queue=template.queue,
        priority=template.priority,
        options=_merged_options(old_options, template.options),
        parent=parent,
        created_at=tx.now,
        due_at=due_at,
        state=state.value,
        wake_at=wake_at,
        expires_at=template.expiry(tx.now),
        has_dependents=int(had_dependents or template.has_dependents),  # jobs may be joining it
    )


def _merged_options(old: JobOptions, new_text: str | None) -> str | None:
    """The new options, but a schedule's run stays one, since the schedule waits for its end."""
    new = load_options(new_text)
    if "schedule_id" not in old or old["schedule_id"] == new.get("schedule_id"):
        return new_text
    options = {name: value for name, value in new.items() if name not in _SCHEDULE_OPTIONS}
    options |= {name: value for name, value in old.items() if name in _SCHEDULE_OPTIONS}
    return dump_options(cast(JobOptions, options))
