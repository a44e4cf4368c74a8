"""Claims jobs for a worker: by priority and then by age, and never more than it has capacity for.

A task queue is the jobs of one task in one queue. A claim takes two round trips, however many of
them there are: one to read their fronts, and one to take the jobs. Where jobs have tenants,
`claim_in_turn` chooses them.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter

from onward.model.capacity import MAX_CLAIMS, Capacity, TaskQueue
from onward.model.claims import Claim
from onward.model.mismatches import KnownMismatches
from onward.model.task_spec import TaskSpec
from onward.store.concurrency import limits, tenants
from onward.store.db.transaction import Row, Transaction
from onward.store.engine.batches import claim_holds
from onward.store.engine.claiming import admission, task_queues
from onward.store.engine.claiming.claim_in_turn import TenantFronts, TurnKeeper
from onward.store.engine.claiming.start_positions import StartPositions
from onward.store.engine.claiming.task_queues import Fronts
from onward.store.jobs import code_gates, state_sql, task_specs
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.payloads import inline

_DEPTH_GROWTH = 8  # how much further each round reads into the task queues that give many jobs
# A task queue whose blocked jobs took longer than this to park is left alone for a while, so that parking
# gets only this share of a worker's time while other task queues have jobs.
_SLOW_PARKING = 0.005
_PARKING_SHARE = 0.08
_MAX_BACKOFF = 0.5

_task_queue_of = itemgetter(-1)  # of a row from `_Fronts.first`


class ClaimConfig:
    """What a worker claims with: its id, its tasks and queues, and what earlier claims have taught it."""

    def __init__(
        self,
        worker: str,
        app: str,
        specs: Iterable[TaskSpec],
        queues: Iterable[str] | None = None,
        known_mismatches: KnownMismatches | None = None,
    ) -> None:
        self.worker, self.app = worker, app
        self.mismatches = known_mismatches or KnownMismatches()
        self.tasks = task_specs.by_stored_name(specs)
        self.start_slack = limits.START_SLACK
        self.backoff_until: dict[TaskQueue, float] = {}
        self.busy_until: dict[TaskQueue, float] = {}  # another transaction holds on to their gate
        self.recent: dict[TaskQueue, str | None] = {}  # the task queues that had jobs at the last claim
        self.turn_keeper = TurnKeeper(worker, self.tasks)
        self.had_tenants = False  # at the last claim
        self.positions: StartPositions | None = None  # set while searching from the front is slow
        self.queues = None if queues is None else frozenset(queues)
        self.has_breakers = any(task.breaker for task in self.tasks.values())
        self.tasks_with_listeners = [name for name, task in self.tasks.items() if task.events]
        self.tasks_with_success_listeners = {
            name for name, task in self.tasks.items() if "succeeded" in task.events
        }

    def back_off(self, blocked: Iterable[TaskQueue], spent: float) -> None:
        """Leaves these task queues alone for a while, if parking their blocked jobs took long.

        Parking a long backlog of blocked jobs must not slow the jobs that can run.
        """
        if spent > _SLOW_PARKING:
            until = time.monotonic() + min(spent / _PARKING_SHARE, _MAX_BACKOFF)
            self.backoff_until |= dict.fromkeys(blocked, until)

    def to_try(self, with_jobs: Iterable[TaskQueue]) -> list[TaskQueue]:
        """Those of these task queues to claim from now."""
        chosen = self._not_left_alone(with_jobs)
        # A long backlog of jobs that need other code must not hold up other task queues, so those go first.
        turned_down = self.mismatches.take_recent_task_queues()
        return [each for each in chosen if each not in turned_down] or chosen

    def likely_to_try(self) -> dict[TaskQueue, str | None]:
        """The part of `recent` that the next claim will probably take jobs from."""
        return {each: self.recent[each] for each in self._not_left_alone(self.recent)}

    def _not_left_alone(self, with_jobs: Iterable[TaskQueue]) -> list[TaskQueue]:
        now = time.monotonic()
        available = [each for each in with_jobs if self.busy_until.get(each, 0.0) < now]
        return [each for each in available if self.backoff_until.get(each, 0.0) < now] or available

    def serves(self, task: str, queue: str) -> bool:
        """Whether the worker has this task and takes jobs from this queue."""
        return task in self.tasks and (self.queues is None or queue in self.queues)


@dataclass(slots=True)
class Claimed:
    """What one round of claiming has given."""

    claims: list[Claim]  # in the order in which to start them
    may_have_more: list[TaskQueue]
    spare_slots: dict[str, int]  # for each task with a limit, how many more of its jobs may be prefetched


class QueueSurvey:
    """The queries with which a claim begins. They share a round trip with whatever is asked next."""

    def __init__(self, tx: Transaction, claim_config: ClaimConfig, capacity: Capacity | None = None) -> None:
        self._claim_config = claim_config
        self._ready = task_queues.ask_ready(tx, claim_config.positions)
        self.needs_holds = claim_holds.ask_if_needed(tx) if capacity else list
        # Across a network it pays to ask at once for the fronts of the task queues that had jobs last time.
        is_worthwhile = capacity and not tx.dialect.capabilities.local_file and claim_config.positions is None
        expected = claim_config.likely_to_try() if is_worthwhile else {}
        self.tenant_fronts: Callable[[], TenantFronts] = dict
        if capacity and claim_config.had_tenants:
            self.tenant_fronts, expected = claim_config.turn_keeper.ask(tx, expected, capacity), {}
        self.depth = _first_depth(_max_claims(claim_config, expected, capacity)) if capacity else 0
        self.fronts = task_queues.ask_fronts(tx, expected if len(expected) > 1 else {}, self.depth)

    def gate_of(self) -> dict[TaskQueue, str | None]:
        """The task queues that have jobs for this worker, each with its gate if its jobs need other code.

        Such a task queue has the gate in place of the queue's name.
        """
        claim_config = self._claim_config
        return {
            (task, gate or queue): gate
            for task, queue, paused, gate, _ in self._ready()
            if not paused
            and claim_config.serves(task, queue)
            and (gate is None or claim_config.mismatches.causes.isdisjoint(code_gates.causes_at(gate)))
        }

    def with_tenants(self) -> set[TaskQueue]:
        """The task queues in which a queued job has a tenant."""
        return {(each.task, each.queue) for each in self._ready() if each.has_tenants}


def claim(jobs: UnitOfWork, claim_config: ClaimConfig, capacity: Capacity, survey: QueueSurvey) -> Claimed:
    """Claims as many jobs as fit, of those that the survey finds."""
    tx = jobs.tx
    gate_of = claim_config.recent = survey.gate_of()
    claims: list[Claim] = []
    may_have_more, spare_slots = set(gate_of), dict[str, int]()
    candidates = claim_config.to_try(gate_of)
    fronts = _Fronts(tx, claim_config.positions, survey.fronts(), survey.depth)
    takes_turns = claim_config.had_tenants = not survey.with_tenants().isdisjoint(candidates)
    tenant_fronts = survey.tenant_fronts()
    while candidates:
        left = capacity.copy()
        for task, count in Counter(claim.task for claim in claims).items():
            left.take(claim_config.tasks[task], count)
        wanted, unclaimed = {each: gate_of[each] for each in candidates}, left.copy()
        if takes_turns:
            taken = claim_config.turn_keeper.claim(jobs, wanted, left, tenant_fronts, may_have_more)
        else:
            shares = _shares(fronts, claim_config, wanted, left, may_have_more)
            taken = _take(jobs, claim_config, shares, gate_of, may_have_more)
        taken = inline.mark_large(tx, taken)
        # A job with a tenant may have come since the survey, or have waited for other code.
        if not takes_turns or any(wanted.values()):
            taken = tenants.without_paused(jobs, taken)
        if survey.needs_holds():
            taken = claim_holds.hold_back(jobs, taken)
        began = time.monotonic()
        outcome = admission.admit(jobs, claim_config.tasks, taken, unclaimed, claim_config.start_slack)
        may_have_more |= outcome.put_back
        claims += outcome.admitted
        spare_slots |= outcome.spare_slots
        if not outcome.blocked:
            break
        claim_config.back_off(outcome.blocked, time.monotonic() - began)
        claim_config.busy_until |= dict.fromkeys(outcome.busy, time.monotonic() + admission.BUSY_GATE_PAUSE)
        # The capacity that refused jobs left goes to the other task queues. `blocked` names queues and no
        # gates, so the jobs that wait for other code get one round only.
        candidates = [each for each in candidates if each not in outcome.blocked and gate_of[each] is None]
        fronts, tenant_fronts = _Fronts(tx, claim_config.positions, {}, 0), {}
        may_have_more |= outcome.blocked
        tx.wakes_workers = True
    if (positions := claim_config.positions) is not None:
        positions.move_past([] if takes_turns else claims, emptied=gate_of.keys() - may_have_more)
        may_have_more.update(gate_of.keys() & positions.task_queues())  # at a lower priority
    if takes_turns:
        claims.sort(key=lambda claim: -claim.priority)
    elif len({(claim.task, claim.queue) for claim in claims}) > 1:
        claims.sort(key=lambda claim: (-claim.priority, claim.due_at, claim.id))
    return Claimed(inline.with_replay_data(tx, claims), list(may_have_more), spare_slots)


def _take(
    jobs: UnitOfWork,
    claim_config: ClaimConfig,
    shares: dict[TaskQueue, int],
    gate_of: dict[TaskQueue, str | None],
    may_have_more: set[TaskQueue],
) -> list[Claim]:
    """Claims each task queue's share. Those that have fewer jobs leave `may_have_more`."""
    queued = {each: count for each, count in shares.items() if gate_of[each] is None}
    worker, positions = claim_config.worker, claim_config.positions
    taken = state_sql.claim(jobs, worker, queued, positions.first if positions else None) if queued else []
    if len(taken) < sum(queued.values()):
        counts = Counter((claim.task, claim.queue) for claim in taken)
        may_have_more -= {each for each, count in queued.items() if counts[each] < count}
    for each, count in shares.items():
        if (gate := gate_of[each]) is not None:
            taken += (parked := state_sql.claim_parked(jobs, worker, gate, count))
            if len(parked) < count:
                may_have_more.discard(each)
    return taken


