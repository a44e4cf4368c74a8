"""Every change that the dashboard can make. Forms and the JSON API call these same functions."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

from starlette.exceptions import HTTPException

from onward.client import bulk
from onward.dashboard.data import DashboardData
from onward.dashboard.params import FILTERS, Params
from onward.model import names
from onward.model.errors import InvalidState, JobNotFound
from onward.model.states import State
from onward.store.db.transaction import chunks
from onward.store.engine import workers
from onward.store.jobs import undelivered_events
from onward.store.queries import summaries
from onward.store.queries.summaries import Search
from onward.text import parse
from onward.text.format import format_count

FORM_SECONDS, API_SECONDS = 1.0, 10.0  # how long one request works on a bulk action
PAST = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}
MOST_IDS = 1000

_NAMED_OPTIONS = ("queue", "key", "unique", "replace", "lock")
_TIMED_OPTIONS: dict[str, Callable[[str], object]] = {
    "delay": parse.parse_duration,
    "timeout": parse.parse_duration,
    "at": parse.parse_due_time,
    "expires": parse.parse_deadline,
}


@dataclass(frozen=True, slots=True)
class Done:
    message: str
    data: dict[str, Any] = field(default_factory=dict)
    location: str | None = None  # the page to show next, if not the same
    again: list[tuple[str, str]] | None = None  # the form to send to go on
    status: int = 200


def enqueue(board: DashboardData, fields: Params) -> Done:
    fields.only("task", "args", "kwargs", "priority", "labels", *_NAMED_OPTIONS, *_TIMED_OPTIONS)
    args = fields.value("args") if "args" in fields else []
    kwargs = fields.value("kwargs") if "kwargs" in fields else {}
    if not isinstance(args, list) or not isinstance(kwargs, dict):
        raise TypeError('args must be a JSON list, such as [42], and kwargs an object, such as {"size": 2}')
    options: dict[str, Any] = {name: fields.text(name, exact=not fields.typed) for name in _NAMED_OPTIONS}
    options |= {name: fields.read(name, reader) for name, reader in _TIMED_OPTIONS.items()}
    options["priority"] = fields.number("priority", 1 - 2**31, 2**31 - 1)
    labels = fields.texts("labels")
    options["labels"] = (
        [*filter(None, map(str.strip, ",".join(labels).split(",")))] if fields.typed else labels
    )
    given = {name: value for name, value in options.items() if value is not None}
    job = board.app.enqueue_json(names.checked(fields.required("task"), "task"), args, kwargs, **given)
    message = "That job exists already." if job.duplicate else "Enqueued."
    data = {"id": job.id, "duplicate": job.duplicate}
    return Done(message, data, f"/jobs/{job.id}", status=200 if job.duplicate else 201)


def retry(board: DashboardData, fields: Params, id: str) -> Done:
    fields.only()
    (job := board.app.job(id)).retry()
    return Done("The job will run again.", {"id": job.id})


def cancel(board: DashboardData, fields: Params, id: str) -> Done:
    fields.only("reason")
    job = board.app.job(id)
    state = job.cancel(fields.text("reason") or "it was cancelled from the dashboard")
    return Done(
        "Stopping the job." if state is State.RUNNING else "Cancelled.", {"id": job.id, "state": state}
    )


def delete(board: DashboardData, fields: Params, id: str) -> Done:
    fields.only()
    (job := board.app.job(id)).delete()
    return Done("Deleted.", {"id": job.id}, "/jobs")


def signal(board: DashboardData, fields: Params, id: str) -> Done:
    fields.only("name", "value")
    job, name = board.app.job(id), fields.required("name")
    accepted = job.signal(_stored_name(board, job.id, name), fields.value("value"))
    if accepted:
        message = f"Sent the signal {name!r}."
    elif name in job.info().signals:
        message = f"An earlier signal {name!r} stands; this one was dropped."
    else:
        message = f"The job has stopped waiting for {name!r}, so the signal came too late."
    return Done(message, {"id": job.id, "delivered": accepted})


def resolve(board: DashboardData, fields: Params, id: str) -> Done:
    fields.only("step", "happened", "result")
    if (happened := fields.flag("happened")) is None:
        raise ValueError("say whether the step took effect: happened must be true or false")
    job, step = board.app.job(id), fields.required("step", exact=True)
    job.resolve(_stored_name(board, job.id, step), happened, fields.value("result"))
    return Done(
        "Recorded as done. The job goes on." if happened else "The step will run again.", {"id": job.id}
    )


def _stored_name(board: DashboardData, job_id: str, shown: str) -> str:
    return board.read(lambda tx: summaries.stored_name(tx, job_id, shown))


def in_bulk(action: bulk.Action, board: DashboardData, fields: Params) -> Done:
    """Works for a while and says where to go on, so that no request is long and the server keeps nothing."""
    if "ids" in fields:
        return _on_chosen(action, board, fields)
    fields.only(*FILTERS, "before", "all", *(("done", "refused", "why") if fields.typed else ()))
    if (wanted := fields.search()) == Search() and not fields.flag("all"):
        raise ValueError(f"choose some jobs with ids or a filter, or set all to true to {action} every one")
    wanted = cast(Search, bulk.narrowed(action, wanted))
    done, refused = (fields.number(name, 0, 10**12) or 0 for name in ("done", "refused"))
    tally, before = bulk.BulkResult(done, refused, fields.text("why")), fields.cursor()
    deadline = time.monotonic() + (FORM_SECONDS if fields.typed else API_SECONDS)
    while True:
        ids, before = summaries.find(board.app.database, wanted, 4 * bulk.AT_ONCE, before)
        for some in chunks(ids, bulk.AT_ONCE):
            tally = bulk.act_on(board.app, action, wanted, list(some), tally)
            time.sleep(bulk.GAP)
        if before is None:
            return _tallied(action, tally)
        if time.monotonic() > deadline:
            progress = {
                "done": str(tally.done),
                "refused": str(tally.refused),
                "why": tally.first_refusal or "",
            }
            again = [*fields.pairs(FILTERS), ("all", "true"), ("before", before), *progress.items()]
            return replace(_tallied(action, tally, before), again=again)


def _on_chosen(action: bulk.Action, board: DashboardData, fields: Params) -> Done:
    fields.only("ids")
    if len(ids := list(dict.fromkeys(fields.texts("ids")))) > MOST_IDS:
        raise ValueError(f"give at most {MOST_IDS:,} ids, or use a filter")
    refusals = []
    for job_id in ids:
        try:
            getattr(board.app.job(job_id), action)()
        except (InvalidState, JobNotFound) as refusal:
            refusals.append(str(refusal))
    return _tallied(
        action, bulk.BulkResult(len(ids) - len(refusals), len(refusals), next(iter(refusals), None))
    )


def _tallied(action: bulk.Action, tally: bulk.BulkResult, before: str | None = None) -> Done:
    message = f"{PAST[action]} {format_count(tally.done, 'job')}{' so far' if before else ''}."
    if tally.refused:
        message += f" {tally.refused:,} refused, the first because: {tally.first_refusal}"
    return Done(message, asdict(tally) | {"next": before})


def act_on_events(action: undelivered_events.Action, board: DashboardData, fields: Params) -> Done:
    """Resends or discards undelivered events: those named, one listener's, or all."""
    fields.only("ids", "listener", "all")
    if len(ids := fields.texts("ids")) > MOST_IDS:
        raise ValueError(f"give at most {MOST_IDS:,} ids, or a listener")
    act = board.app.resend_events if action == "resend" else board.app.discard_events
    done = act(*ids, listener=fields.text("listener"), all=bool(fields.flag("all")))
    return Done(
        f"{'Resent' if action == 'resend' else 'Discarded'} {format_count(done, 'event')}.", {"done": done}
    )


