"""OpenTelemetry spans and metrics, named by the messaging conventions of version 1.44."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from opentelemetry import metrics, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, Status, StatusCode

from onward.model.specs import dump_options, load_options
from onward.model.states import Cause
from onward.model.submission import NewJob, Submission, Template
from onward.model.tallies import BOUNDS
from onward.model.work import Record

if TYPE_CHECKING:
    from onward.runner.attempt import Attempt, Result

_SCHEMA = "https://opentelemetry.io/schemas/1.44.0"
_OUTCOMES = {
    Cause.RAISED: "failed",
    Cause.DOUBT: "failed",
    Cause.VETOED: "cancelled",
    Cause.SUSPENDED: "suspended",
}


def is_configured() -> bool:
    unset = ("ProxyTracerProvider", "NoOpTracerProvider", "_ProxyMeterProvider", "NoOpMeterProvider")
    return any(
        type(p).__name__ not in unset for p in (trace.get_tracer_provider(), metrics.get_meter_provider())
    )


def _attributes(operation: str, queue: str | None, task: str | None) -> dict[str, Any]:
    named = {"messaging.destination.name": queue, "onward.task": task}
    return {
        "messaging.system": "onward",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        **{name: value for name, value in named.items() if value is not None},
    }


class Telemetry:
    """No argument, result or raw error message goes into a span."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("onward", schema_url=_SCHEMA)
        meter = metrics.get_meter("onward", schema_url=_SCHEMA)
        self._sent = meter.create_counter("messaging.client.sent.messages", "{message}")
        self._consumed = meter.create_counter("messaging.client.consumed.messages", "{message}")
        self._retries = meter.create_counter(
            "onward.retries", "{attempt}", "Attempts that will be tried again"
        )
        self._sending, self._duration, self._delay = (
            meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=BOUNDS)
            for name in (
                "messaging.client.operation.duration",
                "messaging.process.duration",
                "onward.queue.delay",
            )
        )

    @contextmanager
    def _span(self, name: str, **options: Any) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name, record_exception=False, set_status_on_exception=False, **options
        ) as span:
            try:
                yield span
            except Exception as error:
                _mark_failed(span, type(error).__name__)
                raise

    @contextmanager
    def enqueueing(self, submissions: Sequence[Submission]) -> Iterator[Sequence[Submission]]:
        """Yields the submissions with this span's context in each job's options."""
        lanes = Counter(job.template[:2] for new in submissions for job in new.members)
        task, queue = (values[0] if len(set(values)) == 1 else None for values in zip(*lanes, strict=True))
        attributes, began = _attributes("send", queue, task), time.monotonic()
        count = lanes.total()
        which = (
            {"messaging.message.id": submissions[0].id}
            if count == 1
            else {"messaging.batch.message_count": count}
        )
        with self._span(f"send {queue or ''}".strip(), kind=SpanKind.PRODUCER, attributes=attributes | which):
            propagate.inject(carrier := dict[str, str]())
            yield _carrying(carrier, submissions) if carrier else submissions
        self._sending.record(time.monotonic() - began, attributes)
        for (task, queue), count in lanes.items():
            self._sent.add(count, _attributes("send", queue, task))

    @contextmanager
    def attempting(self, attempt: "Attempt") -> Iterator[list["Result"]]:
        """The block puts the attempt's result into the list that this yields."""
        claim, results = attempt.claim, list["Result"]()
        origin = propagate.extract(load_options(claim.options).get("trace", {}))
        sent = trace.get_current_span(origin).get_span_context()
        attributes = _attributes("process", claim.queue, attempt.task.name)
        self._delay.record(max(0.0, time.time() - claim.due_at), attributes)
        own = {"messaging.message.id": claim.id, "onward.attempt": claim.attempt}
        links = [Link(sent)] if sent.is_valid else []
        with self._span(
            f"process {claim.queue}",
            context=origin,
            kind=SpanKind.CONSUMER,
            links=links,
            attributes=attributes | own,
        ) as span:
            yield results
            attributes |= _note_result(span, results[0])
        self._consumed.add(1, attributes)
        self._duration.record(time.monotonic() - attempt.started, attributes)
        if not isinstance(ending := results[0], str | None) and ending.delay is not None:
            self._retries.add(1, attributes)
        if ending is None:  # its runner is about to be killed
            getattr(trace.get_tracer_provider(), "force_flush", lambda _: None)(500)

    @contextmanager
    def stepping(self, step: Record) -> Iterator[None]:
        attributes = {"onward.step.name": step.name, "onward.step.kind": step.style or step.kind}
        with self._span(f"step {step.name}" if step.style else step.kind, attributes=attributes):
            yield


def _mark_failed(span: Span, error_type: str, summary: str | None = None) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(Status(StatusCode.ERROR, summary))


def _note_result(span: Span, result: "Result") -> dict[str, str]:
    if isinstance(result, str):
        facts = {"onward.outcome": "succeeded"}
    elif result is None:
        facts = {"onward.outcome": "stopped", "error.type": "Stopped"}
        _mark_failed(span, "Stopped")
    else:
        facts = {"onward.outcome": _OUTCOMES[Cause(result.cause)]}
        if result.error is not None and result.cause != Cause.VETOED:
            facts["error.type"] = result.error.type
            _mark_failed(span, result.error.type, result.summary)
    span.set_attributes(facts)
    return facts


def _carrying(carrier: dict[str, str], submissions: Sequence[Submission]) -> list[Submission]:
    templates: dict[Template, Template] = {}

    def traced(job: NewJob) -> NewJob:
        if job.template not in templates:
            options = dump_options({**load_options(job.template.options), "trace": carrier})
            templates[job.template] = job.template._replace(options=options)
        return job._replace(template=templates[job.template])

    return [
        traced(new) if isinstance(new, NewJob) else new._replace(jobs=list(map(traced, new.jobs)))
        for new in submissions
    ]
