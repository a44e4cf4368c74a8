"""Turns stored undos and failure handlers into jobs, when their time has come."""

import json

from onward.model.ids import new_ids
from onward.model.specs import Options, dump_options, load_options
from onward.model.states import State
from onward.model.submission import FollowUp
from onward.model.values import encode
from onward.model.work import Kind
from onward.store import edges
from onward.store.rows import JobRow, JobSet
from onward.store.transaction import Row, Transaction

_JOB_COLUMNS = (
    "id, task, queue, priority, args, options, state, pending, workflow, parent, linked, created_at, due_at"
)

# Members' ids rise from parents to children, so this is the reverse of an order in which the work ran.
_UNDOS_LAST_FIRST = """
SELECT r.job_id, r.kind, r.name, r.value FROM onward_jobs j JOIN onward_records r ON r.job_id = j.id
WHERE j.workflow = ? AND r.kind IN ('step_undo', 'call_undo') ORDER BY r.job_id DESC, r.kind, r.ordinal DESC
"""


def start_handlers(jobs: JobSet, lost: list[JobRow]) -> None:
    """The record goes as its job is made, so a handler runs once however often its call fails."""
    if not lost:
        return
    sql = "DELETE FROM onward_records WHERE job_id IN (?ids) AND kind = 'handler' RETURNING job_id, value"
    handlers = jobs.tx.query(sql, [job.id for job in lost])
    rows = []
    for (job_id, text), new_id in zip(handlers, new_ids(len(handlers)), strict=True):
        (job,) = jobs.load([job_id])
        extra: Options = {"failure": encode(edges.root_cause(jobs, job).failure)}
        rows.append(_row(jobs.tx, new_id, FollowUp(*json.loads(text)), extra, 0, None, job_id))
    _insert(jobs, rows)


def start_undos(jobs: JobSet, workflow_id: str, everything: bool) -> int:
    """Short of `everything`, only the work of failed members of groups that allow failures is undone."""
    tx = jobs.tx
    sql = "SELECT id, state, touched, options FROM onward_jobs WHERE workflow = ?"
    members = {
        job_id: (state, touched, options) for job_id, state, touched, options in tx.query(sql, workflow_id)
    }
    doomed = set(members) if everything else _in_failed_regions(members)
    if not doomed:
        return 0
    due = []
    for job_id, kind, name, text in tx.query(_UNDOS_LAST_FIRST, workflow_id):
        undo = FollowUp(*json.loads(text))
        work = [members[covered] for covered in undo.covers or [job_id] if covered in members]
        had_effect = kind == Kind.STEP_UNDO or any(
            state == State.SUCCEEDED or touched for state, touched, _ in work
        )
        if job_id in doomed and had_effect:
            extra: Options = {"undoes": job_id, "undone_result": _undone_result(tx, job_id, kind, name)}
            due.append((undo, extra))
    ids = new_ids(len(due))
    edges.chain_in_order(tx, ids)
    rows = [
        _row(tx, ids[n], undo, extra, int(n > 0), workflow_id, None) for n, (undo, extra) in enumerate(due)
    ]
    _insert(jobs, rows)
    return len(due)


def _in_failed_regions(members: dict[str, tuple[str, int, str | None]]) -> set[str]:
    if all(state == State.SUCCEEDED for state, _, _ in members.values()):
        return set()
    regions = {job_id: load_options(options).get("region", "") for job_id, (_, _, options) in members.items()}
    failed = {regions[job_id] for job_id, (state, _, _) in members.items() if state != State.SUCCEEDED}
    return {
        job_id
        for job_id, region in regions.items()
        if any(region[: end + 1] in failed for end, mark in enumerate(region) if mark == "/")
    }


def _undone_result(tx: Transaction, job_id: str, kind: str, name: str) -> str:
    if kind == Kind.CALL_UNDO:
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
    extra: Options,
    pending: int,
    workflow: str | None,
    parent: str | None,
) -> Row:
    options: Options = {**load_options(call.options), **extra}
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


def _insert(jobs: JobSet, rows: list[Row]) -> None:
    jobs.tx.insert("onward_jobs", _JOB_COLUMNS, rows)
    labels = [(label, row[0]) for row in rows for label in load_options(row[5]).get("labels", ())]
    jobs.tx.insert("onward_labels", "label, job_id", labels)
    for job in jobs.load(row[0] for row in rows if not row[7]):
        jobs.release(job)
