"""Begins the next run of jobs that have called `ctx.restart`.

It removes what the last run recorded, so a job's thousandth run costs what its first did. Where that is more
than a batch, the job waits at a gate while later transactions remove the rest.
"""

import json
from collections import defaultdict
from collections.abc import Sequence

from onward.model.messages import sources_of, winner_of
from onward.model.passed_secrets import NextRun
from onward.model.records import Fence, Record, RecordKind, RecordStatus
from onward.model.task_spec import dump_options
from onward.store.db.dialect import Dialect
from onward.store.jobs import records, state
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, descendants
from onward.store.workflows.cascades import Cascade, Remainder

KEPT_ATTEMPTS = 100  # of earlier runs, besides the job's first
GATE = "restart"

# The first arguments stay, as they are what the job's key and `run_again` refer to.
_KEEP_FIRST_CALL = """
INSERT INTO onward_records (job_id, kind, name, status, ordinal, attempt, recorded_at, value, detail)
SELECT id, 'restart', '', 'done', 0, 0, ?, args, options FROM onward_jobs WHERE id IN (?ids)
ON CONFLICT DO NOTHING
"""
_NOTE_FORGOTTEN = """
UPDATE onward_records SET recorded_at = ?, attempt = (SELECT attempt FROM onward_jobs WHERE id = job_id)
WHERE job_id IN (?ids) AND kind = 'restart' AND name = ''
"""

# The lower bound skips what earlier restarts have removed, which PostgreSQL may not have vacuumed yet.
_OLD_ATTEMPTS = """
SELECT a.job_id, a.number FROM onward_jobs j
LEFT JOIN onward_records r ON r.job_id = j.id AND r.kind = 'restart' AND r.name = ''
JOIN onward_attempts a ON a.job_id = j.id AND a.number > coalesce(r.attempt, 0) - ?
    AND a.number <= j.attempt - ? AND a.number + 0 > 1
WHERE j.id IN (?ids)
"""
_TRIM_ATTEMPTS = f"DELETE FROM onward_attempts WHERE (job_id, number) IN ({_OLD_ATTEMPTS} LIMIT ?)"

# What stays belongs to the job or to its workflow, and not to one run.
_OF_THE_RUN = """NOT (r.kind = 'stream' AND r.name = 'end')
    AND r.kind NOT IN ('signal', 'log', 'call_undo', 'handler', 'handled', 'start', 'restart', 'copy')"""
# These are read before they go: a wait may have received a signal, and a spawn may lead to unfinished jobs.
_NEEDS_READING = """(r.status = 'done'
    AND (r.kind IN ('receive', 'first') OR (r.kind = 'step' AND coalesce(r.style, '') = 'spawn')))"""
_IS_NEW_LINK = "(r.ordinal = -1 AND r.attempt = (SELECT attempt FROM onward_jobs WHERE id = r.job_id))"

_PLAIN = f"FROM onward_records r WHERE r.job_id IN (?ids) AND {_OF_THE_RUN} AND NOT {_NEEDS_READING} LIMIT ?"
_REMOVE_PLAIN = {
    Dialect.SQLITE: f"DELETE FROM onward_records WHERE rowid IN (SELECT rowid {_PLAIN})",
    Dialect.POSTGRES: f"DELETE FROM onward_records WHERE ctid = ANY(ARRAY(SELECT ctid {_PLAIN}))",
}
_TO_READ = f"""
SELECT r.job_id, r.kind, r.name, CASE WHEN r.kind <> 'step' THEN r.detail END,
    (SELECT id FROM onward_jobs WHERE id = {{child}} AND parent = r.job_id AND r.kind = 'step')
FROM onward_records r WHERE r.job_id IN (?ids) AND {_NEEDS_READING} AND NOT {_IS_NEW_LINK} LIMIT ?
"""
_WITH_MORE_TO_FORGET = f"""
SELECT id FROM onward_jobs j WHERE id IN (?ids) AND (
    SELECT 1 FROM onward_records r WHERE r.job_id = j.id AND {_OF_THE_RUN}
    AND NOT ({_NEEDS_READING} AND {_IS_NEW_LINK}) LIMIT 1
) = 1
UNION SELECT job_id FROM ({_OLD_ATTEMPTS}) old
"""


