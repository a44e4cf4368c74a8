"""Deletes jobs with all their rows, and prunes those that finished longer ago than `keep`."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from onward.model.ids import first_id_at
from onward.store.concurrency import breakers
from onward.store.db.dialect import Dialect
from onward.store.db.transaction import Transaction
from onward.store.jobs import metrics, task_specs
from onward.store.jobs.keys import held_jobs
from onward.store.workflows import cascades, descendants
from onward.store.workflows.cascades import Cascade, Listing, Page, Remainder

_BATCH_SIZE = 1000
_FORGET_BREAKERS_AFTER = 86400.0  # at the earliest

# The tables whose rows go with a job, each with the column that holds its id.
_TABLES_BY_JOB = (
    ("onward_labels", "job_id"),
    ("onward_mailboxes", "job_id"),
    ("onward_keys", "job_id"),
    ("onward_edges", "child"),
    ("onward_joins", "joiner"),
    ("onward_work_order", "job_id"),
)
# One job can have any number of rows in these. Nothing reads them once the job is gone, so they can follow.
_HISTORY_TABLES = (
    "onward_attempts",
    "onward_records",
    "onward_messages",
    "onward_message_keys",
    "onward_stream_items",
)
_REMOVE_SOME = {
    Dialect.SQLITE: "DELETE FROM {0} WHERE rowid IN (SELECT rowid FROM {0} WHERE job_id IN (?ids) LIMIT ?)",
    Dialect.POSTGRES: "DELETE FROM {0} WHERE ctid = ANY(ARRAY("
    "SELECT ctid FROM {0} WHERE job_id IN (?ids) LIMIT ?))",
}
_ANY_HISTORY = " UNION ALL ".join(
    f"SELECT 1 FROM (SELECT 1 FROM {table} WHERE job_id IN (?ids) LIMIT 1) one" for table in _HISTORY_TABLES
)

_MEMBERS = Listing("onward_jobs WHERE 1 = 1", "workflow", ("id",), "NULL", descending=False)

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

# Each with whether it has ended, and if so with its size, counted up to a limit.
_OLD_WORKFLOWS = """
SELECT w.id, CASE WHEN w.ended_at < ? THEN (
    SELECT count(*) FROM (SELECT 1 FROM onward_jobs WHERE workflow = w.id LIMIT ?) members
) END
FROM onward_workflows w WHERE w.id > ? AND w.id < ? ORDER BY w.id LIMIT 100
"""

_UNNEEDED_WORKFLOWS = f"""
SELECT id FROM onward_workflows w WHERE id IN (?ids) AND (
    SELECT 1 FROM onward_jobs j WHERE j.workflow = w.id
    AND (j.state || '' NOT IN ('succeeded', 'cancelled') OR {_NEEDED}) LIMIT 1
) IS NULL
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
    """Deletes a batch of jobs with their attempts, records, labels, keys, edges, joins and messages."""
    if ids:
        tx.execute_later("DELETE FROM onward_jobs WHERE id IN (?ids)", ids)
        for table, column in _TABLES_BY_JOB:
            tx.execute_later(f"DELETE FROM {table} WHERE {column} IN (?ids)", ids)
        remove_histories(tx, ids)


def remove_histories(tx: Transaction, ids: list[str]) -> None:
    """Deletes a batch of the attempts, records and messages of deleted jobs, and defers the rest."""
    for table in _HISTORY_TABLES:
        tx.execute_later(_REMOVE_SOME[tx.dialect].format(table), ids, cascades.history_batch_size())
    if tx.query(_ANY_HISTORY, *[ids] * len(_HISTORY_TABLES)):
        cascades.leave(tx, Cascade.REMOVE_ROWS, [Remainder(ids[0], ids, alone=True)])


def remove_workflows(tx: Transaction, ids: list[str]) -> None:
    """Deletes a batch of these workflows' jobs, and those left empty. The rest is left for later."""
    if not ids:
        return
    page = Page(tx, _MEMBERS, dict.fromkeys(ids))
    members, rest = [member for _, member, _ in page.rows], page.rest()
    if rest and members:  # or a group's edges would all be left to its own batch
        sql = "SELECT 1 FROM onward_edges WHERE parent = j.id LIMIT 1 OFFSET 1"
        sql = f"SELECT id FROM onward_jobs j WHERE id IN (?ids) AND ({sql}) IS NULL"
        tx.execute_later(f"DELETE FROM onward_edges WHERE parent IN ({sql})", members)
    remove_jobs(tx, members)
    tx.execute_later("DELETE FROM onward_workflows WHERE id IN (?ids)", list(set(ids) - rest.keys()))
    cascades.leave(tx, Cascade.DELETE, (Remainder(each, [each], at is not None) for each, at in rest.items()))


