"""Figures for the whole database, which no one process can count: queue depth, and attempts that crashed."""

import logging
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from onward.contrib.otel.conventions import QUEUE, Attributes
from onward.model.errors import OnwardError
from onward.store.queries import metrics, undelivered_events
from onward.store.queries.controls import breakers, tenants

if TYPE_CHECKING:
    from onward.app import App

CACHE_SECONDS = 1.0  # so that one collection of metrics reads the database once for all its instruments

DEPTH, AGE, ATTEMPTS = "onward.queue.depth", "onward.queue.age", "onward.attempts"
UNDELIVERED = "onward.events.undelivered"
TENANTS, TENANT_AGE, BREAKERS = "onward.tenants", "onward.tenant.age", "onward.breakers"


class Gauges:
    """Observable instruments that read the databases of `apps` whenever metrics are collected."""

    def __init__(self, meter: Meter) -> None:
        self.apps: weakref.WeakSet[App] = weakref.WeakSet()
        self.frozen = False  # the process is about to end, and has no time for a database
        self._readings: dict[str, list[Observation]] = {}
        self._stale_at = 0.0
        meter.create_observable_gauge(DEPTH, [self._callback(DEPTH)], "{job}", "Jobs in each state")
        meter.create_observable_gauge(AGE, [self._callback(AGE)], "s", "The wait of the oldest due job")
        meter.create_observable_gauge(
            UNDELIVERED, [self._callback(UNDELIVERED)], "{event}", "Events that a listener has not heard"
        )
        for name, unit, description in (
            (TENANTS, "{tenant}", "Tenants that wait or are paused"),
            (TENANT_AGE, "s", "The longest wait of a tenant that is not paused"),
            (BREAKERS, "{key}", "How many of a breaker's keys are in a state"),
        ):
            meter.create_observable_gauge(name, [self._callback(name)], unit, description)
        meter.create_observable_counter(
            ATTEMPTS, [self._callback(ATTEMPTS)], "{attempt}", "Attempts by all workers, by outcome"
        )

    def _callback(self, name: str) -> Callable[[CallbackOptions], list[Observation]]:
        def observations(_: CallbackOptions) -> list[Observation]:
            if not self.frozen and time.monotonic() >= self._stale_at:
                self._refresh()
            return self._readings.get(name, [])

        return observations

    def _refresh(self) -> None:
        readings = defaultdict(list)
        for app in list(self.apps):
            try:
                for name, value, attributes in _read(app):
                    readings[name].append(Observation(value, {"onward.app": app.identity, **attributes}))
            except OnwardError as error:
                logging.getLogger("onward").warning("queues were not measured: %s", error)
        self._readings, self._stale_at = readings, time.monotonic() + CACHE_SECONDS


def _read(app: "App") -> Iterator[tuple[str, float, Attributes]]:
    for queue in app.queues():
        for state, count in queue.counts.items():
            yield DEPTH, count, {QUEUE: queue.name, "onward.state": state.value}
        age = 0.0 if queue.oldest_due_at is None else time.time() - queue.oldest_due_at.timestamp()
        yield AGE, max(0.0, age), {QUEUE: queue.name}
    for label, count in app.database.read(undelivered_events.counts)._asdict().items():
        yield UNDELIVERED, count, {"onward.state": label}
    totals = app.database.read(tenants.totals)
    yield TENANTS, totals.waiting, {"onward.state": "waiting"}
    yield TENANTS, totals.paused, {"onward.state": "paused"}
    yield TENANT_AGE, 0.0 if totals.oldest_due is None else max(0.0, time.time() - totals.oldest_due), {}
    specs = [task.spec for task in app.tasks.values()]
    for each in app.database.read(lambda tx: breakers.count_each(tx, specs)):
        yield BREAKERS, each.keys, {"onward.breaker": each.name, "onward.state": each.state}
    for task, name, measure, amount in app.database.read(metrics.totals):
        kind, _, outcome = measure.partition(":")
        if kind == "outcome":
            yield ATTEMPTS, amount, {QUEUE: name, "onward.task": task, "onward.outcome": outcome}
