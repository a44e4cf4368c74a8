"""What people do to a job or a queue: cancel, retry, delete, resolve, pause and resume.

The actions on a job lock it and its workflow, and raise `InvalidState` if its state does not allow them.
Cancel, retry and delete take many jobs at a time, with no query for each. Run them with
`batches.runner.write`, which finishes what one transaction has no room for.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from onward.model.errors import InvalidState, JobNotFound
from onward.model.names import suggestion
from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.model.states import Phase, State
from onward.store.concurrency import locks, schedule_overlap
from onward.store.db.savepoints import savepoint
from onward.store.db.transaction import Transaction
from onward.store.engine import manual_retry, propagate, prune
from onward.store.engine.batches import deletion
from onward.store.jobs import records, state
from onward.store.jobs.keys import held_jobs
from onward.store.jobs.results import not_found
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cancellation, cascades, dependencies, phases
from onward.store.workflows.cascades import Cascade

_END_SLEEPS = """
UPDATE onward_records SET until = ? WHERE job_id IN (?ids)
AND kind IN ('sleep', 'retry') AND status = 'waiting'
"""


@dataclass(slots=True)
class Outcomes:
    """What an action has done to each of some jobs. Any that it lacks are for another transaction."""

    done: dict[str, State] = field(default_factory=dict)  # each with its state afterwards
    refusals: dict[str, InvalidState | JobNotFound] = field(default_factory=dict)

    def of_the_only_job(self) -> State:
        """The job's state after an action on one job. Raises its refusal if it has one."""
        for error in self.refusals.values():
            raise error
        (job_state,) = self.done.values()
        return job_state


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


def _load(jobs: UnitOfWork, ids: list[str], outcomes: Outcomes, waits_for: Iterable[Cascade]) -> list[JobRow]:
    """Locks the jobs of an action. Raises `CascadeUnderWay` if one that it `waits_for` may reach them."""
    rows = jobs.load(ids)
    outcomes.refusals |= {job_id: not_found(job_id) for job_id in ids if not jobs.is_loaded(job_id)}
    cascades.require_finished(
        jobs.tx, [cascades.FAMILIES, *(job.workflow or job.id for job in rows)], waits_for
    )
    return rows


def cancel(tx: Transaction, ids: list[str], reason: str) -> Outcomes:
    """Cancels jobs and workflows. A job's state stays `running` until its code has stopped."""
    outcomes = Outcomes()
    held_jobs.wait_for(tx, ids, even_if_started=False)
    with propagate.unit_of_work(tx) as jobs:
        rows = _load(jobs, ids, outcomes, waits_for=[Cascade.RETRY])
        for job in rows:
            if job.is_undo and job.pending:
                why = "it is an undo that waits for an earlier one. Delete it to skip it"
                outcomes.refusals[job.id] = refusal(job, "cancel", why)
        stopped = _stop_with_workflows(jobs, [job for job in rows if job.id not in outcomes.refusals], reason)
    for job in rows:
        if job.id in stopped:
            outcomes.done[job.id] = job.state
        else:
            outcomes.refusals.setdefault(job.id, refusal(job, "cancel", "it has already finished"))
    return outcomes


def _stop_with_workflows(jobs: UnitOfWork, rows: list[JobRow], reason: str) -> set[str]:
    """Cancels jobs, and all of a workflow with its last job. Returns those with anything unfinished."""
    workflows = phases.load(jobs.tx, [job.id for job in rows if job.id == job.workflow])
    live = [each.id for each in workflows if each.unfinished and each.phase in (Phase.OPEN, Phase.UNWINDING)]
    unfinished = [job for job in rows if not job.state.finished]
    for job in unfinished:
        cancellation.stop(jobs, job, reason)
    cancellation.stop_members(jobs, [cancellation.Stop(each, reason) for each in live])
    return {*live, *(job.id for job in unfinished)}


def retry(tx: Transaction, ids: list[str]) -> Outcomes:
    """Runs failed or cancelled jobs again, and scheduled ones now. It gets to one of them at least."""
    outcomes = Outcomes()
    held_jobs.wait_for(tx, ids, even_if_started=False)
    with propagate.unit_of_work(tx) as jobs:
        rows = _load(jobs, ids, outcomes, waits_for=Cascade)
        scheduled, unsuccessful = [], []
        for job in rows:
            if job.state is State.SCHEDULED:
                scheduled.append(job.id)
                job.due_at = tx.now
                state.wake(jobs, job)
            elif job.state in (State.FAILED, State.CANCELLED):
                unsuccessful.append(job)
            else:
                why = "only a failed, cancelled or scheduled job can be retried"
                if job.state is State.IN_DOUBT:
                    why = "first say whether its step took effect, with resolve"
                outcomes.refusals[job.id] = refusal(job, "retry", why)
        if scheduled:
            tx.execute_later(_END_SLEEPS, tx.now, scheduled)
        reached = dict.fromkeys(scheduled) | manual_retry.retry_some(jobs, unsuccessful)
    outcomes.refusals |= {job_id: error for job_id, error in reached.items() if error is not None}
    outcomes.done = {job.id: job.state for job in rows if job.id in reached and reached[job.id] is None}
    return outcomes


