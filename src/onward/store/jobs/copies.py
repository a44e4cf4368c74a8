"""Reads a finished job or workflow back as it was enqueued, for `run_again`."""

import json
from collections.abc import Mapping

from onward.model.errors import InvalidState
from onward.model.ids import new_ids
from onward.model.new_jobs import Edge, FollowUp, JobTemplate, NewJob, NewWorkflow, Submission
from onward.model.records import Fence, Record, RecordKind
from onward.model.states import ENDED_PHASES, Phase, State
from onward.model.task_spec import dump_options, load_options
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import records
from onward.store.jobs.results import not_found

MAX_BYTES = 256 * 1024 * 1024  # of a workflow's arguments, undos and failure handlers

_LENGTH = {Dialect.SQLITE: "length", Dialect.POSTGRES: "octet_length"}

_JOB = """
SELECT state, workflow, options, (SELECT phase FROM onward_workflows WHERE id = j.workflow),
    (SELECT lock FROM onward_workflows WHERE id = j.workflow)
FROM onward_jobs j WHERE id = ?
"""

# A workflow's undos are made later than its last job, so their ids are higher.
_MEMBER_IDS = "SELECT id, ended_at FROM onward_jobs WHERE workflow = ? AND id <= ? ORDER BY id"

_SIZE = """
SELECT (SELECT sum({length}(args)) FROM onward_jobs WHERE id IN (?ids)), (
    SELECT sum({length}(value)) FROM onward_records
    WHERE job_id IN (?ids) AND kind IN ('call_undo', 'handler', 'handled', 'restart')
)
"""

_FIRST_CALLS = """
SELECT j.id, j.task, j.queue, j.priority, coalesce(r.value, j.args),
    CASE WHEN r.job_id IS NULL THEN j.options ELSE r.detail END
FROM onward_jobs j LEFT JOIN onward_records r ON r.job_id = j.id AND r.kind = 'restart' AND r.name = ''
WHERE j.id IN (?ids) ORDER BY j.id
"""

_FOLLOW_UPS = """
SELECT job_id, kind, ordinal, value FROM onward_records
WHERE job_id IN (?ids) AND kind IN ('call_undo', 'handler', 'handled')
"""

_BATCH_SIZE = 10_000


def copy_of(tx: Transaction, job_id: str) -> tuple[Submission, str]:
    """A new job or workflow like the one that `job_id` is part of, and the id of that one's last job."""
    if not (rows := tx.query(_JOB, job_id)):
        raise not_found(job_id)
    [(state, workflow, options, phase, lock)] = rows
    if "undoes" in load_options(options):
        raise InvalidState(
            f"job {job_id} is an undo, which must not take back the same work twice. Retry it."
        )
    members = [(job_id, 0.0 if State(state).finished else None)]
    if workflow is not None:
        members = tx.query(_MEMBER_IDS, workflow, workflow)
    is_rolling_back = phase is not None and phase != Phase.OPEN and phase not in ENDED_PHASES
    if is_rolling_back or any(ended_at is None for _, ended_at in members):
        what = (
            f"it is {state}"
            if workflow in (None, job_id) and not is_rolling_back
            else "its workflow has not ended"
        )
        raise InvalidState(f"cannot run job {job_id} again, as {what}. Wait for it, or cancel it first.")
    old_ids = [member for member, _ in members]
    _require_small_enough(tx, job_id, old_ids)
    new_id_of = dict(zip(old_ids, new_ids(len(old_ids)), strict=True))
    try:
        return _submission(tx, new_id_of, lock), old_ids[-1]
    except KeyError as deleted:
        raise InvalidState(
            f"cannot run job {job_id} again, as job {deleted.args[0]} of its workflow has been deleted"
        ) from None


def _require_small_enough(tx: Transaction, job_id: str, ids: list[str]) -> None:
    sql = _SIZE.format(length=_LENGTH[tx.dialect])
    sizes = (size for some in chunks(ids, _BATCH_SIZE) for size in tx.query(sql, list(some), list(some))[0])
    if sum(int(size or 0) for size in sizes) > MAX_BYTES:
        raise InvalidState(
            f"cannot run job {job_id} again, as its workflow's arguments take more than {MAX_BYTES >> 20} "
            "MiB. Enqueue it from your code."
        )


def _submission(tx: Transaction, new_id_of: Mapping[str, str], lock: str | None) -> Submission:
    """Builds the copy. Raises `KeyError` for a job that it needs and that is gone."""
    calls, edges, follow_ups = [], [], []
    for some in map(list, chunks(list(new_id_of), _BATCH_SIZE)):
        calls += tx.query(_FIRST_CALLS, some)
        follow_ups += tx.query(_FOLLOW_UPS, some)
        edges += tx.query(
            "SELECT child, position, parent, link FROM onward_edges WHERE child IN (?ids)", some
        )
    is_workflow = len(calls) > 1 or bool(edges or follow_ups or lock)
    jobs = [
        NewJob(new_id_of[old_id], _template(old_id, task, queue, priority, options, is_workflow), args)
        for old_id, task, queue, priority, args, options in calls
    ]
    if not is_workflow:
        return jobs[0]
    undos: list[tuple[str, FollowUp]] = []
    handlers: list[tuple[str, FollowUp]] = []
    for owner, kind, _, stored in sorted(follow_ups, key=lambda row: row[2]):
        call = FollowUp(*json.loads(stored))
        call = call._replace(
            inputs=[new_id_of[source] for source in call.inputs],
            covers=[new_id_of[member] for member in call.covers],
        )
        (undos if kind == RecordKind.CALL_UNDO else handlers).append((new_id_of[owner], call))
    new_edges = [Edge(new_id_of[child], at, new_id_of[parent], link) for child, at, parent, link in edges]
    return NewWorkflow(jobs, new_edges, undos, handlers, None, lock)


def _template(
    old_id: str, task: str, queue: str, priority: int, stored_options: str | None, in_workflow: bool
) -> JobTemplate:
    options = load_options(stored_options).copy()
    # The copy is due now, and is no run that its schedule keeps track of.
    options.pop("expires", None)
    options.pop("schedule_id", None)
    options.pop("exclusive", None)
    options["copy_of"] = old_id
    needs_lock = "lock" in options or "workflow_lock" in options
    return JobTemplate(
        task,
        queue,
        priority,
        dump_options(options),
        tuple(options.get("labels", ())),
        needs_lock=needs_lock,
        has_dependents=needs_lock or in_workflow,
    )


def link(tx: Transaction, original_id: str, copy_id: str) -> None:
    """Notes the copy in the story of the original, if that is still stored."""
    if tx.query("SELECT 1 FROM onward_jobs WHERE id = ? FOR UPDATE", original_id):
        records.put(tx, [(Fence(original_id, 0, 0), [Record(RecordKind.COPY.value, copy_id)])])


def unlink(tx: Transaction, original_id: str, copy_id: str) -> None:
    """Removes the link to a copy that was not stored after all."""
    tx.execute(
        "DELETE FROM onward_records WHERE job_id = ? AND kind = 'copy' AND name = ?", original_id, copy_id
    )


def latest(tx: Transaction, original_id: str) -> str | None:
    """The id of the newest copy of a job or workflow, if it has one."""
    sql = "SELECT max(name) FROM onward_records WHERE job_id = ? AND kind = 'copy'"
    copy_id: str | None = tx.value(sql, original_id)
    return copy_id
