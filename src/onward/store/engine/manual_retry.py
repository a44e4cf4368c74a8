"""Retries failed or cancelled jobs by hand, with all that goes with them. No worker runs this.

`batches/retry_plans.py` decides what that is, and `batches/retry.py` carries it out. A small retry is planned
under its locks. A large one is planned from a snapshot while nothing is locked, and its transaction then only
checks that no other action has come between.
"""

from collections import Counter
from functools import partial
from typing import NamedTuple

from onward.model.errors import InvalidState
from onward.model.states import Phase, State
from onward.store.db.transaction import Conflict, Transaction, chunks
from onward.store.engine.batches import retry, retry_plans
from onward.store.engine.batches.retry import RetryBatch
from onward.store.engine.batches.retry_plans import IS_UNSUCCESSFUL, Plan, Plans, Request
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, phases
from onward.store.workflows.cascades import Cascade, ReadFirst, Remainder
from onward.store.workflows.phases import WorkflowRow

_MANY_EDGES = 10  # a job with more children than this has its edges opened in batches of their own

_LATEST_END = f"SELECT max(ended_at) FROM onward_jobs WHERE workflow = ? AND {IS_UNSUCCESSFUL}"
# Any retry, deletion or cancellation of a member changes this count. A later failure does not: the batches
# allow for those, and a workflow that keeps failing could otherwise never be retried.
_COUNT_UNTIL = f"""
SELECT count(*) FROM onward_jobs WHERE workflow = ? AND {IS_UNSUCCESSFUL}
AND (ended_at <= ? OR (state || '' = 'cancelled' AND blame IS NULL))
"""


class _LargePlan(NamedTuple):
    """A plan that was made without locks, and what shows whether it still holds."""

    plans: Plans
    parts: list[Remainder]
    latest_end: float | None  # of the workflow's unsuccessful members
    version: object


def retry_some(jobs: UnitOfWork, asked: list[JobRow]) -> dict[str, InvalidState | None]:
    """Retries failed or cancelled jobs, until a batch is full. It may raise `ReadFirst`.

    Returns those that it got to, each with its refusal if it has one: its work may have been rolled back.
    """
    tx = jobs.tx
    workflows = {
        each.id: each for each in phases.load(tx, list({str(job.workflow) for job in asked if job.workflow}))
    }
    by_owner: dict[str, Request] = {}
    rolled_back = []
    for job in asked:
        workflow = workflows.get(job.workflow or "")
        if job.is_undo or workflow is None:
            by_owner[job.id] = Request([job])
        elif workflow.phase in (Phase.OPEN, Phase.CLOSED):
            by_owner.setdefault(workflow.id, Request([], workflow)).asked.append(job)
        else:
            rolled_back.append((job, workflow))
    outcomes = dict[str, InvalidState | None](_refusals(jobs, rolled_back))
    if not (requests := list(by_owner.values())):
        return outcomes
    if (plans := retry_plans.for_some(tx, requests)) is not None:
        _settle_descendants(jobs, plans)
        _carry_out(jobs, plans.chosen)
    else:
        plans = _retry_large(jobs, requests[0])
    return outcomes | {job.id: None for plan in plans.chosen for job in plan.asked} | plans.refusals


def _refusals(jobs: UnitOfWork, asked: list[tuple[JobRow, WorkflowRow]]) -> dict[str, InvalidState]:
    """Says why jobs of workflows that are rolling back, or were rolled back, cannot be retried."""
    stuck = list({workflow.id for _, workflow in asked if workflow.phase == Phase.STUCK})
    # Undos have higher ids than the work, and only one of them can have failed.
    sql = (
        f"SELECT (SELECT id FROM onward_jobs WHERE workflow = w.id AND {IS_UNSUCCESSFUL} "
        "ORDER BY id DESC LIMIT 1) FROM onward_workflows w WHERE id IN (?ids)"
    )
    undos = {
        undo.workflow: undo for undo in jobs.load(filter(None, jobs.tx.column(sql, stuck) if stuck else ()))
    }
    refusals = {}
    for job, workflow in asked:
        tense = "is being" if workflow.ended_at is None else "was"
        why = f"its work {tense} rolled back, so its recorded steps no longer hold. Enqueue it anew."
        if undo := undos.get(workflow.id):
            why = f"its work is being rolled back, and the undo {undo.id} is {undo.state}. Retry that."
        refusals[job.id] = InvalidState(f"cannot retry job {job.id}: {why}")
    return refusals


