"""Spans and metrics for enqueues, attempts and steps. They hold no argument, result or error message."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from onward.contrib.otel import conventions, propagation
from onward.contrib.otel.conventions import ERROR_TYPE, Attributes
from onward.contrib.otel.flush import Flusher
from onward.contrib.otel.gauges import Gauges
from onward.model import redaction
from onward.model.failure import redact
from onward.model.metrics import HISTOGRAM_BOUNDS
from onward.model.new_jobs import Submission
from onward.model.records import Record
from onward.model.states import Cause
from onward.model.task_spec import GROUP_TASK
from onward.model.values import readable_arguments

if TYPE_CHECKING:
    from onward.app import App
    from onward.client.running_attempt import RunningAttempt
    from onward.execution.attempt import AttemptReturn

_OUTCOME = "onward.outcome"
_STOPPED = {_OUTCOME: "stopped", ERROR_TYPE: "Stopped"}  # only the supervisor knows why

_traced: ContextVar["_TracedAttempt | None"] = ContextVar("onward_traced", default=None)


class Telemetry:
    """Implements the hooks of `onward.client.tracing` with OpenTelemetry's tracer and meter."""

    def __init__(self) -> None:
        self.tracer = trace.get_tracer("onward", schema_url=conventions.SCHEMA)
        meter = metrics.get_meter("onward", schema_url=conventions.SCHEMA)
        self._sent = meter.create_counter(conventions.SENT, "{message}")
        self.consumed = meter.create_counter(conventions.CONSUMED, "{message}")
        self.retries = meter.create_counter("onward.retries", "{attempt}", "Errors that will be retried")
        self._sending, self.duration, self.delay = (
            meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=HISTOGRAM_BOUNDS)
            for name in (conventions.SEND_DURATION, conventions.PROCESS_DURATION, "onward.queue.delay")
        )
        self._gauges = Gauges(meter)
        self.flusher = Flusher(self._gauges)

    def observe(self, app: "App") -> None:
        """Adds the app's queues to those that the gauges report on."""
        self._gauges.apps.add(app)

    @contextmanager
    def enqueueing(self, submissions: Sequence[Submission]) -> Iterator[Sequence[Submission]]:
        """Traces an enqueue, and yields the submissions with this span's context in each job's options."""
        templates = (job.template for new in submissions for job in new.members)
        job_counts = Counter((t.shown_queue, t.task) for t in templates if t.task != GROUP_TASK)
        queue, task = _only({queue for queue, _ in job_counts}), _only({task for _, task in job_counts})
        attributes, began, failure = conventions.attributes("send", queue, task), time.monotonic(), {}
        span = self.tracer.start_span(
            conventions.span_name("send", queue),
            kind=SpanKind.PRODUCER,
            attributes=attributes | _identity_attributes(submissions, job_counts.total()),
        )
        try:
            with _as_current_span(span):
                yield propagation.with_current_span(submissions)
        except Exception as error:
            failure = {ERROR_TYPE: type(error).__name__}
            raise
        finally:
            _end(span, failure)
            self._sending.record(time.monotonic() - began, attributes | failure)
            for (job_queue, job_task), count in job_counts.items():
                self._sent.add(count, conventions.attributes("send", job_queue, job_task) | failure)

    @contextmanager
    def attempting(self, attempt: "RunningAttempt") -> Iterator[list["AttemptReturn"]]:
        """Traces an attempt. The block puts the attempt's result into the list that this yields."""
        traced, results = _TracedAttempt(self, attempt), list["AttemptReturn"]()
        outer = _traced.set(traced)
        self.flusher.watch(traced)
        try:
            with _as_current_span(traced.span):
                yield results
        finally:
            _traced.reset(outer)
            result = results[0] if results else None
            if traced.end(result) and result is None:
                self.flusher.flush_before_kill()

    @contextmanager
    def stepping(self, step: Record) -> Iterator[None]:
        """Traces the work of a step or wait, inside the span of its attempt."""
        if (traced := _traced.get()) is None:  # a thread of the task's own has no context
            yield
            return
        span, failure = traced.start_step(step), {}
        try:
            with _as_current_span(span):
                yield
        except Exception as error:
            failure = {ERROR_TYPE: type(error).__name__}
            raise
        except BaseException:
            failure = _STOPPED if traced.stop_asked else {}
            raise
        finally:
            traced.end_step(span, failure)


