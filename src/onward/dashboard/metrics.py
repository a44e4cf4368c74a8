"""`/metrics`, for Prometheus. The figures are the database's, so one scrape covers every worker."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from onward.dashboard.caching import Cached
from onward.dashboard.data import DashboardData
from onward.model.metrics import BOUNDS
from onward.model.states import Outcome, State
from onward.store.db.transaction import Transaction
from onward.store.jobs import metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LANE = ["task", "queue"]

Totals = dict[tuple[str, str], dict[str, float]]


class Exposition:
    def __init__(self, board: DashboardData) -> None:
        self._gauges = _Gauges(board)
        self._tallies = Cached(lambda: generate_latest(_Tallies(board)))
        self._board = board

    def text(self) -> bytes:
        few = len(self._board.tasks()) <= 50  # then they cost too little to be worth showing late
        return generate_latest(self._gauges) + (
            generate_latest(_Tallies(self._board)) if few else self._tallies.get()
        )


def totals(tx: Transaction) -> Totals:
    lanes: Totals = defaultdict(lambda: defaultdict(float))
    for task, queue, measure, amount in metrics.totals(tx):
        lanes[task, queue][measure] = amount
    return lanes


class _Gauges(Collector):
    def __init__(self, board: DashboardData) -> None:
        self._board = board

    def collect(self) -> Iterator[Metric]:
        """A state that is still being counted is left out, as a gap misleads less than a cap."""
        counts = self._board.counts()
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
        for queue in self._board.queues(counts):
            paused.add_metric([queue.name], queue.paused)
            for state in (state for state in queue.counts if state not in counts.capped):
                depth.add_metric([queue.name, state], queue.counts[state])
            if queue.oldest_due_at and State.QUEUED not in counts.capped:
                oldest.add_metric([queue.name], queue.oldest_due_at.timestamp())
        yield from (jobs, depth, paused, oldest)
        attention = self._board.attention(counts)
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
            unserved = sum(lane.jobs for lane in attention.unserved)
            yield GaugeMetricFamily(
                "onward_unserved_jobs", "Queued jobs that no live worker can run.", unserved
            )


class _Tallies(Collector):
    def __init__(self, board: DashboardData) -> None:
        self._board = board

    def collect(self) -> Iterator[Metric]:
        lanes = self._board.read(totals)
        for spec in self._board.tasks().values():  # so that `rate()` sees a task's first failure
            lanes.setdefault((spec.name, spec.queue), defaultdict(float))
        attempts = CounterMetricFamily("onward_attempts", "Attempts that ended.", labels=[*_LANE, "outcome"])
        for lane, amounts in lanes.items():
            for outcome in Outcome:
                attempts.add_metric([*lane, outcome], amounts[f"outcome:{outcome}"])
        yield attempts
        yield _counter(lanes, "onward_failures", "Jobs that failed for good.", "failed")
        yield _counter(lanes, "onward_retries", "Attempts that were to be tried again.", "retried")
        yield _histogram(lanes, "onward_attempt_duration_seconds", "How long attempts ran.", "duration")
        yield _histogram(lanes, "onward_queue_delay_seconds", "From due to started.", "delay")


def _counter(lanes: Totals, name: str, words: str, measure: str) -> Metric:
    family = CounterMetricFamily(name, words, labels=_LANE)
    for lane, amounts in lanes.items():
        family.add_metric(lane, amounts[measure])
    return family


def _histogram(lanes: Totals, name: str, words: str, measure: str) -> Metric:
    family = HistogramMetricFamily(name, words, labels=_LANE)
    for lane, amounts in lanes.items():
        buckets = [(str(bound), amounts[f"{measure}:le:{bound}"]) for bound in BOUNDS]
        count = sum(amounts[f"outcome:{outcome}"] for outcome in Outcome)
        family.add_metric(lane, [*buckets, ("+Inf", count)], amounts[f"{measure}:sum"])
    return family
