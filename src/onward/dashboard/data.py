"""One dashboard's view of an app, with the reads that pages, the API and the metrics share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from onward.dashboard import charts
from onward.dashboard.caching import Cached
from onward.dashboard.counts import CAP, Counter, Counts
from onward.model.deliveries import UndeliveredCounts
from onward.model.durations import utc
from onward.model.errors import JobNotFound
from onward.model.ids import parse_id
from onward.model.info import QueueInfo, ScheduleInfo, WorkerInfo
from onward.model.states import State
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.jobs import undelivered_events as undelivered
from onward.store.queries import counts as census
from onward.store.queries import failures as troubles
from onward.store.queries import queues as overview
from onward.store.queries import summaries as browsing
from onward.store.queries import workflows
from onward.store.queries.counts import Lane
from onward.store.queries.summaries import Search, Summary
from onward.store.schedules import admin

if TYPE_CHECKING:
    from onward.app import App

T = TypeVar("T")

QUEUE_STATES = tuple(state for state in State if state not in census.HISTORY)
SHOWN_TROUBLES = 4


@dataclass(frozen=True, slots=True)
class Attention:
    """What will not come right without a person."""

    live_workers: int
    in_doubt: list[troubles.Doubt]
    stuck_rollbacks: int
    stuck_undos: list[troubles.Stuck]
    unserved: list[Lane]
    paused_queues: list[str]
    broken_schedules: list[tuple[str, str, str]]
    undelivered_events: UndeliveredCounts


class DashboardData:
    def __init__(self, app: "App") -> None:
        self.app = app
        self._counter = Counter(app)
        self._failures = Cached(partial(self.read, troubles.failures))
        self._undelivered = Cached(partial(self.read, undelivered.counts))
        self._history = {
            span: Cached(partial(self.read, partial(charts.history, span))) for span in charts.SPANS
        }

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.app.database.read(work, snapshot=True)

    def changed(self) -> None:
        """Whoever has just acted expects to see it."""
        self._counter.expire()
        self._failures.expire()
        self._undelivered.expire()

    def counts(self) -> Counts:
        return self._counter.read()

    def undelivered_counts(self) -> UndeliveredCounts:
        """Fresh while they are few, and cached when counting them takes time."""
        few = self.read(lambda tx: undelivered.counts(tx, CAP))
        return few if sum(few) < CAP else self._undelivered.get()

    def history(self, span: str | None) -> list[charts.Period]:
        if (span := (span or charts.USUAL_SPAN).lower()) not in self._history:
            raise ValueError(f"span must be one of {', '.join(self._history)}")
        return self._history[span].get()

    def failures(self, counts: Counts, before: str | None = None) -> troubles.Failures:
        if before is None and counts.of(State.FAILED).jobs > troubles.GROUPED // 10:
            return self._failures.get()
        return self.read(lambda tx: troubles.failures(tx, before))

    def jobs(self, wanted: Search, limit: int, before: str | None) -> tuple[list[Summary], str | None]:
        ids, older = browsing.find(self.app.database, wanted, limit, before)
        return self.summaries(ids), older

    def summaries(self, ids: list[str]) -> list[Summary]:
        return self.read(lambda tx: browsing.summaries(tx, ids))

    def workflow(self, job_id: str) -> workflows.FlowSummary:
        wanted = parse_id(job_id)
        if (flow := self.read(lambda tx: workflows.containing(tx, wanted))) is None:
            raise JobNotFound(f"no stored workflow has a job with the id {wanted}")
        return flow

    def schedules(self, after: tuple[str, str], limit: int) -> tuple[list[ScheduleInfo], ScheduleInfo | None]:
        """A page, and its last schedule if there are more."""
        found = self.read(lambda tx: admin.page(tx, after, limit + 1))
        return found[:limit], found[limit - 1] if len(found) > limit else None

    def tasks(self) -> dict[str, TaskSpec]:
        """Those that workers have stored, and those whose code is here."""
        specs = [*self.read(task_specs.load_all).values(), *(task.spec for task in self.app.tasks.values())]
        return {spec.name: spec for spec in sorted(specs, key=lambda spec: spec.name)}

    def queues(self, counts: Counts) -> list[QueueInfo]:
        paused, live = self.read(overview.paused_queues), self.live_workers()
        return [
            QueueInfo(
                name=name,
                paused=name in paused,
                counts={state: counts.of(state, name).jobs for state in QUEUE_STATES},
                oldest_due_at=_oldest_due(counts, name),
                workers=sum(worker.queues is None or name in worker.queues for worker in live),
            )
            for name in sorted({*counts.queues, *paused, *(spec.queue for spec in self.tasks().values())})
        ]

    def live_workers(self) -> list[WorkerInfo]:
        return [worker for worker in self.app.workers() if worker.live]

    def attention(self, counts: Counts) -> Attention:
        live, undelivered_events = self.live_workers(), self.undelivered_counts()
        unserved = [
            lane
            for lane in counts.lanes(State.QUEUED)
            if not any(worker.serves(lane.task, lane.queue) for worker in live)
        ]
        return self.read(
            lambda tx: Attention(
                live_workers=len(live),
                in_doubt=troubles.doubts(tx, SHOWN_TROUBLES),
                stuck_rollbacks=troubles.stuck_count(tx),
                stuck_undos=troubles.stuck(tx, SHOWN_TROUBLES),
                unserved=sorted(unserved, key=lambda lane: -lane.jobs),
                paused_queues=sorted(overview.paused_queues(tx)),
                broken_schedules=troubles.broken_schedules(tx, SHOWN_TROUBLES),
                undelivered_events=undelivered_events,
            )
        )


def _oldest_due(counts: Counts, queue: str) -> datetime | None:
    moments = [lane.oldest_due for lane in counts.lanes(State.QUEUED, queue) if lane.oldest_due is not None]
    return utc(min(moments)) if moments else None
