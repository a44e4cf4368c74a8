"""Counts the jobs in each state: afresh while they are few, and in the background when they are many."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from onward.dashboard.caching import Cached, Hurried
from onward.model.states import State
from onward.store.db.database import Database
from onward.store.queries.counts import RunningJob, TaskQueueCount, count_by_task_queue, running_jobs
from onward.store.queries.redaction import shown_names

COUNT_CAP = 5000  # the most jobs of one state that a request counts itself
# Each job that has run leaves an entry among the running ones in PostgreSQL's index, until the next vacuum.
# So reading even a few running jobs can take long. A request does it once, and waits only this many seconds.
RUNNING_PATIENCE = 0.06
MAX_RUNNING_STALENESS = 20.0


class JobCount(NamedTuple):
    """A number of jobs, which prints with a `+` if there are more."""

    jobs: int
    capped: bool  # there are more, which are still being counted

    def __str__(self) -> str:
        if self.capped and not self.jobs:
            return "…"
        return f"{self.jobs:,}+" if self.capped else f"{self.jobs:,}"


class JobCounts:
    """The number of jobs in each state by task and queue, as one request sees them."""

    def __init__(
        self, by_state: dict[State, list[TaskQueueCount]], capped: set[State], running: list[RunningJob]
    ) -> None:
        self.running = running  # the newest, up to `COUNT_CAP`
        self.by_state = by_state
        self.capped = capped  # the states that have more jobs than were counted

    def of(self, state: State, queue: str | None = None) -> JobCount:
        """Returns how many jobs are in a state, in one queue or in all."""
        jobs = sum(count.jobs for count in self.by_state[state] if queue in (None, count.queue))
        return JobCount(jobs, state in self.capped)

    @property
    def queues(self) -> set[str]:
        """The queues of the counted jobs."""
        return {count.queue for counts in self.by_state.values() for count in counts} - {""}

    @property
    def tasks(self) -> set[str]:
        """The tasks of the counted jobs."""
        return {count.task for counts in self.by_state.values() for count in counts} - {""}


class JobCounter:
    """Counts jobs up to `COUNT_CAP` for each request, and beyond that in a background thread."""

    def __init__(self, get_database: Callable[[], Database]) -> None:
        self._get_database = get_database  # an app opens its database only when it is first used
        self._full_counts = {state: Cached(partial(self._count, state, None)) for state in State}
        self._running = Hurried(self._read_running, MAX_RUNNING_STALENESS)
        self._capped_counts: dict[
            State, Cached[list[TaskQueueCount]]
        ] = {}  # for the states that reached the cap

    def read(self) -> JobCounts:
        """Returns the counts. A state at the cap is marked as capped until its full count is known."""
        is_file = self._get_database().location.dialect.capabilities.local_file
        # The other states are counted while the running jobs are being read.
        read_running = self._read_running if is_file else self._running.ask(RUNNING_PATIENCE)
        by_state = {state: [] if state is State.RUNNING else self._up_to_cap(state) for state in State}
        capped = set()
        if (running := read_running()) is None:
            running = []
            capped.add(State.RUNNING)
        by_state[State.RUNNING] = _by_task_queue(running)
        for state in State:
            if _total(by_state[state]) < COUNT_CAP:
                self._capped_counts.pop(state, None)
                continue
            self._capped_counts.setdefault(state, Cached(partial(self._count, state, COUNT_CAP)))
            if (full := self._full_counts[state].latest()) and _total(full) >= COUNT_CAP:
                by_state[state] = full
            else:
                capped.add(state)
        shown = self._get_database().read(lambda tx: shown_names.in_counts(tx, by_state))
        return JobCounts(shown, capped, running)

    def expire(self) -> None:
        """Makes the next `read` count every state again, up to the cap."""
        self._capped_counts.clear()

    def _up_to_cap(self, state: State) -> list[TaskQueueCount]:
        cached = self._capped_counts.get(state)
        return cached.get() if cached else self._count(state, COUNT_CAP)

    def _read_running(self) -> list[RunningJob]:
        return self._get_database().read(lambda tx: running_jobs(tx, COUNT_CAP))

    def _count(self, state: State, cap: int | None) -> list[TaskQueueCount]:
        return self._get_database().read(lambda tx: count_by_task_queue(tx, state, cap))


def _by_task_queue(running: list[RunningJob]) -> list[TaskQueueCount]:
    by_queue = Counter((job.task, job.queue) for job in running)
    ids = {(job.task, job.queue): job.id for job in running if job.queue != "default"}
    return [TaskQueueCount(*key, count, None, ids.get(key, "")) for key, count in by_queue.items()]


def _total(counts: list[TaskQueueCount]) -> int:
    return sum(count.jobs for count in counts)