def _retry_large(jobs: UnitOfWork, request: Request) -> Plans:
    """Carries out the plan that was read ahead for a request, or asks for one that holds."""
    tx, key = jobs.tx, f"retry {request.asked[0].id}"
    large = tx.read_ahead.get(key)
    if not isinstance(large, _LargePlan) or large.version != _version(tx, request, large.latest_end):
        raise ReadFirst(key, partial(_plan_large, request))
    retry_plans.require_no_cascade(tx, large.plans)
    _settle_descendants(jobs, large.plans)
    for plan in large.plans.chosen:
        if large.parts:
            cascades.leave_in_order(tx, Cascade.RETRY, large.parts)
        else:
            retry.go_on(jobs, _as_one_batch([plan]), next_id=None)
    return large.plans


def _plan_large(request: Request, tx: Transaction) -> _LargePlan:
    latest_end = tx.value(_LATEST_END, request.workflow.id) if request.workflow else None
    plans = retry_plans.for_one(tx, request)
    parts = [part for plan in plans.chosen if plan.size > cascades.BATCH_SIZE for part in _in_parts(plan)]
    return _LargePlan(plans, parts, latest_end, _version(tx, request, latest_end))


def _version(tx: Transaction, request: Request, latest_end: float | None) -> object:
    """A value that changes with all that would make a plan for this request wrong."""
    members = None
    if (workflow := request.workflow) is not None:
        members = workflow.blame, workflow.undoable, tx.value(_COUNT_UNTIL, workflow.id, latest_end)
    asked = [(job.id, job.token, job.ended_at) for job in request.asked]
    return asked, members, retry_plans.held_descendants(tx)


def _settle_descendants(jobs: UnitOfWork, plans: Plans) -> None:
    """Deals with the descendants whose cancellation is not over: those that still run, and held ones."""
    tx = jobs.tx
    running = [
        each.id for plan in plans.chosen for each in plan.spawned.values() if each.state == State.RUNNING
    ]
    if stopping := [job.id for job in jobs.load(running)]:
        sql = "SELECT DISTINCT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = 'step_undo'"
        retry_plans.refuse_if_undone(plans, set(tx.column(sql, stopping)))
    if held := {job_id for plan in plans.chosen for job_id in plan.held}:
        sql = "DELETE FROM onward_deferred WHERE owner IN (?names) AND kind = ? RETURNING owner"
        if set(tx.column(sql, list(held), Cascade.CANCEL_HELD.value)) != held:
            raise Conflict("a descendant was cancelled while its parent's retry was planned")


def _carry_out(jobs: UnitOfWork, plans: list[Plan]) -> None:
    """Applies the plans that fit a batch together, and stores the others in parts."""
    now, total = [], 0
    for plan in plans:
        total += plan.size
        if total <= cascades.BATCH_SIZE:
            now.append(plan)
        else:
            total -= plan.size
            cascades.leave_in_order(jobs.tx, Cascade.RETRY, _in_parts(plan))
    retry.apply(jobs, _as_one_batch(now))


def _as_one_batch(plans: list[Plan]) -> RetryBatch:
    return RetryBatch(
        spawned=sorted({job_id for plan in plans for job_id in plan.spawned}),
        own=sorted(job_id for plan in plans for job_id in plan.own),
        job_blames={job_id: cause for plan in plans for job_id, cause in plan.job_blames.items()},
        workflow_blames={each: blame for plan in plans for each, blame in plan.workflow_blames.items()},
    )


def _in_parts(plan: Plan) -> list[Remainder]:
    """A large plan as batches. The jobs that were asked for come last, so they find their children back."""
    size, (asked, *_) = cascades.BATCH_SIZE, plan.asked
    owner, blames = asked.workflow or asked.id, dict(plan.workflow_blames)

    def blames_of(workflows: set[str | None]) -> dict[str, str | None]:
        return {each: blames.pop(each) for each in workflows if each in blames and each is not None}

    children = Counter(edge.parent for edge in plan.edges)
    edges = [edge for edge in plan.edges if children[edge.parent] > _MANY_EDGES]
    parts = [Remainder(owner, RetryBatch(edges=some)) for some in chunks(edges, size)]
    for ids in chunks(sorted(plan.spawned), size):
        batch = RetryBatch(ids, workflow_blames=blames_of({plan.spawned[each].workflow for each in ids}))
        parts.append(Remainder(cascades.FAMILIES, batch))
    for some in chunks(list(plan.job_blames.items()), size):
        parts.append(Remainder(owner, RetryBatch(job_blames=dict(some))))
    for ids in chunks(sorted(plan.own), size):
        batch = RetryBatch(own=ids, workflow_blames=blames_of({asked.workflow}), workflow=asked.workflow)
        parts.append(Remainder(owner, batch))
    return parts
