"""What people do to a job or a queue: cancel, retry, delete, resolve, pause and resume.

The actions on a job lock it and its workflow, and raise `InvalidState` if its state does not allow them.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from onward.model.errors import InvalidState
from onward.model.names import suggestion
from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.model.states import ENDED_PHASES, Phase, State
from onward.store.concurrency import locks, schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.engine import manual_retry, propagate, prune
from onward.store.jobs import records, state
from onward.store.jobs.results import not_found
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cancellation, dependencies, phases, rollback, waits


@contextmanager
def changing(tx: Transaction, job_id: str) -> Iterator[tuple[UnitOfWork, JobRow]]:
    """A unit of work with one job loaded. Raises `JobNotFound` if there is no such job."""
    with propagate.unit_of_work(tx) as jobs:
        if (job := jobs.get(job_id)) is None:
            raise not_found(job_id)
        yield jobs, job


def refusal(job: JobRow, verb: str, why: str) -> InvalidState:
    """The error for an action that the job's state does not allow."""
    return InvalidState(f"cannot {verb} job {job.id}, which is {job.state}: {why}")


def cancel(tx: Transaction, job_id: str, reason: str) -> State:
    """Cancels a job or a workflow. Returns the job's state, which is `running` until its code has stopped."""
    with changing(tx, job_id) as (jobs, job):
        if job.is_undo and job.pending:
            raise refusal(job, "cancel", "it is an undo that waits for an earlier one. Delete it to skip it")
        if not _stop_with_workflow(jobs, job, reason):
            raise refusal(job, "cancel", "it has already finished")
    return job.state


def _stop_with_workflow(jobs: UnitOfWork, job: JobRow, reason: str) -> bool:
    """Cancels a job, and all of a workflow if it is the last job. False if nothing was unfinished."""
    if job.workflow == job.id:
        targets = [member for member in phases.unfinished_members(jobs, job.id) if not member.is_undo]
    else:
        targets = [] if job.state.finished else [job]
    for target in targets:
        if not target.state.finished:
            cancellation.stop(jobs, target, reason)
    return bool(targets)


def retry(tx: Transaction, job_id: str) -> None:
    """Runs a failed or cancelled job again, or a scheduled job now."""
    with changing(tx, job_id) as (jobs, job):
        if job.state is State.SCHEDULED:
            sql = (
                "UPDATE onward_records SET until = ? "
                "WHERE job_id = ? AND kind IN ('sleep', 'retry') AND status = 'waiting'"
            )
            tx.execute(sql, tx.now, job.id)
            job.due_at = tx.now
            state.wake(jobs, job)
        elif job.state is State.IN_DOUBT:
            raise refusal(job, "retry", "first say whether its step took effect, with resolve")
        elif job.state in (State.FAILED, State.CANCELLED):
            manual_retry.retry(jobs, job)
            waits.restart_timed_out(tx, list(jobs.runnable))
        else:
            raise refusal(job, "retry", "only a failed, cancelled or scheduled job can be retried")


def delete(tx: Transaction, job_id: str) -> None:
    """Deletes a job, and all of a workflow if it is the last job.

    An unfinished job is cancelled first, so that the jobs that depend on it are told.
    """
    with changing(tx, job_id) as (jobs, job):
        if job.state is State.RUNNING:
            raise refusal(job, "delete", "cancel it, and delete it once it has stopped")
        if job.is_undo:
            _skip_undo(jobs, job)
            return
        _stop_with_workflow(jobs, job, "it was deleted")
    workflow = phases.workflow_of(tx, job)
    if not job.state.finished:
        raise refusal(job, "delete", "it has work to undo. Cancel it, and delete it once that is done")
    if workflow is not None and workflow.phase not in ENDED_PHASES and _is_needed(tx, job, workflow):
        raise refusal(job, "delete", "its workflow has not settled. Cancel that, and let any undos finish")
    if workflow is not None and job.id == workflow.id:
        prune.remove_workflows(tx, [workflow.id])
    else:
        prune.remove_jobs(tx, [job.id])


