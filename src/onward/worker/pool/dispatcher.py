"""Decides how much to claim, and which runner gets each claimed job.

A runner runs either sync or async jobs at any one time, and has a slot for each that it can run at once.
Jobs of short tasks are also prefetched: claimed before a slot is free, and queued in a runner.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping

from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import Claim, Success
from onward.model.states import Outcome
from onward.model.task_spec import TaskSpec, load_options
from onward.model.worker_config import WorkerConfig
from onward.worker.clock import Clock
from onward.worker.platform.ticket_pipe import MAX_TICKETS
from onward.worker.pool.prefetch import PrefetchPlan
from onward.worker.pool.runner_handle import RunnerHandle

TINY_TASK = 0.0002  # more runners would only slow these down, as storing them costs more than running them
RECALL_AFTER = 0.1  # how long a claimed job may wait to start before it is offered elsewhere, at least
PREFETCH_PAUSE = 1.0  # after claiming a job that must not be prefetched


class Dispatcher:
    """Holds claimed jobs in `backlog` until a runner takes them."""

    def __init__(self, config: WorkerConfig, runners: list[RunnerHandle], clock: Clock) -> None:
        self._config, self._runners, self._clock = config, runners, clock
        self.backlog: deque[Claim] = deque()
        self._tasks: Mapping[str, TaskSpec] = {}
        self._backlog_deadline = 0.0
        self.plan = PrefetchPlan(config.threads, config.async_jobs)
        self.waiting_list_prefix: str | None = None
        self._no_prefetch_until = 0.0
        self.is_paused = False  # nothing is to be claimed for now

    def set_tasks(self, tasks: Mapping[str, TaskSpec]) -> None:
        """Sets the tasks that the newest code has, by every name under which jobs may be stored."""
        self._tasks = tasks
        self.plan.set_tasks(tasks.values())

    def measure(self, name: str, duration: float, runs: int = 1) -> None:
        """Learns from `runs` of a task that took `duration` on average."""
        if (task := self._tasks.get(name)) is not None:
            self.plan.measure(task, duration, runs)

    def note_spare_slots(self, spare_slots: Mapping[str, int]) -> None:
        """Notes how many more jobs of these tasks their limits allow to be prefetched."""
        for name in spare_slots.keys() & self._tasks.keys():
            self.plan.spare_slots[self._tasks[name].name] = spare_slots[name]

    @property
    def recall_after(self) -> float:
        """How long a job may wait in a runner before it is taken back."""
        return max(RECALL_AFTER, 2 * self.plan.longest_wait)

    def measure_all(self, successes: list[Success]) -> None:
        """Learns from the durations of jobs that succeeded."""
        by_task = defaultdict(list)
        for claim, _, started, ended in successes:
            by_task[claim.task].append(ended - started)
        for task, durations in by_task.items():
            self.measure(task, sum(durations) / len(durations), len(durations))

    def _busy_runners(self, is_async: bool) -> list[RunnerHandle]:
        """Returns the runners that hold jobs of this kind and may be given more."""
        now = self._clock.now()
        return [
            runner
            for runner in self._runners
            if (jobs := runner.jobs).claims
            and jobs.is_async == is_async
            and runner.usable
            and not jobs.is_isolated
            and jobs.paused_until < now
        ]

    def _idle_runners(self) -> list[RunnerHandle]:
        return [runner for runner in self._runners if runner.idle and runner.usable]

    def _free_slots(self, runner: RunnerHandle) -> int:
        """Returns a runner's slots less its jobs, which is negative while it has prefetched jobs."""
        slots = self._config.async_jobs if runner.jobs.is_async else self._config.threads
        return slots - len(runner.jobs.claims)

    def _free_async_slots(self) -> int:
        """Returns how many more async jobs may run. That limit is for the whole worker."""
        held = sum(len(runner.jobs.claims) for runner in self._runners if runner.jobs.is_async)
        return max(0, self._config.async_jobs - held)

    def _prefetch_seconds(self, runner: RunnerHandle) -> float:
        """Returns how much more work may queue: none until half has run, so that claims come in batches."""
        queued = max(0, -self._free_slots(runner)) * runner.jobs.cost_per_job
        window = self.plan.window
        return window - queued if runner.jobs.all_short and queued <= window / 2 else 0.0

    def _may_prefetch(self) -> bool:
        return self._clock.now() > self._no_prefetch_until

    def capacity(self) -> Capacity | None:
        """Returns how much the worker can claim now, or None if nothing."""
        if self.backlog or self.is_paused:
            return None
        idle = self._idle_runners()
        sync_runners, async_runners = self._busy_runners(is_async=False), self._busy_runners(is_async=True)
        if async_runners:
            async_prefetch = self._prefetch_seconds(async_runners[0])
        else:
            async_prefetch = self.plan.window if idle else 0.0
        capacity = Capacity(
            idle_runners=len(idle),
            threads=self._config.threads,
            free_threads=sum(max(0, self._free_slots(runner)) for runner in sync_runners),
            free_async=self._free_async_slots(),
            has_threads=any(runner.jobs.claims and not runner.jobs.is_async for runner in self._runners),
            has_loop=bool(async_runners),
            can_grow=len(self._runners) < self._config.processes,
            sync_prefetch=sum(map(self._prefetch_seconds, sync_runners)) + self.plan.window * len(idle),
            async_prefetch=async_prefetch,
            costs=self.plan.costs.copy() if self._may_prefetch() else {},
            spare_slots=self.plan.spare_slots.copy(),
        )
        return capacity if capacity.is_open() else None

    def all_slots_busy(self) -> bool:
        """Whether every slot is taken, so that a claim now would start no job sooner."""
        return all(self._free_slots(runner) <= 0 for runner in self._runners if runner.ready)

    def wants_more_runners(self, task_queues: Iterable[TaskQueue]) -> bool:
        """Whether another runner would help with the backlog, or with the jobs waiting in `task_queues`."""
        if self._idle_runners():
            return False
        return bool(self.backlog) or any(
            self._lacks_runner(self._tasks[task]) for task, _ in task_queues if task in self._tasks
        )

    def _lacks_runner(self, task: TaskSpec) -> bool:
        busy = self._busy_runners(task.is_async)
        if task.is_async:
            return not busy and self._free_async_slots() > 0
        if any(self._free_slots(runner) > 0 for runner in busy):
            return False
        is_tiny = self.plan.costs.get(task.name, TINY_TASK) < TINY_TASK
        return not (is_tiny and any(runner.jobs.all_short for runner in busy))

    def accept(self, claims: list[Claim]) -> None:
        """Adds claimed jobs to the backlog."""
        now = self._clock.now()
        self.backlog += claims
        self._backlog_deadline = now + self.recall_after
        if _any_must_not_be_prefetched(claims):
            self._no_prefetch_until = now + PREFETCH_PAUSE

    def recall(self, runner: RunnerHandle) -> None:
        """Takes the jobs that a runner has not started back into the backlog."""
        if recalled := runner.jobs.recall():
            self.accept(recalled)
            self.backlog = deque(sorted(self.backlog, key=_claim_order))

    def retire(self, runner: RunnerHandle) -> None:
        """Gives a runner no more jobs, and recalls those that it has not started."""
        runner.mark_retiring()
        self.recall(runner)

    def dispatch(self, lease_end: float) -> None:
        """Hands a backlog that is not empty to runners. Sync and async jobs each keep their order."""
        tasks = self._tasks
        if not {claim.task for claim in self.backlog} <= tasks.keys():  # claimed before the code changed
            self._backlog_deadline = 0.0
            return
        sync_claims: deque[Claim] = deque()
        async_claims: deque[Claim] = deque()
        for claim in self.backlog:
            (async_claims if tasks[claim.task].is_async else sync_claims).append(claim)
        kinds = [(sync_claims, False), (async_claims, True)]
        if tasks[self.backlog[0].task].is_async:  # the first job's kind has the first pick of idle runners
            kinds.reverse()
        for claims, is_async in kinds:
            if claims:
                self._fill_slots(claims, is_async, lease_end)
            if claims and self._may_prefetch():
                self._queue_behind_short_jobs(claims, is_async, lease_end)
        self.backlog = sync_claims + async_claims

    def _fill_slots(self, claims: deque[Claim], is_async: bool, lease_end: float) -> None:
        for runner in self._busy_runners(is_async) + self._idle_runners():
            if not claims:
                return
            if claims[0].run_isolated:
                count = 1 if runner.idle else 0
            elif is_async and not runner.jobs.claims and self._busy_runners(is_async=True):
                return  # async jobs share one event loop, and leave the other runners to sync jobs
            else:
                free = (
                    self._free_async_slots() if is_async else self._config.threads - len(runner.jobs.claims)
                )
                # Stop before the first job that must run alone.
                count = next(
                    (n for n, claim in zip(range(free), claims, strict=False) if claim.run_isolated), free
                )
            self._hand_over(runner, claims, count, is_async, lease_end)

    def _queue_behind_short_jobs(self, claims: deque[Claim], is_async: bool, lease_end: float) -> None:
        """Spreads prefetched jobs so that the runners of short jobs all hold about as many."""
        all_short = all(
            self._tasks[task].name in self.plan.costs for task in {claim.task for claim in claims}
        )
        runners = [runner for runner in self._busy_runners(is_async) if runner.jobs.all_short]
        if not all_short or not runners:
            return
        runners.sort(key=lambda runner: len(runner.jobs.claims))
        share = math.ceil((len(claims) + sum(len(runner.jobs.claims) for runner in runners)) / len(runners))
        for runner in runners:
            self._hand_over(
                runner, claims, share - len(runner.jobs.claims), is_async, lease_end, self.waiting_list_prefix
            )

    def _hand_over(
        self,
        runner: RunnerHandle,
        claims: deque[Claim],
        count: int,
        is_async: bool,
        lease_end: float,
        list_prefix: str | None = None,
    ) -> None:
        """Moves up to `count` jobs from the front of `claims` to a runner."""
        max_jobs = self._config.max_jobs
        quota = MAX_TICKETS if max_jobs is None else max_jobs - runner.jobs.total
        count = min(count, len(claims), quota)
        if count <= 0:
            return
        batch = [claims.popleft() for _ in range(count)]
        costs = [self.plan.costs.get(self._tasks[task].name) for task in {claim.task for claim in batch}]
        cost_per_job = max(filter(None, costs)) if all(costs) else None
        taken = runner.hand_over(batch, is_async, cost_per_job, lease_end, list_prefix)
        claims.extendleft(reversed(batch[taken:]))
        if max_jobs is not None and taken == quota:
            runner.mark_retiring()

    def take_overdue(self) -> list[Claim]:
        """Empties the backlog if its jobs found no runner in time, and returns them.

        While prefetching is paused they may not wait at all, unless one is waiting for a runner of its own.
        """
        may_wait = self._may_prefetch() or any(claim.run_isolated for claim in self.backlog)
        return [] if may_wait and self._clock.now() < self._backlog_deadline else self.take_backlog()

    def take_backlog(self, matches: Callable[[Claim], bool] = lambda _: True) -> list[Claim]:
        """Removes and returns the jobs in the backlog that match."""
        taken = list(filter(matches, self.backlog))
        self.backlog = deque(claim for claim in self.backlog if not matches(claim))
        return taken


def _claim_order(claim: Claim) -> tuple[int, float, str]:
    return -claim.priority, claim.due_at, claim.id


def _any_must_not_be_prefetched(claims: list[Claim]) -> bool:
    """Whether any job must not be prefetched: a worker crash would count against it before it started."""
    if not any(claim.token > 1 or claim.options is not None for claim in claims):  # all are plain and new
        return False
    if any(claim.run_isolated or claim.last_outcome == Outcome.INTERRUPTED for claim in claims):
        return True
    distinct_options = {claim.options for claim in claims}  # a batch often shares one, so parse it once
    return any(load_options(options).get("recover") is False for options in distinct_options)
