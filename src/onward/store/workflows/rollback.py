"""Rolls a workflow back: turns its stored undos into jobs that run one after another, last work first.

It makes two passes, each a page at a time. The first notes in `onward_work_order` when each member counts as
having ended. The second reads the undos in that order. None starts before all have their jobs.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

from onward.model.ids import first_id_at, new_ids
from onward.model.new_jobs import EdgeKind
from onward.model.records import RecordKind
from onward.model.states import State
from onward.model.task_spec import JobOptions, load_options
from onward.store.db.transaction import Transaction
from onward.store.jobs import state
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.workflows import cascades, follow_ups
from onward.store.workflows.cascades import Cascade, Cursor, Listing, Page, Remainder

# An undo is part of the same trace and run of a schedule as its work, and needs the same lock.
_INHERITED = ("trace", "lock", "schedule", "schedule_id", "scheduled_for", "exclusive")

# Ids rise from parents to children. The undos that a workflow may have are still unfinished.
_MEMBERS = Listing(
    "onward_jobs WHERE ended_at IS NOT NULL",
    "workflow",
    ("id",),
    "ended_at, state, CASE WHEN state = 'succeeded' THEN NULL ELSE options END",
    descending=False,
)

# These are for the parents in earlier pages, and in the same page. `coalesce` keeps the planner off the index
# of parents.
_LATEST_PARENTS = """
SELECT child, max((SELECT ended_at FROM onward_work_order WHERE job_id = e.parent)) FROM onward_edges e
WHERE child IN (?ids) AND coalesce(parent, parent) <= ? GROUP BY child
"""
_EDGES_WITHIN = """
SELECT child, parent FROM onward_edges WHERE child IN (?ids) AND coalesce(parent, parent) > ? ORDER BY child
"""

# The undo of a whole call comes before those of its steps. `touched` says whether an attempt may have had an
# effect. The kind of join fixes the order of the tables.
_UNDOS = Listing(
    "onward_work_order o CROSS JOIN onward_records r LEFT JOIN onward_jobs j ON j.id = r.job_id "
    "WHERE r.job_id = o.job_id AND r.kind IN ('step_undo', 'call_undo')",
    "o.workflow",
    ("o.ended_at", "o.job_id", "CASE WHEN r.kind = 'call_undo' THEN 1 ELSE 0 END", "r.ordinal", "r.name"),
    "j.options, CASE WHEN j.state = 'succeeded' THEN 1 ELSE j.touched END, "
    f"r.job_id, r.kind, r.name, {follow_ups.STORED_COLUMNS}",
)

_WITH_UNSUCCESSFUL = """
SELECT id FROM onward_workflows w WHERE id IN (?ids)
AND (SELECT 1 FROM onward_jobs WHERE workflow = w.id AND state || '' <> 'succeeded' LIMIT 1) = 1
"""
_FAILED_REGIONS = "SELECT DISTINCT failed_region FROM onward_work_order WHERE failed_region IN (?names)"
_ANY_EFFECT = """
SELECT 1 FROM onward_jobs WHERE id IN (?ids) AND (state || '' = 'succeeded' OR touched = 1) LIMIT 1
"""

# In a stored undo, the last field lists the jobs that it covers. It is empty for the undo of a single job.
_WITH_WIDER_UNDOS = """
SELECT DISTINCT job_id FROM onward_records WHERE job_id IN (?ids)
AND (kind = 'step_undo' OR (kind = 'call_undo' AND substr(value, length(value) - 2) <> '[]]'))
"""


@dataclass(slots=True)
class Preparation:
    """How far the making of a workflow's undos has come. It is stored by position."""

    workflow: str
    everything: bool  # if not, only the work of failed members of groups that allow failures is undone
    is_ordered: bool = False  # the first pass is done
    cursor: Cursor = None
    count: int = 0  # of the undos that have their jobs
    first: str | None = None
    last: str | None = None
    has_lock: bool = True  # the workflow may hold a lock


class _Undo(NamedTuple):
    """A row of `_UNDOS`."""

    workflow: str
    options: JobOptions  # of the job that it is stored with
    had_effect: bool
    stored: follow_ups.Stored


def prepare(jobs: UnitOfWork, preparations: Iterable[Preparation]) -> dict[str, int]:
    """Goes on making jobs of the undos that are due, and leaves what exceeds a batch for later.

    Returns the number of undos of each workflow for which that is now done. The first of them is started.
    """
    tx, by_workflow = jobs.tx, {each.workflow: each for each in preparations}
    left = dict(by_workflow)
    if partial := [each.workflow for each in left.values() if not (each.everything or each.is_ordered)]:
        for workflow in set(partial).difference(tx.column(_WITH_UNSUCCESSFUL, partial)):
            del left[workflow]
    if unordered := [each for each in left.values() if not each.is_ordered]:
        rest = _note_order(tx, unordered)
        for each in unordered:
            each.is_ordered, each.cursor = each.workflow not in rest, rest.get(each.workflow)
    if ordered := [each for each in left.values() if each.is_ordered]:
        rest = _make_undos(jobs, {each.workflow: each for each in ordered})
        for each in ordered:
            each.cursor = rest.get(each.workflow)
            if each.workflow not in rest:
                del left[each.workflow]
    pieces = (
        Remainder(each.workflow, [getattr(each, name) for name in each.__slots__], each.cursor is not None)
        for each in left.values()
    )
    cascades.leave(tx, Cascade.PREPARE_UNDOS, pieces)
    done = [each for each in by_workflow.values() if each.workflow not in left]
    for undo in jobs.load(each.first for each in done if each.first is not None):
        undo.pending = 0
        state.wake(jobs, undo)
    return {each.workflow: each.count for each in done}


