"""The GET handlers of the JSON API. Its POST handlers are in `actions`."""

from collections import defaultdict
from typing import Any

from onward.dashboard import actions
from onward.dashboard.data import DashboardData
from onward.dashboard.params import FILTER_NAMES, Params
from onward.model.metrics import HISTOGRAM_BOUNDS
from onward.model.retry import Retry
from onward.model.states import Outcome, Phase, State
from onward.model.task_spec import TaskSpec
from onward.store.queries import undelivered_events
from onward.store.queries.limits import limits_in_use, locks_in_use
from onward.store.queries.metrics import Amounts, totals_by_task_queue
from onward.store.queries.workflows import list_workflows, load_graph, members_of

DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000


def _page_size(params: Params) -> int:
    return params.number("limit", 1, MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE


def overview(data: DashboardData, params: Params) -> object:
    """Returns the number of jobs in each state, and the problems that need a person."""
    params.allow_only()
    counts = data.counts()
    return {
        "counts": {state: counts.of(state).jobs for state in State},
        "capped": sorted(counts.capped),
        "attention": data.attention(counts),
    }


def history(data: DashboardData, params: Params) -> object:
    """Returns the throughput, failures and delays of each period in a span of time."""
    params.allow_only("span")
    return {"periods": data.history(params.text("span"))}


def jobs(data: DashboardData, params: Params) -> object:
    """Returns a page of the jobs that match the filters."""
    params.allow_only(*FILTER_NAMES, "limit", "before")
    found, older = data.jobs(params.job_filter(), _page_size(params), params.cursor())
    return {"jobs": found, "next": older}


def job(data: DashboardData, params: Params, id: str) -> object:
    """Returns all that is stored about one job."""
    return data.app.job(id).info()


def failures(data: DashboardData, params: Params) -> object:
    """Returns a page of failed jobs, grouped by task and error."""
    params.allow_only("before")
    groups, older = data.failure_groups(data.counts(), params.cursor())
    return {"groups": groups, "next": older}


def events(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns a page of undelivered events."""
    params.allow_only("listener", "limit", "before")
    listener, limit, before = params.text("listener"), _page_size(params), params.cursor()
    found = data.read(lambda tx: undelivered_events.list_events(tx, listener, before, limit + 1))
    return {"events": found[:limit], "next": found[limit - 1].id if len(found) > limit else None}


def workflows(data: DashboardData, params: Params, default_size: int = DEFAULT_PAGE_SIZE) -> dict[str, Any]:
    """Returns a page of the workflows in the given phases."""
    params.allow_only("phase", "limit", "before")
    phases = {word.strip().lower() for text in params.texts("phase") for word in text.split(",")}
    if not phases <= set(Phase):
        raise ValueError(f"phase must be among {', '.join(Phase)}")
    limit = _page_size(params) if "limit" in params else default_size
    found = data.read(lambda tx: list_workflows(tx, list(map(Phase, phases)), limit + 1, params.cursor()))
    return {"workflows": found[:limit], "next": found[limit - 1].id if len(found) > limit else None}


def workflow(data: DashboardData, params: Params, id: str) -> object:
    """Returns the workflow to which a job belongs, with all its members."""
    summary = data.workflow(id)
    members = members_of(data.read(lambda tx: load_graph(tx, summary.id)))
    return {
        "id": summary.id,
        "phase": summary.phase,
        "lock": summary.lock,
        "blame": summary.blame,
        "members": members,
    }


def schedules(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns a page of schedules, in order of name."""
    params.allow_only("limit", "after", "after_app")
    after = params.text("after", exact=True) or "", params.text("after_app", exact=True) or ""
    found, last = data.schedules(after, _page_size(params))
    return {"schedules": found, "next": last and {"after": last.name, "after_app": last.app}}


def schedule(data: DashboardData, params: Params, name: str) -> dict[str, Any]:
    """Returns one schedule and its latest runs."""
    app, app_schedules = actions.schedule_app(params, "limit"), data.app.schedules
    return {
        "schedule": app_schedules.get(name, app=app),
        "runs": app_schedules.history(name, _page_size(params), app=app),
    }


def queues(data: DashboardData, params: Params) -> object:
    """Returns the queues, and the states whose counts are still capped."""
    counts = data.counts()
    return {"queues": data.queues(counts), "capped": sorted(counts.capped)}


def limits(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns the limits, rates and locks, with the jobs that hold them."""
    return data.read(lambda tx: {"limits": limits_in_use(tx), "locks": locks_in_use(tx)})


def workers(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns the registered workers, live or not."""
    return {"workers": data.app.workers()}


def tasks(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns each task with its settings, its all-time totals and how many live workers have it."""
    amounts: dict[str, Amounts] = defaultdict(lambda: defaultdict(float))
    for (task, _), queue_amounts in data.read(totals_by_task_queue).items():
        for measure, amount in queue_amounts.items():
            amounts[task][measure] += amount
    live = data.live_workers()
    return {
        "tasks": [
            _describe_task(spec, amounts[name]) | {"workers": sum(name in worker.tasks for worker in live)}
            for name, spec in data.tasks().items()
        ]
    }


def _describe_task(spec: TaskSpec, amounts: Amounts) -> dict[str, Any]:
    attempts = sum(amounts[f"outcome:{outcome}"] for outcome in Outcome)
    p95_bounds = (
        bound for bound in HISTOGRAM_BOUNDS if amounts[f"duration:le:{bound}"] >= 0.95 * attempts > 0
    )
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
        "p95_duration_at_most": next(p95_bounds, None),
    }
