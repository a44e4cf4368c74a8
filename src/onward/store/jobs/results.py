"""Reads a job's result, or raises the error that says why it has none."""

from onward.model.errors import JobCancelled, JobFailed, JobInDoubt, JobNotFound
from onward.model.failure import ErrorInfo, load_error
from onward.model.states import ROLLING_BACK, Phase, State
from onward.store.db.transaction import Transaction

# Read in the same statement as the state, or a `resolve` could come between the two.
_STEP_IN_DOUBT = """CASE WHEN j.state = 'in_doubt' THEN (
    SELECT name FROM onward_records WHERE job_id = j.id AND kind = 'step' AND status IN ('intent', 'unproven')
    ORDER BY ordinal LIMIT 1
) END"""

# A large retry goes in batches, which may have yet to reach the job.
_IS_BEING_RETRIED = """j.state IN ('failed', 'cancelled') AND EXISTS (
    SELECT 1 FROM onward_deferred WHERE owner = CAST(coalesce(j.workflow, j.id) AS TEXT) AND kind = 'retry'
)"""

_OUTCOME = f"""
SELECT j.state, j.result, j.error, j.cancel_reason, j.blame, j.workflow,
    (SELECT phase FROM onward_workflows WHERE id = j.workflow),
    (SELECT error FROM onward_jobs WHERE id = j.blame AND state || '' = 'failed'),
    {_STEP_IN_DOUBT}, CASE WHEN {_IS_BEING_RETRIED} THEN 1 END
FROM onward_jobs j WHERE j.id = ?
"""

_ENDED = f"""
SELECT id, state, workflow, (SELECT phase FROM onward_workflows WHERE id = j.workflow) FROM onward_jobs j
WHERE id IN (?ids) AND ended_at IS NOT NULL AND NOT ({_IS_BEING_RETRIED})
"""


def not_found(job_id: str) -> JobNotFound:
    """The error for an id that no job has."""
    return JobNotFound(
        f"no job has the id {job_id}. It may have been deleted or pruned, or be in another database."
    )


def result_of(tx: Transaction, job_id: str) -> str | None:
    """The job's stored result, or None while it, its rollback or its retry goes on.

    Raises `JobFailed`, `JobCancelled`, `JobInDoubt` or `JobNotFound` if waiting would not bring one.
    """
    rows = tx.query(_OUTCOME, job_id)
    if not rows:
        raise not_found(job_id)
    ((state, result, error, reason, blame, workflow, phase, root_error, step, is_being_retried),) = rows
    if is_being_retried:
        return None
    if state == State.IN_DOUBT:
        raise _doubt(tx, job_id, step)
    if job_id == workflow and (state == State.WAITING or phase == Phase.UNDOING):
        _raise_if_a_member_is_in_doubt(tx, job_id)
    if _awaits_rollback(job_id, state, workflow, phase):
        return None
    if state == State.SUCCEEDED:
        return str(result)
    rolled_back = phase == Phase.ROLLED_BACK
    if state == State.FAILED or (state == State.CANCELLED and blame and error):
        raise JobFailed(job_id, load_error(root_error or error) or ErrorInfo("Unknown", ""), rolled_back)
    if state == State.CANCELLED:
        raise JobCancelled(job_id, reason, rolled_back)
    return None


def with_outcomes(tx: Transaction, job_ids: list[str]) -> set[str]:
    """Those of these jobs for which `result_of` has a result, or a failure or cancellation."""
    rows = tx.query(_ENDED, job_ids) if job_ids else []
    return {job_id for job_id, *fields in rows if not _awaits_rollback(job_id, *fields)}


def _awaits_rollback(job_id: str, state: str, workflow: str | None, phase: str | None) -> bool:
    return phase in ROLLING_BACK and (state != State.SUCCEEDED or job_id == workflow)


def _raise_if_a_member_is_in_doubt(tx: Transaction, workflow_id: str) -> None:
    sql = (
        f"SELECT id, {_STEP_IN_DOUBT} FROM onward_jobs j WHERE state = 'in_doubt' AND state <> 'queued' "
        "AND CAST(workflow AS TEXT) || '' = ? LIMIT 1"
    )
    for job_id, step in tx.query(sql, workflow_id):
        raise _doubt(tx, job_id, step)


def verdict_sql(workflow: str, last_job: str) -> str:
    """An SQL expression for a workflow's `Verdict`, by the same rules as `result_of`.

    The arguments are what the query calls the workflow's row and that of its last job.
    """
    return f"""CASE
        WHEN {workflow}.phase = 'stuck' THEN 'stuck'
        WHEN {workflow}.phase IN ('unwinding', 'undoing') THEN
            CASE WHEN {workflow}.blame IS NULL THEN 'in_progress' ELSE 'rolling_back' END
        WHEN {last_job}.state = 'succeeded' THEN 'succeeded'
        WHEN {workflow}.phase = 'rolled_back' THEN 'rolled_back'
        WHEN {workflow}.phase = 'abandoned' THEN 'partly_undone'
        WHEN {last_job}.state = 'failed' THEN 'failed'
        WHEN {last_job}.state = 'cancelled' THEN
            CASE WHEN {last_job}.blame IS NOT NULL AND {last_job}.error IS NOT NULL
                THEN 'failed' ELSE 'cancelled' END
        ELSE 'in_progress'
    END"""


def _doubt(tx: Transaction, job_id: str, step: str) -> JobInDoubt:
    sql = (
        "SELECT detail FROM onward_records WHERE job_id = ? AND kind = 'step' AND name = ? AND style = 'once'"
    )
    return JobInDoubt(job_id, step, tx.value(sql, job_id, step))
