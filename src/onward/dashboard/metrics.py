"""Serves `/metrics` for Prometheus. The figures are the database's, so one scrape covers every worker."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from onward.dashboard.caching import Cached
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.model.metrics import HISTOGRAM_BOUNDS
from onward.model.states import Outcome, State
from onward.store.concurrency import gates
from onward.store.queries.controls import breakers
from onward.store.queries.metrics import Amounts, totals_by_task_queue

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_TASK_QUEUE_LABELS = ["task", "queue"]

Totals = dict[tuple[str, str], Amounts]  # by task and queue


class MetricsEndpoint:
    """Renders one dashboard's metrics."""

    def __init__(self, data: DashboardData) -> None:
        self._gauges = _GaugeCollector(data)
        self._cached_totals = Cached(lambda: generate_latest(_TotalsCollector(data)))
        self._data = data

    def text(self) -> bytes:
        """Returns every metric in Prometheus's text format."""
        few_tasks = len(self._data.tasks()) <= 50  # then the totals cost too little to be worth caching
        totals = generate_latest(_TotalsCollector(self._data)) if few_tasks else self._cached_totals.get()
        return generate_latest(self._gauges) + totals


class _GaugeCollector(Collector):
    """Collects the present numbers of jobs, workers and undelivered events."""

    def __init__(self, data: DashboardData) -> None:
        self._data = data

    def collect(self) -> Iterator[Metric]:
        """Yields the gauges.

        A state that is still being counted is left out, as a gap misleads less than a cap.
        """
        counts = self._data.counts()
        jobs = GaugeMetricFamily("onward_jobs", "Stored jobs.", labels=["state"])
        for state in (state for state in State if state not in counts.capped):
            jobs.add_metric([state], counts.of(state).jobs)
        depth = GaugeMetricFamily(
            "onward_queue_jobs", "Unfinished and failed jobs.", labels=["queue", "state"]
        )
        paused = GaugeMetricFamily("onward_queue_paused", "1 if the queue is paused.", labels=["queue"])
        oldest = GaugeMetricFamily(
            "onward_queue_oldest_due_timestamp_seconds",
            "When its oldest queued job fell due.",
            labels=["queue"],
        )
        for queue in self._data.queues(counts):
            paused.add_metric([queue.name], queue.paused)
            for state in (state for state in queue.counts if state not in counts.capped):
                depth.add_metric([queue.name, state], queue.counts[state])
            if queue.oldest_due_at and State.QUEUED not in counts.capped:
                oldest.add_metric([queue.name], queue.oldest_due_at.timestamp())
        yield from (jobs, depth, paused, oldest)
        attention = self._data.attention(counts)
        yield GaugeMetricFamily("onward_workers", "Live workers.", attention.live_workers)
        yield GaugeMetricFamily(
            "onward_stuck_rollbacks", "Rollbacks held by a failed undo.", attention.stuck_rollbacks
        )
        events = GaugeMetricFamily(
            "onward_undelivered_events", "Events that a listener has not heard.", labels=["state"]
        )
        for label, count in attention.undelivered_events._asdict().items():
            events.add_metric([label], count)
        yield events
        if State.QUEUED not in counts.capped:
            unserved = sum(count.jobs for count in attention.unserved)
            yield GaugeMetricFamily(
                "onward_unserved_jobs", "Queued jobs that no live worker can run.", unserved
            )
        yield from _tenant_gauges(self._data, counts)
        yield from _breaker_gauges(self._data)
        yield _limit_gauge(self._data)


def _tenant_gauges(data: DashboardData, counts: JobCounts) -> Iterator[Metric]:
    """No gauge has a label for each tenant, as there may be a million."""
    if (totals := data.tenant_totals(counts)) is None:
        return
    by_state = GaugeMetricFamily("onward_tenants", "Tenants that wait or are paused.", labels=["state"])
    by_state.add_metric(["waiting"], totals.waiting)
    by_state.add_metric(["paused"], totals.paused)
    yield by_state
    if totals.oldest_due is not None:
        description = "When the oldest queued or held job of a tenant that is not paused fell due."
        yield GaugeMetricFamily("onward_tenant_oldest_due_timestamp_seconds", description, totals.oldest_due)


def _breaker_gauges(data: DashboardData) -> Iterator[Metric]:
    by_state = GaugeMetricFamily(
        "onward_breakers", "How many of a breaker's keys are in a state.", labels=["breaker", "state"]
    )
    next_probe = GaugeMetricFamily(
        "onward_breaker_next_probe_timestamp_seconds", "When it next probes.", labels=["breaker"]
    )
    specs = data.tasks().values()
    for count in data.read(lambda tx: breakers.count_each(tx, specs)):
        by_state.add_metric([count.name, count.state], count.keys)
        if count.next_probe_at is not None:
            next_probe.add_metric([count.name], count.next_probe_at)
    yield from (by_state, next_probe)


def _limit_gauge(data: DashboardData) -> Metric:
    description = "The number of a limit or rate, with its override for all keys."
    family = GaugeMetricFamily("onward_limit_size", description, labels=["kind", "name"])
    declared = {f"{each.option}:{each.name}": each for task in data.tasks().values() for each in task.gates}
    sizes = data.read(lambda tx: gates.ask_sizes(tx, declared)())
    for gate, limit in declared.items():
        family.add_metric([limit.option, limit.name], sizes[gate].size if gate in sizes else limit.size)
    return family


class _TotalsCollector(Collector):
    """Collects the workers' all-time totals."""

    def __init__(self, data: DashboardData) -> None:
        self._data = data

    def collect(self) -> Iterator[Metric]:
        """Yields the counters and histograms for each task and queue."""
        totals = self._data.read(totals_by_task_queue)
        for spec in self._data.tasks().values():  # so that `rate()` sees a task's first failure
            totals.setdefault((spec.name, spec.queue), defaultdict(float))
        attempts = CounterMetricFamily(
            "onward_attempts", "Attempts that ended.", labels=[*_TASK_QUEUE_LABELS, "outcome"]
        )
        for task_queue, amounts in totals.items():
            for outcome in Outcome:
                attempts.add_metric([*task_queue, outcome], amounts[f"outcome:{outcome}"])
        yield attempts
        yield _counter(totals, "onward_failures", "Jobs that failed for good.", "failed")
        yield _counter(totals, "onward_retries", "Attempts that were to be tried again.", "retried")
        yield _histogram(totals, "onward_attempt_duration_seconds", "How long attempts ran.", "duration")
        yield _histogram(totals, "onward_queue_delay_seconds", "From due to started.", "delay")


def _counter(totals: Totals, name: str, description: str, measure: str) -> Metric:
    family = CounterMetricFamily(name, description, labels=_TASK_QUEUE_LABELS)
    for task_queue, amounts in totals.items():
        family.add_metric(task_queue, amounts[measure])
    return family


def _histogram(totals: Totals, name: str, description: str, measure: str) -> Metric:
    family = HistogramMetricFamily(name, description, labels=_TASK_QUEUE_LABELS)
    for task_queue, amounts in totals.items():
        buckets = [(str(bound), amounts[f"{measure}:le:{bound}"]) for bound in HISTOGRAM_BOUNDS]
        count = sum(amounts[f"outcome:{outcome}"] for outcome in Outcome)
        family.add_metric(task_queue, [*buckets, ("+Inf", count)], amounts[f"{measure}:sum"])
    return family
