"""OpenTelemetry spans and metrics. They turn on by themselves once a program has set a provider."""

from functools import cache
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace

from onward.client.tracing import TelemetryHooks
from onward.contrib.otel.telemetry import Telemetry

if TYPE_CHECKING:
    from onward.app import App

__all__ = ["Telemetry", "if_configured", "observe"]

_PLACEHOLDER_PROVIDERS = (
    "ProxyTracerProvider",
    "NoOpTracerProvider",
    "_ProxyMeterProvider",
    "NoOpMeterProvider",
)
_telemetry = cache(Telemetry)  # a process has one instance, made on first use


def if_configured() -> TelemetryHooks | None:
    """The telemetry hooks, or None unless a provider is set.

    `onward.client.tracing` looks this up by name.
    """
    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    return (
        None
        if all(type(provider).__name__ in _PLACEHOLDER_PROVIDERS for provider in providers)
        else _telemetry()
    )


def observe(app: "App") -> None:
    """Reports the depth of the app's queues from this process too, and so while no worker is up."""
    _telemetry().observe(app)
