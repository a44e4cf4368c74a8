"""Reads workflows: as summaries for a list, and as graphs of their members."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.info import MemberInfo, WorkflowInfo
from onward.model.states import Phase, State
from onward.model.task_spec import load_options, may_have_option_sql
from onward.store.db.transaction import Transaction
from onward.store.queries.indexes import LAST_ID
from onward.store.queries.search import time_of_id

MAX_COUNTED_MEMBERS = 500


@dataclass(frozen=True, slots=True)
class WorkflowSummary:
    """A workflow as a list shows it, without its members."""

    id: str
    task: str | None  # of the job that gives its output
    phase: Phase
    unfinished: int
    blame: str | None  # the first member to fail or be cancelled
    lock: str | None
    created_at: datetime
    ended_at: datetime | None
    counts: dict[State, int] | None  # None if it has more than `MAX_COUNTED_MEMBERS` members


class GraphMember(NamedTuple):
    """One job of a workflow. A workflow may have very many, so this holds only what a graph shows."""

    id: str
    task: str
    state: str


class WorkflowGraph(NamedTuple):
    """The members of a workflow, and how they depend on each other."""

    members: list[GraphMember]  # by id, which puts parents before their children
    edges: list[tuple[str, str]]  # child and parent, with the parents of each child in their order
    undoes: dict[str, str]  # by each undo's id, the member whose work it takes back
    undoable: set[str]  # members that have registered an undo


_SELECT_WORKFLOWS = (
    "SELECT w.id, (SELECT task FROM onward_jobs WHERE id = w.id), w.phase, w.unfinished, w.blame, w.lock, "
    "w.ended_at FROM onward_workflows w"
)


def list_workflows(
    tx: Transaction, phases: list[Phase], limit: int, before: str | None = None
) -> list[WorkflowSummary]:
    """Returns up to `limit` workflows in `phases` (in any, if that is empty), newest first."""
    # Most workflows are closed, so the index of phases is the shorter way only for the other phases.
    # The `|| ''` keeps the planner from using the other index.
    only_rare_phases = bool(phases) and Phase.CLOSED not in phases
    phase, order = ("phase", "CAST(id AS text) || ''") if only_rare_phases else ("phase || ''", "id")
    bound = f"{order} < ?"
    sql = (
        f"SELECT id FROM onward_workflows WHERE {phase} IN (?names) AND {bound} ORDER BY {order} DESC LIMIT ?"
    )
    return _load_summaries(
        tx, tx.column(sql, [str(each) for each in phases or Phase], before or LAST_ID, limit)
    )


def _load_summaries(tx: Transaction, ids: list[str]) -> list[WorkflowSummary]:
    rows = sorted(tx.query(f"{_SELECT_WORKFLOWS} WHERE w.id IN (?ids)", ids), reverse=True)
    return [
        WorkflowSummary(
            id=workflow_id,
            task=task,
            phase=Phase(phase),
            unfinished=unfinished,
            blame=blame,
            lock=lock,
            created_at=time_of_id(workflow_id),
            ended_at=None if ended_at is None else utc(ended_at),
            counts=_count_members(tx, workflow_id),
        )
        for workflow_id, task, phase, unfinished, blame, lock, ended_at in rows
    ]


def _count_members(tx: Transaction, workflow_id: str) -> dict[State, int] | None:
    members = f"SELECT state FROM onward_jobs WHERE workflow = ? LIMIT {MAX_COUNTED_MEMBERS + 1}"
    rows = tx.query(f"SELECT state, count(*) FROM ({members}) capped GROUP BY state", workflow_id)
    return {State(state): n for state, n in rows} if sum(n for _, n in rows) <= MAX_COUNTED_MEMBERS else None


def summary_containing(tx: Transaction, job_id: str) -> WorkflowSummary | None:
    """Returns the summary of the workflow that has this id, or a member with this id."""
    workflow_id = tx.value("SELECT workflow FROM onward_jobs WHERE id = ?", job_id)
    return next(iter(_load_summaries(tx, [workflow_id or job_id])), None)


def workflow(tx: Transaction, job_id: str) -> WorkflowInfo | None:
    """Returns the workflow to which a job belongs, with all its members. Undos come last."""
    workflow_id = tx.value("SELECT workflow FROM onward_jobs WHERE id = ?", job_id)
    sql = "SELECT phase, lock FROM onward_workflows WHERE id = ?"
    if workflow_id is None or not (rows := tx.query(sql, workflow_id)):
        return None
    [(phase, lock)] = rows
    members = sorted(members_of(load_graph(tx, workflow_id)), key=lambda member: member.undoes is not None)
    return WorkflowInfo(workflow_id, Phase(phase), lock, members)


def members_of(graph: WorkflowGraph) -> list[MemberInfo]:
    """Returns the members of a graph, each with its parents and what it undoes."""
    parents = defaultdict(list)
    for child, parent in graph.edges:
        parents[child].append(parent)
    return [
        MemberInfo(
            job_id, task, State(state), tuple(dict.fromkeys(parents[job_id])), graph.undoes.get(job_id)
        )
        for job_id, task, state in graph.members
    ]


def load_graph(tx: Transaction, workflow_id: str) -> WorkflowGraph:
    """Reads a workflow's members and the edges between them."""
    sql = (
        f"SELECT id, task, state, CASE WHEN {may_have_option_sql('options', 'undoes')} THEN options END "
        "FROM onward_jobs WHERE workflow = ?"
    )
    members, undoes = [], {}
    for job_id, task, state, undo_options in sorted(tx.query(sql, workflow_id)):
        members.append(GraphMember(job_id, task, state))
        if undo_options and (undone := load_options(undo_options).get("undoes")):
            undoes[job_id] = undone
    edges = tx.query(
        "SELECT e.child, e.parent FROM onward_jobs j JOIN onward_edges e ON e.child = j.id "
        "WHERE j.workflow = ? ORDER BY e.position",
        workflow_id,
    )
    undoable = []
    if tx.value("SELECT undoable FROM onward_workflows WHERE id = ?", workflow_id):
        undoable = tx.column(
            "SELECT r.job_id FROM onward_jobs j JOIN onward_records r ON r.job_id = j.id "
            "WHERE j.workflow = ? AND r.kind IN ('step_undo', 'call_undo')",
            workflow_id,
        )
    return WorkflowGraph(members, edges, undoes, set(undoable))
