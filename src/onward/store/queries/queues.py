"""Describes the queues: their jobs, their workers, and whether they are paused."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.info import QueueInfo, WorkerInfo
from onward.model.states import State
from onward.model.task_spec import GROUP_TASK, TaskSpec
from onward.store.concurrency.gates import BREAKER
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries.counts import TOTAL_ONLY_STATES, TaskQueueCount, count_by_task_queue
from onward.store.queries.indexes import state_is
from onward.store.queries.redaction import shown_names
from onward.store.queries.workers import live_workers, paused_queues

_COUNTED_STATES = tuple(state for state in State if state not in TOTAL_ONLY_STATES)
_IS_NO_BREAKER = f"substr(name, 1, {len(BREAKER)}) <> '{BREAKER}'"


class RunningTaskQueue(NamedTuple):
    """A task and queue of which a worker is running at least one job."""

    task: str
    queue: str
    worker: str


def queues(tx: Transaction) -> list[QueueInfo]:
    """Describes every queue, with exact counts, and with redacted values hidden in its name."""
    counts = {state: count_by_task_queue(tx, state) for state in _COUNTED_STATES}
    return describe_queues(tx, shown_names.in_counts(tx, counts), task_specs.load_all(tx).values())


def describe_queues(
    tx: Transaction, counts: Mapping[State, list[TaskQueueCount]], specs: Iterable[TaskSpec]
) -> list[QueueInfo]:
    """Describes each queue that has jobs in `counts`, is paused, or is the queue of one of `specs`.

    The caller brings the counts, so that the dashboard can use its capped and cached ones.
    """
    jobs: dict[str, dict[State, int]] = defaultdict(lambda: dict.fromkeys(_COUNTED_STATES, 0))
    due_times = defaultdict(list)
    pending_tasks, own_tasks = defaultdict(set), defaultdict(set)  # by queue
    for spec in specs:
        own_tasks[spec.queue].add(spec.name)
    for state in _COUNTED_STATES:
        for count in counts[state]:
            jobs[count.queue][state] += count.jobs
            if state in (State.QUEUED, State.SCHEDULED, State.WAITING) and count.task != GROUP_TASK:
                pending_tasks[count.queue].add(count.task)
            if state is State.QUEUED and count.oldest_due is not None:
                due_times[count.queue].append(count.oldest_due)
    paused, workers = paused_queues(tx), live_workers(tx)
    return [
        QueueInfo(
            name=name,
            paused=name in paused,
            counts=jobs[name],
            oldest_due_at=utc(min(due_times[name])) if name in due_times else None,
            workers=sum(
                _serves_queue(worker, name, pending_tasks[name] or own_tasks[name]) for worker in workers
            ),
            unserved_tasks=tuple(
                task for task in sorted(pending_tasks[name]) if not any(w.serves(task, name) for w in workers)
            ),
        )
        for name in sorted({*jobs, *paused, *own_tasks})
    ]


def _serves_queue(worker: WorkerInfo, queue: str, tasks: set[str]) -> bool:
    """Returns whether a worker would claim one of `tasks` from a queue, or any task if the queue has none."""
    return any(worker.serves(task, queue) for task in tasks or worker.tasks)


def running_task_queues(tx: Transaction) -> list[RunningTaskQueue]:
    """Returns each task and queue that has a running job, once for each worker that runs one."""
    sql = f"SELECT DISTINCT task, queue, worker FROM onward_jobs WHERE {state_is(State.RUNNING)}"
    return [RunningTaskQueue(*row) for row in tx.query(sql)]


def rate_limited_task_queues(tx: Transaction) -> list[tuple[str, str]]:
    """Returns the task and queue of the next job in line at each rate limit that has jobs waiting."""
    first = (
        "SELECT {} FROM onward_jobs WHERE gate = g.name ORDER BY priority DESC, tenant, due_at, id LIMIT 1"
    )
    columns = f"({first.format('task')}), ({first.format('queue')})"
    return tx.query(
        f"SELECT DISTINCT {columns} FROM onward_gates g WHERE check_at IS NOT NULL AND {_IS_NO_BREAKER}"
    )
