"""The checks between claiming a job and handing it to the worker: expiry, limits, rates and overlap."""

from collections.abc import Mapping

from onward.model.capacity import TaskQueue
from onward.model.claims import Claim
from onward.model.task_spec import TaskSpec, load_options
from onward.store.concurrency import limits
from onward.store.db.transaction import Transaction
from onward.store.engine import complete, expiry
from onward.store.jobs import state, state_sql
from onward.store.jobs.state_sql import ClaimCandidate
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import dependencies

# How far into a queue each round of `_park_backlog` looks.
_PARKING_DEPTHS = (16, 128, 1024)


def admit(
    jobs: UnitOfWork, tasks: Mapping[str, TaskSpec], claims: list[Claim], start_slack: float
) -> tuple[list[Claim], set[TaskQueue]]:
    """Returns the claims that may start, and the task queues in which one was refused.

    A refused job is cancelled if it has expired, and otherwise parked until a slot is free.
    """
    limited_tasks = {name for name in {claim.task for claim in claims} if tasks[name].gates}
    checked = [
        claim
        for claim in claims
        if claim.task in limited_tasks or (claim.options is not None and _needs_check(claim))
    ]
    if not checked:
        return claims, set()
    rows = jobs.load(claim.id for claim in checked)
    refused = {job.id: job for job in rows if _has_expired(job, jobs.tx.now)}
    for job in refused.values():
        complete.uncount_attempt(job)
        state.cancel(jobs, job, expiry.EXPIRED)
    limited = [
        (job, claim)
        for job, claim in zip(rows, checked, strict=True)
        if job.id not in refused and (job.task in limited_tasks or "exclusive" in job.options)
    ]
    with_slots = _take_slots(jobs, tasks, limited, refused, start_slack) if limited else set()
    admitted = [
        claim._replace(has_dependents=1) if claim.id in with_slots else claim
        for claim in claims
        if claim.id not in refused
    ]
    expiries = {job.id: job.expires_at for job in rows if job.attempt == 1 and job.expires_at is not None}
    if expiries:
        admitted = expiry.expect_starts(jobs.tx, admitted, expiries)
    return admitted, {(job.task, job.queue) for job in refused.values()}


def _needs_check(claim: Claim) -> bool:
    """Whether the job's own options can stop it from starting."""
    options = load_options(claim.options)
    return "expires" in options or "exclusive" in options


def _has_expired(job: JobRow, now: float) -> bool:
    return job.attempt == 1 and job.expires_at is not None and job.expires_at <= now


def _take_slots(
    jobs: UnitOfWork,
    tasks: Mapping[str, TaskSpec],
    limited: list[tuple[JobRow, Claim]],
    refused: dict[str, JobRow],
    start_slack: float,
) -> set[str]:
    """Gives claims their slots, and returns the ids of those jobs. The others are parked and `refused`."""
    ledger = limits.SlotLedger(jobs, start_slack)
    candidates = [
        ClaimCandidate(job.id, job.task, job.token, claim.args, claim.options, job.workflow)
        for job, claim in limited
    ]
    with_slots, blocked = set(), set()
    for (job, _), requests in zip(limited, _slot_requests(jobs.tx, ledger, tasks, candidates), strict=True):
        if (gate := ledger.blocking_gate(requests)) is None:
            ledger.hold(job.id, job.token, requests)
            with_slots.add(job.id)
        else:
            complete.uncount_attempt(job)
            state.park(jobs, job, gate)
            refused[job.id] = job
            blocked.add((job.task, job.queue))
    jobs.mark_has_dependents(list(with_slots))  # their ends must free the slots
    for task, queue in blocked:
        _park_backlog(jobs, ledger, tasks, task, queue)
    ledger.save()
    return with_slots


def _slot_requests(
    tx: Transaction,
    ledger: limits.SlotLedger,
    tasks: Mapping[str, TaskSpec],
    candidates: list[ClaimCandidate],
) -> list[list[limits.SlotRequest]]:
    """The slots that each job needs. The ledger is then ready to judge them."""
    options = {job.id: load_options(job.options) for job in candidates}
    inputs = dependencies.inputs_of(tx, [job.id for job in candidates if "inputs" in options[job.id]])
    requests = [
        limits.slot_requests(
            tasks[job.task],
            f"{job.id}:{job.token}",
            job.args,
            options[job.id],
            job.workflow or job.id,
            inputs.get(job.id, options[job.id].get("given", ())),
        )
        for job in candidates
    ]
    ledger.load(request for of_one_job in requests for request in of_one_job)
    return requests


def _park_backlog(
    jobs: UnitOfWork, ledger: limits.SlotLedger, tasks: Mapping[str, TaskSpec], task: str, queue: str
) -> None:
    """Parks the blocked jobs at the front of a task queue in bulk, for as long as most of them are."""
    for depth in _PARKING_DEPTHS:
        candidates = state_sql.lock_first_queued(jobs.tx, task, queue, depth)
        gates = map(ledger.blocking_gate, _slot_requests(jobs.tx, ledger, tasks, candidates))
        blocked = {job: gate for job, gate in zip(candidates, gates, strict=True) if gate}
        state_sql.park(jobs, blocked)
        if len(blocked) * 2 < depth:
            return
