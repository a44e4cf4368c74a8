"""Enforces limits and rates, at claim time.

Each limit or rate has a number of slots, and a name that the tables call its gate. So has a breaker that is
not closed. `gates` has the names, and the numbers that are set at run time.

A claim holds a slot of a limit while it runs, and one of a rate until the window has passed. A job that finds
no free slot is parked as `waiting`, outside the claim index, with the gate in its row. Waking it reserves
nothing: it is checked again when it is claimed, so waking too many is harmless.

A transaction locks a gate before it takes a slot there, parks a job or changes the gate's row, and does so
as late as it can. Giving a slot up needs no lock. `gate_wakeups` wakes the jobs that wait.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onward.model.breaker_rules import Circuit
from onward.model.breakers import BreakerState
from onward.model.task_spec import JobOptions, TaskSpec
from onward.store.concurrency import gates, schedule_overlap
from onward.store.concurrency.gates import GateSize
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import FAR_AWAY, Row, Transaction
from onward.store.jobs.unit_of_work import UnitOfWork

# A rate's window runs from the job's start. Until that is known, it is taken to be this long after the claim.
START_SLACK = 0.25
_START_UNCERTAINTY = 0.05  # how far off a job's start may be, once its attempt has reported it
_CLOCK_UNCERTAINTY = 0.005  # how far off a worker's reading of the database's clock may be

# Across a network, a rate's slot is handed out this far ahead of becoming free, as a claim takes that long.
_LEAD_ROUND_TRIPS = 12
_MAX_LEAD = 0.2
_MAX_SOON_FREE = 2000
# A woken job may never be claimed, if it is cancelled or its queue paused, so its gate is checked again.
RECHECK_AFTER = 1.0
_ANY_NUMBER = 1_000_000

_HOLD_COLUMNS = "job_id, token, gate, owner, span, until"

_SOON_FREE = """
SELECT gate, until FROM onward_holds WHERE gate IN (?names) AND until > ? AND until <= ?
ORDER BY gate, until LIMIT ?
"""
# For each gate: how many slots are taken, one of their owners, and when the next of a rate becomes free.
_TAKEN = """
SELECT gate, count(*), min(owner), min(CASE WHEN until > ? THEN until END) FROM onward_holds
WHERE gate IN (?names) AND (until IS NULL OR until > ?) GROUP BY gate
"""
_HOLDS = """
SELECT job_id, token, gate, span, until, (SELECT 1 FROM onward_gates WHERE name = gate) FROM onward_holds
WHERE job_id IN (?ids)
"""
_UPDATE_GATE = """
ON CONFLICT (name) DO UPDATE SET size = excluded.size, check_at = excluded.check_at,
    turns = coalesce(onward_gates.turns, excluded.turns)
"""


class SlotRequest(NamedTuple):
    """A slot that a job needs in order to start: of a limit, rate, breaker, or schedule without overlap."""

    gate: str
    size: int  # as declared
    window: float | None  # of a rate
    owner: str  # claims with one owner share one slot
    per_key: bool = False  # the gate is that of one value of the `per` argument


class ReleasedSlot(NamedTuple):
    """A claim that has ended, and so gives up any slots that it holds."""

    job_id: str
    token: int
    ran: bool  # False if the claim was given back unstarted
    started: float | None  # None if the attempt could not report it, as after a crash
    ended: float


class _Hold(NamedTuple):
    """A slot that a claim holds."""

    job_id: str
    token: int
    gate: str
    window: float | None
    until: float | None
    has_waiters: int | None


def rate_lead(tx: Transaction) -> float:
    """How long before a rate's slot becomes free it may be handed out. Its job then waits to start."""
    is_far_away = tx.round_trip >= FAR_AWAY and not tx.has_virtual_clock
    return min(_LEAD_ROUND_TRIPS * tx.round_trip, _MAX_LEAD) if is_far_away else 0.0


