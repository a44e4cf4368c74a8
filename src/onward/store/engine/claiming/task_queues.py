"""Reads which task queues have jobs, and which jobs are at their fronts. It takes no locks.

A task queue is the jobs of one task in one queue. The claim index keeps each of them in order.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from onward.model.capacity import TaskQueue
from onward.store.db.migrations import IS_NEWER
from onward.store.db.transaction import Row, Transaction
from onward.store.engine.claiming.start_positions import StartPositions, count_entries_read
from onward.store.jobs import code_gates, state_sql

# Hops through the claim index from one task queue to the next, so its cost does not grow with their jobs.
_NEXT = """
SELECT {column} FROM onward_jobs WHERE state = 'queued' AND {after} ORDER BY task, queue LIMIT 1
"""
# It looks for a job with a tenant from the newest end, as the entries of claimed jobs lie at the other.
_READY = f"""{code_gates.GATES_CTE}
SELECT task, queue, (SELECT 1 FROM onward_paused_queues p WHERE p.queue = queues.queue), NULL, (
    SELECT 1 FROM onward_jobs WHERE tenant <> '' AND state = 'queued' AND task = queues.task
    AND queue = queues.queue ORDER BY due_at DESC, id DESC LIMIT 1
)
FROM queues WHERE queue IS NOT NULL AND NOT {IS_NEWER}
UNION ALL
SELECT task, queue, (SELECT 1 FROM onward_paused_queues p WHERE p.queue = parked.queue), gate, NULL
FROM parked WHERE NOT {IS_NEWER}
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
), {_READY}"""
_KNOWN_TASK_QUEUES = (
    f"WITH RECURSIVE queues (task, queue) AS (SELECT * FROM unnest(?::text[], ?::text[])), {_READY}"
)

_IN_ORDER = "ORDER BY priority DESC, tenant, due_at, id LIMIT ?"
_FRONT = "SELECT -priority, due_at, id FROM onward_jobs"
_FRONT_OF_ONE = f"{_FRONT} WHERE state = 'queued' AND task = ? AND queue = ? {_IN_ORDER}"
_FRONT_AT_GATE = f"{_FRONT} WHERE gate = ? {_IN_ORDER}"
_POSTGRES_FRONTS = (
    f"SELECT number, front.* FROM {{wanted}}, LATERAL ({_FRONT} WHERE {{of_wanted}} {_IN_ORDER}) front"
)

Fronts = dict[TaskQueue, list[Row]]  # the first jobs of each, as rows that sort in the order of claiming


class ReadyQueue(NamedTuple):
    """A task queue that has jobs to claim."""

    task: str
    queue: str
    paused: int | None
    gate: str | None  # if its jobs are parked until a worker with other code takes them
    has_tenants: int | None


class FrontSearch(NamedTuple):
    """What a search from the front of every task queue has found."""

    first_jobs: list[Row]  # as `StartPositions.add` takes them
    dead_entries: int


def ask_ready(tx: Transaction, positions: StartPositions | None = None) -> Callable[[], list[ReadyQueue]]:
    """Starts finding the task queues that have queued jobs, and the gates of jobs that need other code.

    With `positions` it looks only at the task queues that those know. Call the result for the answer.
    """
    if positions is None:
        rows = tx.query_later(_TASK_QUEUES)
    else:
        positions.add_recent(tx)
        known = positions.task_queues()
        rows = tx.query_later(_KNOWN_TASK_QUEUES, [task for task, _ in known], [queue for _, queue in known])
    return lambda: list(map(ReadyQueue._make, rows()))


def ask_fronts(
    tx: Transaction,
    gate_of: Mapping[TaskQueue, str | None],
    depth: int,
    positions: StartPositions | None = None,
) -> Callable[[], Fronts]:
    """Starts reading the first `depth` jobs of these task queues. Call the result for them.

    A task queue with a gate stands for the jobs that are parked there until other code takes them.
    """
    together = [each for each, gate in gate_of.items() if gate is None] if tx.dialect == "postgres" else []
    wanted = state_sql.WantedQueues.of(dict.fromkeys(together, depth), positions.first if positions else None)
    sql = _POSTGRES_FRONTS.format(wanted=wanted.table, of_wanted=wanted.condition)
    rows = tx.query_later(sql, *wanted.params, depth) if together else list
    singly = {
        each: tx.query_later(_FRONT_AT_GATE, gate, depth)
        if gate
        else tx.query_later(_FRONT_OF_ONE, *each, depth)
        for each, gate in gate_of.items()
        if gate or not together
    }

    def answer() -> Fronts:
        by_number = defaultdict(list)
        for number, negative_priority, due_at, job_id in rows():
            by_number[number].append((negative_priority, due_at, job_id))
        fronts = {each: by_number[number] for number, each in enumerate(together, 1)}
        return fronts | {each: front() for each, front in singly.items()}

    return answer


def search_fronts(tx: Transaction) -> FrontSearch:
    """Finds the first job of every task queue, however many dead entries lie before it."""
    before, ready, after = count_entries_read(tx), ask_ready(tx), count_entries_read(tx)
    queued = {(task, queue): None for task, queue, _, gate, _ in ready() if gate is None}
    fronts = ask_fronts(tx, queued, 1)()
    first_jobs = [
        (*each, -priority, due_at) for each, front in fronts.items() for priority, due_at, _ in front
    ]
    return FrontSearch(first_jobs, dead_entries(after() - before(), len(queued)))


def dead_entries(entries_read: int, task_queues_found: int) -> int:
    """How many of the entries that the query of `ask_ready` read were dead. It reads two for each."""
    return entries_read - 2 * task_queues_found