def delete(tx: Transaction, ids: list[str]) -> Outcomes:
    """Deletes jobs, and all of a workflow with its last job.

    An unfinished job is cancelled first, so that the jobs that depend on it are told.
    """
    outcomes = Outcomes()
    held_jobs.wait_for(tx, ids, even_if_started=True)  # their keys go with them
    with propagate.unit_of_work(tx) as jobs:
        rows = _load(jobs, ids, outcomes, waits_for=Cascade)
        for job in rows:
            if job.state is State.RUNNING:
                why = "cancel it, and delete it once it has stopped"
                outcomes.refusals[job.id] = refusal(job, "delete", why)
        rows = [job for job in rows if job.id not in outcomes.refusals]
        _skip_undos(jobs, [job for job in rows if job.is_undo])
    wanted = [job.id for job in rows if not job.is_undo]
    # Whether a job is still needed shows only after its cancellation, which a refusal must take back.
    while wanted:
        used = tx.cascade_jobs, tx.cascade_bytes, tx.cascade_owners.copy()
        try:
            with savepoint(tx):
                _cancel_and_delete(tx, wanted)
            break
        except _StillNeeded as needed:
            tx.cascade_jobs, tx.cascade_bytes, tx.cascade_owners = used
            outcomes.refusals |= needed.refusals
            wanted = [job_id for job_id in wanted if job_id not in needed.refusals]
    outcomes.done = {job.id: job.state for job in rows if job.id not in outcomes.refusals}
    return outcomes


class _StillNeeded(Exception):
    """Some jobs cannot be deleted, and their cancellation is to be rolled back."""

    def __init__(self, rows: list[JobRow]) -> None:
        why = "its workflow has not settled. Cancel that, and let any undos finish"
        self.refusals = {job.id: refusal(job, "delete", why) for job in rows}


def _cancel_and_delete(tx: Transaction, ids: list[str]) -> None:
    with propagate.unit_of_work(tx) as jobs:
        rows = jobs.load(ids)
        _stop_with_workflows(jobs, rows, "it was deleted")
    whole = {job.id for job in rows if job.id == job.workflow}
    # A member goes with its workflow, or is judged alone in the next try if that is refused.
    rows = [job for job in rows if job.id in whole or job.workflow not in whole]
    if needed := deletion.still_needed(tx, rows):
        raise _StillNeeded([job for job in rows if job.id in needed])
    deletion.delete(tx, rows)


def _skip_undos(jobs: UnitOfWork, undos: list[JobRow]) -> None:
    """Deletes undos, and lets their rollbacks go on without them."""
    if not undos:
        return
    tx, skipped = jobs.tx, [undo for undo in undos if undo.state is not State.SUCCEEDED and undo.workflow]
    workflows = {each.id: each for each in phases.load(tx, list({str(undo.workflow) for undo in skipped}))}
    dependencies.bypass(tx, [undo.id for undo in skipped if undo.pending])
    dependencies.mark_done(jobs, [undo.id for undo in skipped if not undo.pending])
    for undo in skipped:
        workflow = workflows[str(undo.workflow)]
        workflow.unfinished, workflow.skipped = workflow.unfinished - 1, workflow.skipped + 1
        if not undo.pending:
            workflow.phase = Phase.UNDOING
    phases.advance(jobs, list(workflows.values()))
    locks.release_own(jobs, skipped)
    schedule_overlap.record_ends(tx, skipped)
    jobs.schedules_to_check.update(
        undo.options["exclusive"] for undo in skipped if "exclusive" in undo.options
    )
    jobs.forget(undos)
    prune.remove_jobs(tx, [undo.id for undo in undos])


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
    sql = "INSERT INTO onward_paused_queues (queue, since) VALUES (?, ?) ON CONFLICT DO NOTHING"
    return bool(tx.execute(sql, queue, tx.now))


def resume(tx: Transaction, queue: str) -> bool:
    """Lets workers claim a queue's jobs again. False if it was not paused."""
    tx.wakes_workers = True
    return bool(tx.execute("DELETE FROM onward_paused_queues WHERE queue = ?", queue))
