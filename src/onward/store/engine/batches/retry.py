"""Makes the jobs runnable that `manual_retry` has chosen, a batch in each transaction.

Until the last batch, `claim_holds` keeps them from starting, and `result()` waits.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onward.model.new_jobs import Edge
from onward.model.states import Phase, State
from onward.store.jobs import state
from onward.store.jobs.keys import unique_keys
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork, because_of
from onward.store.workflows import cancellation, cascades, dependencies, descendants, joins, phases, waits

_NEEDS_UNSUCCESSFUL = """
SELECT child, parent FROM onward_edges e WHERE child IN (?ids) AND link = 'need'
AND (SELECT state FROM onward_jobs WHERE id = e.parent) IN ('failed', 'cancelled') ORDER BY child
"""
_REOPEN = """
UPDATE onward_edges SET done = 0 WHERE parent IN (?ids) AND done = 1
RETURNING child, (SELECT state FROM onward_jobs WHERE id = child)
"""


class RetryBatch(NamedTuple):
    """A part of a retry, or all of a small one. It is stored by position."""

    spawned: Sequence[str] = ()  # jobs that were cancelled with an ancestor
    own: Sequence[str] = ()  # the job that was asked for, and others of its workflow; parents come first
    edges: Sequence[Edge] = ()  # to open beforehand, as one job has too many for a batch
    # For jobs that stay cancelled, and for workflows: the job that each is now blamed on.
    job_blames: Mapping[str, str] = {}
    workflow_blames: Mapping[str, str | None] = {}
    workflow: str | None = None  # in the last part: the workflow whose joiners are to look again


def go_on(jobs: UnitOfWork, batch: RetryBatch, next_id: str | None) -> None:
    """Carries out a part of a retry that was planned in an earlier transaction."""
    tx, ids = jobs.tx, [*batch.spawned, *batch.own]
    rows = jobs.load(ids)
    # A job that was running then may have failed since. What needs it stays cancelled.
    workflows = phases.load(tx, list({job.workflow for job in rows if job.workflow}))
    rolling_back = {each.id for each in workflows if each.phase not in (Phase.OPEN, Phase.CLOSED)}
    wanted = {job.id for job in rows if job.is_undo or job.workflow not in rolling_back}
    for child, parent in tx.query(_NEEDS_UNSUCCESSFUL, ids):
        if parent not in wanted:
            wanted.discard(child)
    spawned, own = ([job_id for job_id in some if job_id in wanted] for some in (batch.spawned, batch.own))
    apply(jobs, batch._replace(spawned=spawned, own=own))
    if skipped := [job for job in rows if job.id not in wanted and job.state.finished]:
        dependencies.update_dependants(jobs, skipped)  # their edges may have been opened beforehand
    if next_id is not None:
        cascades.start_next(tx, next_id)
    elif batch.workflow is not None:
        joins.wake_joiners_of_workflows(jobs, [batch.workflow])


def apply(jobs: UnitOfWork, batch: RetryBatch) -> None:
    """Makes the batch's jobs runnable, and opens their edges and workflows again."""
    tx = jobs.tx
    jobs.load([*batch.spawned, *batch.own, *batch.job_blames, *batch.job_blames.values()])
    dependencies.set_done(tx, batch.edges, done=False)
    _blame_anew(jobs, batch.job_blames)
    children = [job for job in jobs.load(batch.spawned) if descendants.cancelled_with(job.cancel_reason)]
    for child in children:
        if child.state is State.RUNNING:
            state.request_cancel(jobs, child, cancellation.RESTARTING)
    spawned = [job for job in children if job.state is State.CANCELLED]
    make_runnable(jobs, spawned, keep_delay=True)
    own = [job for job in jobs.load(batch.own) if job.state in (State.FAILED, State.CANCELLED)]
    make_runnable(jobs, own)
    members = [job for job in (*spawned, *own) if job.workflow is not None and not job.is_undo]
    _reopen_edges(jobs, members)
    counts = Counter(str(job.workflow) for job in members)
    unstuck = {job.workflow for job in own if job.workflow is not None and job.is_undo}
    workflows = phases.load(tx, [*counts, *unstuck])
    for workflow in workflows:
        workflow.blame = batch.workflow_blames.get(workflow.id, workflow.blame)
        workflow.phase, workflow.ended_at = Phase.UNDOING if workflow.id in unstuck else Phase.OPEN, None
        workflow.unfinished += counts[workflow.id]  # an undo that did not succeed is still counted
    phases.save(tx, workflows)
    cascades.spend(tx, len(spawned) + len(own))


def make_runnable(jobs: UnitOfWork, unsuccessful: list[JobRow], keep_delay: bool = False) -> None:
    """Retries these rows alone. With `keep_delay`, those that never started keep their due time."""
    for job in unsuccessful:
        state.retry(jobs, job)
        if job.attempt or (job.workflow is None and not keep_delay):
            job.due_at = jobs.tx.now
    if outermost := [job.id for job in unsuccessful if job.has_dependents and job.workflow in (None, job.id)]:
        unique_keys.retake_unique(jobs.tx, outermost)
    if attempted := [job.id for job in unsuccessful if job.attempt]:
        waits.restart_timed_out(jobs.tx, attempted)


def _blame_anew(jobs: UnitOfWork, blames: Mapping[str, str]) -> None:
    blamed = []
    for job in jobs.load(blames):
        if job.state is State.CANCELLED and (cause := jobs.get(blames[job.id])) is not None:
            job.blame_on(cause, because_of(cause))
            blamed.append(job)
    jobs.write_columns("id, blame, cancel_reason, error", blamed)


def _reopen_edges(jobs: UnitOfWork, members: list[JobRow]) -> None:
    """Opens the edges out of retried jobs again, and counts what each child now waits for."""
    if not (retried := {job.id for job in members}):
        return
    rows = jobs.tx.query_later(_REOPEN, list(retried))
    sql = "SELECT child, count(*) FROM onward_edges WHERE child IN (?ids) AND done = 0 GROUP BY child"
    open_edges: dict[str, int] = dict(jobs.tx.query(sql, list(retried)))
    for job in members:
        job.pending = open_edges.get(job.id, 0)
    reopened = Counter(child for child, seen in rows() if seen == State.WAITING and child not in retried)
    for child in jobs.load(reopened):
        if child.state is State.WAITING:
            child.pending += reopened[child.id]
            state.wake(jobs, child)
