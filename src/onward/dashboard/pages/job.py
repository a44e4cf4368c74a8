"""One job's page."""

from datetime import UTC, datetime
from inspect import Parameter
from typing import Any, NamedTuple

from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.ids import parse_id
from onward.model.info import AttemptInfo, JobInfo, Resolution, StepInfo
from onward.model.states import Phase, State
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction
from onward.store.queries.causes import causes_of
from onward.store.queries.pages import job_story
from onward.store.queries.pages.job_story import JobStory, Positions
from onward.store.queries.pages.schedules import schedule_of_job
from onward.store.queries.workflows import summary_containing


class TimelineEntry(NamedTuple):
    """An attempt on a job's timeline, with the steps that it recorded and the position of its bar."""

    attempt: AttemptInfo
    steps: list[StepInfo]
    resolutions: list[Resolution]
    start: float  # in percent of the time from the first attempt shown to the end of the last
    width: float


def job(data: DashboardData, params: Params, counts: JobCounts, id: str) -> Page:
    """One job's page: its arguments, timeline, logs and the actions that fit its state."""
    job_id, at = parse_id(id), Positions(*map(params.start, Positions._fields))

    def read(tx: Transaction) -> dict[str, Any]:
        story = job_story.load(tx, job_id, at)
        info = story.info
        return {
            "story": story,
            "workflow": summary_containing(tx, job_id) if info.workflow_id else None,
            "schedule": schedule_of_job(tx, job_id) if info.schedule else None,
            "cause": causes_of(tx, [job_id]).get(job_id) if info.error else None,
            "has_spawned": job_story.has_spawned(tx, job_id),
        }

    found = data.read(read)
    story, workflow = found["story"], found["workflow"]
    info: JobInfo = story.info
    rolled_back = (
        workflow is not None and workflow.phase not in (Phase.OPEN, Phase.CLOSED) and info.undoes is None
    )
    may_be_in_doubt = info.state in (State.IN_DOUBT, State.FAILED, State.CANCELLED)
    context = {
        "job": info,
        "at": {name: position for name, position in at._asdict().items() if position},
        # An action on such a job may change others, so it is confirmed on a page that counts them.
        "has_relatives": info.undoes is None and (workflow is not None or found["has_spawned"]),
        "can_retry": info.state in (State.FAILED, State.CANCELLED) and not rolled_back,
        "arguments": _arguments(info, data.tasks().get(info.task)),
        "timeline": _timeline(story, at),
        "in_doubt": [step for step in info.steps if step.status == "in_doubt" and may_be_in_doubt],
    }
    return Page("job", found | context)


def _arguments(info: JobInfo, spec: TaskSpec | None) -> list[tuple[str, Any]]:
    """Pairs each argument with its parameter's name, or with its position if that is not known."""
    parameters = spec.parameters if spec else ()
    positional = [name for name, kind, _ in parameters if kind <= Parameter.POSITIONAL_OR_KEYWORD]
    labels = [*positional, *(f"#{number + 1}" for number in range(len(positional), len(info.args)))]
    return [*zip(labels, info.args, strict=False), *info.kwargs.items()]


def _timeline(story: JobStory, at: Positions) -> list[TimelineEntry]:
    info = story.info
    if not (attempts := [each for each in info.attempts if not at.attempts or each.number < at.attempts]):
        return []
    shown = [step for step in info.steps if (step.kind, step.name) in story.timeline_steps]
    now = datetime.now(UTC)
    first_start = attempts[0].started_at
    total_seconds = max(((attempts[-1].ended_at or now) - first_start).total_seconds(), 1e-6)
    entries = []
    for attempt in attempts:
        steps = [step for step in shown if step.attempt == attempt.number]
        width = min(
            100.0,
            max(1.5, 100 * ((attempt.ended_at or now) - attempt.started_at).total_seconds() / total_seconds),
        )
        start = min(100 * (attempt.started_at - first_start).total_seconds() / total_seconds, 100 - width)
        answers = [answer for answer in info.resolutions if answer.attempt == attempt.number]
        entries.append(TimelineEntry(attempt, steps, answers, round(start, 2), round(width, 2)))
    return entries
