"""The list of workflows, and one workflow's page."""

from collections import Counter
from typing import Any

from onward.dashboard import api, graph
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.states import Phase
from onward.store.queries import workflows as queries
from onward.store.queries.pages.attention import stuck_undo_sql
from onward.store.queries.pages.job_story import copies_of

WORKFLOWS_PER_PAGE, MEMBERS_PER_PAGE = 25, 50
MAX_DRAWN_MEMBERS = 20_000  # a larger workflow is counted by task, and not read
MAX_COUNTED_TASKS = 200


def workflows(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists workflows by verdict."""
    context = {
        "filters": {name: ",".join(params.texts(name)) for name in ("verdict", "phase") if name in params},
        "before": params.cursor(),
        "max_counted": queries.MAX_COUNTED_MEMBERS,
    }
    return Page("workflows", api.workflows(data, params, WORKFLOWS_PER_PAGE) | context)


def workflow(data: DashboardData, params: Params, counts: JobCounts, id: str) -> Page:
    """One workflow's page: its graph, the job at which it stopped, and a list of its members."""
    summary = data.workflow(id)
    is_large = data.read(lambda tx: queries.has_more_members_than(tx, summary.id, MAX_DRAWN_MEMBERS))
    context = (_counted if is_large else _drawn)(data, params, summary.id)
    cause = summary.blame
    if summary.phase is Phase.STUCK:
        cause = data.read(lambda tx: tx.value(stuck_undo_sql("?"), summary.id))
    copy_of, copies = data.read(lambda tx: copies_of(tx, summary.id))
    context |= {
        "workflow": summary,
        "copy_of": copy_of,
        "copies": copies,
        "last_job": next(iter(data.summaries([summary.id])), None),
        "cause": next(iter(data.summaries([cause] if cause else [])), None),
        "start": params.start(),
        "page_size": MEMBERS_PER_PAGE,
        "chosen": params.states(),
    }
    return Page("workflow", context)


def _drawn(data: DashboardData, params: Params, workflow_id: str) -> dict[str, Any]:
    whole = data.read(lambda tx: queries.load_graph(tx, workflow_id))
    drawing = graph.draw(whole)
    part = params.number("part", 0, max(len(drawing.nodes) - 1, 0))  # the node whose members to list
    states, start = params.states(), params.start()
    members = whole.members if part is None else drawing.nodes[part].members
    members = [member for member in members if member.state in states] if states else members
    if len(members) > MEMBERS_PER_PAGE:
        members = sorted(members, key=lambda member: graph.STATES_BY_URGENCY.index(member.state))
    return {
        "drawing": drawing,
        "layout": graph,
        "first_arguments": _first_arguments(data, drawing),
        "tags": dict.fromkeys(whole.undoes, "undo") | graph.undo_marks(whole),
        "states": Counter(member.state for member in whole.members),
        "jobs": data.summaries([member.id for member in members[start : start + MEMBERS_PER_PAGE]]),
        "matching": len(members),
        "part": part,
    }


def _counted(data: DashboardData, params: Params, workflow_id: str) -> dict[str, Any]:
    chosen, start = params.states(), params.start()
    by_task = data.read(lambda tx: queries.count_by_task_and_state(tx, workflow_id, MAX_COUNTED_TASKS))
    states = Counter[str]()
    for _, state, count in by_task:
        states[state] += count
    ids = data.read(lambda tx: queries.member_ids(tx, workflow_id, chosen, start, MEMBERS_PER_PAGE))
    return {
        "drawing": None,
        "by_task": by_task,
        "tags": {},
        "states": states,
        "jobs": data.summaries(ids),
        "matching": sum(states[state] for state in chosen) if chosen else states.total(),
        "part": None,
    }


def _first_arguments(data: DashboardData, drawing: graph.Drawing) -> dict[str, str]:
    """Returns, by job id, each first argument that is text. It tells apart the nodes of one task."""
    found = {}
    for job in data.summaries([node.members[0].id for node in drawing.nodes if len(node.members) == 1]):
        first = next(iter([*(job.args or ()), *(job.kwargs or {}).values()]), None)
        if isinstance(first, str):
            found[job.id] = first
    return found
