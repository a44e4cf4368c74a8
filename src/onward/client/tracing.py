"""The hooks through which telemetry sees enqueues, attempts and steps, and the switch that turns them on.

`onward.contrib.otel` implements them. It is looked up by name once a program has imported OpenTelemetry, so
tracing needs no set-up in Onward, and costs other programs next to nothing.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from onward.model.ids import new_id

if TYPE_CHECKING:
    from onward.client.running_attempt import RunningAttempt
    from onward.model.claims import AttemptResult
    from onward.model.new_jobs import Submission
    from onward.model.records import Record

_PLUGIN = "onward.contrib.otel"


class TelemetryHooks(Protocol):
    """Context managers that surround Onward's work, as an `@app.around` generator surrounds a task."""

    def enqueueing(
        self, submissions: "Sequence[Submission]"
    ) -> "AbstractContextManager[Sequence[Submission]]":
        """Surrounds an enqueue, and yields the submissions to store in place of these."""

    def attempting(
        self, attempt: "RunningAttempt"
    ) -> "AbstractContextManager[list[str | AttemptResult | None]]":
        """Surrounds an attempt, and yields a list to which the block appends how it ended."""

    def stepping(self, step: "Record") -> AbstractContextManager[None]:
        """Surrounds the work of a step or wait."""

    def observe(self, app: Any) -> None:
        """Starts to report on the queues of an `App`."""


_hooks: TelemetryHooks | None = None


def telemetry() -> TelemetryHooks | None:
    """The active hooks. None until the program has set a tracer provider or a meter provider."""
    global _hooks
    if _hooks is None and ("opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules):
        _hooks = importlib.import_module(_PLUGIN).if_configured()
    return _hooks


def name_this_instance() -> None:
    """Gives a runner a `service.instance.id` of its own. Call it before the app makes its providers.

    Older SDKs make none, and one from the environment is the same in every runner. A backend would then take
    the runners' counters for one series that jumps back and forth.
    """
    key, variable = "service.instance.id", "OTEL_RESOURCE_ATTRIBUTES"
    pairs = [pair.partition("=") for pair in os.environ.get(variable, "").split(",") if pair.strip()]
    given = next((f"{value.strip()}-" for name, _, value in pairs if name.strip() == key), "")
    others = ["".join(pair) for pair in pairs if pair[0].strip() != key]

    def set_id() -> None:
        os.environ[variable] = ",".join([*others, f"{key}={given}{new_id()}"])

    set_id()
    os.register_at_fork(after_in_child=set_id)


def observe_queues(app: object) -> None:
    """Reports on the queues of a runner's `App` if telemetry is on, whether or not the runner gets a job."""
    if (hooks := telemetry()) is not None:
        hooks.observe(app)
