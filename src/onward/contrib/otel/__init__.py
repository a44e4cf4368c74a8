"""OpenTelemetry spans and metrics. They turn on by themselves once a program has set a provider."""

from functools import cache
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace

from onward.contrib.otel.telemetry import Telemetry

if TYPE_CHECKING:
    from onward.app import App

__all__ = ["Telemetry", "if_configured", "observe"]

_UNSET = ("ProxyTracerProvider", "NoOpTracerProvider", "_ProxyMeterProvider", "NoOpMeterProvider")
_the_one = cache(Telemetry)


def if_configured() -> Telemetry | None:
    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    return None if all(type(provider).__name__ in _UNSET for provider in providers) else _the_one()


def observe(app: "App") -> None:
    """Reports the depth of the app's queues from this process too, and so while no worker is up."""
    _the_one().observe(app)