def pause_queue(board: DashboardData, fields: Params, name: str) -> Done:
    fields.only("name")
    return Done(f"Paused {name}. Its running jobs will finish.", {"changed": board.app.pause(name)})


def resume_queue(board: DashboardData, fields: Params, name: str) -> Done:
    fields.only("name")
    return Done(f"Resumed {name}.", {"changed": board.app.resume(name)})


def stop_worker(board: DashboardData, fields: Params, name: str) -> Done:
    fields.only("name")
    worker = names.checked(name, "a worker's id")
    if not board.app.database.write(lambda tx: workers.ask_to_stop(tx, worker), repeatable=True):
        raise HTTPException(404, f"there is no worker {worker!r}. It may have stopped already")
    return Done("Asked the worker to stop.", {"id": worker})


def owner(fields: Params, *others: str) -> str | None:
    """Whose schedule is meant. `-` stands for one that was stored at run time, and so has no app."""
    fields.only("name", "app", *others)
    return "" if (app := fields.text("app", exact=True)) == "-" else app


def pause_schedule(board: DashboardData, fields: Params, name: str) -> Done:
    return Done(f"Paused {name}.", {"changed": board.app.schedules.pause(name, app=owner(fields))})


def resume_schedule(board: DashboardData, fields: Params, name: str) -> Done:
    return Done(f"Resumed {name}.", {"changed": board.app.schedules.resume(name, app=owner(fields))})


def run_schedule(board: DashboardData, fields: Params, name: str) -> Done:
    job = board.app.schedules.run_now(name, app=owner(fields))
    return Done(f"Started a run of {name}.", {"id": job.id}, f"/jobs/{job.id}")


def backfill_schedule(board: DashboardData, fields: Params, name: str) -> Done:
    zone = "Z" if fields.typed else ""  # the form's pickers are in UTC, and send no zone
    start, end = (parse.parse_due_time(fields.required(edge) + zone) for edge in ("start", "end"))
    app, rerun = owner(fields, "start", "end", "rerun"), bool(fields.flag("rerun"))
    jobs = board.app.schedules.backfill(name, start, end, rerun=rerun, app=app)
    message = (
        f"Enqueued {format_count(len(jobs), 'run')}." if jobs else "No slot is missing between these times."
    )
    return Done(message, {"ids": [job.id for job in jobs]})


def delete_schedule(board: DashboardData, fields: Params, name: str) -> Done:
    board.app.schedules.delete(name, app=owner(fields))
    return Done(f"Deleted {name}. Its jobs stay.", location="/schedules")
