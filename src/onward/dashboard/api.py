"""The JSON API's reads. Its changes are those of `actions`."""

from collections import defaultdict
from typing import Any

from onward.dashboard import actions, metrics
from onward.dashboard.data import DashboardData
from onward.dashboard.params import FILTERS, Params
from onward.model.metrics import BOUNDS
from onward.model.retry import Retry
from onward.model.states import Outcome, Phase, State
from onward.model.task_spec import TaskSpec
from onward.store.jobs import undelivered_events
from onward.store.queries import limits as occupancy
from onward.store.queries import workflows as flow_views

USUAL_PAGE, LARGEST_PAGE = 50, 1000


def _limit(fields: Params) -> int:
    return fields.number("limit", 1, LARGEST_PAGE) or USUAL_PAGE


def overview(board: DashboardData, fields: Params) -> object:
    fields.only()
    counts = board.counts()
    return {
        "counts": {state: counts.of(state).jobs for state in State},
        "capped": sorted(counts.capped),
        "attention": board.attention(counts),
    }


def history(board: DashboardData, fields: Params) -> object:
    fields.only("span")
    return {"periods": board.history(fields.text("span"))}


def jobs(board: DashboardData, fields: Params) -> object:
    fields.only(*FILTERS, "limit", "before")
    found, older = board.jobs(fields.search(), _limit(fields), fields.cursor())
    return {"jobs": found, "next": older}


def job(board: DashboardData, fields: Params, id: str) -> object:
    return board.app.job(id).info()


def failures(board: DashboardData, fields: Params) -> object:
    fields.only("before")
    groups, older = board.failures(board.counts(), fields.cursor())
    return {"groups": groups, "next": older}


def events(board: DashboardData, fields: Params) -> dict[str, Any]:
    """A page of undelivered events."""
    fields.only("listener", "limit", "before")
    listener, limit, before = fields.text("listener"), _limit(fields), fields.cursor()
    found = board.read(lambda tx: undelivered_events.page(tx, listener, before, limit + 1))
    return {"events": found[:limit], "next": found[limit - 1].id if len(found) > limit else None}


def workflows(board: DashboardData, fields: Params, usual: int = USUAL_PAGE) -> dict[str, Any]:
    fields.only("phase", "limit", "before")
    asked = {word.strip().lower() for text in fields.texts("phase") for word in text.split(",")}
    if not asked <= set(Phase):
        raise ValueError(f"phase must be among {', '.join(Phase)}")
    limit = _limit(fields) if "limit" in fields else usual
    found = board.read(lambda tx: flow_views.page(tx, list(map(Phase, asked)), limit + 1, fields.cursor()))
    return {"workflows": found[:limit], "next": found[limit - 1].id if len(found) > limit else None}


def workflow(board: DashboardData, fields: Params, id: str) -> object:
    flow = board.workflow(id)
    graph = board.read(lambda tx: flow_views.graph(tx, flow.id))
    parents = defaultdict(list)
    for child, parent in graph.edges:
        parents[child].append(parent)
    members = [
        {"id": job, "task": task, "state": state, "parents": parents[job], "undoes": graph.undoes.get(job)}
        for job, task, state in graph.members
    ]
    return {"id": flow.id, "phase": flow.phase, "lock": flow.lock, "blame": flow.blame, "members": members}


def schedules(board: DashboardData, fields: Params) -> dict[str, Any]:
    fields.only("limit", "after", "after_app")
    after = fields.text("after", exact=True) or "", fields.text("after_app", exact=True) or ""
    found, last = board.schedules(after, _limit(fields))
    return {"schedules": found, "next": last and {"after": last.name, "after_app": last.app}}


def schedule(board: DashboardData, fields: Params, name: str) -> dict[str, Any]:
    app, known = actions.owner(fields, "limit"), board.app.schedules
    return {"schedule": known.get(name, app=app), "runs": known.history(name, _limit(fields), app=app)}


def queues(board: DashboardData, fields: Params) -> object:
    counts = board.counts()
    return {"queues": board.queues(counts), "capped": sorted(counts.capped)}


def limits(board: DashboardData, fields: Params) -> dict[str, Any]:
    return board.read(lambda tx: {"limits": occupancy.limits(tx), "locks": occupancy.locks(tx)})


def workers(board: DashboardData, fields: Params) -> dict[str, Any]:
    return {"workers": board.app.workers()}


def tasks(board: DashboardData, fields: Params) -> dict[str, Any]:
    amounts: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for (task, _), lane in board.read(metrics.totals).items():
        for measure, amount in lane.items():
            amounts[task][measure] += amount
    live = board.live_workers()
    return {
        "tasks": [
            _task(spec, amounts[name]) | {"workers": sum(name in worker.tasks for worker in live)}
            for name, spec in board.tasks().items()
        ]
    }


def _task(spec: TaskSpec, amounts: dict[str, float]) -> dict[str, Any]:
    attempts = sum(amounts[f"outcome:{outcome}"] for outcome in Outcome)
    most = (bound for bound in BOUNDS if amounts[f"duration:le:{bound}"] >= 0.95 * attempts > 0)
    return {
        "name": spec.name,
        "queue": spec.queue,
        "priority": spec.priority,
        "parameters": [name for name, _, _ in spec.parameters],
        "retry": Retry.from_spec(spec.retry).describe(),
        "timeout": spec.timeout,
        "succeeded": round(amounts["outcome:succeeded"]),
        "retried": round(amounts["retried"]),
        "failed": round(amounts["failed"]),
        "mean_duration": amounts["duration:sum"] / attempts if attempts else None,
        "p95_duration_at_most": next(most, None),
    }
