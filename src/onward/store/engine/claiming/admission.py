"""The checks between claiming a job and handing it to the worker: expiry, breakers, limits and overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onward.model import breakers, starts, tenants
from onward.model.breakers import BreakerPass
from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import Claim
from onward.model.clocks import lease_clock
from onward.model.task_spec import TaskSpec, load_options
from onward.store.concurrency import limits
from onward.store.db.sizes import LEFT_OUT
from onward.store.db.transaction import Transaction
from onward.store.engine import complete, expiry
from onward.store.jobs import state, state_sql
from onward.store.jobs.state_sql import ClaimCandidate
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.payloads import limit_keys

# How far into a queue each round of `_park_backlog` looks.
_PARKING_DEPTHS = (16, 128, 1024)
BUSY_GATE_PAUSE = 0.25  # how long a job is parked if another transaction will not let go of its gate


@dataclass(slots=True)
class Admission:
    """What became of new claims."""

    admitted: list[Claim]
    blocked: set[TaskQueue] = field(default_factory=set)  # those in which a claim was refused
    busy: set[TaskQueue] = field(default_factory=set)  # those of them whose shared gate could not be locked
    put_back: set[TaskQueue] = field(default_factory=set)  # those in which a job could not be prefetched
    spare_slots: dict[str, int] = field(default_factory=dict)  # by task; see `SlotLedger.spare_slots`


def admit(
    jobs: UnitOfWork,
    tasks: Mapping[str, TaskSpec],
    claims: list[Claim],
    capacity: Capacity,
    start_slack: float,
) -> Admission:
    """Decides which of the claims that were made for `capacity` may start.

    A refused job is cancelled if it has expired. It goes back to its queue if it was only to be prefetched,
    and is otherwise parked until a slot is free.
    """
    names = {claim.task for claim in claims}
    limited_tasks = {name for name in names if tasks[name].gates or tasks[name].breaker}
    options = {claim.id: load_options(claim.options) for claim in claims if _may_need_check(claim)}
    exclusive = {job_id for job_id, given in options.items() if "exclusive" in given}
    if not (limited_tasks or options):
        return Admission(claims)
    # Loading a job would lock its workflow, for which the other members' workers then wait.
    sql = "SELECT id, workflow, CASE WHEN attempt = 1 THEN expires_at END FROM onward_jobs WHERE id IN (?ids)"
    rows = jobs.tx.query(sql, list(options)) if options else []
    runs = {job_id: workflow for job_id, workflow, _ in rows}
    expiries = {job_id: expires_at for job_id, _, expires_at in rows if expires_at is not None}
    expired = {job_id for job_id, expires_at in expiries.items() if expires_at <= jobs.tx.now}
    for job in jobs.load(expired, skip_locked=True):
        complete.uncount_attempt(job)
        state.cancel(jobs, job, expiry.EXPIRED)
    # Another transaction holds the workflows of these. A timer cancels them when it has let go.
    if held := [claim for claim in claims if claim.id in expired and not jobs.is_loaded(claim.id)]:
        state_sql.park_claimed(jobs, dict.fromkeys(held), jobs.tx.now + BUSY_GATE_PAUSE)
    admission = Admission([claim for claim in claims if claim.id not in expired])
    admission.blocked = {(claim.task, claim.queue) for claim in claims if claim.id in expired}
    if limited := [each for each in admission.admitted if each.task in limited_tasks or each.id in exclusive]:
        free = capacity.without_prefetch()
        prefetched = {each.id for each in admission.admitted if not free.take(tasks[each.task], 1)}
        _take_slots(jobs, limits.SlotLedger(jobs, start_slack), tasks, limited, prefetched, runs, admission)
    if expiries:
        admission.admitted = expiry.expect_starts(jobs.tx, admission.admitted, expiries)
    return admission


def _may_need_check(claim: Claim) -> bool:
    """Whether the job's own options can stop it from starting."""
    if claim.options is None or '"ex' not in claim.options:  # which spares most jobs the parsing
        return False
    options = load_options(claim.options)
    return "expires" in options or "exclusive" in options


