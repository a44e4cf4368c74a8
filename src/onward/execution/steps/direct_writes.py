"""Writes that an attempt makes over its own connection, because they commit together with other work.

All its other records go through its host, which on a worker batches them with those of other jobs.
"""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

from onward.client import tracing
from onward.execution.attempt_state import AttemptState
from onward.model.errors import DatabaseUnavailable
from onward.model.new_jobs import StoredJobId, Submission
from onward.model.records import Record, RecordStatus
from onward.store.db.transaction import Transaction
from onward.store.jobs import insert, records
from onward.store.jobs.keys import unique_keys
from onward.store.jobs.messaging import mailboxes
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


def read(attempt: AttemptState, work: Callable[[Transaction], T]) -> T:
    """Runs `work`, which only reads, trying again for as long as the database is unavailable."""
    while True:
        try:
            return attempt.app.database.read(work)
        except DatabaseUnavailable:
            pause_for_outage(attempt)


def spawn(attempt: AttemptState, spawns: Sequence[tuple[Record, Submission]]) -> list[tuple[Record, bool]]:
    """Enqueues children in one transaction, each together with its step's record, unless that exists.

    Returns each record, and whether a key made an existing job stand in for the new one.
    """
    from onward.store.engine import propagate

    fence, submissions = attempt.claim.fence, [new for _, new in spawns]

    def work(tx: Transaction) -> list[tuple[Record, StoredJobId]] | None:
        unique_keys.await_callers(tx, traced)
        if (fence.job_id, fence.token) not in records.lock_current_claims(tx, [fence]):
            return None
        done = records.completed_steps(tx, fence.job_id, [step.name for step, _ in spawns])
        fresh = [(step, new) for (step, _), new in zip(spawns, traced, strict=True) if step.name not in done]
        stored = insert.submit(tx, [new for _, new in fresh], fence.job_id) if fresh else []
        for (step, new), job in zip(fresh, stored, strict=True):
            # A job that a key returned is no child, unless `replace=` has made it this call's.
            is_child = not job.duplicate or (new.key is not None and new.key.kind == "replace")
            done[step.name] = step._replace(
                value=json.dumps(job.id), style=step.style if is_child else "detached"
            )
        records.put(tx, [(fence, [done[step.name] for step, _ in fresh])])
        children = [
            job.id for (step, _), job in zip(fresh, stored, strict=True) if done[step.name].style == "spawn"
        ]
        propagate.cancel_late_children(tx, fence.job_id, children)
        job_ids = [json.loads(done[step.name].value or "") for step, _ in spawns]
        return [
            (done[step.name], StoredJobId(job_id, job_id != new.id))
            for (step, new), job_id in zip(spawns, job_ids, strict=True)
        ]

    telemetry = tracing.telemetry()
    with telemetry.enqueueing(submissions) if telemetry else nullcontext(submissions) as traced:
        outcomes = retry_through_outage(attempt, work)
    attempt.app.listeners.notify_enqueued(submissions, [job for _, job in outcomes])
    return [(record, job.duplicate) for record, job in outcomes]


def close_topic(attempt: AttemptState, topic: str, after: int) -> list[mailboxes.Message]:
    """Closes a topic, and returns its messages beyond the position `after`. They stay in the mailbox."""
    fence = attempt.claim.fence

    def work(tx: Transaction) -> list[mailboxes.Message]:
        # First, so that the job's row is not locked while this waits for a sender's transaction.
        mailboxes.close(tx, fence.job_id, topic, attempt.options.get("run", 1))
        if (fence.job_id, fence.token) not in records.lock_current_claims(tx, [fence]):
            attempt.stop_for_lost_claim()
        return mailboxes.read_rest(tx, fence.job_id, topic, after)

    return retry_through_outage(attempt, work)


def reach_wait(attempt: AttemptState, wait: Record, duration: float | None, timed: bool) -> waits.WaitResult:
    """Stores a sleep, receive or join if it is new, and asks whether it is over."""
    return retry_through_outage(
        attempt, lambda tx: waits.reach(tx, attempt.claim.fence, wait, duration, timed)
    )
