"""Turns stored undos and failure handlers into jobs, when their time has come."""

import json
from typing import NamedTuple, cast

from onward.model.claims import RecordKind
from onward.model.ids import new_ids
from onward.model.new_jobs import FollowUp
from onward.model.states import State
from onward.model.task_spec import JobOptions, dump_options, load_options
from onward.model.values import encode
from onward.store.db.transaction import Row, Transaction
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import dependencies

_JOB_COLUMNS = (
    "id, task, queue, priority, args, options, state, pending, workflow, parent, linked, created_at, due_at"
)

_UNDOS = """
SELECT r.job_id, r.kind, r.name, r.value, r.ordinal
FROM onward_jobs j JOIN onward_records r ON r.job_id = j.id
WHERE j.workflow = ? AND r.kind IN ('step_undo', 'call_undo')
"""

# An undo is part of the same trace and run of a schedule as its work, and takes turns at the same lock.
_INHERITED = ("trace", "lock", "schedule", "schedule_id", "scheduled_for", "exclusive")


class _Member(NamedTuple):
    state: str
    touched: int
    options: str | None
    ended_at: float


def start_handlers(jobs: UnitOfWork, lost: list[JobRow]) -> None:
    """The record goes as its job is made, so a handler runs once however often its call fails."""
    if not lost:
        return
    sql = "DELETE FROM onward_records WHERE job_id IN (?ids) AND kind = 'handler' RETURNING job_id, value"
    handlers = jobs.tx.query(sql, [job.id for job in lost])
    rows = []
    for (job_id, text), new_id in zip(handlers, new_ids(len(handlers)), strict=True):
        (job,) = jobs.load([job_id])
        extra: JobOptions = {"failure": encode(dependencies.root_cause(jobs, job).failure)}
        if "trace" in job.options:
            extra["trace"] = job.options["trace"]
        rows.append(_row(jobs.tx, new_id, FollowUp(*json.loads(text)), extra, 0, None, job_id))
    _insert(jobs, rows)


def start_undos(jobs: UnitOfWork, workflow_id: str, everything: bool) -> int:
    """Short of `everything`, only the work of failed members of groups that allow failures is undone."""
    tx = jobs.tx
    sql = "SELECT id, state, touched, options, ended_at FROM onward_jobs WHERE workflow = ?"
    members = {row[0]: _Member(*row[1:]) for row in tx.query(sql, workflow_id)}
    doomed = set(members) if everything else _in_failed_regions(members)
    if not doomed:
        return 0
    due = []
    for job_id, kind, name, text, _ in _undos_last_first(tx, workflow_id, members):
        undo = FollowUp(*json.loads(text))
        work = [members[covered] for covered in undo.covers or [job_id] if covered in members]
        had_effect = kind == RecordKind.STEP_UNDO or any(
            member.state == State.SUCCEEDED or member.touched for member in work
        )
        if job_id in doomed and had_effect:
            options = load_options(members[job_id].options)
            extra = cast(JobOptions, {key: value for key, value in options.items() if key in _INHERITED})
            extra["undoes"], extra["undone_result"] = job_id, _undone_result(tx, job_id, kind, name)
            due.append((undo, extra))
    ids = new_ids(len(due))
    dependencies.chain_in_order(tx, ids)
    rows = [
        _row(tx, ids[n], undo, extra, int(n > 0), workflow_id, None) for n, (undo, extra) in enumerate(due)
    ]
    _insert(jobs, rows)
    return len(due)


def has_wider_undos(tx: Transaction, job_id: str) -> bool:
    """Whether it holds undos that are due even if it had no effect itself: its steps', or a chain's."""
    sql = "SELECT kind, value FROM onward_records WHERE job_id = ? AND kind IN ('step_undo', 'call_undo')"
    return any(
        kind == RecordKind.STEP_UNDO or FollowUp(*json.loads(text)).covers
        for kind, text in tx.query(sql, job_id)
    )


def _undos_last_first(tx: Transaction, workflow_id: str, members: dict[str, _Member]) -> list[Row]:
    """In the reverse of the order in which the work ended. No job counts as ending before its parents."""
    ends = {job_id: member.ended_at for job_id, member in members.items()}
    sql = "SELECT child, parent FROM onward_edges WHERE child IN (?ids) ORDER BY child"
    for child, parent in tx.query(sql, list(members)):  # ids rise from parents to children
        ends[child] = max(ends[child], ends.get(parent, 0.0))
    return sorted(
        tx.query(_UNDOS, workflow_id),
        key=lambda undo: (ends[undo[0]], undo[0], undo[1] == RecordKind.CALL_UNDO, undo[4]),
        reverse=True,
    )


def _in_failed_regions(members: dict[str, _Member]) -> set[str]:
    if not (lost := [job_id for job_id, member in members.items() if member.state != State.SUCCEEDED]):
        return set()
    regions = {job_id: load_options(member.options).get("region", "") for job_id, member in members.items()}
    failed = {regions[job_id] for job_id in lost}
    return {
        job_id
        for job_id, region in regions.items()
        if any(region[: end + 1] in failed for end, mark in enumerate(region) if mark == "/")
    }


def _undone_result(tx: Transaction, job_id: str, kind: str, name: str) -> str:
    if kind == RecordKind.CALL_UNDO:
        return _result_of(tx, job_id)
    sql = (
        "SELECT value FROM onward_records WHERE job_id = ? AND kind = 'step' AND name = ? AND status = 'done'"
    )
    return tx.value(sql, job_id, name) or "null"


def _result_of(tx: Transaction, job_id: str) -> str:
    return tx.value("SELECT result FROM onward_jobs WHERE id = ?", job_id) or "null"


def _row(
    tx: Transaction,
    job_id: str,
    call: FollowUp,
    extra: JobOptions,
    pending: int,
    workflow: str | None,
    parent: str | None,
) -> Row:
    options: JobOptions = {**load_options(call.options), **extra}
    if call.inputs:
        options["given"] = [_result_of(tx, source) for source in call.inputs]
    stored = call.task, call.queue, call.priority, call.args, dump_options(options)
    return (
        job_id,
        *stored,
        State.WAITING.value,
        pending,
        workflow,
        parent,
        int(bool(workflow)),
        tx.now,
        tx.now,
    )


def _insert(jobs: UnitOfWork, rows: list[Row]) -> None:
    jobs.tx.insert("onward_jobs", _JOB_COLUMNS, rows)
    labels = [(label, row[0]) for row in rows for label in load_options(row[5]).get("labels", ())]
    jobs.tx.insert("onward_labels", "label, job_id", labels)
    for job in jobs.load(row[0] for row in rows if not row[7]):
        jobs.release(job)
