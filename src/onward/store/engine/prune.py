"""Deletes jobs with all their rows, and prunes those that finished longer ago than `keep`."""

from collections import defaultdict
from typing import NamedTuple

from onward.model.ids import first_id_at
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import metrics, task_specs
from onward.store.workflows import descendants

_BATCH_SIZE = 1000

# The tables whose rows go with a job, each with the column that holds its id.
_TABLES_BY_JOB = (
    ("onward_attempts", "job_id"),
    ("onward_records", "job_id"),
    ("onward_labels", "job_id"),
    ("onward_mailboxes", "job_id"),
    ("onward_messages", "job_id"),
    ("onward_message_keys", "job_id"),
    ("onward_stream_items", "job_id"),
    ("onward_keys", "job_id"),
    ("onward_edges", "child"),
    ("onward_joins", "joiner"),
)

# A job that its parent, a joiner or a listener may still ask about. A cancelled parent may yet be retried.
# A parent that has restarted since the job ended has forgotten it.
_NEEDED = """(
    EXISTS (SELECT 1 FROM onward_jobs p WHERE p.id = j.parent AND p.state || '' <> 'succeeded'
        AND (p.state || '' <> 'cancelled' OR p.ended_at >= ?)
        AND NOT EXISTS (SELECT 1 FROM onward_records r WHERE r.job_id = p.id AND r.kind = 'restart'
            AND r.name = '' AND r.recorded_at > j.ended_at))
    OR EXISTS (SELECT 1 FROM onward_joins w WHERE w.target = j.id)
    OR EXISTS (SELECT 1 FROM onward_events e WHERE e.job_id = j.id)
    OR EXISTS (SELECT 1 FROM onward_undelivered u WHERE u.job_id = j.id)
)"""

# Ids rise with time, so only jobs made before the cut-off are looked at.
_OLD_JOBS = f"""
SELECT j.id, CASE WHEN j.ended_at < ? AND j.workflow IS NULL AND NOT {_NEEDED} THEN 1 ELSE 0 END,
    j.task, j.ended_at
FROM onward_jobs j WHERE j.state = '{{state}}' AND j.state <> 'queued' AND j.id > ? AND j.id < ?
ORDER BY j.id LIMIT {_BATCH_SIZE}
"""

_OLD_WORKFLOWS = f"""
SELECT w.id, CASE WHEN w.ended_at < ? AND NOT EXISTS (
    SELECT 1 FROM onward_jobs j WHERE j.workflow = w.id
    AND (j.state || '' NOT IN ('succeeded', 'cancelled') OR {_NEEDED})
) THEN 1 ELSE 0 END
FROM onward_workflows w WHERE w.id > ? AND w.id < ? ORDER BY w.id LIMIT 100
"""

_START = first_id_at(0)
_SWEEPS = (_OLD_JOBS.format(state="succeeded"), _OLD_JOBS.format(state="cancelled"), _OLD_WORKFLOWS)


class PruneCursor(NamedTuple):
    """How far a round of pruning has come."""

    sweep: int = 0  # succeeded jobs, then cancelled jobs, then workflows
    after: str = _START  # the last id that was looked at
    cutoff: float | None = None  # fixed for a round, or it would chase new jobs and pass each one too early


class _Ended(NamedTuple):
    """When a job ended, or the last of a workflow's jobs of one task."""

    id: str
    task: str
    at: float


def remove_jobs(tx: Transaction, ids: list[str]) -> None:
    """Deletes jobs with their attempts, records, labels, keys, edges and joins."""
    for some in chunks(ids, 10 * _BATCH_SIZE):
        tx.execute_later("DELETE FROM onward_jobs WHERE id IN (?ids)", list(some))
        for table, column in _TABLES_BY_JOB:
            tx.execute_later(f"DELETE FROM {table} WHERE {column} IN (?ids)", list(some))


def remove_workflows(tx: Transaction, ids: list[str]) -> None:
    """Deletes workflows with all their jobs."""
    remove_jobs(tx, tx.column("SELECT id FROM onward_jobs WHERE workflow IN (?ids)", ids))
    tx.execute("DELETE FROM onward_workflows WHERE id IN (?ids)", ids)


