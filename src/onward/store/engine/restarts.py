"""Begins the next run of jobs that have called `ctx.restart`.

It removes what the last run recorded, so a job's thousandth run costs what its first did.
"""

import json
from collections import defaultdict
from collections.abc import Sequence

from onward.model.messages import sources_of, winner_of
from onward.model.passed_secrets import NextRun
from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.model.states import State
from onward.model.task_spec import dump_options
from onward.store.db.transaction import Transaction
from onward.store.jobs import records
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import descendants

KEPT_ATTEMPTS = 100  # of earlier runs, besides the job's first

# The lower bound skips what earlier restarts have removed, which PostgreSQL may not have vacuumed yet.
_TRIM_ATTEMPTS = f"""
DELETE FROM onward_attempts WHERE (job_id, number) IN (
    SELECT a.job_id, a.number FROM onward_jobs j
    LEFT JOIN onward_records r ON r.job_id = j.id AND r.kind = 'restart' AND r.name = ''
    JOIN onward_attempts a ON a.job_id = j.id AND a.number > coalesce(r.attempt, 0) - {KEPT_ATTEMPTS}
        AND a.number <= j.attempt - {KEPT_ATTEMPTS} AND a.number + 0 > 1
    WHERE j.id IN (?ids)
)
"""

# The first arguments stay, as they are what the job's key and `run_again` refer to.
_NOTE_RESTART = """
INSERT INTO onward_records (job_id, kind, name, status, ordinal, attempt, recorded_at, value, detail)
SELECT id, 'restart', '', 'done', 0, attempt, ?, args, options FROM onward_jobs WHERE id IN (?ids)
ON CONFLICT (job_id, kind, name) DO UPDATE SET attempt = excluded.attempt, recorded_at = excluded.recorded_at
"""

# What stays belongs to the job or to its workflow, and not to one run.
_FORGET_RUN = """
DELETE FROM onward_records WHERE job_id IN (?ids) AND NOT (kind = 'stream' AND name = 'end')
    AND kind NOT IN ('signal', 'log', 'call_undo', 'handler', 'handled', 'start', 'restart', 'copy')
"""

_ENDED_WAITS_OF_JOBS_WITH_SIGNALS = """
SELECT job_id, kind, name, detail FROM onward_records r
WHERE job_id IN (?ids) AND kind IN ('receive', 'first') AND status = 'done'
    AND (SELECT 1 FROM onward_records WHERE job_id = r.job_id AND kind = 'signal' LIMIT 1) = 1
"""


def begin_next_runs(jobs: UnitOfWork, restarted: Sequence[tuple[JobRow, NextRun]]) -> None:
    """Gives each job its new stored arguments, and removes its steps, waits, undos and metadata."""
    if not restarted:
        return
    tx, ids = jobs.tx, [job.id for job, _ in restarted]
    changes = _received_signals(tx, ids)
    tree = descendants.descendants(tx, ids)
    tx.execute_later(_TRIM_ATTEMPTS, ids)
    tx.execute_later(_NOTE_RESTART, tx.now, ids)
    tx.execute_later(_FORGET_RUN, ids)
    for job, run in restarted:
        changes[job.id] += _links_to_live_children(tree, job.id)
        jobs.read_whole_options(job)
        options = job.options.copy()
        # These say how to read the old arguments.
        options.pop("untyped", None)
        options.pop("inputs", None)
        options.pop("given", None)
        options.pop("secrets", None)
        if run.secrets:
            options["secrets"] = run.secrets
        options["run"] = options.get("run", 1) + 1
        job.options, job.options_text = options, dump_options(options)
    records.put(tx, [(Fence(job.id, job.token, job.attempt), changes[job.id]) for job, _ in restarted])
    tx.update(
        "onward_jobs", "id, args, options", [(job.id, run.args, job.options_text) for job, run in restarted]
    )


def _received_signals(tx: Transaction, ids: list[str]) -> defaultdict[str, list[Record]]:
    """By job, the records that erase the signals which it has received. The next run can get those again."""
    erasures = defaultdict[str, list[Record]](list)
    for job_id, kind, name, detail in tx.query(_ENDED_WAITS_OF_JOBS_WITH_SIGNALS, ids):
        wait = Record(kind, name, detail=detail)
        if kind == RecordKind.RECEIVE:
            names = sources_of(wait).signals
        else:
            names = [winner.name] if (winner := winner_of(wait)).kind == "signal" else []
        erasures[job_id] += [
            Record(RecordKind.SIGNAL.value, each, RecordStatus.ERASED.value) for each in names
        ]
    return erasures


def _links_to_live_children(tree: descendants.Tree, job_id: str) -> list[Record]:
    """Records of spawns by which cancelling the job still reaches the unfinished jobs below it.

    Their ordinal of -1 tells a rerun that they are no steps of this run.
    """
    live = {child.workflow or child.id for child in tree.get(job_id, ()) if _has_unfinished(tree, child)}
    return [
        Record(
            RecordKind.STEP.value,
            f"child {child} of an earlier run",
            value=json.dumps(child),
            style="spawn",
            ordinal=-1,
        )
        for child in sorted(live)
    ]


def _has_unfinished(tree: descendants.Tree, child: descendants.Descendant) -> bool:
    pending = [child]
    while pending:
        if not State((job := pending.pop()).state).finished:
            return True
        pending += tree.get(job.id, ())
    return False
