"""What people do to a job. Each runs under the coordination lock, and says why if the state does not fit."""

from onward.model.claims import Fence, Record, RecordKind, RecordStatus
from onward.model.errors import InvalidState
from onward.model.names import suggestion
from onward.model.states import SETTLED, Phase, State
from onward.store.concurrency import locks, schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.engine import manual_retry, propagate, prune
from onward.store.jobs import records
from onward.store.jobs.results import not_found
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import dependencies, joins, phases, rollback, waits


def _load(tx: Transaction, job_id: str) -> tuple[UnitOfWork, JobRow]:
    jobs = UnitOfWork(tx)
    if (job := jobs.get(job_id)) is None:
        raise not_found(job_id)
    return jobs, job


def _refusal(job: JobRow, verb: str, why: str) -> InvalidState:
    return InvalidState(f"cannot {verb} job {job.id}, which is {job.state}: {why}")


def cancel(tx: Transaction, job_id: str, reason: str) -> State:
    """Returns the job's state, which is still `running` until its code has stopped."""
    jobs, job = _load(tx, job_id)
    if job.is_undo and job.pending:
        raise _refusal(job, "cancel", "it is an undo that waits for an earlier one. Delete it to skip it")
    if not _stop_with_workflow(jobs, job, reason):
        raise _refusal(job, "cancel", "it has already finished")
    return job.state


def _stop_with_workflow(jobs: UnitOfWork, job: JobRow, reason: str) -> bool:
    if job.workflow == job.id:
        targets = [member for member in phases.unfinished_members(jobs, job.id) if not member.is_undo]
    else:
        targets = [] if job.state.finished else [job]
    for target in targets:
        if not target.state.finished:
            joins.stop(jobs, target, reason)
    propagate.propagate_changes(jobs)
    return bool(targets)


def retry(tx: Transaction, job_id: str) -> None:
    jobs, job = _load(tx, job_id)
    if job.state is State.SCHEDULED:
        sql = "UPDATE onward_records SET until = ? WHERE job_id = ? AND kind = 'sleep' AND status = 'waiting'"
        tx.execute(sql, tx.now, job.id)
        job.due_at = tx.now
        jobs.release(job)
    elif job.state is State.IN_DOUBT:
        raise _refusal(job, "retry", "first say whether its step took effect, with resolve")
    elif job.state in (State.FAILED, State.CANCELLED):
        manual_retry.revive(jobs, job)
        waits.restart_timed_out(tx, list(jobs.unplaced))
    else:
        raise _refusal(job, "retry", "only a failed, cancelled or scheduled job can be retried")
    propagate.propagate_changes(jobs)


def delete(tx: Transaction, job_id: str) -> None:
    """An unfinished job is cancelled first, so that what depends on it hears of it."""
    jobs, job = _load(tx, job_id)
    if job.state is State.RUNNING:
        raise _refusal(job, "delete", "cancel it, and delete it once it has stopped")
    if job.is_undo:
        _skip_undo(jobs, job)
        return
    _stop_with_workflow(jobs, job, "it was deleted")
    flow = phases.of(tx, job)
    if not job.state.finished:
        raise _refusal(job, "delete", "it has work to undo. Cancel it, and delete it once that is done")
    if flow is not None and flow.phase not in SETTLED and _is_needed(tx, job, flow):
        raise _refusal(job, "delete", "its workflow has not settled. Cancel that, and let any undos finish")
    if flow is not None and job.id == flow.id:
        prune.remove_workflows(tx, [flow.id])
    else:
        prune.remove_jobs(tx, [job.id])


def _is_needed(tx: Transaction, job: JobRow, flow: phases.WorkflowRow) -> bool:
    """Whether an unsettled workflow would lose a result or an undo with this member."""
    if job.id == flow.id or job.state is State.SUCCEEDED:
        return True
    if "region" in job.options and tx.query("SELECT 1 FROM onward_edges WHERE child = ? LIMIT 1", job.id):
        return True  # it may be the only sign that the work before it is to be undone
    return bool(flow.undoable and (job.touched or rollback.has_wider_undos(tx, job.id)))


def _skip_undo(jobs: UnitOfWork, undo: JobRow) -> None:
    tx, flow = jobs.tx, phases.of(jobs.tx, undo)
    if flow is not None and undo.state is not State.SUCCEEDED:
        if undo.pending:  # its successor now waits for its predecessor
            earlier = tx.value("SELECT parent FROM onward_edges WHERE child = ?", undo.id)
            tx.execute("UPDATE onward_edges SET parent = ? WHERE parent = ?", earlier, undo.id)
        else:
            dependencies.mark_done(jobs, [undo.id])
            flow.phase = Phase.UNDOING
        flow.unfinished, flow.skipped = flow.unfinished - 1, flow.skipped + 1
        phases.advance(jobs, [flow])
        locks.give_up_own(jobs, [undo])
        schedule_overlap.note_ends(tx, [undo])
        jobs.contested.update([undo.options["exclusive"]] if "exclusive" in undo.options else [])
    prune.remove_jobs(tx, [undo.id])
    propagate.propagate_changes(jobs)


def signal(tx: Transaction, job_id: str, name: str, value: str) -> bool:
    """False if a signal of this name came first, or if the wait for it has ended."""
    jobs, job = _load(tx, job_id)
    if records.get(tx, job.id, RecordKind.SIGNAL.value, name) is not None:
        return False
    if job.state in (State.SUCCEEDED, State.CANCELLED):
        raise _refusal(job, "signal", "it will not run again")
    wait = records.get(tx, job.id, RecordKind.RECEIVE.value, name)
    if wait is not None and waits.has_ended(wait, tx.now):
        return False
    records.put(
        tx, [(Fence(job.id, job.token, job.attempt), [Record(RecordKind.SIGNAL.value, name, value=value)])]
    )
    if wait is not None:
        joins.wake(jobs, job)
        propagate.propagate_changes(jobs)
    return True


def resolve(tx: Transaction, job_id: str, step: str, result: str | None) -> None:
    """`result` is the step's stored result if it happened, and None if it did not."""
    jobs, job = _load(tx, job_id)
    if job.state is not State.IN_DOUBT:
        raise _refusal(job, "resolve", "only a job that is in doubt has a step to settle")
    sql = (
        "SELECT name, ordinal FROM onward_records WHERE job_id = ? AND kind = 'step' "
        "AND status IN ('intent', 'unproven')"
    )
    doubted: dict[str, int] = dict(tx.query(sql, job.id))
    if step not in doubted:
        hint = suggestion(step, doubted) or f" In doubt: {', '.join(map(repr, doubted))}."
        raise InvalidState(f"job {job.id} has no step {step!r} that is in doubt.{hint}")
    settled = [Record(RecordKind.STEP.value, step, value=result, ordinal=doubted[step])]
    if result is None:
        settled = [
            Record(kind.value, step, RecordStatus.ERASED.value)
            for kind in (RecordKind.STEP, RecordKind.STEP_UNDO)
        ]
    records.put(tx, [(Fence(job.id, job.token, job.attempt), settled)])
    if len(doubted) == 1:
        job.due_at, job.error = tx.now, None
        jobs.release(job)
        propagate.propagate_changes(jobs)


def pause(tx: Transaction, queue: str) -> bool:
    sql = "INSERT INTO onward_pauses (queue, since) VALUES (?, ?) ON CONFLICT DO NOTHING"
    return bool(tx.execute(sql, queue, tx.now))


def resume(tx: Transaction, queue: str) -> bool:
    tx.wakes_workers = True
    return bool(tx.execute("DELETE FROM onward_pauses WHERE queue = ?", queue))