def _is_needed(tx: Transaction, job: JobRow, workflow: phases.WorkflowRow) -> bool:
    """Whether a workflow that has not ended would lose a result or an undo with this member."""
    if job.id == workflow.id or job.state is State.SUCCEEDED:
        return True
    if "region" in job.options and tx.query("SELECT 1 FROM onward_edges WHERE child = ? LIMIT 1", job.id):
        return True  # it may be the only sign that the work before it is to be undone
    return bool(workflow.undoable and (job.may_have_effects or rollback.has_wider_undos(tx, job.id)))


def _skip_undo(jobs: UnitOfWork, undo: JobRow) -> None:
    """Deletes an undo, and lets the rollback go on without it."""
    tx, workflow = jobs.tx, phases.workflow_of(jobs.tx, undo)
    if workflow is not None and undo.state is not State.SUCCEEDED:
        if undo.pending:  # its successor now waits for its predecessor
            earlier = tx.value("SELECT parent FROM onward_edges WHERE child = ?", undo.id)
            tx.execute("UPDATE onward_edges SET parent = ? WHERE parent = ?", earlier, undo.id)
        else:
            dependencies.mark_done(jobs, [undo.id])
            workflow.phase = Phase.UNDOING
        workflow.unfinished, workflow.skipped = workflow.unfinished - 1, workflow.skipped + 1
        phases.advance(jobs, [workflow])
        locks.release_own(jobs, [undo])
        schedule_overlap.record_ends(tx, [undo])
        if "exclusive" in undo.options:
            jobs.schedules_to_check.add(undo.options["exclusive"])
    prune.remove_jobs(jobs.for_direct_sql(), [undo.id])


def resolve(tx: Transaction, job_id: str, step: str, result: str | None) -> None:
    """Records whether a step that is in doubt took effect. After the last such step, the job runs again.

    `result` is the step's stored result if it did, and None if it did not.
    """
    with changing(tx, job_id) as (jobs, job):
        sql = (
            "SELECT name, ordinal FROM onward_records WHERE job_id = ? AND kind = 'step' "
            "AND status IN ('intent', 'unproven')"
        )
        in_doubt: dict[str, int] = dict(tx.query(sql, job.id))
        # A job that was cancelled or failed inside a `once` step has a doubt too, but does not run again.
        if job.state is not State.IN_DOUBT and not (
            job.state in (State.FAILED, State.CANCELLED) and in_doubt
        ):
            raise refusal(job, "resolve", "only a job that is in doubt has a step to settle")
        if step not in in_doubt:
            advice = suggestion(step, in_doubt) or f" In doubt: {', '.join(map(repr, in_doubt))}."
            raise InvalidState(f"job {job.id} has no step {step!r} that is in doubt.{advice}")
        resolution = [Record(RecordKind.STEP.value, step, value=result, ordinal=in_doubt[step])]
        if result is None:
            resolution = [
                Record(kind.value, step, RecordStatus.ERASED.value)
                for kind in (RecordKind.STEP, RecordKind.STEP_UNDO)
            ]
        answer = json.dumps([step, result is not None])
        resolution.append(Record(RecordKind.RESOLUTION.value, f"{job.token} {in_doubt[step]}", value=answer))
        records.put(tx, [(Fence(job.id, job.token, job.attempt), resolution)])
        if len(in_doubt) == 1 and job.state is State.IN_DOUBT:
            state.resolve(jobs, job)


def pause(tx: Transaction, queue: str) -> bool:
    """Stops workers from claiming a queue's jobs. False if it was already paused."""
    sql = "INSERT INTO onward_pauses (queue, since) VALUES (?, ?) ON CONFLICT DO NOTHING"
    return bool(tx.execute(sql, queue, tx.now))


def resume(tx: Transaction, queue: str) -> bool:
    """Lets workers claim a queue's jobs again. False if it was not paused."""
    tx.wakes_workers = True
    return bool(tx.execute("DELETE FROM onward_pauses WHERE queue = ?", queue))
