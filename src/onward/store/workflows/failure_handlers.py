"""Starts the failure handlers of jobs that have failed or been cancelled."""

from collections import defaultdict

from onward.model.ids import new_ids
from onward.model.task_spec import JobOptions
from onward.model.values import encode
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import cascades, dependencies, follow_ups
from onward.store.workflows.cascades import Cascade, Remainder

_HANDLERS = f"""
SELECT r.job_id, r.kind, r.name, {follow_ups.STORED_COLUMNS} FROM onward_records r
WHERE r.job_id IN (?ids) AND r.kind = 'handler' ORDER BY r.job_id, r.ordinal
"""

_MARK_HANDLED = """
UPDATE onward_records SET kind = 'handled'
WHERE job_id IN (?ids) AND kind = 'handler' AND CAST(job_id AS TEXT) || name IN (?names)
"""


def start_handlers(jobs: UnitOfWork, unsuccessful: list[JobRow]) -> None:
    """Makes a job of each handler that is stored with these jobs. What exceeds a batch is left for later.

    A handler's record changes its kind as its job is made, so it runs once however often its call fails.
    """
    tx, by_id = jobs.tx, {job.id: job for job in unsuccessful}
    if not by_id or not (stored := list(map(follow_ups.Stored._make, tx.query(_HANDLERS, list(by_id))))):
        return
    loaded = follow_ups.load_batch(tx, stored) if tx.cascade_bytes < cascades.BATCH_BYTES else []
    started, later = stored[: len(loaded)], defaultdict(set)
    for each in stored[len(loaded) :]:
        later[str(by_id[each.job_id].workflow)].add(each.job_id)
    cascades.leave(tx, Cascade.START_HANDLERS, (Remainder(owner, list(ids)) for owner, ids in later.items()))
    tx.execute_later(_MARK_HANDLED, list(by_id), [each.job_id + each.name for each in started])
    dependencies.load_root_causes(jobs, (by_id[each.job_id] for each in started))
    rows = []
    for each, handler, new_id in zip(started, loaded, new_ids(len(loaded)), strict=True):
        job = by_id[each.job_id]
        extra: JobOptions = {"failure": encode(dependencies.root_cause(jobs, job).failure)}
        if "trace" in job.options:
            extra["trace"] = job.options["trace"]
        rows.append(follow_ups.new_row(tx, new_id, handler, extra, parent=job.id))
    follow_ups.start(jobs, rows)
