"""Decides which tasks are prefetched, and how far ahead, from their durations and the database's distance.

Without prefetching a slot idles for a whole cycle between two jobs. With it, a job may wait behind another
although a different worker is free, and more finished jobs are unrecorded when a worker dies. So a task is
prefetched only if a cycle is long beside it, and only by about two cycles' worth.
"""

import math
from collections.abc import Iterable

from onward.model.task_spec import TaskSpec

# A task is prefetched if it usually takes less than this many round trips, within these bounds.
ROUND_TRIPS_PER_TASK = 50
SHORT_TASK = 0.005
MAX_TASK = 0.25

# The window is the seconds of work that may queue behind each slot.
MIN_WINDOW = 0.020
MAX_WINDOW = 0.2
ROUND_TRIPS_PER_WINDOW = 20  # at most, so that a busy database does not pass for a distant one

MAX_EXCESS = 0.045  # how far above those bounds the average of a task may rise
MIN_COST = 0.00002
DECAY = 0.8  # the weight that a moving average keeps after each measurement


class PrefetchPlan:
    """Learns how long tasks and cycles take. `costs` has the tasks that may be prefetched."""

    def __init__(self, threads: int, async_jobs: int) -> None:
        self._threads, self._async_jobs = threads, async_jobs
        self.window = MIN_WINDOW
        self.longest_task = SHORT_TASK
        self.costs: dict[str, float] = {}  # how much of a runner's window one job takes up
        self.spare_slots: dict[str, int] = {}  # for tasks with a limit; see `Capacity`
        self._durations: dict[str, float] = {}
        self._cycle = self.round_trip = 0.0
        self._unmeasured: set[str] = set()

    @property
    def longest_wait(self) -> float:
        """How long a prefetched job waits if the jobs before it take their usual time."""
        return self.window + self.longest_task

    def set_tasks(self, tasks: Iterable[TaskSpec]) -> None:
        """Notes the tasks that the worker's code has."""
        recoverable = {task.name: task for task in tasks if task.recover}
        self.costs = {name: cost for name, cost in self.costs.items() if name in recoverable}
        unlimited = {name for name, task in recoverable.items() if not task.gates}
        self._unmeasured = unlimited - self._durations.keys()

    def measure_cycle(self, duration: float, round_trip: float) -> None:
        """Learns from a cycle that claimed jobs."""
        self.round_trip = round_trip
        self._cycle = self._cycle * DECAY + duration * (1 - DECAY)
        self.window = max(MIN_WINDOW, min(2 * self._cycle, ROUND_TRIPS_PER_WINDOW * round_trip, MAX_WINDOW))
        self.longest_task = max(SHORT_TASK, min(ROUND_TRIPS_PER_TASK * round_trip, MAX_TASK))

    def measure(self, task: TaskSpec, duration: float, runs: int) -> None:
        """Learns from `runs` of a task that took `duration` on average."""
        if not task.recover:  # if its worker died, it would fail although it only waited
            return
        if task.gates:  # these runs have freed their slots
            self.spare_slots[task.name] = self.spare_slots.get(task.name, -runs) + runs
        self._unmeasured.discard(task.name)
        weight = DECAY**runs
        average = self._durations.get(task.name, duration) * weight + duration * (1 - weight)
        # One very slow run, as after a start, must not stop the prefetching for long.
        self._durations[task.name] = min(average, self.longest_task + MAX_EXCESS)
        if average < SHORT_TASK:
            self.costs[task.name] = max(average, MIN_COST)
        elif average < self.longest_task:
            # Such jobs mostly wait, so each of a runner's slots needs its own, and at least one.
            slots = self._async_jobs if task.is_async else self._threads
            count = math.ceil(self.window * slots / average)
            self.costs[task.name] = 0.999 * self.window / count  # a little less, so that `count` fit
            # Among many tasks, one that has not run yet would often stop the prefetching. So those are taken
            # to be like this one. If one is slower, the jobs behind it are recalled.
            self.costs |= dict.fromkeys(self._unmeasured, self.costs[task.name])
            self._unmeasured.clear()
        else:
            self.costs.pop(task.name, None)
