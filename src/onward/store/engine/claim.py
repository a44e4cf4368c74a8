"""Takes waiting jobs for a worker, best first and never more than it has room for."""

import heapq
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import Claim, ReplayData
from onward.model.mismatches import KnownMismatches
from onward.model.task_spec import TaskSpec, load_options
from onward.store.concurrency import limits
from onward.store.db.transaction import Row, Transaction
from onward.store.engine import admission, code_mismatches
from onward.store.jobs import records, task_specs
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.schedules import scheduler
from onward.store.workflows import dependencies

MOST_AT_ONCE = 1000
LONG_PARKING = 0.005
PARKING_SHARE = 0.08  # of a worker's time, while other lanes have jobs
LONGEST_REST = 0.5

# Hops from one lane of the claim index to the next, so its cost is that of the lanes and not of their jobs.
_NEXT_LANE = """
SELECT {column} FROM onward_jobs WHERE state = 'queued' AND {after} ORDER BY task, queue LIMIT 1
"""
_LANES = f"""
WITH RECURSIVE tasks (task) AS (
    SELECT ({_NEXT_LANE.format(column="task", after="task > ''")})
    UNION ALL
    SELECT ({_NEXT_LANE.format(column="task", after="task > t.task")}) FROM tasks t WHERE t.task IS NOT NULL
), lanes (task, queue) AS (
    SELECT t.task, ({_NEXT_LANE.format(column="queue", after="task = t.task")}) FROM tasks t
    UNION ALL
    SELECT l.task, ({_NEXT_LANE.format(column="queue", after="task = l.task AND queue > l.queue")})
    FROM lanes l WHERE l.queue IS NOT NULL
), {code_mismatches.GATES_CTE}
SELECT task, queue, (SELECT 1 FROM onward_pauses p WHERE p.queue = lanes.queue), NULL
FROM lanes WHERE queue IS NOT NULL
UNION ALL
SELECT task, queue, (SELECT 1 FROM onward_pauses p WHERE p.queue = held_lanes.queue), gate FROM held_lanes
"""

_FRONT = """
SELECT -priority, due_at, id FROM onward_jobs WHERE state = 'queued' AND task = ? AND queue = ?
ORDER BY priority DESC, due_at, id LIMIT ?
"""

_UNDER_WORKFLOW_LOCK = """
SELECT id FROM onward_jobs j
WHERE id IN (?ids) AND (SELECT lock FROM onward_workflows w WHERE w.id = j.workflow) IS NOT NULL
"""


class ClaimConfig:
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
        self.resting: dict[TaskQueue, float] = {}
        self.queues = None if queues is None else frozenset(queues)
        self.tasks_with_listeners = [name for name, task in self.tasks.items() if task.events]
        self.tasks_with_success_listeners = {
            name for name, task in self.tasks.items() if "succeeded" in task.events
        }

    def rest(self, lanes: Iterable[TaskQueue], spent: float) -> None:
        """Parking a long backlog of blocked jobs must not slow the jobs that can run."""
        if spent > LONG_PARKING:
            until = time.monotonic() + min(spent / PARKING_SHARE, LONGEST_REST)
            self.resting |= dict.fromkeys(lanes, until)

    def serves(self, task: str, queue: str) -> bool:
        return task in self.tasks and (self.queues is None or queue in self.queues)


def all_lanes(tx: Transaction) -> list[tuple[str, str, int | None, str | None]]:
    """Each task and queue that has queued jobs, and whether the queue is paused.

    Jobs that wait for other code have a row for each of their gates, with the gate as its last column.
    """
    return tx.query(_LANES)


def open_lanes(tx: Transaction, claim_config: ClaimConfig) -> list[TaskQueue]:
    """The lanes that have jobs for this worker."""
    return list(_open_lanes(tx, claim_config))


def _open_lanes(tx: Transaction, claim_config: ClaimConfig) -> dict[TaskQueue, str | None]:
    """Each with its gate, if its jobs wait for other code. Such a lane has the gate in place of a queue."""
    return {
        (task, gate or queue): gate
        for task, queue, paused, gate in all_lanes(tx)
        if not paused
        and claim_config.serves(task, queue)
        and (gate is None or claim_config.mismatches.causes.isdisjoint(code_mismatches.causes_at(gate)))
    }


