"""The pages that find jobs, confirm an action on many, and tell one job's story."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, cast
from urllib.parse import urlencode

from onward.client import bulk
from onward.dashboard.actions import PAST
from onward.dashboard.counts import Count, Counts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import FILTERS, Params, is_id_part
from onward.dashboard.responses import Page
from onward.model import names
from onward.model.info import AttemptInfo, JobInfo, StepInfo
from onward.model.states import Phase, State
from onward.model.task_spec import TaskSpec
from onward.store.queries import summaries, workflows
from onward.store.queries.summaries import Search

PAGE = 50
MOST_PREVIEWED = 10_000
MOST_ATTEMPTS, MOST_STEPS = 30, 100


class Chapter(NamedTuple):
    """An attempt, with the steps that it recorded and its place in the job's life, in hundredths."""

    attempt: AttemptInfo
    steps: list[StepInfo]
    earlier_steps: int
    start: float
    width: float


def search(board: DashboardData, fields: Params, counts: Counts) -> str:
    """The one box that takes an id, a task, a queue, a state, a label or a piece of an error."""
    if (text := fields.text("q")) is None:
        return "/jobs"
    folded = names.checked(text, "a search").casefold()
    specs = board.tasks()
    known = {state.replace("_", " "): ("state", str(state)) for state in State}
    known |= {
        queue.casefold(): ("queue", queue) for queue in {*counts.queues, *(s.queue for s in specs.values())}
    }
    tasks = {*specs, *counts.tasks}
    known |= {task.casefold(): ("task", task) for task in tasks}
    if is_id_part(text) and len(text) == 36:
        return f"/jobs/{folded}"
    if folded in known:
        field, text = known[folded]
    elif summaries.find(board.app.database, Search(label=text), 1).ids:
        field = "label"
    elif is_id_part(text) and len(text) >= 8:
        field = "id"
    elif len(near := [task for task in tasks if task.casefold().endswith(f".{folded}")]) == 1:
        field, text = "task", near[0]
    else:
        field = "error"
    return f"/jobs?{urlencode({field: text})}"


def _filters(fields: Params) -> dict[str, Any]:
    return {name: ",".join(fields.texts(name)) for name in FILTERS if name in fields}


def jobs(board: DashboardData, fields: Params, counts: Counts) -> Page:
    specs = board.tasks()
    context: dict[str, Any] = {
        "filters": _filters(fields),
        "tasks": sorted({*specs, *counts.tasks}),
        "queues": sorted({*counts.queues, *(spec.queue for spec in specs.values())}),
    }
    try:
        wanted, before = fields.search(), fields.cursor()
    except ValueError as error:
        return Page("jobs", context | {"problem": str(error), "states": ()}, 400)
    found, older = board.jobs(wanted, PAGE, before)
    context |= {"problem": None, "states": wanted.states, "jobs": found, "before": before, "older": older}
    return Page(
        "jobs", context | {"reached": summaries.made_at(older) if older and len(found) < PAGE else None}
    )


def confirm_bulk(board: DashboardData, fields: Params, counts: Counts) -> Page:
    fields.only(*FILTERS, "action")
    if (action := fields.required("action")) not in PAST:
        raise ValueError(f"action must be one of {', '.join(PAST)}")
    wanted = cast(Search, bulk.narrowed(cast(bulk.Action, action), fields.search()))
    before = board.read(summaries.beyond_newest)
    ids, older = summaries.find(board.app.database, wanted, MOST_PREVIEWED, before)
    return Page(
        "bulk",
        {
            "action": action,
            "filters": _filters(fields),
            "states": wanted.states,
            "before": before,
            "matching": Count(len(ids), older is not None),
            "jobs": board.summaries(ids[:8]),
        },
    )


def job(board: DashboardData, fields: Params, counts: Counts, id: str) -> Page:
    info = board.app.job(id).info()
    flow = board.read(lambda tx: workflows.containing(tx, info.id)) if info.workflow_id else None
    rolled_back = flow is not None and flow.phase not in (Phase.OPEN, Phase.CLOSED) and info.undoes is None
    return Page(
        "job",
        {
            "job": info,
            "flow": flow,
            "can_retry": info.state in (State.FAILED, State.CANCELLED) and not rolled_back,
            "arguments": _arguments(info, board.tasks().get(info.task)),
            "chapters": _chapters(info),
            "in_doubt": [
                step for step in info.steps if step.status == "in_doubt" and info.state is State.IN_DOUBT
            ],
            "awaited": [
                step.name for step in info.steps if step.kind == "receive" and step.status == "waiting"
            ],
        },
    )


def _arguments(info: JobInfo, spec: TaskSpec | None) -> list[tuple[str, Any]]:
    positional = [name for name, kind, _ in (spec.parameters if spec else ()) if kind <= 1]
    labels = [*positional, *(f"#{number + 1}" for number in range(len(positional), len(info.args)))]
    return [*zip(labels, info.args, strict=False), *info.kwargs.items()]


def _chapters(info: JobInfo) -> list[Chapter]:
    if not (attempts := info.attempts[-MOST_ATTEMPTS:]):
        return []
    now = datetime.now(UTC)
    began = attempts[0].started_at
    whole = max(((attempts[-1].ended_at or now) - began).total_seconds(), 1e-6)
    chapters = []
    for attempt in attempts:
        steps = [step for step in info.steps if step.attempt == attempt.number]
        width = min(
            100.0, max(1.5, 100 * ((attempt.ended_at or now) - attempt.started_at).total_seconds() / whole)
        )
        start = min(100 * (attempt.started_at - began).total_seconds() / whole, 100 - width)
        earlier = max(0, len(steps) - MOST_STEPS)
        chapters.append(Chapter(attempt, steps[earlier:], earlier, round(start, 2), round(width, 2)))
    return chapters
