"""How many more jobs a worker can take, and how that capacity is divided among the waiting jobs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import groupby
from operator import attrgetter

from onward.model.task_spec import TaskSpec

TaskQueue = tuple[str, str]  # a task's stored name, and a queue

MAX_CLAIMS = 1000  # in one cycle


@dataclass(slots=True)
class Capacity:
    """The free slots of a worker, which are counted down while it decides what to claim.

    A runner is a child process. At any time it runs either sync jobs, on threads, or async jobs, on an event
    loop. Beyond its free slots, a worker may prefetch short jobs, which queue behind the running ones.
    """

    idle_runners: int = 0
    threads: int = 1  # how many sync jobs one runner can run at once
    free_threads: int = 0  # in runners that already run sync jobs
    free_async: int = 0  # across the whole worker
    has_threads: bool = False  # whether some runner is running sync jobs
    has_loop: bool = False  # whether some runner is running async jobs
    can_grow: bool = False  # whether the worker may start another runner
    sync_prefetch: float = 0.0  # how many seconds of sync work may still be prefetched
    async_prefetch: float = 0.0  # the same for async work
    # The expected seconds for one job, by task name. Only these tasks may be prefetched.
    costs: Mapping[str, float] = field(default_factory=dict)
    # For a task with a limit, how many more of its jobs may be claimed if any is to be prefetched.
    spare_slots: Mapping[str, int] = field(default_factory=dict)

    def copy(self) -> "Capacity":
        """Returns a copy that can be used up without changing this one."""
        return Capacity(*_fields_of(self))

    def is_open(self) -> bool:
        """Returns whether the worker could take any job at all."""
        slots = self.idle_runners or self.free_threads or (self.has_loop and self.free_async)
        return bool(slots or (self.costs and (self.sync_prefetch > 0 or self.async_prefetch > 0)))

    def without_prefetch(self) -> "Capacity":
        """Returns a copy that has room only for the jobs that can start at once."""
        copy = self.copy()
        copy.costs, copy.spare_slots = {}, {}
        return copy

    def room_for(self, task: TaskSpec, wanted: int) -> int:
        """Returns how many of `wanted` jobs of `task` would fit, without using the capacity up."""
        return self.copy().take(task, wanted)

    def take(self, task: TaskSpec, wanted: int) -> int:
        """Uses up capacity for at most `wanted` jobs of `task`, and returns how many fit."""
        taken = self._take_async(wanted) if task.is_async else self._take_sync(wanted)
        cost = self.costs.get(task.name)
        if (spare := self.spare_slots.get(task.name)) is not None:
            wanted = max(taken, min(wanted, spare))
            self.spare_slots = {**self.spare_slots, task.name: spare - wanted}
        if taken == wanted or cost is None:
            return taken
        if task.is_async:
            prefetched = min(wanted - taken, max(0, int(self.async_prefetch / cost))) if self.has_loop else 0
            self.async_prefetch -= prefetched * cost
        else:
            prefetched = (
                min(wanted - taken, max(0, int(self.sync_prefetch / cost))) if self.has_threads else 0
            )
            self.sync_prefetch -= prefetched * cost
        return taken + prefetched

    def _take_sync(self, wanted: int) -> int:
        while self.free_threads < wanted and self.idle_runners:
            self.idle_runners -= 1
            self.free_threads += self.threads
            self.has_threads = True
        taken = min(wanted, self.free_threads)
        self.free_threads -= taken
        return taken

    def _take_async(self, wanted: int) -> int:
        if not self.has_loop and self.idle_runners and self.free_async:
            self.idle_runners -= 1
            self.has_loop = True
        taken = min(wanted, self.free_async) if self.has_loop else 0
        self.free_async -= taken
        return taken

    def must_drain_for(self, task: TaskSpec) -> bool:
        """Returns whether `task` can get a runner only if one of the other kind is left to finish its jobs.

        The two kinds are sync and async.
        """
        return not self.can_grow and not (self.has_loop if task.is_async else self.has_threads)

    def share(self, in_order: Iterable[TaskQueue], tasks: Mapping[str, TaskSpec]) -> Counter[TaskQueue]:
        """Uses up the capacity, and returns how many jobs to claim for each task and queue.

        `in_order` has the task and queue of each waiting job, from the first in line to the last.
        """
        counts: Counter[TaskQueue] = Counter()
        full_kinds: set[bool] = set()  # the values of `is_async` for which no capacity is left
        for task_queue, in_a_row in groupby(in_order):
            task_name, _ = task_queue
            task = tasks[task_name]
            if task.is_async in full_kinds:
                continue
            wanted = len(list(in_a_row))
            if taken := self.take(task, wanted):
                counts[task_queue] += taken
            if taken == wanted:
                continue
            full_kinds.add(task.is_async)
            if len(full_kinds) == 2 or self.must_drain_for(task):
                break
        return counts


# Quicker than `dataclasses.replace`, and a claim makes a copy for each task that has jobs.
_fields_of = attrgetter(*(each.name for each in fields(Capacity)))