def _take_slots(
    jobs: UnitOfWork,
    ledger: limits.SlotLedger,
    tasks: Mapping[str, TaskSpec],
    limited: list[Claim],
    prefetched: set[str],
    workflows: Mapping[str, str | None],
    admission: Admission,
) -> None:
    """Gives claims their slots. Those that get none leave `admission.admitted`."""
    candidates = [
        ClaimCandidate(
            claim.id,
            claim.task,
            claim.token,
            claim.args,
            claim.options,
            workflows.get(claim.id),
            tenants.of_options(claim.options),
        )
        for claim in limited
    ]
    with_slots: dict[str, float] = {}  # when each may start
    refused, surplus = {}, set()
    requests_of = _slot_requests(jobs.tx, tasks, candidates)
    if len(requests_of) < len(limited):
        _requeue(jobs, [claim for claim in limited if claim.id not in requests_of], admission)
        limited = [claim for claim in limited if claim.id in requests_of]
        candidates = [job for job in candidates if job.id in requests_of]
    declared = list(requests_of.values())
    with_requests = list(zip(limited, _load(ledger, declared), strict=True))
    for (claim, requests), job in zip(with_requests, candidates, strict=True):
        # Other workers may have taken the room since this one last looked. Were the job parked for that, the
        # whole backlog would follow it, and each later claim would have to wake jobs first.
        if claim.id in prefetched and not ledger.may_prefetch(requests):
            surplus.add(claim)
            admission.put_back.add((claim.task, claim.queue))
        elif (gate := ledger.blocking_gate(requests, job.tenant)) is None:
            if requests:
                with_slots[claim.id] = ledger.hold(claim.id, claim.token, requests)
        else:
            refused[claim] = gate
            admission.blocked.add((claim.task, claim.queue))
        if any(request.gate in ledger.busy and not request.per_key for request in requests):
            admission.busy.add((claim.task, claim.queue))
    for claim, requests in with_requests:
        spare = ledger.spare_slots(requests)
        admission.spare_slots[claim.task] = min(spare, admission.spare_slots.get(claim.task, spare))
    jobs.mark_has_dependents(list(with_slots))  # their ends must free the slots
    state_sql.put_back(jobs, surplus)
    _park(jobs, {claim: gate for claim, gate in refused.items() if gate in ledger.busy}, BUSY_GATE_PAUSE)
    if at_full := {claim: gate for claim, gate in refused.items() if gate not in ledger.busy}:
        _park(jobs, at_full)
        _park_backlog(jobs, ledger, tasks, {(claim.task, claim.queue) for claim in at_full})
    ledger.save()
    changed, now = {}, lease_clock()
    for claim, requests in zip(limited, declared, strict=True):
        admitted = _with_slots(jobs.tx, claim, with_slots[claim.id]) if claim.id in with_slots else claim
        if tasks[claim.task].breaker is not None:
            gate = requests[0].gate
            admitted = breakers.with_pass(admitted, BreakerPass(gate, ledger.is_probe(gate), now))
        changed[claim.id] = admitted
    admission.admitted = [
        changed.get(claim.id, claim)
        for claim in admission.admitted
        if claim not in refused and claim not in surplus
    ]


def _requeue(jobs: UnitOfWork, unread: list[Claim], admission: Admission) -> None:
    """Leaves to a later cycle the jobs whose keys this one had no room to read."""
    state_sql.put_back(jobs, unread)
    admission.blocked.update((claim.task, claim.queue) for claim in unread)
    ids = {claim.id for claim in unread}
    admission.admitted = [claim for claim in admission.admitted if claim.id not in ids]


