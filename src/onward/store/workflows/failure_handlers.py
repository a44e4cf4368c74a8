"""Starts the failure handlers of jobs that have failed or been cancelled."""

import json

from onward.model.ids import new_ids
from onward.model.new_jobs import FollowUp
from onward.model.task_spec import JobOptions
from onward.model.values import encode
from onward.store.jobs.unit_of_work import JobRow, UnitOfWork
from onward.store.workflows import dependencies, follow_ups


def start_handlers(jobs: UnitOfWork, unsuccessful: list[JobRow]) -> None:
    """Makes a job of each handler that is stored with these jobs.

    A handler's record changes its kind as its job is made, so it runs once however often its call fails.
    """
    if not unsuccessful:
        return
    sql = (
        "UPDATE onward_records SET kind = 'handled' WHERE job_id IN (?ids) AND kind = 'handler' "
        "RETURNING job_id, value"
    )
    handlers = jobs.tx.query(sql, [job.id for job in unsuccessful])
    rows = []
    for (job_id, text), new_id in zip(handlers, new_ids(len(handlers)), strict=True):
        (job,) = jobs.load([job_id])
        extra: JobOptions = {"failure": encode(dependencies.root_cause(jobs, job).failure)}
        if "trace" in job.options:
            extra["trace"] = job.options["trace"]
        rows.append(follow_ups.new_row(jobs.tx, new_id, FollowUp(*json.loads(text)), extra, parent=job_id))
    follow_ups.start(jobs, rows)
