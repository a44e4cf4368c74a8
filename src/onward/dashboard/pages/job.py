"""One job's page."""

from datetime import UTC, datetime
from inspect import Parameter
from typing import Any, NamedTuple

from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.info import AttemptInfo, JobInfo, StepInfo
from onward.model.states import Phase, State
from onward.model.task_spec import TaskSpec
from onward.store.queries.causes import causes_of
from onward.store.queries.schedules import schedule_of_job
from onward.store.queries.workflows import summary_containing

MAX_ATTEMPTS_SHOWN, MAX_STEPS_SHOWN = 30, 100


class TimelineEntry(NamedTuple):
    """An attempt on a job's timeline, with the steps that it recorded and the position of its bar."""

    attempt: AttemptInfo
    steps: list[StepInfo]
    earlier_steps: int  # how many more there were than are shown
    start: float  # in percent of the time from the first attempt shown to the end of the last
    width: float


def job(data: DashboardData, params: Params, counts: JobCounts, id: str) -> Page:
    """One job's page: its arguments, timeline, logs and the actions that fit its state."""
    info = data.app.job(id).info()
    workflow = data.read(lambda tx: summary_containing(tx, info.id)) if info.workflow_id else None
    rolled_back = (
        workflow is not None and workflow.phase not in (Phase.OPEN, Phase.CLOSED) and info.undoes is None
    )
    return Page(
        "job",
        {
            "job": info,
            "workflow": workflow,
            "schedule": data.read(lambda tx: schedule_of_job(tx, info.id)) if info.schedule else None,
            "cause": data.read(lambda tx: causes_of(tx, [info.id])).get(info.id) if info.error else None,
            # An action on such a job may change others, so it is confirmed on a page that counts them.
            "has_relatives": info.undoes is None
            and (workflow is not None or any(step.kind == "spawn" for step in info.steps)),
            "can_retry": info.state in (State.FAILED, State.CANCELLED) and not rolled_back,
            "arguments": _arguments(info, data.tasks().get(info.task)),
            "timeline": _timeline(info),
            "in_doubt": [
                step
                for step in info.steps
                if step.status == "in_doubt" and info.state in (State.IN_DOUBT, State.FAILED, State.CANCELLED)
            ],
            "awaited": [
                step.name
                for step in info.steps
                if step.kind == "receive" and step.status == "waiting" and step.name not in info.signals
            ],
        },
    )


def _arguments(info: JobInfo, spec: TaskSpec | None) -> list[tuple[str, Any]]:
    """Pairs each argument with its parameter's name, or with its position if that is not known."""
    parameters = spec.parameters if spec else ()
    positional = [name for name, kind, _ in parameters if kind <= Parameter.POSITIONAL_OR_KEYWORD]
    labels = [*positional, *(f"#{number + 1}" for number in range(len(positional), len(info.args)))]
    return [*zip(labels, info.args, strict=False), *info.kwargs.items()]


def _timeline(info: JobInfo) -> list[TimelineEntry]:
    if not (attempts := info.attempts[-MAX_ATTEMPTS_SHOWN:]):
        return []
    now = datetime.now(UTC)
    first_start = attempts[0].started_at
    total_seconds = max(((attempts[-1].ended_at or now) - first_start).total_seconds(), 1e-6)
    entries = []
    for attempt in attempts:
        steps = [step for step in info.steps if step.attempt == attempt.number]
        width = min(
            100.0,
            max(1.5, 100 * ((attempt.ended_at or now) - attempt.started_at).total_seconds() / total_seconds),
        )
        start = min(100 * (attempt.started_at - first_start).total_seconds() / total_seconds, 100 - width)
        earlier = max(0, len(steps) - MAX_STEPS_SHOWN)
        entries.append(TimelineEntry(attempt, steps[earlier:], earlier, round(start, 2), round(width, 2)))
    return entries