def _with_slots(tx: Transaction, claim: Claim, start: float) -> Claim:
    claim = claim._replace(has_dependents=1)
    return starts.with_times(claim, start_after=tx.now_seen_at + start - tx.now) if start > tx.now else claim


def _park(jobs: UnitOfWork, gates: Mapping[Claim, str], pause: float | None = None) -> None:
    """Takes claims back and parks their jobs. Only a schedule's are loaded, as its next run may now lead."""
    until = None if pause is None else jobs.tx.now + pause
    schedules = {claim.id: load_options(claim.options).get("schedule_id") for claim in gates}
    loaded = {job.id: job for job in jobs.load(filter(schedules.get, schedules), skip_locked=True)}
    others = {}
    for claim, gate in gates.items():
        if (job := loaded.get(claim.id)) is not None:
            complete.uncount_attempt(job)
            state.park(jobs, job, gate, until)
        else:
            others[claim] = gate
            if schedule := schedules[claim.id]:  # another transaction holds its workflow
                jobs.schedules_to_check.add(schedule)
    if others:
        state_sql.park_claimed(jobs, others, until)


def _slot_requests(
    tx: Transaction, tasks: Mapping[str, TaskSpec], candidates: list[ClaimCandidate]
) -> dict[str, list[limits.SlotRequest]]:
    """The slots that each job's task and options declare, by its id and in order. A breaker's comes first.

    Jobs are missing if their keys lie in more large arguments than one call reads.
    """

    def requests_of(job: ClaimCandidate, args: str, inputs: Sequence[str]) -> list[limits.SlotRequest]:
        claim, run = f"{job.id}:{job.token}", job.workflow or job.id
        return limits.slot_requests(tasks[job.task], claim, args, load_options(job.options), run, inputs)

    with_keys = limit_keys.arguments_of(tx, [job for job in candidates if _has_keys(tasks[job.task])])
    requests = {job.id: requests_of(job, args, inputs) for job, args, inputs in with_keys}
    return {
        job.id: requests[job.id] if job.id in requests else requests_of(job, "[]", ())
        for job in candidates
        if job.id in requests or not _has_keys(tasks[job.task])
    }


def _has_keys(task: TaskSpec) -> bool:
    """Whether the slots of a task's jobs depend on their arguments."""
    return any(spec is not None and spec.per is not None for spec in (*task.gates, task.breaker))


def _load(
    ledger: limits.SlotLedger, declared: list[list[limits.SlotRequest]]
) -> list[list[limits.SlotRequest]]:
    """The slots that each job needs now. The ledger is then ready to judge them."""
    requests = ledger.without_closed_breakers(declared)
    ledger.load(request for of_one_job in requests for request in of_one_job)
    return requests


def _park_backlog(
    jobs: UnitOfWork, ledger: limits.SlotLedger, tasks: Mapping[str, TaskSpec], task_queues: set[TaskQueue]
) -> None:
    """Parks the blocked jobs at the front of task queues in bulk, for as long as most of them are."""
    for depth in _PARKING_DEPTHS:
        asked = {each: state_sql.lock_first_queued(jobs.tx, *each, depth) for each in task_queues}
        fronts = {each: front() for each, front in asked.items()}
        candidates = [  # those whose large values would have to be read wait for their turn to be claimed
            job
            for front in fronts.values()
            for job in front
            if job.options != LEFT_OUT and not (job.args == LEFT_OUT and _has_keys(tasks[job.task]))
        ]
        requests_of = _slot_requests(jobs.tx, tasks, candidates)
        candidates = [job for job in candidates if job.id in requests_of]
        requests = _load(ledger, list(requests_of.values()))
        gates = map(ledger.blocking_gate, requests, (job.tenant for job in candidates))
        blocked = {
            job: gate for job, gate in zip(candidates, gates, strict=True) if gate and gate not in ledger.busy
        }
        state_sql.park(jobs, blocked)
        task_queues = {
            each for each, front in fronts.items() if 2 * sum(job in blocked for job in front) >= depth
        }