def prune_some(tx: Transaction, keep: float, cursor: PruneCursor) -> PruneCursor | None:
    """Prunes one batch. Returns where to go on, or None at the end of the round."""
    cutoff = tx.now - keep if cursor.cutoff is None else cursor.cutoff
    sql = _SWEEPS[cursor.sweep]
    second = cascades.BATCH_SIZE + 1 if sql is _OLD_WORKFLOWS else cutoff
    seen = tx.query(sql, cutoff, second, cursor.after, first_id_at(cutoff + 1))
    if sql is _OLD_WORKFLOWS:
        totals = accumulate(size or 0 for _, size in seen)
        seen = seen[: max(1, sum(total <= cascades.BATCH_SIZE for total in totals))]
        if old_ids := [workflow_id for workflow_id, size in seen if size is not None]:
            _prune_workflows(tx, tx.column(_UNNEEDED_WORKFLOWS, old_ids, cutoff), cutoff)
    elif old := [_Ended(job_id, task, ended_at) for job_id, is_old, task, ended_at in seen if is_old]:
        _prune_jobs(tx, old, cutoff)
    if seen:
        last_id, *_ = seen[-1]
        return PruneCursor(cursor.sweep, last_id, cutoff)
    if cursor.sweep + 1 < len(_SWEEPS):
        return PruneCursor(cursor.sweep + 1, cutoff=cutoff)
    tx.execute("DELETE FROM onward_holds WHERE until < ?", tx.now)
    metrics.prune(tx)
    breakers.prune(tx, min(cutoff, tx.now - _FORGET_BREAKERS_AFTER))
    return None


def _prune_jobs(tx: Transaction, old: list[_Ended], cutoff: float) -> None:
    # Looked at again under lock, as someone may just have retried one.
    sql = (
        "SELECT id FROM onward_jobs WHERE id IN (?ids) AND ended_at < ? "
        "AND state || '' IN ('succeeded', 'cancelled') FOR UPDATE SKIP LOCKED"
    )
    ids = {job.id for job in old} - _kept_longer(tx, old)
    ids -= held_jobs.with_locked_keys(tx, list(ids))
    remove_jobs(tx, tx.column(sql, list(ids - _with_live_family(tx, "id", ids)), cutoff))


def _prune_workflows(tx: Transaction, ids: list[str], cutoff: float) -> None:
    # Looked at again under lock, as someone may just have retried a member.
    sql = "SELECT id FROM onward_workflows WHERE id IN (?ids) AND ended_at < ? FOR UPDATE SKIP LOCKED"
    ids = tx.column(sql, ids, cutoff)
    ids = list(set(ids) - cascades.under_way(tx, ids))
    sql = "SELECT workflow, task, max(ended_at) FROM onward_jobs WHERE workflow IN (?ids) GROUP BY 1, 2"
    old = set(ids) - _kept_longer(tx, list(map(_Ended._make, tx.query(sql, ids))))
    remove_workflows(tx, list(old - _with_live_family(tx, "workflow", old)))


def _with_live_family(tx: Transaction, column: str, ids: set[str]) -> set[str]:
    """Of these jobs or workflows, those that spawned jobs and have an unfinished ancestor.

    They are the only way by which cancelling that ancestor reaches the jobs below them.
    """
    sql = (
        f"SELECT DISTINCT {column}, parent FROM onward_jobs j WHERE {column} IN (?ids) "
        f"AND {descendants.has_spawned('j.id')}"
    )
    if not (spawners := tx.query(sql, list(ids))):
        return set()
    if cascades.under_way(tx, [cascades.FAMILIES]):  # the ancestor may have been cancelled just now
        return {found for found, _ in spawners}
    children, pending = defaultdict(list), []
    parents = {parent for _, parent in spawners if parent is not None}
    for job_id, parent, ended_at, _, _ in descendants.with_ancestors(tx, parents):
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
