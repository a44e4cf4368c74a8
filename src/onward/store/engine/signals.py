"""Stores a signal that is sent to a job, and wakes the job if it waits for that."""

from onward.model.ids import new_id
from onward.model.records import Fence, Record, RecordKind
from onward.model.states import State
from onward.store.db.transaction import Transaction
from onward.store.engine.admin import changing, refusal
from onward.store.jobs import records
from onward.store.workflows import joins, waits


def send(tx: Transaction, job_id: str, name: str, value: str) -> bool:
    """Stores a signal, and wakes the job if it waits for it.

    Returns False if a signal of this name came first, or if the wait for it has ended.
    """
    with changing(tx, job_id) as (jobs, job):
        if records.get(tx, job.id, RecordKind.SIGNAL.value, name) is not None:
            return False
        if job.state in (State.SUCCEEDED, State.CANCELLED):
            raise refusal(job, "signal", "it will not run again")
        wait = records.get(tx, job.id, RecordKind.RECEIVE.value, name)
        if wait is not None and waits.has_ended(wait, tx.now):
            return False
        # Ids rise with time, so this one orders what is sent while a Sandbox's clock stands still.
        records.put(
            tx,
            [
                (
                    Fence(job.id, job.token, job.attempt),
                    [Record(RecordKind.SIGNAL.value, name, value=value, detail=new_id())],
                )
            ],
        )
        if wait is not None or (joins.is_suspended(job) and waits.may_await_signal(tx, job, name)):
            joins.wake_if_suspended(jobs, job)
    return True