def slot_requests(
    task: TaskSpec, claim: str, args: str, options: JobOptions, run: str, inputs: Sequence[str]
) -> list[SlotRequest]:
    """The slots that a job needs.

    `claim` is unique to this claim, and `run` is the id of the job's workflow or else of the job.
    """
    requests = []
    if (breaker := task.breaker) is not None:  # first, so that its jobs leave the other lines in an outage
        gate = gates.name_for(gates.BREAKER + breaker.name, breaker, args, inputs)
        requests.append(SlotRequest(gate, gates.UNLIMITED, None, claim, per_key=breaker.per is not None))
    if "exclusive" in options:
        requests.append(SlotRequest(schedule_overlap.GATE_PREFIX + options["exclusive"], 1, None, run))
    for limit in task.gates:
        gate = gates.name_for(f"{limit.option}:{limit.name}", limit, args, inputs)
        requests.append(SlotRequest(gate, limit.size, limit.window, claim, per_key=limit.per is not None))
    return requests


class SlotLedger:
    """Counts the slots that are taken, and hands out free ones, within one transaction."""

    def __init__(self, jobs: UnitOfWork, start_slack: float) -> None:
        self._start_slack = start_slack
        self._jobs, self._tx = jobs, jobs.tx
        self._taken: Counter[str] = Counter()
        self._owners: dict[str, str] = {}  # one for each gate; a schedule's gate never has more
        # For each schedule whose runs may not overlap, its leader: the one run that may start jobs now.
        self._leaders: dict[str, str | None] = {}
        self._giving_way: set[str] = set()  # backfilled runs, which wait even for a later run that leads
        self._next_free: dict[str, float] = {}  # when each rate next frees a slot
        self._soon_free: defaultdict[str, list[float]] = defaultdict(list)  # within the lead, in order
        self._stored_sizes: dict[str, int] = {}  # of the gates at which jobs were already waiting
        self._current_sizes: dict[str, GateSize] = {}  # of the gates that were given one at run time
        self._circuits: dict[str, Circuit | None] = {}  # by gate, as read without a lock
        self._first_tenants: dict[str, str] = {}  # of the jobs that are parked at each gate
        self.busy: set[str] = set()  # the gates that could not be locked, and so count as full
        self._new_holds: list[Row] = []
        self._sizes: dict[str, int] = {}  # of the gates at which a slot was taken
        self._full: dict[str, SlotRequest] = {}
        self._passed_up: set[SlotRequest] = set()  # shared slots that blocked jobs did not take

    def without_closed_breakers(self, of_jobs: list[list[SlotRequest]]) -> list[list[SlotRequest]]:
        """Each job's requests, less that of a closed breaker, which needs neither a slot nor a lock."""
        named = {requests[0].gate for requests in of_jobs if requests}
        if unknown := [gate for gate in named - self._circuits.keys() if gate.startswith(gates.BREAKER)]:
            stored = gates.ask_circuits(self._tx, unknown)()
            self._circuits |= {gate: stored.get(gate) for gate in unknown}
        closed = {
            gate
            for gate, circuit in self._circuits.items()
            if circuit is None or circuit.state is BreakerState.CLOSED
        }
        return [each[1:] if each and each[0].gate in closed else each for each in of_jobs]

    def is_probe(self, gate: str) -> bool:
        """Whether the slot of this breaker is that of a probe."""
        return gate in self._current_sizes and self._current_sizes[gate].probe_at is not None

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
        tx, freed = self._tx, self._jobs.freed_gates
        wanted = {request.gate for request in unknown}
        self._taken.update(dict.fromkeys(wanted, 0))
        # Locking the freed gates too keeps to the order of locks, and spares them a round trip of their own.
        names = list(locked := tx.lock_unless_busy(LockKind.GATE, wanted.union(freed)))
        self.busy |= wanted - locked
        stored = tx.query_later("SELECT name, size FROM onward_gates WHERE name IN (?names)", names)
        current_sizes = gates.ask_sizes(tx, wanted)
        horizon = tx.now + rate_lead(tx)
        rates = list({request.gate for request in unknown if request.window}) if horizon > tx.now else []
        # In this order, or a slot that is given up in between would count both as free and as soon free.
        taken = tx.query_later(_TAKEN, horizon, list(wanted), tx.now)
        soon_free = tx.query(_SOON_FREE, rates, tx.now, horizon, _MAX_SOON_FREE) if rates else []
        for gate, count, owner, next_free in taken():
            self._taken[gate], self._owners[gate] = count, owner
            if next_free is not None:
                self._next_free[gate] = next_free
        for gate, until in soon_free:
            self._soon_free[gate].append(until)
        if len(soon_free) == _MAX_SOON_FREE:  # the jobs that are parked now must be woken for the others
            self._next_free |= dict.fromkeys(rates, horizon)
        self._stored_sizes.update(stored())
        self._current_sizes |= current_sizes()
        for gate in locked - self._stored_sizes.keys():
            freed.pop(gate, None)
        runs = defaultdict(set)
        for request in unknown:
            if request.gate.startswith(schedule_overlap.GATE_PREFIX) and request.gate in locked:
                runs[request.gate.removeprefix(schedule_overlap.GATE_PREFIX)].add(request.owner)
        self._leaders |= {
            schedule_overlap.GATE_PREFIX + name: run
            for name, run in schedule_overlap.leaders(self._tx, runs).items()
        }

    def blocking_gate(self, requests: list[SlotRequest], tenant: str) -> str | None:
        """The first gate at which a job must wait, or None if it can have all its slots."""
        if busy := next((request.gate for request in requests if request.gate in self.busy), None):
            return busy
        if (full := next(filter(self._is_blocked, requests), None)) is None:
            return None
        self._full[full.gate] = full
        if tenant:
            self._first_tenants.setdefault(full.gate, tenant)
        if full.per_key or full.gate.startswith(gates.BREAKER):
            # What blocks this job need not block others. Offer them the shared slot that woke it.
            self._passed_up.update(
                request for request in requests if not request.per_key and request.gate not in self._leaders
            )
        return full.gate

    def may_prefetch(self, requests: list[SlotRequest]) -> bool:
        """Whether a job may hold these slots while it waits for a runner.

        So that such jobs keep no other job from starting, they never get the top quarter of a limit.
        """
        return all(self._free_for_prefetch(each) > 0 for each in requests if self._is_shared_limit(each))

    def spare_slots(self, requests: list[SlotRequest]) -> int:
        """How many more jobs with these requests a worker should try to prefetch. It may be negative.

        It leaves half of the room to other workers. The slot of one key or one schedule says nothing of the
        room for the task's other jobs, unless jobs wait for it.
        """
        spare = []
        for request in requests:
            gate = request.gate
            if request.window is not None:
                continue
            if self._is_shared_limit(request):
                spare.append(self._free_for_prefetch(request) // 2)
            elif gate in self._stored_sizes or gate in self._full or gate in self.busy:
                spare.append(-self._size(request))
        return min(spare, default=_ANY_NUMBER)

    def _is_shared_limit(self, request: SlotRequest) -> bool:
        """Whether this is a limit on all of a task's jobs together, whose slots could be counted."""
        return request.gate.startswith("limit:") and not request.per_key and request.gate not in self.busy

    def _free_for_prefetch(self, request: SlotRequest) -> int:
        return 3 * self._size(request) // 4 - self._taken[request.gate]

    def _size(self, request: SlotRequest) -> int:
        current = self._current_sizes.get(request.gate)
        return request.size if current is None else current.size

    def _check_at(self, gate: str) -> float | None:
        """When to look again at a gate where a job was parked, if no job's end will prompt that."""
        times = [self._next_free.get(gate)]
        if (current := self._current_sizes.get(gate)) is not None:
            times.append(None if current.size else current.probe_at)
            # An operator who is changing the size of all keys just now cannot see this gate's new row.
            if current.is_of_all_keys and gate not in self._stored_sizes:
                times.append(self._tx.now + RECHECK_AFTER)
        return min(filter(None, times), default=None)

    def _is_blocked(self, request: SlotRequest) -> bool:
        leader = self._leaders.get(request.gate)
        if leader is not None and (leader < request.owner or request.owner in self._giving_way):
            return True
        taken = self._taken[request.gate] - len(self._soon_free.get(request.gate, ()))
        return taken >= self._size(request) and self._owners.get(request.gate) != request.owner

    def hold(self, job_id: str, token: int, requests: list[SlotRequest]) -> float:
        """Gives a claim its slots, and returns when its job may start."""
        start = self._tx.now
        for request in requests:
            if (
                request.window is not None
                and (excess := self._taken[request.gate] - self._size(request)) >= 0
            ):
                start = max([start, *self._soon_free[request.gate][excess : excess + 1]])
        for request in requests:
            self._taken[request.gate] += 1
            self._owners[request.gate] = request.owner
            self._sizes[request.gate] = request.size
            until = None if request.window is None else start + request.window + self._start_slack
            if until is not None:
                self._next_free.setdefault(request.gate, until)
            self._new_holds.append((job_id, token, request.gate, request.owner, request.window, until))
        return start

    def save(self) -> None:
        """Stores the slots that were taken, and when to check again the gates at which jobs wait."""
        tx = self._tx
        tx.insert("onward_holds", _HOLD_COLUMNS, self._new_holds)
        # A deploy may have changed a size.
        resized = [
            (gate, size) for gate, size in self._sizes.items() if self._stored_sizes.get(gate, size) != size
        ]
        tx.update("onward_gates", "name, size", resized)
        full = [
            (gate, request.size, self._check_at(gate), gates.first_turns(self._first_tenants.get(gate, "")))
            for gate, request in self._full.items()
        ]
        tx.insert("onward_gates", "name, size, check_at, turns", full, _UPDATE_GATE)
        free = {request.gate: tx.now for request in self._passed_up if not self._is_blocked(request)}
        tx.update("onward_gates", "name, check_at", list(free.items()))
        tx.wakes_workers |= any(check_at for _, _, check_at, _ in full)
        self._jobs.schedules_to_check.update(
            gate.removeprefix(schedule_overlap.GATE_PREFIX) for gate in self._full if gate in self._leaders
        )


def release(jobs: UnitOfWork, released: list[ReleasedSlot]) -> None:
    """Frees the slots of ended claims, and notes their gates in `jobs.freed_gates`.

    The slot of a rate stays taken until the window has passed, counted from when the job really started.
    """
    if not released:
        return
    tx, job_ids = jobs.tx, [claim.job_id for claim in released]
    rows = tx.query_later(_HOLDS, job_ids)
    tx.execute_later("DELETE FROM onward_holds WHERE job_id IN (?ids) AND span IS NULL", job_ids)
    jobs.awaiting_answers.append(lambda: _note_freed(jobs, released, list(map(_Hold._make, rows()))))


def _note_freed(jobs: UnitOfWork, released: list[ReleasedSlot], holds: list[_Hold]) -> None:
    by_claim = {(claim.job_id, claim.token): claim for claim in released}
    of_rates = []
    for hold in holds:
        if (claim := by_claim.get((hold.job_id, hold.token))) is None:
            continue
        if not hold.gate.startswith(schedule_overlap.GATE_PREFIX):
            jobs.freed_gates[hold.gate] = jobs.freed_gates.get(hold.gate) or bool(hold.has_waiters)
        if hold.window is not None and hold.until is not None:
            # Without a report, the job may have started as late as its claim allowed.
            latest = hold.until if claim.started is None else claim.started + _START_UNCERTAINTY + hold.window
            until = min(latest, claim.ended + hold.window) + _CLOCK_UNCERTAINTY if claim.ran else 0.0
            of_rates.append((hold.job_id, hold.token, hold.gate, "", hold.window, until))
    conflict = "ON CONFLICT (job_id, token, gate) DO UPDATE SET until = excluded.until"
    jobs.tx.insert("onward_holds", _HOLD_COLUMNS, of_rates, conflict)