def prune_some(tx: Transaction, keep: float, cursor: PruneCursor) -> PruneCursor | None:
    """Prunes one batch. Returns where to go on, or None at the end of the round."""
    cutoff = tx.now - keep if cursor.cutoff is None else cursor.cutoff
    sql = _SWEEPS[cursor.sweep]
    seen = tx.query(sql, cutoff, cutoff, cursor.after, first_id_at(cutoff + 1))
    if sql is _OLD_WORKFLOWS:
        if old_ids := [workflow_id for workflow_id, is_old in seen if is_old]:
            _prune_workflows(tx, old_ids, cutoff)
    elif old := [_Ended(job_id, task, ended_at) for job_id, is_old, task, ended_at in seen if is_old]:
        _prune_jobs(tx, old, cutoff)
    if seen:
        last_id, *_ = seen[-1]
        return PruneCursor(cursor.sweep, last_id, cutoff)
    if cursor.sweep + 1 < len(_SWEEPS):
        return PruneCursor(cursor.sweep + 1, cutoff=cutoff)
    tx.execute("DELETE FROM onward_holds WHERE until < ?", tx.now)
    metrics.prune(tx)
    return None


def _prune_jobs(tx: Transaction, old: list[_Ended], cutoff: float) -> None:
    # Looked at again under lock, as someone may just have retried one.
    sql = (
        "SELECT id FROM onward_jobs WHERE id IN (?ids) AND ended_at < ? "
        "AND state || '' IN ('succeeded', 'cancelled') FOR UPDATE SKIP LOCKED"
    )
    ids = {job.id for job in old} - _kept_longer(tx, old)
    remove_jobs(tx, tx.column(sql, list(ids - _with_live_family(tx, "id", ids)), cutoff))


def _prune_workflows(tx: Transaction, ids: list[str], cutoff: float) -> None:
    # Looked at again under lock, as someone may just have retried a member.
    sql = "SELECT id FROM onward_workflows WHERE id IN (?ids) AND ended_at < ? FOR UPDATE SKIP LOCKED"
    ids = tx.column(sql, ids, cutoff)
    sql = "SELECT workflow, task, max(ended_at) FROM onward_jobs WHERE workflow IN (?ids) GROUP BY 1, 2"
    old = set(ids) - _kept_longer(tx, list(map(_Ended._make, tx.query(sql, ids))))
    remove_workflows(tx, list(old - _with_live_family(tx, "workflow", old)))


def _with_live_family(tx: Transaction, column: str, ids: set[str]) -> set[str]:
    """Of these jobs or workflows, those that spawned jobs and have an unfinished ancestor.

    They are the only way by which cancelling that ancestor reaches the jobs below them.
    """
    sql = (
        f"SELECT {column}, parent FROM onward_jobs j WHERE {column} IN (?ids) AND parent IS NOT NULL AND ("
        "SELECT 1 FROM onward_records WHERE job_id = j.id AND kind = 'step' AND style = 'spawn' LIMIT 1) = 1"
    )
    if not (spawners := tx.query(sql, list(ids))):
        return set()
    children, pending = defaultdict(list), []
    for job_id, parent, ended_at in descendants.with_ancestors(tx, {parent for _, parent in spawners}):
        children[parent].append(job_id)
        if ended_at is None:
            pending.append(job_id)
    live = set()  # the ancestors that are unfinished, or have an unfinished ancestor themselves
    while pending:
        live.add(job_id := pending.pop())
        pending += children.pop(job_id, ())
    return {found for found, parent in spawners if parent in live}


def _kept_longer(tx: Transaction, ended: list[_Ended]) -> set[str]:
    """The ids of those whose task belongs to an app that keeps finished jobs for longer."""
    specs = task_specs.load(tx, {task for _, task, _ in ended})
    return {found for found, task, at in ended if task in specs and at >= tx.now - specs[task].keep}
