"""Decides how much to claim, and which runner gets each claimed job."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping

from onward.model.capacity import Capacity, TaskQueue
from onward.model.claims import Claim, Success
from onward.model.states import Outcome
from onward.model.task_spec import TaskSpec
from onward.worker.config import WorkerConfig
from onward.worker.pool.runner_handle import MOST_TICKETS, RunnerHandle

AHEAD = 0.020  # seconds of work that may queue in a runner
SHORT = 0.005  # only tasks that take less are claimed ahead
TINY = 0.0002  # more runners would only slow these down, as storing them costs more than running them
LEAST_COST = 0.00002
RECALL_AFTER = 0.1
WARY_FOR = 1.0


class Dispatcher:
    def __init__(self, config: WorkerConfig, children: list[RunnerHandle]) -> None:
        self._config, self._children = config, children
        self.tasks: Mapping[str, TaskSpec] = {}
        self.backlog: deque[Claim] = deque()
        self.give_up_at = 0.0
        self._durations: dict[str, float] = {}
        self._costs: dict[str, float] = {}  # of the tasks that may be claimed ahead
        self._wary_until = 0.0

    def measure(self, name: str, duration: float, runs: int = 1) -> None:
        """Learns from `runs` of a task that took `duration` on average."""
        task = self.tasks.get(name)
        if task is None or task.gates or not task.recover:
            return
        weight = 0.8**runs
        usual = self._durations.get(task.name, duration) * weight + duration * (1 - weight)
        self._durations[task.name] = min(usual, 10 * SHORT)  # so that one very slow run is soon lived down
        if usual < SHORT:
            self._costs[task.name] = max(usual, LEAST_COST)
        else:
            self._costs.pop(task.name, None)

    def measure_all(self, successes: list[Success]) -> None:
        durations = defaultdict(list)
        for claim, _, started, ended in successes:
            durations[claim[3]].append(ended - started)
        for task, taken in durations.items():
            self.measure(task, sum(taken) / len(taken), len(taken))

    def _sharing(self, is_async: bool) -> list[RunnerHandle]:
        now = time.monotonic()
        return [
            child
            for child in self._children
            if child.held
            and child.is_async == is_async
            and child.usable
            and not child.exclusive
            and child.stalled_until < now
        ]

    def _idle(self) -> list[RunnerHandle]:
        return [child for child in self._children if child.idle and child.usable]

    def _width(self, is_async: bool) -> int:
        return self._config.async_jobs if is_async else self._config.threads

    def _free_async(self) -> int:
        busy = sum(
            min(len(child.held), self._config.async_jobs) for child in self._children if child.is_async
        )
        return max(0, self._config.async_jobs - busy)

    def _ahead(self, child: RunnerHandle) -> float:
        """Nothing until half has run, so that claims come in batches."""
        queued = max(0, len(child.held) - self._width(child.is_async)) * child.unit_cost
        return AHEAD - queued if child.quick and queued <= AHEAD / 2 else 0.0

    def capacity(self) -> Capacity | None:
        if self.backlog:
            return None
        idle, threaded, loops = self._idle(), self._sharing(False), self._sharing(True)
        capacity = Capacity(
            idle_runners=len(idle),
            threads=self._config.threads,
            free_threads=sum(max(0, self._config.threads - len(child.held)) for child in threaded),
            free_async=self._free_async(),
            has_threads=any(child.held and not child.is_async for child in self._children),
            has_loop=bool(loops),
            can_grow=len(self._children) < self._config.processes,
            sync_ahead=sum(map(self._ahead, threaded)) + AHEAD * len(idle),
            async_ahead=self._ahead(loops[0]) if loops else AHEAD * bool(idle),
            costs=self._costs.copy() if time.monotonic() > self._wary_until else {},
        )
        return capacity if capacity.is_open() else None

    def keeps_all_busy(self) -> bool:
        """Whether a claim now would give no runner anything to do sooner."""
        return all(len(child.held) >= self._width(child.is_async) for child in self._children if child.ready)

    def wants_more_runners(self, lanes: Iterable[TaskQueue]) -> bool:
        if self._idle():
            return False
        return bool(self.backlog) or any(
            self._lacks_runner(self.tasks[task]) for task, _ in lanes if task in self.tasks
        )

    def _lacks_runner(self, task: TaskSpec) -> bool:
        sharing = self._sharing(task.is_async)
        if task.is_async:
            return not sharing and self._free_async() > 0
        if any(len(child.held) < self._config.threads for child in sharing):
            return False
        return self._costs.get(task.name, TINY) >= TINY or not any(child.quick for child in sharing)

    def accept(self, claims: list[Claim]) -> None:
        now = time.monotonic()
        self.backlog += claims
        self.give_up_at = now + RECALL_AFTER
        if any(claim.token > 1 or claim.options is not None for claim in claims) and any(
            map(_must_not_wait, claims)
        ):
            self._wary_until = now + WARY_FOR

    def recall(self, child: RunnerHandle) -> None:
        """Takes back the jobs that it has not started."""
        if recalled := child.recall():
            self.accept(recalled)
            self.backlog = deque(sorted(self.backlog, key=_rank))

    def retire(self, child: RunnerHandle) -> None:
        child.retiring = True
        self.recall(child)

    def place(self, lease_end: float) -> None:
        """Within each kind, sync and async, no job overtakes another."""
        if not {claim[3] for claim in self.backlog} <= self.tasks.keys():  # claimed before the code changed
            self.give_up_at = 0.0
            return
        kinds: tuple[deque[Claim], deque[Claim]] = deque(), deque()
        tasks = self.tasks
        for claim in self.backlog:
            kinds[tasks[claim[3]].is_async].append(claim)
        for is_async in (True, False) if tasks[self.backlog[0].task].is_async else (False, True):
            if kinds[is_async]:
                self._fill_slots(kinds[is_async], is_async, lease_end)
            if kinds[is_async] and time.monotonic() > self._wary_until:
                self._queue_ahead(kinds[is_async], is_async, lease_end)
        self.backlog = kinds[0] + kinds[1]

    def _fill_slots(self, claims: deque[Claim], is_async: bool, lease_end: float) -> None:
        for child in self._sharing(is_async) + self._idle():
            if not claims or (is_async and not claims[0].alone and not child.held and self._sharing(True)):
                return
            if claims[0].alone:
                count = int(child.idle)
            else:
                free = self._free_async() if is_async else self._config.threads - len(child.held)
                count = next((n for n, claim in zip(range(free), claims, strict=False) if claim.alone), free)
            self._hand(child, claims, count, is_async, lease_end)

    def _queue_ahead(self, claims: deque[Claim], is_async: bool, lease_end: float) -> None:
        costs = [self._costs.get(self.tasks[task].name) for task in {claim[3] for claim in claims}]
        quick = sorted(
            (child for child in self._sharing(is_async) if child.quick), key=lambda child: len(child.held)
        )
        if None in costs or not quick:
            return
        even = -(-(len(claims) + sum(len(child.held) for child in quick)) // len(quick))
        for child in quick:
            self._hand(child, claims, even - len(child.held), is_async, lease_end)

    def _hand(
        self, child: RunnerHandle, claims: deque[Claim], count: int, is_async: bool, lease_end: float
    ) -> None:
        quota = MOST_TICKETS if self._config.max_jobs is None else self._config.max_jobs - child.handed
        if (count := min(count, len(claims), quota)) > 0 and len(child.held) + count > MOST_TICKETS:
            count = min(count, MOST_TICKETS - child.untaken())
        if count <= 0:
            return
        handed = [claims.popleft() for _ in range(count)]
        costs = [self._costs.get(self.tasks[task].name, SHORT) for task in {claim[3] for claim in handed}]
        child.quick = (child.quick or not child.held) and max(costs) < SHORT
        child.unit_cost, child.exclusive = max(costs), bool(handed[0].alone)
        child.hand(handed, is_async, lease_end)
        child.retiring |= count == quota and self._config.max_jobs is not None

    def overdue(self, now: float) -> list[Claim]:
        """Empties the backlog of claims that found no runner in time."""
        if now < self.give_up_at and (now > self._wary_until or any(claim.alone for claim in self.backlog)):
            return []
        return self.take_backlog()

    def take_backlog(self, wanted: Callable[[Claim], bool] = lambda _: True) -> list[Claim]:
        taken = list(filter(wanted, self.backlog))
        self.backlog = deque(claim for claim in self.backlog if not wanted(claim))
        return taken


def _rank(claim: Claim) -> tuple[int, float, str]:
    return -claim.priority, claim.due_at, claim.id


def _must_not_wait(claim: Claim) -> bool:
    """Were the worker to die, a claim that only waited would be charged as if it had run."""
    unrecoverable = claim.options is not None and '"recover":false' in claim.options
    return bool(claim.alone) or claim.last_outcome == Outcome.INTERRUPTED or unrecoverable
