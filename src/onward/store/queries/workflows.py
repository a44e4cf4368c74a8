"""Reads workflows: as summaries for a list, and as graphs of their members."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.failure import HIDDEN
from onward.model.info import MemberInfo, WorkflowInfo
from onward.model.states import Phase, State, Verdict
from onward.store.db.transaction import Transaction
from onward.store.jobs.results import verdict_sql
from onward.store.queries.indexes import LAST_ID, among, id_in_options
from onward.store.queries.redaction.redactors import redactors_of
from onward.store.queries.search import time_of_id

MAX_COUNTED_MEMBERS = 500
WINDOW = 2500  # how many workflows one search for a verdict reads

_VERDICT = verdict_sql("w", "j")
_SELECT_WORKFLOWS = f"""
SELECT w.id, j.task, w.phase, {_VERDICT}, w.unfinished, w.blame, w.lock, w.ended_at
FROM onward_workflows w LEFT JOIN onward_jobs j ON j.id = w.id WHERE w.id IN (?ids)
"""
# A workflow with one of these verdicts has a job to blame, and is in the small index of such workflows.
_UNSUCCESSFUL = set(Verdict) - {Verdict.IN_PROGRESS, Verdict.SUCCEEDED, Verdict.STUCK}
_PHASES_OF = {Verdict.IN_PROGRESS: [Phase.OPEN, Phase.UNWINDING, Phase.UNDOING], Verdict.STUCK: [Phase.STUCK]}


@dataclass(frozen=True, slots=True)
class WorkflowSummary:
    """A workflow as a list shows it, without its members."""

    id: str
    task: str | None  # of the job that gives its output
    phase: Phase
    verdict: Verdict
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
    has_failed: bool = False  # as a whole, so that all of its work is to be undone
    skipped_undos: int = 0  # how many were deleted instead of run
    covered: Mapping[
        str, list[str]
    ] = {}  # for the last job of a chain or group with an undo, all its members


def list_workflows(
    tx: Transaction, phases: list[Phase], verdicts: list[Verdict], limit: int, before: str | None = None
) -> tuple[list[WorkflowSummary], str | None]:
    """Returns up to `limit` workflows, newest first, and the `before` of the next page if there may be one.

    They are in one of `phases` and have one of `verdicts`. An empty list allows any.
    """
    if not phases and verdicts and set(verdicts) <= _PHASES_OF.keys():
        phases = [phase for verdict in verdicts for phase in _PHASES_OF[verdict]]
    # Most workflows are closed, so the index of phases is the shorter way only for the other phases.
    # The `|| ''` keeps the planner from using the other index.
    only_rare_phases = bool(phases) and Phase.CLOSED not in phases
    phase, order = ("phase", "CAST(id AS text) || ''") if only_rare_phases else ("phase || ''", "id")
    blamed = "AND blame IS NOT NULL" if verdicts and set(verdicts) <= _UNSUCCESSFUL else ""
    window = max(WINDOW, limit + 1) if verdicts else limit + 1
    sql = (
        f"SELECT id FROM onward_workflows WHERE {phase} IN (?names) AND {order} < ? {blamed} "
        f"ORDER BY {order} DESC LIMIT ?"
    )
    ids = tx.column(sql, [str(each) for each in phases or Phase], before or LAST_ID, window)
    older = ids[-1] if len(ids) == window else None
    if verdicts:
        sql = (
            "SELECT w.id FROM onward_workflows w LEFT JOIN onward_jobs j ON j.id = w.id "
            f"WHERE w.id IN (?ids) AND {_VERDICT} IN (?names)"
        )
        ids = sorted(tx.column(sql, ids, list(map(str, verdicts))), reverse=True)
    return load_workflows(tx, ids[:limit]), ids[limit - 1] if len(ids) > limit else older


def load_workflows(tx: Transaction, ids: list[str]) -> list[WorkflowSummary]:
    """Returns the summaries of those of these workflows that are still stored, newest first."""
    rows = sorted(tx.query(_SELECT_WORKFLOWS, ids), reverse=True) if ids else []
    counts = _count_members(tx, ids) if rows else {}
    redactors = redactors_of(tx, [workflow_id for workflow_id, *_, lock, _ in rows if lock])
    return [
        WorkflowSummary(
            id=workflow_id,
            task=task,
            phase=Phase(phase),
            verdict=Verdict(verdict),
            unfinished=unfinished,
            blame=blame,
            lock=lock and (redactors[workflow_id].text(lock) if workflow_id in redactors else HIDDEN),
            created_at=time_of_id(workflow_id),
            ended_at=None if ended_at is None else utc(ended_at),
            counts=counts[workflow_id] if sum(counts[workflow_id].values()) <= MAX_COUNTED_MEMBERS else None,
        )
        for workflow_id, task, phase, verdict, unfinished, blame, lock, ended_at in rows
    ]


def _count_members(tx: Transaction, ids: list[str]) -> dict[str, dict[State, int]]:
    """Counts the members of each workflow by state, reading one more than `MAX_COUNTED_MEMBERS` at most."""
    first = f"SELECT id FROM onward_jobs WHERE workflow = w.id LIMIT {MAX_COUNTED_MEMBERS + 1}"
    sql = (
        f"SELECT w.id, j.state, count(*) FROM onward_workflows w "
        f"JOIN onward_jobs j ON {among(tx.dialect, 'j.id', first)} WHERE w.id IN (?ids) GROUP BY 1, 2"
    )
    counts: dict[str, dict[State, int]] = defaultdict(dict)
    for workflow_id, state, count in tx.query(sql, ids):
        counts[workflow_id][State(state)] = count
    return counts


def count_by_task_and_state(tx: Transaction, workflow_id: str, limit: int) -> list[tuple[str, State, int]]:
    """Counts all members of one workflow by task and state, and returns the `limit` largest counts."""
    sql = (
        "SELECT task, state, count(*) FROM onward_jobs WHERE workflow = ? "
        "GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT ?"
    )
    return [(task, State(state), count) for task, state, count in tx.query(sql, workflow_id, limit)]


def member_ids(
    tx: Transaction, workflow_id: str, states: Sequence[State], start: int, limit: int
) -> list[str]:
    """Returns a page of a workflow's members in these states, in the order of their ids."""
    sql = (
        "SELECT id FROM onward_jobs WHERE workflow = ? AND state || '' IN (?names) "
        "ORDER BY CAST(id AS text) || '' LIMIT ? OFFSET ?"
    )
    return tx.column(sql, workflow_id, list(map(str, states or State)), limit, start)


