"""Workflows as lists and as graphs, read as bare rows because one may have very many members."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.states import Phase, State
from onward.model.task_spec import load_options
from onward.store.db.transaction import Transaction
from onward.store.queries.summaries import LAST_ID, made_at

MOST_COUNTED = 500


@dataclass(frozen=True, slots=True)
class FlowSummary:
    id: str
    task: str | None  # of the job that gives its output
    phase: Phase
    unfinished: int
    blame: str | None  # the first member to fail or be cancelled
    lock: str | None
    created_at: datetime
    ended_at: datetime | None
    counts: dict[State, int] | None  # None if it has more than `MOST_COUNTED` members


class Graph(NamedTuple):
    members: list[tuple[str, str, str]]  # id, task and state, with parents before children
    edges: list[tuple[str, str]]  # child and parent
    undoes: dict[str, str]  # by each undo's id, the member whose work it takes back
    undoable: set[str]  # members that have registered an undo


_FLOWS = (
    "SELECT w.id, (SELECT task FROM onward_jobs WHERE id = w.id), w.phase, w.unfinished, w.blame, w.lock, "
    "w.ended_at FROM onward_workflows w"
)


def page(tx: Transaction, phases: list[Phase], limit: int, before: str | None = None) -> list[FlowSummary]:
    """Newest first."""
    # Most workflows are closed, so only for the other phases is their index the shorter way.
    rare = bool(phases) and Phase.CLOSED not in phases
    phase, order = ("phase", "CAST(id AS text) || ''") if rare else ("phase || ''", "id")
    bound = f"{order} < ?"
    sql = (
        f"SELECT id FROM onward_workflows WHERE {phase} IN (?names) AND {bound} ORDER BY {order} DESC LIMIT ?"
    )
    return describe(tx, tx.column(sql, [str(each) for each in phases or Phase], before or LAST_ID, limit))


def describe(tx: Transaction, ids: list[str]) -> list[FlowSummary]:
    rows = sorted(tx.query(f"{_FLOWS} WHERE w.id IN (?ids)", ids), reverse=True)
    return [
        FlowSummary(
            id=flow,
            task=task,
            phase=Phase(phase),
            unfinished=unfinished,
            blame=blame,
            lock=lock,
            created_at=made_at(flow),
            ended_at=None if ended_at is None else utc(ended_at),
            counts=_counts(tx, flow),
        )
        for flow, task, phase, unfinished, blame, lock, ended_at in rows
    ]


def _counts(tx: Transaction, flow: str) -> dict[State, int] | None:
    members = f"SELECT state FROM onward_jobs WHERE workflow = ? LIMIT {MOST_COUNTED + 1}"
    rows = tx.query(f"SELECT state, count(*) FROM ({members}) capped GROUP BY state", flow)
    return {State(state): n for state, n in rows} if sum(n for _, n in rows) <= MOST_COUNTED else None


def containing(tx: Transaction, job_id: str) -> FlowSummary | None:
    flow = tx.value("SELECT workflow FROM onward_jobs WHERE id = ?", job_id)
    return next(iter(describe(tx, [flow or job_id])), None)


def graph(tx: Transaction, flow: str) -> Graph:
    rows = tx.query(
        "SELECT id, task, state, CASE WHEN options LIKE '%\"undoes\"%' THEN options END "
        "FROM onward_jobs WHERE workflow = ?",
        flow,
    )
    rows.sort()
    undoes = {row[0]: undone for row in rows if row[3] and (undone := load_options(row[3]).get("undoes"))}
    sql = "SELECT child, e.parent FROM onward_jobs j JOIN onward_edges e ON child = j.id WHERE workflow = ?"
    edges, undoable = tx.query(sql, flow), []
    if tx.value("SELECT undoable FROM onward_workflows WHERE id = ?", flow):
        undoable = tx.column(
            "SELECT r.job_id FROM onward_jobs j JOIN onward_records r ON r.job_id = j.id "
            "WHERE j.workflow = ? AND r.kind IN ('step_undo', 'call_undo')",
            flow,
        )
    return Graph([row[:3] for row in rows], edges, undoes, set(undoable))