class _TracedAttempt:
    """The spans of one attempt.

    Each ends once: with its work, or from the flusher if the code will not stop.
    """

    def __init__(self, telemetry: Telemetry, attempt: "RunningAttempt") -> None:
        self._telemetry, self._attempt, claim = telemetry, attempt, attempt.claim
        self._attributes = conventions.attributes("process", claim.shown_queue, attempt.task.name)
        self._steps: dict[int, Span] = {}
        self._ended = threading.Lock()
        origin = propagation.origin(claim.options)
        sent = trace.get_current_span(origin).get_span_context()
        self.span = telemetry.tracer.start_span(
            conventions.span_name("process", claim.shown_queue),
            origin,
            SpanKind.CONSUMER,
            self._attributes | {conventions.JOB_ID: claim.id, "onward.attempt": claim.attempt},
            [Link(sent)] if sent.is_valid else [],
        )
        telemetry.delay.record(max(0.0, time.time() - claim.due_at), self._attributes)

    @property
    def stop_asked(self) -> bool:
        """Whether the attempt has been asked to stop."""
        return self._attempt.stop_asked

    @cached_property
    def _arguments(self) -> list[str]:
        own = redaction.text_forms(readable_arguments(self._attempt.claim.args))
        return redaction.merge_secrets([own, self._attempt.secrets])

    def start_step(self, step: Record) -> Span:
        """Starts the span of a step or wait."""
        name = redact(self._arguments, step.name)  # a name may quote an argument, as in f"email {address}"
        attributes = {"onward.step.name": name, "onward.step.kind": step.style or step.kind}
        span = self._telemetry.tracer.start_span(
            f"step {name}" if step.style else step.kind, attributes=attributes
        )
        self._steps[id(span)] = span
        return span

    def end_step(self, span: Span, outcome: Attributes) -> None:
        """Ends the span of a step or wait, unless it has ended."""
        if self._steps.pop(id(span), None) is not None:
            _end(span, outcome)
            self._telemetry.flusher.note_span()

    def end_as_stopped(self) -> None:
        """Ends all the open spans as stopped."""
        for span in list(self._steps.values()):
            self.end_step(span, _STOPPED)
        self.end(None)

    def end(self, result: "AttemptReturn") -> bool:
        """Ends the attempt's span, and records its metrics. False if it had ended already."""
        if not self._ended.acquire(blocking=False):
            return False
        telemetry, outcome = self._telemetry, _outcome_attributes(result)
        _end(self.span, outcome)
        attributes = self._attributes | outcome
        telemetry.consumed.add(1, attributes)
        telemetry.duration.record(time.monotonic() - self._attempt.started, attributes)
        if not isinstance(result, str | None) and result.delay is not None:
            telemetry.retries.add(1, attributes)
        telemetry.flusher.forget(self)
        return True


@contextmanager
def _as_current_span(span: Span) -> Iterator[None]:
    """Makes `span` current in the block. Exceptions are not recorded, since they may quote arguments."""
    with trace.use_span(span, record_exception=False, set_status_on_exception=False):
        yield


def _end(span: Span, outcome: Attributes) -> None:
    span.set_attributes(outcome)
    if ERROR_TYPE in outcome:
        span.set_status(StatusCode.ERROR)
    span.end()


def _only(values: set[str]) -> str | None:
    return values.pop() if len(values) == 1 else None


def _identity_attributes(submissions: Sequence[Submission], count: int) -> Attributes:
    if count != 1:
        return {conventions.BATCH_SIZE: count}
    # Under a key, an existing job may stand in, and this id would name nothing.
    return {} if submissions[0].key else {conventions.JOB_ID: submissions[0].id}


def _outcome_attributes(result: "AttemptReturn") -> Attributes:
    if result is None:
        return _STOPPED
    if isinstance(result, str):
        return {_OUTCOME: "succeeded"}
    if result.cause == Cause.VETOED:
        return {_OUTCOME: "cancelled"}
    if result.error is None:
        return {_OUTCOME: "restarted" if result.cause == Cause.RESTARTED else "suspended"}
    return {_OUTCOME: "failed", ERROR_TYPE: result.error.type}