def has_more_members_than(tx: Transaction, workflow_id: str, count: int) -> bool:
    """Returns whether a workflow has more than `count` members."""
    return bool(tx.query("SELECT 1 FROM onward_jobs WHERE workflow = ? LIMIT 1 OFFSET ?", workflow_id, count))


def summary_containing(tx: Transaction, job_id: str) -> WorkflowSummary | None:
    """Returns the summary of the workflow that has this id, or a member with this id."""
    workflow_id = tx.value("SELECT workflow FROM onward_jobs WHERE id = ?", job_id)
    return next(iter(load_workflows(tx, [workflow_id or job_id])), None)


def workflow(tx: Transaction, job_id: str) -> WorkflowInfo | None:
    """Returns the workflow to which a job belongs, with all its members. Undos come last."""
    if (found := summary_containing(tx, job_id)) is None:
        return None
    members = sorted(members_of(load_graph(tx, found.id)), key=lambda member: member.undoes is not None)
    return WorkflowInfo(found.id, found.phase, found.lock, members, found.verdict)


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


def members_after(
    tx: Transaction, workflow_id: str, after: str, limit: int
) -> tuple[list[MemberInfo], str | None]:
    """Returns the next `limit` members of a workflow by id, and the last one's id if there are more."""
    sql = f"{_select_members(tx)} AND id > ? ORDER BY id LIMIT ?"
    rows = tx.query(sql, workflow_id, after, limit + 1)
    members = [GraphMember(*row[:3]) for row in rows[:limit]]
    sql = "SELECT child, parent FROM onward_edges WHERE child IN (?ids) ORDER BY position"
    edges = tx.query(sql, [member.id for member in members])
    undoes = {job_id: undone for job_id, *_, undone in rows if undone}
    last = members[-1].id if len(rows) > limit else None
    return members_of(WorkflowGraph(members, edges, undoes, set())), last


def _select_members(tx: Transaction) -> str:
    undoes = id_in_options(tx.dialect, "undoes")
    return f"SELECT id, task, state, {undoes} FROM onward_jobs WHERE workflow = ?"


def load_graph(tx: Transaction, workflow_id: str) -> WorkflowGraph:
    """Reads a workflow's members and the edges between them."""
    members, undoes = [], {}
    for job_id, task, state, undone in sorted(tx.query(_select_members(tx), workflow_id)):
        members.append(GraphMember(job_id, task, state))
        if undone:
            undoes[job_id] = undone
    # Outer joins start from the members. PostgreSQL might otherwise go through every workflow's rows.
    sql = (
        "SELECT e.child, e.parent FROM onward_jobs j LEFT JOIN onward_edges e ON e.child = j.id "
        "WHERE j.workflow = ? ORDER BY e.position"
    )
    edges = [(child, parent) for child, parent in tx.query(sql, workflow_id) if child is not None]
    sql = "SELECT undoable, blame, skipped FROM onward_workflows WHERE id = ?"
    has_undos, blame, skipped = next(iter(tx.query(sql, workflow_id)), (0, None, 0))
    if not has_undos:
        return WorkflowGraph(members, edges, undoes, set())
    # A stored undo ends with the list of the members that it covers. The rest can be large.
    tail = {"sqlite": "substr(r.value, -{})", "postgres": "right(r.value, {})"}[tx.dialect]
    covers = tail.format(40 * MAX_COUNTED_MEMBERS)  # an id takes 40 characters
    sql = (
        f"""SELECT r.job_id, CASE WHEN r.value LIKE '%"]]' THEN {covers} END """
        "FROM onward_jobs j LEFT JOIN onward_records r ON r.job_id = j.id "
        "AND r.kind IN ('step_undo', 'call_undo') WHERE j.workflow = ?"
    )
    undoable: set[str] = set()
    covered: dict[str, list[str]] = {}
    for job_id, text in tx.query(sql, workflow_id):
        if job_id is None:
            continue
        ids = re.findall(r'"([0-9a-f-]{36})"', (text or "").rpartition("[")[2])
        undoable.update(ids or [job_id])
        if ids:
            covered[job_id] = list({*covered.get(job_id, ()), *ids})
    return WorkflowGraph(members, edges, undoes, undoable, blame is not None, skipped, covered)