def _max_claims(
    claim_config: ClaimConfig, wanted: Iterable[TaskQueue], capacity: Capacity
) -> dict[TaskQueue, int]:
    """How many jobs of each task queue would fit, if it were the only one."""
    return {(task, queue): capacity.room_for(claim_config.tasks[task], MAX_CLAIMS) for task, queue in wanted}


def _first_depth(max_claims: dict[TaskQueue, int]) -> int:
    """How far to read into each task queue at first. Where there are many, most give few jobs or none."""
    return max(2, 2 * max(max_claims.values(), default=0) // max(1, len(max_claims)) + 1)


class _Fronts:
    """The first jobs of task queues, read only as far as they are wanted."""

    def __init__(self, tx: Transaction, positions: StartPositions | None, known: Fronts, depth: int) -> None:
        self._tx, self._positions, self.rows = tx, positions, known
        self._depths = dict.fromkeys(known, depth)

    def read(self, gate_of: dict[TaskQueue, str | None], depth: int) -> None:
        """Reads these task queues to this depth, in one round trip."""
        if gate_of:
            self.rows |= task_queues.ask_fronts(self._tx, gate_of, depth, self._positions)()
            self._depths |= dict.fromkeys(gate_of, depth)

    def is_whole(self, task_queue: TaskQueue) -> bool:
        """Whether all of a task queue's jobs have been read."""
        return len(self.rows[task_queue]) < self._depths[task_queue]

    def first(self, gate_of: dict[TaskQueue, str | None], count: int, depth: int) -> list[Row]:
        """The first `count` jobs of these task queues together. Each row ends with its task queue."""
        while True:
            # Sorting merges lists that are in order already, and does so much faster than `heapq`.
            merged = sorted([(*row, each) for each in gate_of for row in self.rows[each]])[:count]
            # A task queue whose last known job comes before the last of these may have more that do.
            inside = Counter(map(_task_queue_of, merged[: count - 1]))
            cut_short = {
                each: gate_of[each]
                for each, seen in inside.items()
                if seen == len(self.rows[each]) and not self.is_whole(each)
            }
            if not cut_short:
                return merged
            depth = min(count, max(depth * _DEPTH_GROWTH, count * _DEPTH_GROWTH // len(cut_short)))
            self.read(cut_short, depth)


def _shares(
    fronts: _Fronts,
    claim_config: ClaimConfig,
    gate_of: dict[TaskQueue, str | None],
    capacity: Capacity,
    may_have_more: set[TaskQueue],
) -> dict[TaskQueue, int]:
    """How many jobs to claim from each task queue. Those that this empties leave `may_have_more`."""
    max_claims = _max_claims(claim_config, gate_of, capacity)
    if len(gate_of) == 1 or not any(max_claims.values()):
        return {each: count for each, count in max_claims.items() if count}
    depth = _first_depth(max_claims)
    fronts.read({each: gate for each, gate in gate_of.items() if each not in fronts.rows}, depth)
    heads: list[Row] = []
    for is_async in (False, True):
        kind = {
            each: gate for each, gate in gate_of.items() if claim_config.tasks[each[0]].is_async == is_async
        }
        if kind:  # one more than can fit shows that a kind, sync or async, is left waiting
            heads += fronts.first(kind, max(max_claims[each] for each in kind) + 1, depth)
    shares = capacity.share(map(_task_queue_of, sorted(heads)[:MAX_CLAIMS]), claim_config.tasks)
    may_have_more -= {
        each for each in gate_of if fronts.is_whole(each) and len(fronts.rows[each]) == shares[each]
    }
    return shares
