"""The reads that the pages, the JSON API and the metrics share, and their caches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from onward.dashboard import charts
from onward.dashboard.caching import Cached
from onward.dashboard.counts import COUNT_CAP, JobCounter, JobCounts
from onward.model.deliveries import UndeliveredCounts
from onward.model.errors import JobNotFound
from onward.model.ids import parse_id
from onward.model.info import QueueInfo, ScheduleInfo, WorkerInfo
from onward.model.states import State
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries import failures, queues, search, undelivered_events, workers, workflows
from onward.store.queries.counts import TaskQueueCount
from onward.store.queries.search import JobFilter
from onward.store.queries.summaries import JobSummary, load_summaries
from onward.store.schedules import admin

if TYPE_CHECKING:
    from onward.app import App

T = TypeVar("T")

MAX_ATTENTION_ITEMS = 4  # of each kind


@dataclass(frozen=True, slots=True)
class Attention:
    """The problems that will not go away until a person acts."""

    live_workers: int
    in_doubt: list[failures.StepInDoubt]
    stuck_rollbacks: int
    stuck_undos: list[failures.StuckUndo]
    unserved: list[TaskQueueCount]  # queued jobs that no live worker can run
    paused_queues: list[str]
    broken_schedules: list[tuple[str, str, str]]  # name, app and problem
    undelivered_events: UndeliveredCounts


class DashboardData:
    """One dashboard's access to an app's database.

    It lives as long as the dashboard, and holds its caches.
    """

    def __init__(self, app: "App") -> None:
        self.app = app
        self._counter = JobCounter(lambda: app.database)
        self._failures = Cached(partial(self.read, failures.group_failures))
        self._undelivered = Cached(partial(self.read, undelivered_events.counts))
        self._history = {
            span: Cached(partial(self.read, partial(charts.history, span))) for span in charts.SPANS
        }

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` on one snapshot of the database."""
        return self.app.database.read(work, snapshot=True)

    def expire_caches(self) -> None:
        """Drops the cached counts and failures, so that whoever has just made a change sees it."""
        self._counter.expire()
        self._failures.expire()
        self._undelivered.expire()

    def counts(self) -> JobCounts:
        """Returns the number of jobs in each state."""
        return self._counter.read()

    def undelivered_counts(self) -> UndeliveredCounts:
        """Counts the undelivered events: afresh while they are few, and from a cache when they are many."""
        capped = self.read(lambda tx: undelivered_events.counts(tx, COUNT_CAP))
        return capped if sum(capped) < COUNT_CAP else self._undelivered.get()

    def history(self, span: str | None) -> list[charts.Period]:
        """Returns the periods that the charts show for a span such as `3h`."""
        if (span := (span or charts.DEFAULT_SPAN).lower()) not in self._history:
            raise ValueError(f"span must be one of {', '.join(self._history)}")
        return self._history[span].get()

    def failure_groups(self, counts: JobCounts, before: str | None = None) -> failures.FailurePage:
        """Returns a page of grouped failures. The first page is cached when there are many."""
        if before is None and counts.of(State.FAILED).jobs > failures.MAX_GROUPED_JOBS // 10:
            return self._failures.get()
        return self.read(lambda tx: failures.group_failures(tx, before))

    def jobs(
        self, job_filter: JobFilter, limit: int, before: str | None
    ) -> tuple[list[JobSummary], str | None]:
        """Returns a page of matching jobs, and the `before` of the next page if there may be one."""
        ids, older = search.find_page(self.app.database, job_filter, limit, before)
        return self.summaries(ids), older

    def summaries(self, ids: list[str]) -> list[JobSummary]:
        """Returns the summaries of those of these jobs that are still stored."""
        return self.read(lambda tx: load_summaries(tx, ids))

    def workflow(self, job_id: str) -> workflows.WorkflowSummary:
        """Returns the workflow to which a job belongs, or raises `JobNotFound`."""
        parsed_id = parse_id(job_id)
        if (workflow := self.read(lambda tx: workflows.summary_containing(tx, parsed_id))) is None:
            raise JobNotFound(f"no stored workflow has a job with the id {parsed_id}")
        return workflow

    def schedules(self, after: tuple[str, str], limit: int) -> tuple[list[ScheduleInfo], ScheduleInfo | None]:
        """Returns a page of schedules, and its last schedule if there are more."""
        found = self.read(lambda tx: admin.page(tx, after, limit + 1))
        return found[:limit], found[limit - 1] if len(found) > limit else None

    def tasks(self) -> dict[str, TaskSpec]:
        """Returns, by name, the tasks that workers have stored and those whose code this process has."""
        specs = [*self.read(task_specs.load_all).values(), *(task.spec for task in self.app.tasks.values())]
        return {spec.name: spec for spec in sorted(specs, key=lambda spec: spec.name)}

    def queues(self, counts: JobCounts) -> list[QueueInfo]:
        """Describes the queues, using the counts that the request has already."""
        specs = self.tasks().values()
        return self.read(lambda tx: queues.describe_queues(tx, counts.by_state, specs))

    def live_workers(self) -> list[WorkerInfo]:
        """Returns the workers whose lease has not run out."""
        return self.read(workers.live_workers)

    def attention(self, counts: JobCounts) -> Attention:
        """Gathers the problems that need a person."""
        live, undelivered = self.live_workers(), self.undelivered_counts()
        unserved = [
            count
            for count in counts.by_state[State.QUEUED]
            if not any(worker.serves(count.task, count.queue) for worker in live)
        ]
        return self.read(
            lambda tx: Attention(
                live_workers=len(live),
                in_doubt=failures.steps_in_doubt(tx, MAX_ATTENTION_ITEMS),
                stuck_rollbacks=failures.count_stuck_rollbacks(tx),
                stuck_undos=failures.stuck_undos(tx, MAX_ATTENTION_ITEMS),
                unserved=sorted(unserved, key=lambda count: -count.jobs),
                paused_queues=sorted(queues.paused_queues(tx)),
                broken_schedules=failures.broken_schedules(tx, MAX_ATTENTION_ITEMS),
                undelivered_events=undelivered,
            )
        )
