"""Enforces limits and rates, at claim time and under the global lock.

Each limit or rate has a number of slots, and a name that the tables call its gate. A claim holds a slot of a
limit while it runs, and one of a rate until the window has passed. A job that finds no free slot is parked as
`waiting`, outside the claim index, with the gate in its row. Waking it reserves nothing: it is checked again
when it is claimed, so waking too many is harmless.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onward.model.errors import UnreadableValue
from onward.model.states import State
from onward.model.task_spec import JobOptions, TaskSpec
from onward.model.values import argument_fingerprint
from onward.store.concurrency import schedule_overlap
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import UnitOfWork

# A rate's window runs from the job's start. Until that is known, it is taken to be this long after the claim.
START_SLACK = 0.25
_START_UNCERTAINTY = 0.05  # how far off a job's start may be, once its attempt has reported it
_CLOCK_UNCERTAINTY = 0.005  # how far off a worker's reading of the database's clock may be
# A woken job may never be claimed, if it is cancelled or its queue paused, so its gate is checked again.
_RECHECK_AFTER = 1.0
# Where a free slot was not taken, this many more jobs are woken, in case their limit no longer applies.
_EXTRA_WAKES = 100


class SlotRequest(NamedTuple):
    """A slot that a job needs in order to start: of a limit, a rate, or a schedule without overlap."""

    gate: str
    size: int
    window: float | None  # of a rate
    owner: str  # claims with one owner share one slot
    per_key: bool = False  # the gate is that of one value of the `per` argument


class ReleasedSlot(NamedTuple):
    """A claim that has ended, and so gives up any slots that it holds."""

    job_id: str
    token: int
    ran: bool  # False if the claim was given back unstarted
    started: float
    ended: float


class _Hold(NamedTuple):
    """A slot that a claim holds."""

    job_id: str
    token: int
    gate: str
    window: float | None


def slot_requests(
    task: TaskSpec, claim: str, args: str, options: JobOptions, run: str, inputs: Sequence[str]
) -> list[SlotRequest]:
    """The slots that a job needs.

    `claim` is unique to this claim, and `run` is the id of the job's workflow or else of the job.
    """
    requests = []
    if "exclusive" in options:
        requests.append(SlotRequest(schedule_overlap.GATE_PREFIX + options["exclusive"], 1, None, run))
    for limit in task.gates:
        gate = f"{limit.option}:{limit.name}"
        if limit.per is not None:
            try:
                gate += ":" + argument_fingerprint(args, limit.per, limit.position, limit.default, inputs)
            except UnreadableValue:
                gate += ":unreadable"  # its runner will fail it, and say why
        requests.append(SlotRequest(gate, limit.size, limit.window, claim, per_key=limit.per is not None))
    return requests


class SlotLedger:
    """Counts the slots that are taken, and hands out free ones, within one transaction."""

    def __init__(self, jobs: UnitOfWork, start_slack: float) -> None:
        self._start_slack = start_slack
        jobs.tx.take_global_lock()
        self._jobs, self._tx = jobs, jobs.tx
        self._taken: Counter[str] = Counter()
        self._owners: dict[str, str] = {}  # one for each gate; a schedule's gate never has more
        # For each schedule whose runs may not overlap, its leader: the one run that may start jobs now.
        self._leaders: dict[str, str | None] = {}
        self._giving_way: set[str] = set()  # backfilled runs, which wait even for a later run that leads
        self._new_holds: list[Row] = []
        self._sizes: dict[str, int] = {}  # of the gates at which a slot was taken
        self._full: dict[str, SlotRequest] = {}
        self._passed_up: set[SlotRequest] = set()  # shared slots that blocked jobs did not take

    def load(self, requests: Iterable[SlotRequest]) -> None:
        """Reads what is needed to judge these requests. It must come before `blocking_gate`."""
        requests = list(requests)
        if unknown := [request for request in requests if request.gate not in self._taken]:
            self._load_gates(unknown)
        runs = defaultdict(set)
        for request in requests:
            if self._leaders.get(request.gate) not in (None, request.owner):
                runs[request.gate.removeprefix(schedule_overlap.GATE_PREFIX)].add(request.owner)
        self._giving_way |= schedule_overlap.giving_way(self._tx, runs)

    def _load_gates(self, unknown: list[SlotRequest]) -> None:
        names = list({request.gate for request in unknown})
        self._taken.update(dict.fromkeys(names, 0))
        sql = (
            "SELECT gate, count(*), min(owner) FROM onward_holds "
            "WHERE gate IN (?names) AND (until IS NULL OR until > ?) GROUP BY gate"
        )
        for gate, count, owner in self._tx.query(sql, names, self._tx.now):
            self._taken[gate], self._owners[gate] = count, owner
        runs = defaultdict(set)
        for request in unknown:
            if request.gate.startswith(schedule_overlap.GATE_PREFIX):
                runs[request.gate.removeprefix(schedule_overlap.GATE_PREFIX)].add(request.owner)
        self._leaders |= {
            schedule_overlap.GATE_PREFIX + name: run
            for name, run in schedule_overlap.leaders(self._tx, runs).items()
        }

    def blocking_gate(self, requests: list[SlotRequest]) -> str | None:
        """The first gate at which a job must wait, or None if it can have all its slots."""
        if (full := next(filter(self._is_blocked, requests), None)) is None:
            return None
        self._full[full.gate] = full
        if full.per_key:
            # Its per-key limit blocks this job. Offer the shared slot that woke it to another job.
            self._passed_up.update(
                request for request in requests if not request.per_key and request.gate not in self._leaders
            )
        return full.gate

    def _is_blocked(self, request: SlotRequest) -> bool:
        leader = self._leaders.get(request.gate)
        if leader is not None and (leader < request.owner or request.owner in self._giving_way):
            return True
        return self._taken[request.gate] >= request.size and self._owners[request.gate] != request.owner

    def hold(self, job_id: str, token: int, requests: list[SlotRequest]) -> None:
        """Gives a claim its slots."""
        for request in requests:
            self._taken[request.gate] += 1
            self._owners[request.gate] = request.owner
            self._sizes[request.gate] = request.size
            until = None if request.window is None else self._tx.now + request.window + self._start_slack
            self._new_holds.append((job_id, token, request.gate, request.owner, request.window, until))

    def save(self) -> None:
        """Stores the slots that were taken, and when to check again the gates at which jobs wait."""
        tx = self._tx
        tx.insert("onward_holds", "job_id, token, gate, owner, span, until", self._new_holds)
        tx.update("onward_gates", "name, size", list(self._sizes.items()))  # a deploy may have changed it
        full = [
            (gate, request.size, request.window and _next_expiry(tx, gate))
            for gate, request in self._full.items()
        ]
        conflict = "ON CONFLICT (name) DO UPDATE SET size = excluded.size, check_at = excluded.check_at"
        tx.insert("onward_gates", "name, size, check_at", full, conflict)
        free = {request.gate: tx.now for request in self._passed_up if not self._is_blocked(request)}
        tx.update("onward_gates", "name, check_at", list(free.items()))
        tx.wakes_workers |= any(check_at for _, _, check_at in full)
        self._jobs.schedules_to_check.update(
            gate.removeprefix(schedule_overlap.GATE_PREFIX) for gate in self._full if gate in self._leaders
        )


def release(jobs: UnitOfWork, released: list[ReleasedSlot]) -> None:
    """Frees the slots of ended claims, and wakes jobs that wait for them.

    The slot of a rate stays taken until the window has passed, counted from when the job really started.
    """
    tx, by_claim = jobs.tx, {(claim.job_id, claim.token): claim for claim in released}
    if not released:
        return
    tx.take_global_lock()
    sql = "SELECT job_id, token, gate, span FROM onward_holds WHERE job_id IN (?ids)"
    rows = tx.query(sql, [claim.job_id for claim in released])
    holds = [hold for hold in map(_Hold._make, rows) if (hold.job_id, hold.token) in by_claim]
    if not holds:
        return
    sql = "DELETE FROM onward_holds WHERE job_id IN (?ids) AND span IS NULL"
    tx.execute(sql, [hold.job_id for hold in holds])
    for hold in holds:
        if hold.window is not None:
            claim = by_claim[hold.job_id, hold.token]
            latest_start = min(claim.ended, claim.started + _START_UNCERTAINTY)
            until = latest_start + hold.window + _CLOCK_UNCERTAINTY if claim.ran else 0.0
            sql = "UPDATE onward_holds SET until = ? WHERE job_id = ? AND token = ? AND gate = ?"
            tx.execute(sql, until, hold.job_id, hold.token, hold.gate)
    if names := list({hold.gate for hold in holds if not hold.gate.startswith(schedule_overlap.GATE_PREFIX)}):
        gates = tx.query("SELECT name, size FROM onward_gates WHERE name IN (?names)", names)
        _wake_parked(jobs, gates, extra=0)


def wake_due(jobs: UnitOfWork) -> None:
    """Wakes jobs at the gates whose time for another check has come."""
    sql = "SELECT name, size FROM onward_gates WHERE check_at <= ? ORDER BY check_at LIMIT 200"
    if jobs.tx.query(sql, jobs.tx.now):
        jobs.tx.take_global_lock()
        _wake_parked(jobs, jobs.tx.query(sql, jobs.tx.now), _EXTRA_WAKES)


def _wake_parked(jobs: UnitOfWork, gates: list[Row], extra: int) -> None:
    """Wakes a job for each free slot at these gates, each of which is given as its name and size."""
    tx = jobs.tx
    for gate, size in gates:
        expired = tx.execute("DELETE FROM onward_holds WHERE gate = ? AND until <= ?", gate, tx.now)
        free = max(0, size - tx.value("SELECT count(*) FROM onward_holds WHERE gate = ?", gate))
        woken = free + extra if free and not expired else free
        sql = "SELECT id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id LIMIT ?"
        waiting = tx.column(sql, gate, woken + 1)
        for job in jobs.load(waiting[:woken]):
            if job.state is State.WAITING and job.gate == gate:
                state.wake(jobs, job)
        if len(waiting) <= woken:
            tx.execute("DELETE FROM onward_gates WHERE name = ?", gate)
            continue
        times = [_next_expiry(tx, gate), tx.now + _RECHECK_AFTER if free else None]
        tx.execute(
            "UPDATE onward_gates SET check_at = ? WHERE name = ?",
            min(filter(None, times), default=None),
            gate,
        )


def _next_expiry(tx: Transaction, gate: str) -> float | None:
    """When the next slot of a rate becomes free, if any is taken."""
    sql = "SELECT min(until) FROM onward_holds WHERE gate = ? AND until > ?"
    moment: float | None = tx.value(sql, gate, tx.now)
    return moment
