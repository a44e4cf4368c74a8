"""Where claims start reading the claim index while PostgreSQL cannot clear its dead entries.

An old open snapshot keeps the entry of every job that was claimed since. They lie at the front of each task
queue, so a search from the front takes longer and longer. A worker that notices this starts its searches at
known positions instead. It learns them cheaply from the jobs that were created lately, and for all other jobs
from a search from the front that it runs in the background.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onward.model.capacity import TaskQueue
from onward.model.claims import Claim
from onward.model.ids import first_id_at
from onward.store.db.transaction import Row, Transaction

# Ids rise with the enqueuer's clock. This allows for its skew, and for the time until its commit.
RECENT_SECONDS = 0.3

_RECENT = """
SELECT task, queue, priority, min(due_at) FROM onward_jobs WHERE id > ? AND state || '' = 'queued'
GROUP BY task, queue, priority
"""
_ENTRIES_READ = "SELECT pg_stat_get_xact_tuples_returned('onward_jobs_claim'::regclass)"


class Position(NamedTuple):
    """A place in a task queue. No job of this priority is known to be due earlier."""

    priority: int
    due_at: float


class StartPositions:
    """The positions at which each task queue has jobs, one for each priority."""

    def __init__(self) -> None:
        self._due_at: dict[TaskQueue, dict[int, float]] = {}
        self._looked_at: float | None = None

    def task_queues(self) -> list[TaskQueue]:
        """The task queues that may have jobs."""
        return list(self._due_at)

    def first(self, task_queue: TaskQueue) -> Position:
        """Where the first job of a task queue is."""
        return Position(*max(self._due_at[task_queue].items()))

    def add(self, rows: Iterable[Row]) -> None:
        """Notes jobs, each given as its task, queue, priority and due time."""
        for task, queue, priority, due_at in rows:
            of_queue = self._due_at.setdefault((task, queue), {})
            of_queue[priority] = min(due_at, of_queue.get(priority, math.inf))

    def add_recent(self, tx: Transaction) -> None:
        """Notes the queued jobs that were created since shortly before the last look."""
        since, self._looked_at = self._looked_at or tx.now, tx.now
        self.add(tx.query(_RECENT, first_id_at(since - RECENT_SECONDS)))

    def move_past(self, claims: Iterable[Claim], emptied: Iterable[TaskQueue]) -> None:
        """Moves on after a claim. The first position of each of `emptied` had no more jobs."""
        for claim in claims:
            if claim.priority in (of_queue := self._due_at.get((claim.task, claim.queue), {})):
                of_queue[claim.priority] = claim.due_at
        for task_queue in emptied:
            if of_queue := self._due_at.get(task_queue, {}):
                del of_queue[max(of_queue)]
            if not of_queue:
                self._due_at.pop(task_queue, None)


def count_entries_read(tx: Transaction) -> Callable[[], int]:
    """Starts reading the server's count of claim index entries that this session has read."""
    rows = tx.query_later(_ENTRIES_READ) if not tx.dialect.capabilities.local_file else lambda: [(0,)]
    return lambda: int(rows()[0][0])
