"""Stores a span's identity with a job, and finds it again.

Only W3C trace context is stored, whatever the global propagator: baggage has no bound, and holds users' data.
"""

from collections.abc import Sequence
from functools import cache

from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from onward.model.new_jobs import JobTemplate, NewJob, Submission
from onward.model.task_spec import dump_options, load_options

MAX_TRACE_STATE_CHARS = 512  # what the W3C asks every system to pass on

_propagator = TraceContextTextMapPropagator()


def with_current_span(submissions: Sequence[Submission]) -> Sequence[Submission]:
    """The submissions, with the current span's trace context in the options of each job."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    if not carrier:
        return submissions
    if len(carrier.get("tracestate", "")) > MAX_TRACE_STATE_CHARS:
        del carrier["tracestate"]

    @cache
    def stamped(template: JobTemplate) -> JobTemplate:
        return template._replace(options=dump_options({**load_options(template.options), "trace": carrier}))

    def traced(job: NewJob) -> NewJob:
        return job._replace(template=stamped(job.template))

    return [
        traced(new) if isinstance(new, NewJob) else new._replace(jobs=list(map(traced, new.jobs)))
        for new in submissions
    ]


def origin(options: str | None) -> Context:
    """The trace context that is stored in a job's options.

    It is empty for a job that was enqueued without tracing, whose attempts then start traces of their own.
    """
    try:
        return _propagator.extract(load_options(options).get("trace", {}), Context())
    except (AttributeError, TypeError):  # a damaged row must still run
        return Context()
