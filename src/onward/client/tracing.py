"""Turns OpenTelemetry on in a process that has set it up, and costs the others next to nothing."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onward.app import App
    from onward.contrib.otel import Telemetry

_telemetry: "Telemetry | None" = None


def telemetry() -> "Telemetry | None":
    """None until the program has set a tracer provider or a meter provider."""
    global _telemetry
    if _telemetry is None and (
        "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules
    ):
        from onward.contrib import otel

        _telemetry = otel.if_configured()
    return _telemetry


def serving(app: "App") -> None:
    """A runner reports on its app's queues, whether or not it gets a job."""
    if (active := telemetry()) is not None:
        active.observe(app)
