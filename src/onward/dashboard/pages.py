"""Gathers what each HTML page shows. The pages about jobs are in `job_pages`."""

from collections import Counter
from typing import Any

from onward.dashboard import api, charts, graph
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.deliveries import MAX_TRIES
from onward.model.states import Phase, State
from onward.store.queries import undelivered_events
from onward.store.queries.failures import MAX_GROUPED_JOBS, count_stuck_rollbacks
from onward.store.queries.limits import MAX_WAITING
from onward.store.queries.search import JobFilter
from onward.store.queries.workflows import MAX_COUNTED_MEMBERS, load_graph

JOBS_PER_PAGE = 50
WORKFLOWS_PER_PAGE = 25


def layout_context(data: DashboardData, counts: JobCounts) -> dict[str, Any]:
    """Returns the values for the navigation that surrounds every page."""
    location = data.app.location
    return {
        "counts": counts,
        "live_workers": len(data.live_workers()),
        "stuck_rollbacks": data.read(count_stuck_rollbacks),
        "undelivered": data.undelivered_counts(),
        "database": location.dialect.display_name,
        "database_name": str(location).rpartition("/")[2],
    }


def overview(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The front page: counts, what needs a person, charts, and the latest failures and queues."""
    span = (params.text("span") or charts.DEFAULT_SPAN).lower()
    return Page(
        "overview",
        {
            "attention": data.attention(counts),
            "charts": charts.draw(data.history(span)),
            "spans": charts.SPANS,
            "span": span,
            "failures": data.failure_groups(counts),
            "queues": data.queues(counts),
        },
    )


def failures(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of failed jobs, grouped by task and error."""
    found = data.failure_groups(counts, before := params.cursor())
    return Page("failures", {"failures": found, "before": before, "max_grouped": MAX_GROUPED_JOBS})


def events(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of undelivered events, with links to those of their jobs that are still stored."""
    found = api.events(data, params)
    context = {
        "listener": params.text("listener"),
        "before": params.cursor(),
        "max_tries": MAX_TRIES,
        "stored_jobs": data.read(lambda tx: undelivered_events.stored_jobs(tx, found["events"])),
    }
    return Page("events", found | context)


def workflows(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists workflows by phase."""
    context = {"phase": params.text("phase"), "max_counted": MAX_COUNTED_MEMBERS}
    return Page("workflows", api.workflows(data, params, WORKFLOWS_PER_PAGE) | context)


def workflow(data: DashboardData, params: Params, counts: JobCounts, id: str) -> Page:
    """One workflow's page: its graph, the job at which it broke, and a list of its members."""
    summary = data.workflow(id)
    whole = data.read(lambda tx: load_graph(tx, summary.id))
    drawing = graph.draw(whole)
    part = params.number("part", 0, max(len(drawing.nodes) - 1, 0))  # the node whose members to list
    states, start = params.states(), params.number("start", 0, 10**9) or 0
    members = whole.members if part is None else drawing.nodes[part].members
    members = [member for member in members if member.state in states] if states else members
    if len(members) > JOBS_PER_PAGE:
        members = sorted(members, key=lambda member: graph.STATES_BY_URGENCY.index(member.state))
    failed_undos = (
        member.id
        for member in whole.members
        if member.id in whole.undoes and member.state in (State.FAILED, State.CANCELLED)
    )
    failed_id = next(failed_undos, None) if summary.phase is Phase.STUCK else summary.blame
    return Page(
        "workflow",
        {
            "workflow": summary,
            "drawing": drawing,
            "layout": graph,
            "first_arguments": _first_arguments(data, drawing),
            "undos": whole.undoes,
            "states": sum((node.counts for node in drawing.nodes), Counter[str]()),
            "failed_job": next(iter(data.summaries([failed_id] if failed_id else [])), None),
            "jobs": data.summaries([member.id for member in members[start : start + JOBS_PER_PAGE]]),
            "matching": len(members),
            "start": start,
            "page_size": JOBS_PER_PAGE,
            "part": part,
            "chosen": states,
        },
    )


def _first_arguments(data: DashboardData, drawing: graph.Drawing) -> dict[str, str]:
    """Returns, by job id, each first argument that is text. It tells apart the nodes of one task."""
    found = {}
    for job in data.summaries([node.members[0].id for node in drawing.nodes if len(node.members) == 1]):
        first = next(iter([*(job.args or ()), *(job.kwargs or {}).values()]), None)
        if isinstance(first, str):
            found[job.id] = first
    return found


def schedules(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the schedules."""
    return Page("schedules", api.schedules(data, params) | {"after": params.text("after")})


def schedule(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """One schedule's page, with its latest runs."""
    return Page("schedule", api.schedule(data, params, params.required("name", exact=True)))


def queues(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the queues with their counts."""
    return Page("queues", {"queues": data.queues(counts)})


def limits(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of limits, rates and locks, with the jobs that hold them."""
    found = api.limits(data, params)
    ids = [
        job for limit in found["limits"] for key in limit.keys for job in key.holders or [key.next_job] if job
    ]
    jobs = data.summaries([*ids, *(lock.holder for lock in found["locks"] if lock.holder)])
    return Page("limits", found | {"jobs": {job.id: job for job in jobs}, "max_waiting": MAX_WAITING})


def tasks(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the tasks with their all-time totals."""
    return Page("tasks", api.tasks(data, params))


def workers(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the workers and the jobs that are running."""
    running, older = data.jobs(JobFilter((State.RUNNING,)), JOBS_PER_PAGE, None)
    return Page("workers", api.workers(data, params) | {"jobs": running, "more": older is not None})


def enqueue(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page with the form that enqueues a job."""
    return Page("enqueue", {"tasks": data.tasks(), "chosen": params.text("task")})