def claim(
    jobs: UnitOfWork, claim_config: ClaimConfig, capacity: Capacity
) -> tuple[list[Claim], list[TaskQueue]]:
    """The claims, in the order to start them, and the lanes that may hold more."""
    tx, gate_of = jobs.tx, _open_lanes(jobs.tx, claim_config)
    claims: list[Claim] = []
    unemptied = set(gate_of)
    lanes = [lane for lane in gate_of if claim_config.resting.get(lane, 0.0) < time.monotonic()] or list(
        gate_of
    )
    # A long backlog of jobs that need other code must not hold up the other lanes, so those go first.
    turned_down = claim_config.mismatches.take_recent_lanes()
    lanes = [lane for lane in lanes if lane not in turned_down] or lanes
    while lanes:
        left = capacity.copy()
        for task, count in Counter(claim.task for claim in claims).items():
            left.take(claim_config.tasks[task], count)
        taken: list[Claim] = []
        for lane, count in _shares(
            tx, claim_config, {lane: gate_of[lane] for lane in lanes}, left, unemptied
        ).items():
            if (gate := gate_of[lane]) is None:
                rows = tx.claim_lane(claim_config.worker, *lane, count)
            else:
                rows = code_mismatches.claim(tx, claim_config.worker, gate, count)
            taken += map(Claim._make, rows)
            if len(rows) < count:
                unemptied.discard(lane)
        began = time.monotonic()
        admitted, blocked = admission.admit(jobs, claim_config.tasks, taken, claim_config.start_slack)
        claims += admitted
        if not blocked:
            break
        claim_config.rest(blocked, time.monotonic() - began)
        # Their room goes to the others. `blocked` names queues and no gates, so gates get one round only.
        lanes = [lane for lane in lanes if lane not in blocked and gate_of[lane] is None]
        unemptied |= blocked
        tx.wakes_workers = True
    if len({claim[3:5] for claim in claims}) > 1:
        claims.sort(key=lambda claim: (-claim.priority, claim.due_at, claim.id))
    return _briefed(tx, claims), list(unemptied)


def _shares(
    tx: Transaction,
    claim_config: ClaimConfig,
    lanes: dict[TaskQueue, str | None],
    capacity: Capacity,
    unemptied: set[TaskQueue],
) -> dict[TaskQueue, int]:
    most = {lane: capacity.copy().take(claim_config.tasks[lane[0]], MOST_AT_ONCE) for lane in lanes}
    if len(lanes) == 1 or not any(most.values()):
        return {lane: count for lane, count in most.items() if count}
    # Many lanes mostly give a few jobs each, so look a short way into all and further only where needed.
    glance = max(4, 2 * max(most.values()) // len(lanes))
    fronts = {lane: _Front(tx, lane, gate, glance) for lane, gate in lanes.items()}
    kinds = [
        [lane for lane in lanes if claim_config.tasks[lane[0]].is_async is kind] for kind in (False, True)
    ]
    # One more than can fit shows that a kind, sync or async, is left waiting.
    heads = (
        islice(heapq.merge(*map(fronts.__getitem__, of)), max(map(most.__getitem__, of)) + 1)
        for of in kinds
        if of
    )
    in_order = (entry[-1] for entry in heapq.merge(*heads))
    shares = capacity.share(islice(in_order, MOST_AT_ONCE), claim_config.tasks)
    unemptied -= {lane for lane, front in fronts.items() if front.length == shares[lane]}
    return shares


class _Front:
    """A lane's jobs in order, read without locks and only as far as they are wanted."""

    def __init__(self, tx: Transaction, lane: TaskQueue, gate: str | None, glance: int) -> None:
        self._query = (_FRONT, *lane) if gate is None else (code_mismatches.FRONT, gate)
        self._tx, self._lane, self._glance = tx, lane, glance
        self.length: int | None = None

    def __iter__(self) -> Iterator[Row]:
        seen, depth = 0, self._glance
        while self.length is None:
            rows = self._tx.query(*self._query, depth)
            if len(rows) < depth:
                self.length = len(rows)
            yield from ((*row, self._lane) for row in rows[seen:])
            seen, depth = depth, depth * 4


def _briefed(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    if not (special := [claim for claim in claims if claim.token > 1 or claim.linked]):
        return claims
    options = {claim.id: load_options(claim.options) for claim in special}
    reruns = [claim.id for claim in special if claim.attempt > 1]
    recorded = records.for_rerun(tx, reruns) if reruns else {}
    inputs = dependencies.inputs_of(tx, [job_id for job_id in options if options[job_id].get("inputs")])
    schedule_of = {
        job_id: given["schedule_id"] for job_id, given in options.items() if "schedule_id" in given
    }
    results = scheduler.previous_results(tx, list(set(schedule_of.values())))
    undos = [job_id for job_id, given in options.items() if "undoes" in given]
    locked = set(tx.column(_UNDER_WORKFLOW_LOCK, undos) if undos else ())
    needy = recorded.keys() | inputs.keys() | schedule_of.keys() | locked

    def briefed(claim: Claim) -> Claim:
        replay_data = ReplayData(*claim.replay_data or ())._replace(
            records=recorded.get(claim.id, ()),
            inputs=inputs.get(claim.id, ()),
            previous_result=results.get(schedule_of.get(claim.id, "")),
            under_workflow_lock=claim.id in locked,
        )
        return claim._replace(replay_data=tuple(replay_data))

    return [briefed(claim) if claim.id in needy else claim for claim in claims]
