"""How much more a worker can take on, and which of the waiting jobs get that room."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from onward.model.task_spec import TaskSpec

TaskQueue = tuple[str, str]  # a task's stored name, and a queue


@dataclass(slots=True)
class Capacity:
    idle_runners: int = 0
    threads: int = 1
    free_threads: int = 0  # in runners that already run sync jobs
    free_async: int = 0  # across the whole worker
    has_threads: bool = False
    has_loop: bool = False
    can_grow: bool = False
    sync_ahead: float = 0.0  # seconds of work that may queue behind running jobs
    async_ahead: float = 0.0
    costs: Mapping[str, float] = field(default_factory=dict)  # of the tasks that may be claimed ahead

    def copy(self) -> "Capacity":
        return replace(self)

    def is_open(self) -> bool:
        slots = self.idle_runners or self.free_threads or (self.has_loop and self.free_async)
        return bool(slots or (self.costs and (self.sync_ahead > 0 or self.async_ahead > 0)))

    def take(self, task: TaskSpec, wanted: int) -> int:
        """Uses up room for as many as `wanted` jobs of `task`, and says how many fit."""
        taken = self._take_async(wanted) if task.is_async else self._take_sync(wanted)
        cost = self.costs.get(task.name)
        if taken == wanted or cost is None:
            return taken
        if task.is_async:
            ahead = min(wanted - taken, max(0, int(self.async_ahead / cost))) if self.has_loop else 0
            self.async_ahead -= ahead * cost
        else:
            ahead = min(wanted - taken, max(0, int(self.sync_ahead / cost))) if self.has_threads else 0
            self.sync_ahead -= ahead * cost
        return taken + ahead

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
        """Whether `task` gets a runner only if one of the other kind is left to run dry."""
        return not self.can_grow and not (self.has_loop if task.is_async else self.has_threads)

    def share(self, in_order: Iterable[TaskQueue], tasks: Mapping[str, TaskSpec]) -> Counter[TaskQueue]:
        """How many to claim from each lane, given the lanes of the waiting jobs from first to last."""
        counts: Counter[TaskQueue] = Counter()
        full: set[bool] = set()
        for lane in in_order:
            task = tasks[lane[0]]
            if task.is_async in full:
                continue
            if self.take(task, 1):
                counts[lane] += 1
                continue
            full.add(task.is_async)
            if len(full) == 2 or self.must_drain_for(task):
                break
        return counts
