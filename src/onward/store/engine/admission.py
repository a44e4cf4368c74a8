"""The checks between claiming a job and handing it over: expiry, limits and rates."""

from collections.abc import Mapping

from onward.model.capacity import TaskQueue
from onward.model.claims import Claim
from onward.model.states import State
from onward.model.task_spec import TaskSpec, load_options
from onward.store.concurrency import limits
from onward.store.db.transaction import Row, Transaction
from onward.store.engine import expiry
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import dependencies

EXPIRED = "it expired before it started"
_SWEEPS = (16, 128, 1024)


def admit(
    jobs: UnitOfWork, tasks: Mapping[str, TaskSpec], claims: list[Claim], start_slack: float
) -> tuple[list[Claim], set[TaskQueue]]:
    """The claims that may start, and the lanes in which one was refused."""
    jobs.forget_unchanged()
    gated_tasks = {name for name in {claim.task for claim in claims} if tasks[name].gates}
    checked = [c for c in claims if c.task in gated_tasks or (c.options is not None and _is_conditional(c))]
    if not checked:
        return claims, set()
    rows = jobs.load(claim.id for claim in checked)
    refused = {job.id: job for job in rows if _has_expired(job, jobs.tx.now)}
    for job in refused.values():
        _unclaim(job)
        jobs.cancel(job, EXPIRED)
    gated = [
        (job, claim)
        for job, claim in zip(rows, checked, strict=True)
        if job.id not in refused and (job.task in gated_tasks or "exclusive" in job.options)
    ]
    held = _pass_gates(jobs, tasks, gated, refused, start_slack) if gated else set()
    admitted = [
        claim._replace(linked=1) if claim.id in held else claim for claim in claims if claim.id not in refused
    ]
    expiries = {job.id: job.expires_at for job in rows if job.attempt == 1 and job.expires_at is not None}
    if expiries:
        admitted = expiry.expect(jobs.tx, admitted, expiries)
    return admitted, {(job.task, job.queue) for job in refused.values()}


def _is_conditional(claim: Claim) -> bool:
    options = load_options(claim.options)
    return "expires" in options or "exclusive" in options


def _has_expired(job: JobRow, now: float) -> bool:
    return job.attempt == 1 and job.expires_at is not None and job.expires_at <= now


def _unclaim(job: JobRow) -> None:
    job.attempt, job.started_at, job.worker = job.attempt - 1, None, None


def _pass_gates(
    jobs: UnitOfWork,
    tasks: Mapping[str, TaskSpec],
    gated: list[tuple[JobRow, Claim]],
    refused: dict[str, JobRow],
    start_slack: float,
) -> set[str]:
    tx, admission = jobs.tx, limits.Admission(jobs, start_slack)
    candidates = [
        (job.id, job.task, job.token, claim.args, claim.options, job.workflow) for job, claim in gated
    ]
    held, crowded = set(), set()
    for (job, _), needs in zip(gated, _needs(tx, admission, tasks, candidates), strict=True):
        if (gate := admission.blocker(needs)) is None:
            admission.hold(job.id, job.token, needs)
            held.add(job.id)
        else:
            _unclaim(job)
            job.state, job.gate = State.WAITING, gate
            jobs.touch(job)
            refused[job.id] = job
            crowded.add((job.task, job.queue))
    tx.execute("UPDATE onward_jobs SET linked = 1 WHERE id IN (?ids) AND linked = 0", list(held))
    for lane in crowded:
        _sweep(tx, admission, tasks, lane)
    admission.save()
    return held


def _needs(
    tx: Transaction, admission: limits.Admission, tasks: Mapping[str, TaskSpec], candidates: list[Row]
) -> list[list[limits.SlotRequest]]:
    options = [load_options(row[4]) for row in candidates]
    inputs = dependencies.inputs_of(
        tx, [row[0] for row, given in zip(candidates, options, strict=True) if "inputs" in given]
    )
    needs = [
        limits.needs_of(
            tasks[task],
            f"{job_id}:{token}",
            args,
            given,
            workflow or job_id,
            inputs.get(job_id, given.get("given", ())),
        )
        for (job_id, task, token, args, _, workflow), given in zip(candidates, options, strict=True)
    ]
    admission.look_up(need for some in needs for need in some)
    return needs


def _sweep(
    tx: Transaction, admission: limits.Admission, tasks: Mapping[str, TaskSpec], lane: TaskQueue
) -> None:
    """Parks the blocked jobs at the front of a lane in bulk, for as long as most of them are."""
    sql = (
        "SELECT id, task, token, args, options, workflow FROM onward_jobs WHERE state = 'queued' "
        "AND task = ? AND queue = ? ORDER BY priority DESC, due_at, id LIMIT ? FOR UPDATE SKIP LOCKED"
    )
    for depth in _SWEEPS:
        candidates = tx.query(sql, *lane, depth)
        blockers = map(admission.blocker, _needs(tx, admission, tasks, candidates))
        parked = [
            (row[0], State.WAITING.value, gate)
            for row, gate in zip(candidates, blockers, strict=True)
            if gate
        ]
        tx.update("onward_jobs", "id, state, gate", parked)
        if len(parked) * 2 < depth:
            return
