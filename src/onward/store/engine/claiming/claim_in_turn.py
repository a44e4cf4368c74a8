"""Chooses and claims jobs where some have tenants, in the order that `model/turns.py` describes.

Each worker keeps the turns by itself, so workers share no row, and together they still serve each tenant by
its weight. Sync and async jobs have turns of their own, as they have slots of their own. Like a claim without
tenants it takes two round trips: one to read the fronts, and one to take the jobs.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from itertools import islice

from onward.model.capacity import MAX_CLAIMS, Capacity, TaskQueue
from onward.model.claims import Claim
from onward.model.task_spec import TaskSpec
from onward.model.turns import Front, Pick, Shortage, Turn, TurnOrder, Turns
from onward.store.concurrency import tenant_fronts, tenants
from onward.store.concurrency.tenant_fronts import WantedLine
from onward.store.db.transaction import Transaction
from onward.store.jobs import state_sql
from onward.store.jobs.state_sql import TenantQueue
from onward.store.jobs.unit_of_work import UnitOfWork

GateOf = Mapping[TaskQueue, str | None]  # as `QueueSurvey.gate_of` returns it
TenantFronts = dict[TaskQueue, Front]

_GROWTH = 8  # how much further a front is read again if it was too short
_MIN_BREADTH = 16


class TurnKeeper:
    """One worker's turns, and what its last claim has taught it about how far to read."""

    def __init__(self, worker: str, tasks: Mapping[str, TaskSpec]) -> None:
        self._worker, self._tasks = worker, tasks
        self.restart()
        self._has_many_tenants = False  # more than the last claim has read
        self._top_weight = self._shares_seen = 1
        # For each job of the last claim: the most jobs of one tenant, and the most tenants of one task queue.
        self._job_ratio = self._tenant_ratio = 1.0

    def restart(self) -> None:
        """Gives the turn back to the first tenant."""
        self._turns = {False: Turns(), True: Turns()}  # by `is_async`
        self._async_first = False

    def _is_async(self, task_queue: TaskQueue) -> bool:
        return self._tasks[task_queue[0]].is_async

    def _room(self, gate_of: GateOf, capacity: Capacity) -> dict[bool, int]:
        """How many jobs of each kind would fit, if it were the only one."""
        room: dict[bool, int] = {}
        for task in (self._tasks[name] for name in {name for name, _ in gate_of}):
            room[task.is_async] = max(room.get(task.is_async, 0), capacity.room_for(task, MAX_CLAIMS))
        return room

    def _reach(self, lines: int, room: int) -> tuple[int, int]:
        """How many tenants to read of each task queue, and how many jobs of each tenant."""
        breadth = _MIN_BREADTH + math.ceil(2 * room * max(self._tenant_ratio, 1 / lines))
        if self._has_many_tenants:
            depth = self._top_weight * min(math.ceil(room / self._shares_seen), _GROWTH) or 1
        else:
            depth = self._top_weight + 1 + math.ceil(2 * room * self._job_ratio)
        return min(breadth, room + 2), min(depth, room + 1)

    def ask(self, tx: Transaction, gate_of: GateOf, capacity: Capacity) -> Callable[[], TenantFronts]:
        """Starts reading as much of these task queues as a claim is likely to need."""
        if not gate_of:
            return dict
        room = max(self._room(gate_of, capacity).values())
        return self._ask(tx, gate_of, *self._reach(len(gate_of), room))

    def _ask(self, tx: Transaction, gate_of: GateOf, breadth: int, depth: int) -> Callable[[], TenantFronts]:
        queued = {
            each: WantedLine(*each, self._turns[self._is_async(each)])
            for each in gate_of
            if not gate_of[each]
        }
        parked = {
            each: WantedLine(gate, "", self._turns[self._is_async(each)])
            for each, gate in gate_of.items()
            if gate
        }
        of_queued = tenant_fronts.ask(tx, list(queued.values()), breadth, depth, at_gates=False)
        of_parked = tenant_fronts.ask(tx, list(parked.values()), breadth, depth, at_gates=True)
        return lambda: dict(
            zip([*queued, *parked], [*of_queued(), *map(_unpaused, of_parked())], strict=True)
        )

    def claim(
        self,
        jobs: UnitOfWork,
        gate_of: GateOf,
        capacity: Capacity,
        known: TenantFronts,
        may_have_more: set[TaskQueue],
    ) -> list[Claim]:
        """Claims what fits, in the order in which to start it. Emptied task queues leave `may_have_more`."""
        claims: list[Claim] = []
        for _ in range(2):
            unread = {each: gate for each, gate in gate_of.items() if each not in known}
            fronts = {each: known[each] for each in gate_of.keys() - unread.keys()}
            fronts |= self.ask(jobs.tx, unread, capacity)()
            picks = self._choose(jobs.tx, gate_of, capacity, fronts)
            self._learn(fronts, picks)
            claims = self._take(jobs, gate_of, picks)
            tenants.park_paused(jobs, _paused_in(fronts, gate_of))
            picked = Counter(pick.line for pick in picks)
            may_have_more -= {each for each, front in fronts.items() if _length(front) == picked[each]}
            # Another worker at the same turn may have been first to every job. The turn has now moved on.
            if claims or not picks or not self._has_many_tenants:
                break
            known = {}
        # A job that was woken for a free slot has had its turn at the gate, and must get to that slot first.
        if woken := {job_id: place for place, job_id in enumerate(jobs.woken)}:
            claims.sort(key=lambda claim: (-claim.priority, woken.get(claim.id, len(woken))))
        return claims

    def _choose(
        self, tx: Transaction, gate_of: GateOf, capacity: Capacity, fronts: TenantFronts
    ) -> list[Pick[TaskQueue]]:
        """The jobs that fit, in turn. Where `fronts` is too short for that, it is read again."""
        room = self._room(gate_of, capacity)
        most = max(room.values())
        breadth, depth = self._reach(len(gate_of), most)
        while True:
            in_order, shortages = {}, set()
            for is_async, count in room.items():
                of_kind = {each: front for each, front in fronts.items() if self._is_async(each) == is_async}
                order = TurnOrder(self._turns[is_async], of_kind)
                in_order[is_async] = list(
                    islice(order, count + 1)
                )  # one more shows that a kind is left waiting
                if len(in_order[is_async]) < max(count, 1):
                    shortages.add(order.shortage)
            further = (
                min(breadth * _GROWTH, most + 2) if Shortage.TENANTS in shortages else breadth,
                min(depth * _GROWTH, most + 1) if Shortage.JOBS in shortages else depth,
            )
            if further == (breadth, depth):
                break
            breadth, depth = further
            fronts |= self._ask(tx, gate_of, breadth, depth)()
        if len(gate_of) == 1:
            return [pick for is_async, picks in in_order.items() for pick in picks[: room[is_async]]]
        return self._fit(in_order, capacity)

    def _fit(self, in_order: dict[bool, list[Pick[TaskQueue]]], capacity: Capacity) -> list[Pick[TaskQueue]]:
        """Merges the sync and the async jobs, and returns those that fit."""
        keyed = (
            [(-pick.priority, n, is_async != self._async_first, pick) for n, pick in enumerate(picks)]
            for is_async, picks in in_order.items()
        )
        merged = [pick for *_, pick in islice(heapq.merge(*keyed), MAX_CLAIMS)]
        counts = capacity.copy().share((pick.line for pick in merged), self._tasks)
        fitting = []
        for pick in merged:
            if counts[pick.line]:
                counts[pick.line] -= 1
                fitting.append(pick)
        return fitting

    def _learn(self, fronts: TenantFronts, picks: list[Pick[TaskQueue]]) -> None:
        """Moves the turns past these jobs, and notes how much of the fronts they took."""
        self._has_many_tenants = any(front.has_more for front in fronts.values())
        weights = [share.weight for front in fronts.values() for share in front.shares]
        self._top_weight, self._shares_seen = max([1, *weights]), max(1, len(weights))
        if not picks:
            return
        for (is_async, priority), last in {(self._is_async(p.line), p.priority): p for p in picks}.items():
            self._turns[is_async].move_to(priority, Turn(last.tenant, last.used))
        self._async_first = not self._is_async(picks[-1].line)
        by_share = Counter(pick[:3] for pick in picks)
        self._job_ratio = max(by_share.values()) / len(picks)
        self._tenant_ratio = max(Counter(line for line, _, _ in by_share).values()) / len(picks)

    def _take(self, jobs: UnitOfWork, gate_of: GateOf, picks: list[Pick[TaskQueue]]) -> list[Claim]:
        """Claims these jobs, or in their place the next of their tenants that no other worker has locked."""
        queued, parked, places = defaultdict(list), Counter[str](), list[TenantQueue | str]()
        for pick in picks:
            if (gate := gate_of[pick.line]) is None:
                places.append(share := TenantQueue(*pick.line, pick.priority, pick.tenant))
                queued[share].append(pick.job_id)
            else:
                places.append(gate)
                parked[gate] += 1
        taken: defaultdict[TenantQueue | str, deque[Claim]] = defaultdict(deque)
        for tenant, claim in state_sql.claim_of_tenants(jobs, self._worker, queued) if queued else ():
            taken[TenantQueue(claim.task, claim.queue, claim.priority, tenant)].append(claim)
        for gate, count in parked.items():
            taken[gate] += state_sql.claim_parked(jobs, self._worker, gate, count)
        return [taken[place].popleft() for place in places if taken[place]]


def _unpaused(front: Front) -> Front:
    """For jobs that wait for other code. Those of a paused tenant are claimed, and only then parked."""
    return front._replace(shares=[share._replace(weight=share.weight or 1) for share in front.shares])


def _paused_in(fronts: TenantFronts, gate_of: GateOf) -> list[TenantQueue]:
    return [
        TenantQueue(*each, share.priority, share.tenant)
        for each, front in fronts.items()
        for share in front.shares
        if not share.weight and gate_of[each] is None
    ]


def _length(front: Front) -> int | None:
    """How many jobs a task queue has, or None if its front is not all of it."""
    if front.has_more or any(share.has_more for share in front.shares):
        return None
    return sum(len(share.jobs) for share in front.shares)
