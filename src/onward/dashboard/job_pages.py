"""Gathers what the pages about jobs show: the search, the list, a bulk action to confirm, and one job."""

from datetime import UTC, datetime
from inspect import Parameter
from typing import Any, NamedTuple, cast, get_args
from urllib.parse import urlencode

from onward.client import bulk
from onward.dashboard.counts import JobCount, JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import FILTER_NAMES, Params, is_id_part
from onward.dashboard.responses import Page
from onward.model import names
from onward.model.info import AttemptInfo, JobInfo, StepInfo
from onward.model.states import Phase, State
from onward.model.task_spec import TaskSpec
from onward.store.queries.search import JobFilter, cursor_above_newest, find_page, time_of_id
from onward.store.queries.workflows import summary_containing

JOBS_PER_PAGE = 50
MAX_BULK_COUNT = 10_000
MAX_ATTEMPTS_SHOWN, MAX_STEPS_SHOWN = 30, 100


class TimelineEntry(NamedTuple):
    """An attempt on a job's timeline, with the steps that it recorded and the position of its bar."""

    attempt: AttemptInfo
    steps: list[StepInfo]
    earlier_steps: int  # how many more there were than are shown
    start: float  # in percent of the time from the first attempt shown to the end of the last
    width: float


def search(data: DashboardData, params: Params, counts: JobCounts) -> str:
    """Returns the path to which the search box leads.

    It works out whether the text is an id, a task, a queue, a state, a label or part of an error.
    """
    if (text := params.text("q")) is None:
        return "/jobs"
    folded = names.checked(text, "a search").casefold()
    specs = data.tasks()
    known = {state.replace("_", " "): ("state", str(state)) for state in State}
    known |= {
        queue.casefold(): ("queue", queue)
        for queue in {*counts.queues, *(spec.queue for spec in specs.values())}
    }
    tasks = {*specs, *counts.tasks}
    known |= {task.casefold(): ("task", task) for task in tasks}
    if is_id_part(text) and len(text) == 36:
        return f"/jobs/{folded}"
    if folded in known:
        field, text = known[folded]
    elif find_page(data.app.database, JobFilter(label=text), 1).ids:
        field = "label"
    elif is_id_part(text) and len(text) >= 8:
        field = "id"
    elif len(suffix_matches := [task for task in tasks if task.casefold().endswith(f".{folded}")]) == 1:
        field, text = "task", suffix_matches[0]
    else:
        field = "error"
    return f"/jobs?{urlencode({field: text})}"


def _filters(params: Params) -> dict[str, Any]:
    return {name: ",".join(params.texts(name)) for name in FILTER_NAMES if name in params}


def jobs(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the jobs that match the filters."""
    specs = data.tasks()
    context: dict[str, Any] = {
        "filters": _filters(params),
        "tasks": sorted({*specs, *counts.tasks}),
        "queues": sorted({*counts.queues, *(spec.queue for spec in specs.values())}),
    }
    try:
        job_filter, before = params.job_filter(), params.cursor()
    except ValueError as error:
        return Page("jobs", context | {"problem": str(error), "states": ()}, 400)
    found, older = data.jobs(job_filter, JOBS_PER_PAGE, before)
    context |= {"problem": None, "states": job_filter.states, "jobs": found, "before": before, "older": older}
    return Page(
        "jobs",
        context | {"searched_back_to": time_of_id(older) if older and len(found) < JOBS_PER_PAGE else None},
    )


def confirm_bulk(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that shows which jobs a bulk action would change, and asks whether to go ahead."""
    params.allow_only(*FILTER_NAMES, "action")
    actions = get_args(bulk.JobAction)
    if (action := params.required("action")) not in actions:
        raise ValueError(f"action must be one of {', '.join(actions)}")
    job_filter = bulk.with_default_states(cast(bulk.JobAction, action), params.job_filter())
    before = data.read(cursor_above_newest)
    ids, older = find_page(data.app.database, job_filter, MAX_BULK_COUNT, before)
    return Page(
        "bulk",
        {
            "action": action,
            "filters": _filters(params),
            "states": job_filter.states,
            "before": before,
            "matching": JobCount(len(ids), older is not None),
            "jobs": data.summaries(ids[:8]),
        },
    )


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
            "can_retry": info.state in (State.FAILED, State.CANCELLED) and not rolled_back,
            "arguments": _arguments(info, data.tasks().get(info.task)),
            "timeline": _timeline(info),
            "in_doubt": [
                step for step in info.steps if step.status == "in_doubt" and info.state is State.IN_DOUBT
            ],
            "awaited": [
                step.name for step in info.steps if step.kind == "receive" and step.status == "waiting"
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