def with_wider_undos(tx: Transaction, job_ids: list[str]) -> set[str]:
    """Those of these jobs that hold undos which are due even if they had no effect: steps', or a chain's."""
    return set(tx.column(_WITH_WIDER_UNDOS, job_ids)) if job_ids else set()


def _note_order(tx: Transaction, preparations: list[Preparation]) -> dict[str, Cursor]:
    """Notes when a page of members ended, in microseconds. No job counts as ending before its parents."""
    page = Page(tx, _MEMBERS, {each.workflow: each.cursor for each in preparations})
    if not (ends := {job_id: round(ended_at * 1e6) for _, job_id, ended_at, _, _ in page.rows}):
        return page.rest()
    cursors = {each.workflow: each.cursor for each in preparations}
    (before,) = cursors[page.rows[0][0]] or [first_id_at(0)]
    earlier = tx.query_later(_LATEST_PARENTS, list(ends), before)
    within = tx.query(_EDGES_WITHIN, list(ends), before)
    for child, latest in earlier():
        ends[child] = max(ends[child], latest or 0)
    for child, parent in within:
        ends[child] = max(ends[child], ends.get(parent, 0))
    rows = [
        (
            job_id,
            workflow,
            ends[job_id],
            None if job_state == State.SUCCEEDED else workflow + _region(options),
        )
        for workflow, job_id, _, job_state, options in page.rows
    ]
    again = "ON CONFLICT (job_id) DO UPDATE SET ended_at = excluded.ended_at, "
    again += "failed_region = excluded.failed_region"
    tx.insert("onward_work_order", "job_id, workflow, ended_at, failed_region", rows, again)
    return page.rest()


def _region(options: str | None) -> str:
    return load_options(options).get("region", "")


def _make_undos(jobs: UnitOfWork, preparations: dict[str, Preparation]) -> dict[str, Cursor]:
    """Makes jobs of those undos in a page that are due. Each waits for the one before it."""
    tx = jobs.tx
    page = Page(tx, _UNDOS, {workflow: each.cursor for workflow, each in preparations.items()})
    undos = [
        _Undo(workflow, load_options(options), bool(had_effect), follow_ups.Stored(*stored))
        for workflow, _, _, _, _, _, options, had_effect, *stored in page.rows
    ]
    loaded = follow_ups.load_batch(tx, [undo.stored for undo in undos]) if undos else []
    page.keep(len(loaded))
    due = _due(tx, preparations, list(zip(undos, loaded, strict=False)))
    rows, edges = [], []
    for undo_id, (undo, follow_up) in zip(new_ids(len(due)), due, strict=True):
        preparation = preparations[undo.workflow]
        extra = cast(JobOptions, {key: value for key, value in undo.options.items() if key in _INHERITED})
        extra["undoes"], extra["undone_result"] = undo.stored.job_id, follow_up.undone_result
        if not preparation.has_lock:
            extra["no_workflow_lock"] = True
        rows.append(follow_ups.new_row(tx, undo_id, follow_up, extra, pending=1, workflow=undo.workflow))
        if preparation.last is not None:
            edges.append((undo_id, -1, preparation.last, EdgeKind.HOLD.value))
        preparation.first, preparation.last = preparation.first or undo_id, undo_id
        preparation.count += 1
    tx.insert("onward_edges", "child, position, parent, link", edges)
    follow_ups.start(jobs, rows)
    return page.rest()


def _due(
    tx: Transaction, preparations: dict[str, Preparation], undos: list[tuple[_Undo, follow_ups.Loaded]]
) -> list[tuple[_Undo, follow_ups.Loaded]]:
    """The undos of work that is to be taken back, and that may have had an effect."""
    # The undo of a chain or group covers all its members, and any other undo its own job.
    covered = [
        tx.query_later(_ANY_EFFECT, list(follow_up.call.covers)) if follow_up.call.covers else None
        for _, follow_up in undos
    ]
    regions = [
        None if preparations[undo.workflow].everything else _enclosing_regions(undo) for undo, _ in undos
    ]
    asked = list({region for some in regions for region in some or ()})
    failed = set(tx.column(_FAILED_REGIONS, asked) if asked else ())
    return [
        (undo, follow_up)
        for (undo, follow_up), effects, around in zip(undos, covered, regions, strict=True)
        if (around is None or not failed.isdisjoint(around))
        and (undo.stored.kind == RecordKind.STEP_UNDO or (effects() if effects else undo.had_effect))
    ]


def _enclosing_regions(undo: _Undo) -> list[str]:
    """The members of groups that allow failures of which an undo's job is part, each after its workflow.

    A job's region is a path with a "/" after each level, so an enclosing region is a prefix of it.
    """
    region = undo.options.get("region", "")
    return [undo.workflow + region[: end + 1] for end, mark in enumerate(region) if mark == "/"]
