"""Claims jobs for a worker: by priority and then by age, and never more than it has capacity for.

A task queue is the jobs of one task in one queue. The claim index keeps each of them in order.
"""

import heapq
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import Claim, ReplayData
from onward.model.mismatches import KnownMismatches
from onward.model.task_spec import TaskSpec, load_options
from onward.store.concurrency import limits
from onward.store.db.transaction import Row, Transaction
from onward.store.engine import admission
from onward.store.jobs import code_gates, records, state_sql, task_specs
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.schedules import scheduler
from onward.store.workflows import dependencies

_MAX_CLAIMS = 1000  # in one cycle
# A task queue whose blocked jobs took longer than this to park is left alone for a while, so that parking
# gets only this share of a worker's time while other task queues have jobs.
_SLOW_PARKING = 0.005
_PARKING_SHARE = 0.08
_MAX_BACKOFF = 0.5

# Hops through the claim index from one task queue to the next, so its cost does not grow with their jobs.
_NEXT = """
SELECT {column} FROM onward_jobs WHERE state = 'queued' AND {after} ORDER BY task, queue LIMIT 1
"""
_TASK_QUEUES = f"""
WITH RECURSIVE tasks (task) AS (
    SELECT ({_NEXT.format(column="task", after="task > ''")})
    UNION ALL
    SELECT ({_NEXT.format(column="task", after="task > t.task")}) FROM tasks t WHERE t.task IS NOT NULL
), queues (task, queue) AS (
    SELECT t.task, ({_NEXT.format(column="queue", after="task = t.task")}) FROM tasks t
    UNION ALL
    SELECT l.task, ({_NEXT.format(column="queue", after="task = l.task AND queue > l.queue")})
    FROM queues l WHERE l.queue IS NOT NULL
), {code_gates.GATES_CTE}
SELECT task, queue, (SELECT 1 FROM onward_pauses p WHERE p.queue = queues.queue), NULL
FROM queues WHERE queue IS NOT NULL
UNION ALL
SELECT task, queue, (SELECT 1 FROM onward_pauses p WHERE p.queue = parked.queue), gate FROM parked
"""

_FRONT = """
SELECT -priority, due_at, id FROM onward_jobs WHERE state = 'queued' AND task = ? AND queue = ?
ORDER BY priority DESC, due_at, id LIMIT ?
"""

_FRONT_AT_GATE = """
SELECT -priority, due_at, id FROM onward_jobs WHERE gate = ? ORDER BY priority DESC, due_at, id LIMIT ?
"""

_UNDER_WORKFLOW_LOCK = """
SELECT id FROM onward_jobs j
WHERE id IN (?ids) AND (SELECT lock FROM onward_workflows w WHERE w.id = j.workflow) IS NOT NULL
"""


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
        self.queues = None if queues is None else frozenset(queues)
        self.tasks_with_listeners = [name for name, task in self.tasks.items() if task.events]
        self.tasks_with_success_listeners = {
            name for name, task in self.tasks.items() if "succeeded" in task.events
        }

    def back_off(self, task_queues: Iterable[TaskQueue], spent: float) -> None:
        """Leaves these task queues alone for a while, if parking their blocked jobs took long.

        Parking a long backlog of blocked jobs must not slow the jobs that can run.
        """
        if spent > _SLOW_PARKING:
            until = time.monotonic() + min(spent / _PARKING_SHARE, _MAX_BACKOFF)
            self.backoff_until |= dict.fromkeys(task_queues, until)

    def serves(self, task: str, queue: str) -> bool:
        """Whether the worker has this task and takes jobs from this queue."""
        return task in self.tasks and (self.queues is None or queue in self.queues)


class ReadyQueue(NamedTuple):
    """A task queue that has jobs to claim."""

    task: str
    queue: str
    paused: int | None
    gate: str | None  # if its jobs are parked until a worker with other code takes them


def ready_queues(tx: Transaction) -> list[ReadyQueue]:
    """Every task queue that has queued jobs, and an entry for each gate of jobs that need other code."""
    return list(map(ReadyQueue._make, tx.query(_TASK_QUEUES)))


def claimable_task_queues(tx: Transaction, claim_config: ClaimConfig) -> list[TaskQueue]:
    """The task queues that have jobs for this worker."""
    return list(_gates_by_task_queue(tx, claim_config))


def _gates_by_task_queue(tx: Transaction, claim_config: ClaimConfig) -> dict[TaskQueue, str | None]:
    """The task queues that have jobs for this worker, each with its gate if its jobs need other code.

    Such a task queue has the gate in place of the queue's name.
    """
    return {
        (task, gate or queue): gate
        for task, queue, paused, gate in ready_queues(tx)
        if not paused
        and claim_config.serves(task, queue)
        and (gate is None or claim_config.mismatches.causes.isdisjoint(code_gates.causes_at(gate)))
    }


