"""Updates a schedule when one of its runs ends: its previous result, and whether the run's slot has run.

A run that is cancelled before it starts leaves a gap, so that a backfill can run its slot later.
"""

from onward.model.schedule_rules import RunKind
from onward.model.states import State
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import JobRow
from onward.store.schedules import slot_gaps
from onward.store.schedules.schedule_rows import LIVE_KINDS
from onward.store.schedules.slot_gaps import Gap, to_micros

_LATER_RUNS = f"""
SELECT r.schedule, r.number, r.job_id FROM onward_runs r JOIN onward_schedules s ON s.id = r.schedule
WHERE r.schedule IN (?ids) AND r.job_id IN (?ids) AND r.number > s.previous_number
AND r.kind IN {LIVE_KINDS} ORDER BY r.number
"""

_NEVER_STARTED = f"""
SELECT schedule, slot, job_id FROM onward_runs r
WHERE schedule IN (?ids) AND job_id IN (?ids) AND kind IN ('{RunKind.LIVE}', '{RunKind.BACKFILL}')
AND going = 1 AND NOT EXISTS (
    SELECT 1 FROM onward_runs
    WHERE schedule = r.schedule AND number > r.number AND slot = r.slot AND kind = '{RunKind.RERUN}'
)
AND NOT EXISTS (SELECT 1 FROM onward_jobs WHERE workflow = r.job_id AND (attempt > 0 OR ended_at IS NULL))
"""


def record(tx: Transaction, finished: list[JobRow]) -> None:
    """Updates the schedules of the runs among `finished`, which are single jobs and workflows' last jobs."""
    runs = [job for job in finished if "schedule_id" in job.options]
    if not runs:
        return
    tx.lock(LockKind.SCHEDULE, _schedules_of(runs))
    if succeeded := [job for job in runs if job.state is State.SUCCEEDED]:
        _store_previous_results(tx, succeeded)
    # Only a run that was cancelled and then retried has a gap to remove.
    slot_gaps.remove_for_runs(tx, [job.id for job in runs if job.attempt or job.state is State.SUCCEEDED])
    if cancelled := [job for job in runs if job.state is State.CANCELLED and not job.attempt]:
        unstarted = tx.query(_NEVER_STARTED, _schedules_of(cancelled), [job.id for job in cancelled])
        gaps = [
            Gap(schedule, to_micros(slot), to_micros(slot), job_id) for schedule, slot, job_id in unstarted
        ]
        slot_gaps.add(tx, gaps)


def _store_previous_results(tx: Transaction, succeeded: list[JobRow]) -> None:
    """Stores each schedule's previous result: that of the run fired last, in whichever order runs end."""
    results = {job.id: job.result for job in succeeded}
    later = tx.query(_LATER_RUNS, _schedules_of(succeeded), list(results))
    latest = {schedule: (schedule, number, results[job_id]) for schedule, number, job_id in later}
    tx.update("onward_schedules", "id, previous_number, previous_result", sorted(latest.values()))


def _schedules_of(runs: list[JobRow]) -> list[str]:
    return list({job.options["schedule_id"] for job in runs})
