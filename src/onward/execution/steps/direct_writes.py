"""Writes that an attempt makes over its own connection, because they commit together with other work.

All its other records go through its host, which on a worker batches them with those of other jobs.
"""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

from onward import drafts
from onward.client import tracing
from onward.execution.attempt_state import AttemptState
from onward.model.errors import DatabaseUnavailable
from onward.model.new_jobs import StoredJobId, Submission, newly_stored
from onward.model.records import Record, RecordStatus
from onward.store.db.transaction import Transaction
from onward.store.engine import propagate
from onward.store.jobs import insert, records
from onward.store.workflows import waits

T = TypeVar("T")

OUTAGE_PAUSE = 0.25  # seconds between tries while the database is unavailable


class _StepLookup(NamedTuple):
    """What the database has of a step."""

    completed: Record | None  # its record, if it is done


def retry_through_outage(attempt: AttemptState, work: Callable[[Transaction], T | None]) -> T:
    """Commits `work`, trying again for as long as the database is unavailable, which is not the job's fault.

    `work` returns None if the claim is lost, and that ends the attempt.
    """
    while True:
        try:
            answer = attempt.app.database.write(work, repeatable=True)
        except DatabaseUnavailable:
            pause_for_outage(attempt)
        else:
            return attempt.stop_for_lost_claim() if answer is None else answer


def pause_for_outage(attempt: AttemptState) -> None:
    """Sleeps before the next try, or ends the attempt if it has been asked to stop."""
    if attempt.stop_asked:
        attempt.raise_if_stopped()
    time.sleep(OUTAGE_PAUSE)


def find_completed(attempt: AttemptState, step: Record) -> Record | None:
    """The step's record if the database has it as done, as it may after a commit that got no answer."""
    return retry_through_outage(attempt, lambda tx: _look_up(tx, attempt, step)).completed


def _look_up(tx: Transaction, attempt: AttemptState, step: Record) -> _StepLookup | None:
    """Looks for the step's result. None if the claim is lost.

    It locks the job first, which waits for any commit that is still on its way.
    """
    fence = attempt.claim.fence
    if (fence.job_id, fence.token) not in records.lock_current_claims(tx, [fence]):
        return None
    known = records.get(tx, fence.job_id, step.kind, step.name)
    return _StepLookup(known if known is not None and known.status == RecordStatus.DONE else None)


def spawn(attempt: AttemptState, step: Record, new: Submission) -> tuple[Record, bool]:
    """Enqueues a child together with the step's record, unless that record exists.

    Returns the record, and whether a key made an existing job stand in for the new one.
    """
    (new,) = drafts.prepare(attempt.app, [new], attempt.options)

    def work(tx: Transaction) -> tuple[Record, StoredJobId] | None:
        if (found := _look_up(tx, attempt, step)) is None:
            return None
        if (known := found.completed) is not None:
            job_id = json.loads(known.value or "")
            return known, StoredJobId(job_id, job_id != new.id)
        (stored,) = insert.submit(tx, traced, attempt.claim.id)
        # A job that a key returned is no child, unless `replace=` has made it this call's.
        is_child = not stored.duplicate or (new.key is not None and new.key.kind == "replace")
        style = step.style if is_child else "detached"
        done = step._replace(value=json.dumps(stored.id), style=style)
        records.put(tx, [(attempt.claim.fence, [done])])
        propagate.cancel_late_child(tx, attempt.claim.id)
        return done, stored

    telemetry = tracing.telemetry()
    with telemetry.enqueueing([new]) if telemetry else nullcontext([new]) as traced:
        record, stored = retry_through_outage(attempt, work)
    attempt.app.listeners.notify_enqueued(newly_stored([new], [stored]))
    return record, stored.duplicate


def reach_wait(attempt: AttemptState, wait: Record, duration: float | None, timed: bool) -> waits.WaitResult:
    """Stores a sleep, receive or join if it is new, and asks whether it is over."""
    return retry_through_outage(
        attempt, lambda tx: waits.reach(tx, attempt.claim.fence, wait, duration, timed)
    )
