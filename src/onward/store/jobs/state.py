"""Applies every transition of a loaded job, and refuses those that `model.states.TRANSITIONS` lacks.

Only this module and `state_sql`, which has the transitions that are made without loading a row, write a
job's state. What follows from a transition happens when the unit of work ends: see `engine/propagate.py`.
"""

from collections.abc import Mapping

from onward.model.claims import LoggedTransition
from onward.model.states import TRANSITIONS, State, TransitionKind
from onward.store.jobs import deferred
from onward.store.jobs.deferred import DeferredKind
from onward.store.jobs.unit_of_work import ForbiddenChange, JobRow, UnitOfWork


def queue(jobs: UnitOfWork, job: JobRow) -> None:
    """Offers a job to workers, as it is due and nothing holds it back."""
    _apply(jobs, job, TransitionKind.QUEUE, State.QUEUED)


def schedule(jobs: UnitOfWork, job: JobRow) -> None:
    """Sets a job aside until its `due_at`."""
    _apply(jobs, job, TransitionKind.SCHEDULE, State.SCHEDULED)
    job.wake_at = job.due_at


def wake(jobs: UnitOfWork, job: JobRow) -> None:
    """Makes a waiting or scheduled job runnable, as something that it waited for has come."""
    _make_runnable(jobs, job, TransitionKind.WAKE)


def wake_parked(jobs: UnitOfWork, gates: Mapping[str, str]) -> list[str]:
    """Wakes those of these jobs that still wait at their gates, and returns those gates.

    Those beyond a batch are left for later. So is a job whose row is locked, as a caller's open `replace=`
    may hold it for any time.
    """
    woken, ids, size = [], list(gates), deferred.batch_size()
    ids, later = ids[:size], ids[size:]
    deferred.add_in_pieces(jobs.tx, DeferredKind.WAKE_PARKED, [(each, gates[each]) for each in later])
    for job in jobs.load(ids, skip_locked=True):
        if job.state is State.WAITING and job.gate == gates[job.id]:
            woken.append(gates[job.id])
            wake(jobs, job)
    if absent := [job_id for job_id in ids if not jobs.is_loaded(job_id)]:
        stored = jobs.tx.query("SELECT id, gate FROM onward_jobs WHERE id IN (?ids)", absent)
        held = [(job_id, gate) for job_id, gate in stored if gate == gates[job_id]]
        deferred.add_in_pieces(jobs.tx, DeferredKind.WAKE_PARKED, held, deferred.RETRY_HELD_AFTER)
    return woken


def park(jobs: UnitOfWork, job: JobRow, gate: str, until: float | None = None) -> None:
    """Makes a job wait for the limit, rate, schedule or code that `gate` names, at most `until` a time."""
    _apply(jobs, job, TransitionKind.PARK, State.WAITING)
    job.gate, job.wake_at = gate, until
    jobs.runnable.pop(job.id, None)


def requeue(jobs: UnitOfWork, job: JobRow) -> None:
    """Makes a job runnable again after its claim has ended. It runs no earlier than its `due_at`."""
    _make_runnable(jobs, job, TransitionKind.REQUEUE)


def suspend(jobs: UnitOfWork, job: JobRow, until: float | None, only_sleeps: bool) -> None:
    """Sets aside a running job that sleeps or waits for a signal or a job, at most `until` a time."""
    _apply(jobs, job, TransitionKind.SUSPEND, State.SCHEDULED if only_sleeps else State.WAITING)
    job.wake_at, job.due_at = until, until or jobs.tx.now


def doubt(jobs: UnitOfWork, job: JobRow) -> None:
    """Holds a running job until someone says whether its `once` step took effect."""
    _apply(jobs, job, TransitionKind.DOUBT, State.IN_DOUBT)


def resolve(jobs: UnitOfWork, job: JobRow) -> None:
    """Makes a job that was in doubt runnable at once."""
    _make_runnable(jobs, job, TransitionKind.RESOLVE)
    job.due_at, job.error = jobs.tx.now, None


def succeed(jobs: UnitOfWork, job: JobRow, result: str | None, at: float | None = None) -> None:
    """Ends a job with its stored result, now or `at` an earlier time."""
    _finish(jobs, job, TransitionKind.SUCCEED, State.SUCCEEDED, at)
    job.result, job.error = result, None


def fail(jobs: UnitOfWork, job: JobRow, at: float | None = None) -> None:
    """Ends a job as failed, with the error that its row holds."""
    _finish(jobs, job, TransitionKind.FAIL, State.FAILED, at)


def request_cancel(jobs: UnitOfWork, job: JobRow, reason: str, cause: JobRow | None = None) -> None:
    """Notes why a job is to be cancelled, and leaves its state as it is.

    `cause` is the job whose end is the reason. Retrying that job retries this one too.
    """
    jobs.mark_changed(job)
    if cause is None:
        job.cancel_reason, job.blame = reason, None
    else:
        job.blame_on(cause, reason)


def confirm_cancel(jobs: UnitOfWork, job: JobRow, at: float | None = None) -> None:
    """Ends a job as cancelled, for the reason that its row holds."""
    _finish(jobs, job, TransitionKind.CANCEL, State.CANCELLED, at)


def cancel(jobs: UnitOfWork, job: JobRow, reason: str, cause: JobRow | None = None) -> None:
    """Cancels a job whose code is not running, and logs that. `cause` is as for `request_cancel`."""
    confirm_cancel(jobs, job)
    request_cancel(jobs, job, reason, cause)
    jobs.changes.append(
        LoggedTransition(job.id, job.task, job.shown_queue, job.attempt, job.state, summary=reason)
    )


def retry(jobs: UnitOfWork, job: JobRow) -> None:
    """Makes a failed or cancelled job runnable again, with its failures forgotten and no expiry."""
    _make_runnable(jobs, job, TransitionKind.RETRY)
    job.failures = job.crashes = job.deaths = 0
    job.cancel_reason = job.blame = job.expires_at = job.error = None


def _make_runnable(jobs: UnitOfWork, job: JobRow, kind: TransitionKind) -> None:
    """Leaves the job `waiting`. The unit of work queues or schedules it, unless something holds it back."""
    _apply(jobs, job, kind, State.WAITING)
    job.wake_at = job.gate = job.ended_at = None
    jobs.runnable[job.id] = job


def _finish(jobs: UnitOfWork, job: JobRow, kind: TransitionKind, after: State, at: float | None) -> None:
    _apply(jobs, job, kind, after)
    job.wake_at = job.gate = None
    job.ended_at = jobs.tx.now if at is None else at
    if after is not State.CANCELLED:
        job.cancel_reason = job.blame = None
    jobs.runnable.pop(job.id, None)
    jobs.events.append((after.value, job))


def _apply(jobs: UnitOfWork, job: JobRow, kind: TransitionKind, after: State) -> None:
    allowed = TRANSITIONS[kind]
    if job.state not in allowed.before or after not in allowed.after:
        raise ForbiddenChange(f"{kind} cannot take job {job.id} from {job.state} to {after}")
    jobs.mark_changed(job)
    job.state = after