def claim(
    jobs: UnitOfWork, claim_config: ClaimConfig, capacity: Capacity
) -> tuple[list[Claim], list[TaskQueue]]:
    """Returns new claims in the order to start them, and the task queues that may have more jobs."""
    tx, gate_of = jobs.tx, _gates_by_task_queue(jobs.tx, claim_config)
    claims: list[Claim] = []
    may_have_more = set(gate_of)
    task_queues = [
        task_queue
        for task_queue in gate_of
        if claim_config.backoff_until.get(task_queue, 0.0) < time.monotonic()
    ]
    task_queues = task_queues or list(gate_of)
    # A long backlog of jobs that need other code must not hold up other task queues, so those go first.
    turned_down = claim_config.mismatches.take_recent_task_queues()
    task_queues = [task_queue for task_queue in task_queues if task_queue not in turned_down] or task_queues
    while task_queues:
        left = capacity.copy()
        for task, count in Counter(claim.task for claim in claims).items():
            left.take(claim_config.tasks[task], count)
        taken: list[Claim] = []
        shares = _shares(
            tx,
            claim_config,
            {task_queue: gate_of[task_queue] for task_queue in task_queues},
            left,
            may_have_more,
        )
        for task_queue, count in shares.items():
            if (gate := gate_of[task_queue]) is None:
                claimed = state_sql.claim(jobs, claim_config.worker, *task_queue, count)
            else:
                claimed = state_sql.claim_parked(jobs, claim_config.worker, gate, count)
            taken += claimed
            if len(claimed) < count:
                may_have_more.discard(task_queue)
        began = time.monotonic()
        admitted, blocked = admission.admit(jobs, claim_config.tasks, taken, claim_config.start_slack)
        claims += admitted
        if not blocked:
            break
        claim_config.back_off(blocked, time.monotonic() - began)
        # The capacity that refused jobs left goes to the other task queues. `blocked` names queues and no
        # gates, so the jobs that wait for other code get one round only.
        task_queues = [
            task_queue
            for task_queue in task_queues
            if task_queue not in blocked and gate_of[task_queue] is None
        ]
        may_have_more |= blocked
        tx.wakes_workers = True
    if len({(claim.task, claim.queue) for claim in claims}) > 1:
        claims.sort(key=lambda claim: (-claim.priority, claim.due_at, claim.id))
    return _with_replay_data(tx, claims), list(may_have_more)


def _shares(
    tx: Transaction,
    claim_config: ClaimConfig,
    task_queues: dict[TaskQueue, str | None],
    capacity: Capacity,
    may_have_more: set[TaskQueue],
) -> dict[TaskQueue, int]:
    """How many jobs to claim from each task queue. Those that this empties leave `may_have_more`."""
    spec_of = {(task, queue): claim_config.tasks[task] for task, queue in task_queues}
    max_claims = {task_queue: capacity.copy().take(spec, _MAX_CLAIMS) for task_queue, spec in spec_of.items()}
    if len(task_queues) == 1 or not any(max_claims.values()):
        return {task_queue: count for task_queue, count in max_claims.items() if count}
    # Many task queues mostly give a few jobs each, so read a short way into all, and further where needed.
    first_depth = max(4, 2 * max(max_claims.values()) // len(task_queues))
    fronts = {
        task_queue: _QueueFront(tx, task_queue, gate, first_depth) for task_queue, gate in task_queues.items()
    }
    sync = [task_queue for task_queue, spec in spec_of.items() if not spec.is_async]
    asynchronous = [task_queue for task_queue, spec in spec_of.items() if spec.is_async]
    # One more than can fit shows that a kind, sync or async, is left waiting.
    heads = (
        islice(
            heapq.merge(*(fronts[task_queue] for task_queue in kind)),
            max(max_claims[task_queue] for task_queue in kind) + 1,
        )
        for kind in (sync, asynchronous)
        if kind
    )
    in_order = (task_queue for _priority, _due_at, _id, task_queue in heapq.merge(*heads))
    shares = capacity.share(islice(in_order, _MAX_CLAIMS), claim_config.tasks)
    may_have_more -= {
        task_queue for task_queue, front in fronts.items() if front.length == shares[task_queue]
    }
    return shares


class _QueueFront:
    """A task queue's jobs in order, read without locks and only as far as they are wanted."""

    def __init__(self, tx: Transaction, task_queue: TaskQueue, gate: str | None, first_depth: int) -> None:
        self._query = (_FRONT, *task_queue) if gate is None else (_FRONT_AT_GATE, gate)
        self._tx, self._task_queue, self._first_depth = tx, task_queue, first_depth
        self.length: int | None = None  # how many jobs there are, once all have been read

    def __iter__(self) -> Iterator[Row]:
        seen, depth = 0, self._first_depth
        while self.length is None:
            rows = self._tx.query(*self._query, depth)
            if len(rows) < depth:
                self.length = len(rows)
            yield from ((*row, self._task_queue) for row in rows[seen:])
            seen, depth = depth, depth * 4


def _with_replay_data(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    """Adds to claims what their runners need beyond the row: earlier records, and other jobs' results."""
    if not (candidates := [claim for claim in claims if claim.token > 1 or claim.has_dependents]):
        return claims
    options = {claim.id: load_options(claim.options) for claim in candidates}
    reruns = [claim.id for claim in candidates if claim.attempt > 1]
    recorded = records.for_rerun(tx, reruns) if reruns else {}
    inputs = dependencies.inputs_of(tx, [job_id for job_id in options if options[job_id].get("inputs")])
    schedule_of = {
        job_id: given["schedule_id"] for job_id, given in options.items() if "schedule_id" in given
    }
    results = scheduler.previous_results(tx, list(set(schedule_of.values())))
    undos = [job_id for job_id, given in options.items() if "undoes" in given]
    locked = set(tx.column(_UNDER_WORKFLOW_LOCK, undos) if undos else ())
    needing_data = recorded.keys() | inputs.keys() | schedule_of.keys() | locked

    def with_data(claim: Claim) -> Claim:
        replay_data = ReplayData(*claim.replay_data or ())._replace(
            records=recorded.get(claim.id, ()),
            inputs=inputs.get(claim.id, ()),
            previous_result=results.get(schedule_of.get(claim.id, "")),
            under_workflow_lock=claim.id in locked,
        )
        return claim._replace(replay_data=tuple(replay_data))

    return [with_data(claim) if claim.id in needing_data else claim for claim in claims]