def begin_next_runs(jobs: UnitOfWork, restarted: Sequence[tuple[JobRow, NextRun]]) -> None:
    """Gives each job its new stored arguments, and removes its steps, waits, undos and metadata."""
    if not restarted:
        return
    tx = jobs.tx
    tx.execute_later(_KEEP_FIRST_CALL, tx.now, [job.id for job, _ in restarted])
    for job, run in restarted:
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
    tx.update(
        "onward_jobs", "id, args, options", [(job.id, run.args, job.options_text) for job, run in restarted]
    )
    for job in _forget_some(jobs, [job for job, _ in restarted]):
        state.park(jobs, job, GATE)


def go_on(jobs: UnitOfWork, job_ids: list[str]) -> None:
    """Removes another batch of these jobs' last runs, and lets those go on that have nothing left."""
    rows = jobs.load(job_ids)
    # A cancellation that is going through a job's spawns by name would miss one that became a link.
    if any(job.state.finished for job in rows) and cascades.under_way(jobs.tx, [cascades.FAMILIES]):
        _leave(jobs, [job for job in rows if job.state.finished])
        rows = [job for job in rows if not job.state.finished]
    unfinished = {job.id for job in _forget_some(jobs, rows)}
    for job in rows:
        if job.gate == GATE and job.id not in unfinished:
            state.wake(jobs, job)


def _forget_some(jobs: UnitOfWork, rows: list[JobRow]) -> list[JobRow]:
    """Removes a batch of what these jobs' last runs left. Returns those whose rest is left for later."""
    tx, ids = jobs.tx, [job.id for job in rows]
    old_attempts = KEPT_ATTEMPTS, KEPT_ATTEMPTS, ids
    tx.execute_later(_TRIM_ATTEMPTS, *old_attempts, cascades.history_batch_size())
    tx.execute_later(_REMOVE_PLAIN[tx.dialect], ids, cascades.history_batch_size())
    changes = _read_and_erase(jobs, ids)
    records.put(tx, [(Fence(job.id, job.token, job.attempt), changes[job.id]) for job in rows])
    with_more = set(tx.column(_WITH_MORE_TO_FORGET, ids, *old_attempts))
    tx.execute_later(_NOTE_FORGOTTEN, tx.now, list(set(ids) - with_more))
    _leave(jobs, later := [job for job in rows if job.id in with_more])
    return later


def _leave(jobs: UnitOfWork, rows: list[JobRow]) -> None:
    cascades.leave(jobs.tx, Cascade.FORGET_RUN, (Remainder(job.workflow or job.id, [job.id]) for job in rows))


def _read_and_erase(jobs: UnitOfWork, ids: list[str]) -> defaultdict[str, list[Record]]:
    """By job, the writes that erase a batch of its waits and spawns.

    A signal goes with the wait that received it, so the next run can get it again.
    """
    tx = jobs.tx
    found = tx.query(_TO_READ.format(child=descendants.CHILD_ID[tx.dialect]), ids, cascades.BATCH_SIZE)
    is_live = descendants.with_unfinished(tx, [child for *_, child in found if child is not None])
    changes, links = defaultdict[str, list[Record]](list), []
    for job_id, kind, name, detail, child in found:
        if child is not None and child not in is_live:  # there was no room to look below it
            continue
        changes[job_id].append(Record(kind, name, RecordStatus.ERASED.value))
        if kind != RecordKind.STEP:
            signals = _signals_of(Record(kind, name, detail=detail))
            changes[job_id] += [
                Record(RecordKind.SIGNAL.value, each, RecordStatus.ERASED.value) for each in signals
            ]
        elif is_live.get(child):
            links.append((job_id, _link_to(child)))
    for job_id, link in links:  # last, as one may have the name of an earlier link that is erased
        changes[job_id].append(link)
    return changes


def _signals_of(done: Record) -> Sequence[str]:
    """The names under which a wait that is done may have received a signal."""
    if done.kind == RecordKind.RECEIVE:
        return sources_of(done).signals
    return [winner.name] if (winner := winner_of(done)).kind == "signal" else []


def _link_to(child: str) -> Record:
    """The record of a spawn by which cancelling the job still reaches the unfinished jobs below it.

    Its ordinal of -1 tells a rerun that it is no step of this run.
    """
    name = f"child {child} of an earlier run"
    return Record(RecordKind.STEP.value, name, value=json.dumps(child), style="spawn", ordinal=-1)
