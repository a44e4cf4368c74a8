"""Wakes the jobs for which messages have come.

A sender only leaves a note in `onward_arrivals`, because its transaction must not lock the job. A worker acts
on the note once that transaction has committed.
"""

from onward.model.records import RecordKind
from onward.store.engine import prune
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.workflows import joins, waits

_BATCH_SIZE = 1000

NEXT_DUE = "SELECT 0 FROM onward_arrivals ORDER BY id LIMIT 1"  # a note is due at once
_OLDEST = (
    f"SELECT id, job_id, topic FROM onward_arrivals ORDER BY id LIMIT {_BATCH_SIZE} FOR UPDATE SKIP LOCKED"
)


def wake_receivers(jobs: UnitOfWork) -> None:
    """Takes a batch of notes, and wakes the jobs that are suspended on those topics.

    A job that is still running looks at its mailboxes again as it is suspended, under the same row lock. For
    a job that another transaction holds, one note for each topic is left.
    """
    tx = jobs.tx
    notes = tx.query(_OLDEST)
    arrived = {(job_id, topic): note_id for note_id, job_id, topic in notes}
    job_ids = sorted({job_id for job_id, _ in arrived})
    receivers = {job.id: job for job in jobs.load(job_ids, skip_locked=True)}
    held: set[str] = set()
    if absent := [job_id for job_id in job_ids if job_id not in receivers]:
        held = set(tx.column("SELECT id FROM onward_jobs WHERE id IN (?ids)", absent))
        # The others were deleted while the sender's transaction was open.
        prune.remove_jobs(tx, [job_id for job_id in absent if job_id not in held])
    left = {note_id for (job_id, _), note_id in arrived.items() if job_id in held}
    if taken := [note_id for note_id, _, _ in notes if note_id not in left]:
        tx.execute_later("DELETE FROM onward_arrivals WHERE id IN (?ids)", taken)
        tx.wakes_workers = True  # more may be waiting
    asked = [
        (job, topic)
        for job_id, topic in arrived
        if (job := receivers.get(job_id)) and joins.is_suspended(job)
    ]
    for job in waits.awaiting(tx, RecordKind.MESSAGE, asked):
        joins.wake_if_suspended(jobs, job)
