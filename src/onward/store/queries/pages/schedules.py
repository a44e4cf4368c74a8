"""Reads what the pages add to a schedule: whether a worker can run it, and which one a job belongs to."""

import json

from onward.model.info import ScheduleInfo
from onward.model.new_jobs import JobTemplate
from onward.model.task_spec import GROUP_TASK
from onward.store.db.transaction import Transaction
from onward.store.jobs import task_specs
from onward.store.queries.indexes import id_in_options
from onward.store.queries.workers import live_workers

MAX_CALL_LENGTH = 20_000  # of a larger call, only the last task is looked at


def without_worker(tx: Transaction, schedules: list[ScheduleInfo]) -> dict[tuple[str, str | None], str]:
    """Returns, by name and app, what no live worker would do for each schedule that is not served."""
    active = {(each.name, each.app or ""): each for each in schedules if not each.retired}
    call = f"substr(call, 1, {MAX_CALL_LENGTH + 1})"
    sql = f"SELECT name, app, {call} FROM onward_schedules WHERE name IN (?names)"
    rows = tx.query(sql, [name for name, _ in active])
    workers = [worker for worker in live_workers(tx) if not worker.stopping]
    specs = task_specs.load(tx, {each.task for each in schedules})
    found = {}
    for name, app, call in rows:
        if (schedule := active.get((name, app))) is None:
            continue
        if len(call) <= MAX_CALL_LENGTH:
            templates = [JobTemplate(*fields) for fields, _ in json.loads(call)["jobs"]]
            needed = [(each.task, each.queue) for each in templates if each.task != GROUP_TASK]
        else:
            needed = [(schedule.task, specs[schedule.task].queue)] if schedule.task in specs else []
        unserved = [
            (task, queue) for task, queue in needed if not any(w.serves(task, queue) for w in workers)
        ]
        if not any(app in ("", worker.app) for worker in workers):
            found[name, schedule.app] = (
                f"No worker {f'of {app} ' if app else ''}is running, so it does not fire."
            )
        elif unserved:
            found[name, schedule.app] = "No worker can run {} in the queue {}.".format(*unserved[0])
    return found


def schedule_of_job(tx: Transaction, job_id: str) -> tuple[str, str] | None:
    """Returns the name and app of the schedule that made a job, or None if that is no longer stored."""
    schedule_id = tx.value(
        f"SELECT {id_in_options(tx.dialect, 'schedule_id')} FROM onward_jobs WHERE id = ?", job_id
    )
    found = tx.query("SELECT name, app FROM onward_schedules WHERE id = ?", schedule_id)
    return next(((name, app) for name, app in found), None)
