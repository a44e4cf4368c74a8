"""Turns OpenTelemetry on in a process that has loaded it, and costs the others next to nothing."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onward.contrib.otel import Telemetry

_telemetry: "Telemetry | None" = None


def telemetry() -> "Telemetry | None":
    """None until the program has set a tracer provider or a meter provider."""
    global _telemetry
    if _telemetry is None and "opentelemetry" in sys.modules:
        from onward.contrib import otel

        _telemetry = otel.Telemetry() if otel.is_configured() else None
    return _telemetry
