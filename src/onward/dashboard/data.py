"""The reads that the pages, the JSON API and the metrics share, and their caches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from onward.dashboard import charts
from onward.dashboard.caching import Cached, OpenRequests
from onward.dashboard.counts import COUNT_CAP, JobCounter, JobCounts
from onward.model.deliveries import UndeliveredCounts
from onward.model.errors import JobNotFound
from onward.model.ids import parse_id
from onward.model.info import QueueInfo, ScheduleInfo, WorkerInfo
from onward.model.states import State
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries import causes, queues, search, undelivered_events, workers, workflows
from onward.store.queries.controls import breakers, tenants
from onward.store.queries.counts import TaskQueueCount
from onward.store.queries.pages import attention
from onward.store.queries.search import JobFilter
from onward.store.queries.summaries import JobSummary, load_summaries
from onward.store.schedules import admin

if TYPE_CHECKING:
    from onward.app import App

T = TypeVar("T")

MAX_ATTENTION_ITEMS = 4  # of each kind
MAX_FAILURES_AGE = 20.0  # seconds for which groups that are no longer fresh are still shown
FAILURES_TTL_FACTOR = (
    10  # grouping all failures is repeated sooner than a count, but only while their page is open
)


@dataclass(frozen=True, slots=True)
class Attention:
    """The problems that will not go away until a person acts."""

    live_workers: int
    stalled_workers: int
    in_doubt: list[attention.StepInDoubt]
    ended_in_doubt: list[attention.StepInDoubt]  # of jobs that were cancelled or failed inside a `once` step
    stuck_rollbacks: int
    stuck_undos: list[attention.StuckUndo]
    unserved: list[TaskQueueCount]  # queued jobs that no live worker can run
    paused_queues: list[str]
    broken_schedules: list[tuple[str, str, str]]  # name, app and problem
    undelivered_events: UndeliveredCounts
    open_breakers: list[breakers.BreakerCount]
    paused_tenants: int


class FailurePage(NamedTuple):
    """Some groups of failures."""

    groups: list[causes.FailureGroup]
    next: int | None  # the position of the next page
    jobs: int  # how many failed jobs were grouped
    complete: bool  # if not, older failures may add to each group, or make more groups


class DashboardData:
    """One dashboard's access to an app's database.

    It lives as long as the dashboard, and holds its caches.
    """

    def __init__(self, app: "App") -> None:
        self.app = app
        self.requests = OpenRequests()
        self._counter = JobCounter(lambda: app.database)
        self._latest_failures = Cached(partial(self.read, causes.latest_failures))
        self._all_failures = Cached(
            lambda: causes.all_failures(app.database, self.requests.give_way), FAILURES_TTL_FACTOR
        )
        self._undelivered = Cached(partial(self.read, undelivered_events.counts))
        self._tenant_totals = Cached(partial(self.read, tenants.totals))
        self._history = {
            span: Cached(partial(self.read, partial(charts.history, span))) for span in charts.SPANS
        }

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` on one snapshot of the database."""
        return self.app.database.read(work, snapshot=True)

    def expire_caches(self) -> None:
        """Drops the cached counts and failures, so that whoever has just made a change sees it."""
        self._counter.expire()
        self._latest_failures.expire()
        self._all_failures.forget()
        self._undelivered.expire()
        self._tenant_totals.expire()

    def counts(self) -> JobCounts:
        """Returns the number of jobs in each state."""
        return self._counter.read()

    def undelivered_counts(self) -> UndeliveredCounts:
        """Counts the undelivered events: afresh while they are few, and from a cache when they are many."""
        capped = self.read(lambda tx: undelivered_events.counts(tx, COUNT_CAP))
        return capped if sum(capped) < COUNT_CAP else self._undelivered.get()

    def tenant_totals(self, counts: JobCounts) -> tenants.TenantTotals | None:
        """Counts the tenants. If many jobs wait a thread does that, and the answer is None until it has."""
        due = {State.QUEUED, State.WAITING}
        if not due.isdisjoint(counts.capped):
            return self._tenant_totals.latest()
        if any(counts.of(state).jobs for state in due):
            return self._tenant_totals.get()
        return tenants.TenantTotals(0, None, self.read(tenants.count_paused))

    def history(self, span: str | None) -> list[charts.Period]:
        """Returns the periods that the charts show for a span such as `3h`."""
        if (span := (span or charts.DEFAULT_SPAN).lower()) not in self._history:
            raise ValueError(f"span must be one of {', '.join(self._history)}")
        return self._history[span].get()

    def failures(self, counts: JobCounts, start: int, size: int, whole: bool = True) -> FailurePage:
        """Returns `size` groups of failures from the position `start`.

        Of many failures only the latest are grouped at once. With `whole`, a thread groups the rest.
        """
        is_few = counts.of(State.FAILED).jobs <= causes.WINDOW // 5
        found = self.read(causes.latest_failures) if is_few else self._latest_failures.get()
        if whole and not found.complete:
            found = self._all_failures.latest(MAX_FAILURES_AGE) or found
        groups = self.read(lambda tx: causes.with_messages(tx, found.groups[start : start + size]))
        return FailurePage(
            groups, start + size if start + size < len(found.groups) else None, found.jobs, found.complete
        )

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
                stalled_workers=sum(worker.problem is not None for worker in live),
                in_doubt=attention.steps_in_doubt(tx, MAX_ATTENTION_ITEMS),
                ended_in_doubt=attention.doubts_of_ended_jobs(tx, MAX_ATTENTION_ITEMS),
                stuck_rollbacks=attention.count_stuck_rollbacks(tx),
                stuck_undos=attention.stuck_undos(tx, MAX_ATTENTION_ITEMS),
                unserved=sorted(unserved, key=lambda count: -count.jobs),
                paused_queues=sorted(workers.paused_queues(tx)),
                broken_schedules=attention.broken_schedules(tx, MAX_ATTENTION_ITEMS),
                undelivered_events=undelivered,
                open_breakers=[each for each in breakers.count_not_closed(tx) if each.state == "open"],
                paused_tenants=tenants.count_paused(tx),
            )
        )
