"""Rolls a workflow back: turns its stored undos into jobs that run one after another, last work first."""

import json
from typing import NamedTuple, cast

from onward.model.ids import new_ids
from onward.model.new_jobs import FollowUp
from onward.model.records import RecordKind
from onward.model.states import State
from onward.model.task_spec import JobOptions, load_options
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.workflows import dependencies, follow_ups

_UNDOS = """
SELECT r.job_id, r.kind, r.name, r.value, r.ordinal
FROM onward_jobs j JOIN onward_records r ON r.job_id = j.id
WHERE j.workflow = ? AND r.kind IN ('step_undo', 'call_undo')
"""

# An undo is part of the same trace and run of a schedule as its work, and needs the same lock.
_INHERITED = ("trace", "lock", "schedule", "schedule_id", "scheduled_for", "exclusive")


class _Member(NamedTuple):
    """What a rollback reads of a workflow's job."""

    state: str
    may_have_effects: int
    options: str | None
    ended_at: float


class _StoredUndo(NamedTuple):
    """The record of an undo: of one of a job's steps, or of its whole call."""

    job_id: str
    kind: str
    name: str
    value: str
    ordinal: int


def start_undos(jobs: UnitOfWork, workflow_id: str, everything: bool) -> int:
    """Makes jobs of the undos that are due, and returns how many there are.

    Without `everything`, only the work of failed members of groups that allow failures is undone.
    """
    tx = jobs.tx
    # The column `touched` says whether an attempt may have had an effect.
    sql = "SELECT id, state, touched, options, ended_at FROM onward_jobs WHERE workflow = ?"
    members = {job_id: _Member(*fields) for job_id, *fields in tx.query(sql, workflow_id)}
    to_undo = set(members) if everything else _in_failed_regions(members)
    if not to_undo:
        return 0
    due = []
    for job_id, kind, name, text, _ in _undos_last_first(tx, workflow_id, members):
        undo = FollowUp(*json.loads(text))
        # The undo of a chain or group covers all its members, and any other undo its own job.
        work = [members[covered] for covered in undo.covers or [job_id] if covered in members]
        had_effect = kind == RecordKind.STEP_UNDO or any(
            member.state == State.SUCCEEDED or member.may_have_effects for member in work
        )
        if job_id in to_undo and had_effect:
            options = load_options(members[job_id].options)
            extra = cast(JobOptions, {key: value for key, value in options.items() if key in _INHERITED})
            extra["undoes"], extra["undone_result"] = job_id, _undone_result(tx, job_id, kind, name)
            due.append((undo, extra))
    ids = new_ids(len(due))
    dependencies.chain_in_order(tx, ids)
    rows = [
        follow_ups.new_row(tx, undo_id, undo, extra, pending=1 if position else 0, workflow=workflow_id)
        for position, (undo_id, (undo, extra)) in enumerate(zip(ids, due, strict=True))
    ]
    follow_ups.start(jobs, rows)
    return len(due)


def has_wider_undos(tx: Transaction, job_id: str) -> bool:
    """Whether a job holds undos that are due even if it had no effect itself: its steps', or a chain's."""
    sql = "SELECT kind, value FROM onward_records WHERE job_id = ? AND kind IN ('step_undo', 'call_undo')"
    return any(
        kind == RecordKind.STEP_UNDO or FollowUp(*json.loads(text)).covers
        for kind, text in tx.query(sql, job_id)
    )


def _undos_last_first(tx: Transaction, workflow_id: str, members: dict[str, _Member]) -> list[_StoredUndo]:
    """A workflow's undos, in the reverse of the order in which the work ended.

    No job counts as ending before its parents.
    """
    ends = {job_id: member.ended_at for job_id, member in members.items()}
    sql = "SELECT child, parent FROM onward_edges WHERE child IN (?ids) ORDER BY child"
    for child, parent in tx.query(sql, list(members)):  # ids rise from parents to children
        ends[child] = max(ends[child], ends.get(parent, 0.0))

    def order_of_work(undo: _StoredUndo) -> tuple[float, str, int, int]:
        after_its_steps = 1 if undo.kind == RecordKind.CALL_UNDO else 0
        return ends[undo.job_id], undo.job_id, after_its_steps, undo.ordinal

    return sorted(map(_StoredUndo._make, tx.query(_UNDOS, workflow_id)), key=order_of_work, reverse=True)


def _in_failed_regions(members: dict[str, _Member]) -> set[str]:
    """The jobs that are part of a failed member of a group that allows failures.

    A job's region is a path with a "/" after each level, so an enclosing region is a prefix of it.
    """
    if not (
        unsuccessful := [job_id for job_id, member in members.items() if member.state != State.SUCCEEDED]
    ):
        return set()
    regions = {job_id: load_options(member.options).get("region", "") for job_id, member in members.items()}
    failed = {regions[job_id] for job_id in unsuccessful}
    return {
        job_id
        for job_id, region in regions.items()
        if any(region[: end + 1] in failed for end, mark in enumerate(region) if mark == "/")
    }


def _undone_result(tx: Transaction, job_id: str, kind: str, name: str) -> str:
    """The stored result of the call or step that an undo takes back."""
    if kind == RecordKind.CALL_UNDO:
        return follow_ups.stored_result(tx, job_id)
    sql = (
        "SELECT value FROM onward_records WHERE job_id = ? AND kind = 'step' AND name = ? AND status = 'done'"
    )
    return tx.value(sql, job_id, name) or "null"
