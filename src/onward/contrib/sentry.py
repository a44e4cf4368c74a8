"""Reports to Sentry the jobs that fail for good or go into doubt. `install(app)` turns it on."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import sentry_sdk
from sentry_sdk.integrations import logging as logging_integration

from onward.app import App
from onward.client import current
from onward.drafts import Draft
from onward.execution.logs import failure_log
from onward.execution.logs.log_records import redact_data
from onward.listeners import Event
from onward.model.failure import ErrorInfo

__all__ = ["install"]

FLUSH_TIMEOUT = 10.0

_TRACE, _BAGGAGE = "sentry-trace", "baggage"
_FRAME = re.compile(r'^[ |]*File "(.*)", line (\d+),? in (.*)$(?:\n[ |]{4,}(?!File ")(\S.*))?', re.MULTILINE)
# There is a stack for each error of a chain, and for each thread in the dump of a crash.
_STACK_START = re.compile(r"^(?=.*\(most recent call \w+\):$)", re.MULTILINE)
_PARTS_WITH_TEXT = ("message", "logentry", "exception", "threads", "extra", "breadcrumbs", "tags", "contexts")


def install(app: App) -> None:
    """Reports each job of `app` that fails for good or goes into doubt, with the trace of its enqueue.

    Call it in the app's module, which both callers and workers import. It does nothing in a process that has
    not called `sentry_sdk.init`. A second call changes nothing.
    """
    if any(hook.fn is _attach_trace for hook in app.listeners.enqueue_hooks):
        return
    # Otherwise the log record of a failure would be a second report. Version 3 of the SDK renamed this.
    getattr(logging_integration, "ignore_logger_for_events", logging_integration.ignore_logger)(
        failure_log.LOGGER
    )
    app.before_enqueue(_attach_trace)
    app.around(_in_own_scope)
    for event in ("failed", "in_doubt"):
        app.on(event)(report)


def _attach_trace(draft: Draft) -> None:
    # The runs of a schedule would all share the trace of the process that stored it.
    if draft.schedule is None and sentry_sdk.is_initialized() and (trace := sentry_sdk.get_traceparent()):
        draft.headers[_TRACE] = trace
        if baggage := sentry_sdk.get_baggage():
            draft.headers[_BAGGAGE] = baggage


def _enter_job(scope: sentry_sdk.Scope, event: Event) -> None:
    """Makes a new scope that of one job."""
    scope.clear_breadcrumbs()
    for name, value in (("task", event.task), ("queue", event.queue), ("job_id", event.job_id)):
        scope.set_tag(f"onward.{name}", value)
    headers = event.headers
    sentry_sdk.continue_trace({name: headers[name] for name in (_TRACE, _BAGGAGE) if name in headers})


def _in_own_scope(event: Event) -> Iterator[None]:
    """Tags what a task reports itself, and keeps its tags and breadcrumbs from other jobs."""
    with sentry_sdk.isolation_scope() as scope:
        _enter_job(scope, event)
        if (attempt := current.attempt.get()) is not None and attempt.secrets:
            scope.add_event_processor(partial(_redact, attempt.secrets))
        yield


def _redact(secrets: Sequence[str], report: Any, _: object) -> Any:
    for part in ("exception", "threads"):
        for entry in report.get(part, {}).get("values", ()):
            for frame in entry.get("stacktrace", {}).get("frames", ()):
                frame.pop("vars", None)  # the SDK shortens them, so a part of a secret would be missed
    return report | {part: redact_data(report[part], secrets) for part in _PARTS_WITH_TEXT if part in report}


def report(event: Event) -> None:
    """Sends one failure. Undelivered events name this function, so it must not be renamed."""
    if not sentry_sdk.is_initialized():
        return
    error = event.error or ErrorInfo("JobInDoubt" if event.name == "in_doubt" else "JobFailed", "")
    identity = f"{event.job_id} {event.attempt} {event.name}"
    exception = {
        "type": error.type,
        "value": error.message,
        "mechanism": {"type": "onward", "handled": False},
    }
    frames = _frames(error.traceback)
    with sentry_sdk.isolation_scope() as scope:
        _enter_job(scope, event)
        scope.set_tag("onward.state", event.name)
        sentry_report: Any = {
            # A listener may hear an event twice, and then both reports have one id.
            "event_id": hashlib.sha256(identity.encode()).hexdigest()[:32],
            "level": "error",
            "transaction": event.task,
            "fingerprint": ["{{ default }}", event.task],
            "exception": {"values": [exception | ({"stacktrace": {"frames": frames}} if frames else {})]},
            "extra": {"attempt": event.attempt, "traceback": error.traceback},
        }
        sentry_sdk.capture_event(sentry_report)
    sentry_sdk.flush(FLUSH_TIMEOUT)  # the event counts as heard once this returns


def _frames(traceback: str) -> list[dict[str, Any]]:
    """Reads the job's last stack from a stored traceback, outermost first. Its frames have no variables."""
    stacks = [stack for stack in _STACK_START.split(traceback) if _FRAME.search(stack)] or [""]
    stack = next((stack for stack in stacks if stack.startswith("Current thread")), stacks[-1])
    frames = [
        {"abs_path": path, "filename": path, "lineno": int(line), "function": function}
        | ({"context_line": code} if code else {})
        for path, line, function, code in _FRAME.findall(stack)
    ]
    return frames[::-1] if "(most recent call first)" in stack else frames
