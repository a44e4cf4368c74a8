"""What each page shows, but for those about jobs."""

from collections import Counter
from typing import Any

from onward.dashboard import api, charts, graph
from onward.dashboard.counts import Counts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.deliveries import MAX_TRIES
from onward.model.states import Phase, State
from onward.store.jobs import undelivered_events
from onward.store.queries import failures as troubles
from onward.store.queries import limits as occupancy
from onward.store.queries import workflows as flow_views
from onward.store.queries.summaries import Search

MEMBERS_SHOWN = 50
FLOWS_SHOWN = 25


def frame(board: DashboardData, counts: Counts) -> dict[str, Any]:
    """What surrounds every page."""
    location = board.app.location
    return {
        "counts": counts,
        "live_workers": len(board.live_workers()),
        "stuck": board.read(troubles.stuck_count),
        "undelivered": board.undelivered_counts(),
        "database": "SQLite" if location.dialect == "sqlite" else "PostgreSQL",
        "database_name": str(location).rpartition("/")[2],
    }


def overview(board: DashboardData, fields: Params, counts: Counts) -> Page:
    span = (fields.text("span") or charts.USUAL_SPAN).lower()
    return Page(
        "overview",
        {
            "attention": board.attention(counts),
            "charts": charts.draw(board.history(span)),
            "spans": charts.SPANS,
            "span": span,
            "failures": board.failures(counts),
            "queues": board.queues(counts),
        },
    )


def failures(board: DashboardData, fields: Params, counts: Counts) -> Page:
    found = board.failures(counts, before := fields.cursor())
    return Page("failures", {"failures": found, "before": before, "grouped": troubles.GROUPED})


def events(board: DashboardData, fields: Params, counts: Counts) -> Page:
    """Undelivered events, with links to those of their jobs that are still stored."""
    found = api.events(board, fields)
    shown = {
        "listener": fields.text("listener"),
        "before": fields.cursor(),
        "max_tries": MAX_TRIES,
        "stored_jobs": board.read(lambda tx: undelivered_events.stored_jobs(tx, found["events"])),
    }
    return Page("events", found | shown)


def workflows(board: DashboardData, fields: Params, counts: Counts) -> Page:
    shown = {"phase": fields.text("phase"), "most": flow_views.MOST_COUNTED}
    return Page("workflows", api.workflows(board, fields, FLOWS_SHOWN) | shown)


def workflow(board: DashboardData, fields: Params, counts: Counts, id: str) -> Page:
    flow = board.workflow(id)
    rows = board.read(lambda tx: flow_views.graph(tx, flow.id))
    drawing = graph.draw(rows)
    part, states = fields.number("part", 0, max(len(drawing.nodes) - 1, 0)), fields.states()
    start = fields.number("start", 0, 10**9) or 0
    members = rows.members if part is None else drawing.nodes[part].members
    members = [member for member in members if member[2] in states] if states else members
    if len(members) > MEMBERS_SHOWN:
        members = sorted(members, key=lambda member: graph.URGENCY.index(member[2]))
    held = (job for job, _, state in rows.members if job in rows.undoes and state in ("failed", "cancelled"))
    culprit = next(held, None) if flow.phase is Phase.STUCK else flow.blame
    return Page(
        "workflow",
        {
            "flow": flow,
            "drawing": drawing,
            "size": graph,
            "hints": _hints(board, drawing),
            "undos": rows.undoes,
            "states": sum((node.counts for node in drawing.nodes), Counter[str]()),
            "culprit": next(iter(board.summaries([culprit] if culprit else [])), None),
            "jobs": board.summaries([member[0] for member in members[start : start + MEMBERS_SHOWN]]),
            "matching": len(members),
            "start": start,
            "shown": MEMBERS_SHOWN,
            "part": part,
            "chosen": states,
        },
    )


def _hints(board: DashboardData, drawing: graph.Drawing) -> dict[str, str]:
    """A first argument tells apart the nodes of one task."""
    jobs = board.summaries([node.members[0][0] for node in drawing.nodes if len(node.members) == 1])
    firsts = {job.id: [*job.args, *(job.kwargs or {}).values()][:1] for job in jobs if job.args is not None}
    return {job: first[0] for job, first in firsts.items() if first and isinstance(first[0], str)}


def schedules(board: DashboardData, fields: Params, counts: Counts) -> Page:
    return Page("schedules", api.schedules(board, fields) | {"after": fields.text("after")})


def schedule(board: DashboardData, fields: Params, counts: Counts) -> Page:
    return Page("schedule", api.schedule(board, fields, fields.required("name", exact=True)))


def queues(board: DashboardData, fields: Params, counts: Counts) -> Page:
    return Page("queues", {"queues": board.queues(counts)})


def limits(board: DashboardData, fields: Params, counts: Counts) -> Page:
    found = api.limits(board, fields)
    ids = [
        job for limit in found["limits"] for key in limit.keys for job in key.holders or [key.next_job] if job
    ]
    jobs = board.summaries([*ids, *(lock.holder for lock in found["locks"] if lock.holder)])
    return Page("limits", found | {"jobs": {job.id: job for job in jobs}, "most": occupancy.MOST_WAITING})


def tasks(board: DashboardData, fields: Params, counts: Counts) -> Page:
    return Page("tasks", api.tasks(board, fields))


def workers(board: DashboardData, fields: Params, counts: Counts) -> Page:
    running, older = board.jobs(Search((State.RUNNING,)), MEMBERS_SHOWN, None)
    return Page("workers", api.workers(board, fields) | {"jobs": running, "more": older is not None})


def enqueue(board: DashboardData, fields: Params, counts: Counts) -> Page:
    return Page("enqueue", {"tasks": board.tasks(), "chosen": fields.text("task")})
