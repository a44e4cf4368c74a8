"""Makes jobs of stored undos and failure handlers, which are together called follow-ups."""

from onward.model.new_jobs import FollowUp
from onward.model.states import State
from onward.model.task_spec import JobOptions, dump_options, load_options
from onward.store.db.transaction import Transaction
from onward.store.jobs import events, insert, state
from onward.store.jobs.state_sql import NewJobRow
from onward.store.jobs.unit_of_work import UnitOfWork


def new_row(
    tx: Transaction,
    job_id: str,
    call: FollowUp,
    extra_options: JobOptions,
    *,
    pending: int = 0,
    workflow: str | None = None,
    parent: str | None = None,
) -> NewJobRow:
    """The row of a follow-up's job. It gets a copy of the results that its arguments refer to."""
    options: JobOptions = {**load_options(call.options), **extra_options}
    if call.inputs:
        options["given"] = [stored_result(tx, source) for source in call.inputs]
    return NewJobRow(
        id=job_id,
        args=call.args,
        task=call.task,
        queue=call.queue,
        priority=call.priority,
        options=dump_options(options),
        parent=parent,
        created_at=tx.now,
        due_at=tx.now,
        state=State.WAITING.value,
        has_dependents=1 if workflow else 0,
        pending=pending,
        workflow=workflow,
    )


def start(jobs: UnitOfWork, rows: list[NewJobRow]) -> None:
    """Inserts the jobs, and wakes those that wait for no other."""
    labels = [(label, row.id) for row in rows for label in load_options(row.options).get("labels", ())]
    insert.insert_rows(jobs.tx, rows, labels)
    events.store(jobs.tx, [("enqueued", row.id, row.task, row.queue, 0, None) for row in rows])
    for job in jobs.load(row.id for row in rows if not row.pending):
        state.wake(jobs, job)


def stored_result(tx: Transaction, job_id: str) -> str:
    """A job's stored result, which is `null` if it has none."""
    return tx.value("SELECT result FROM onward_jobs WHERE id = ?", job_id) or "null"
