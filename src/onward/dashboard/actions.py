"""Every change that the dashboard can make. Forms and the JSON API call these same functions."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from starlette.exceptions import HTTPException

from onward.client import bulk
from onward.dashboard.data import DashboardData
from onward.dashboard.params import FILTER_NAMES, Params
from onward.model import names
from onward.model.states import State
from onward.store.engine import workers
from onward.store.jobs.undelivered_events import EventAction
from onward.store.queries.redactors import unredacted_step_name
from onward.store.queries.search import JobFilter
from onward.text import parse
from onward.text.format import format_count

FORM_BULK_TIMEOUT, API_BULK_TIMEOUT = 1.0, 10.0  # how long one request works on a bulk action
MAX_IDS = 1000

_NAMED_OPTIONS = ("queue", "key", "unique", "replace", "lock")
_TIMED_OPTIONS: dict[str, Callable[[str], object]] = {
    "delay": parse.parse_duration,
    "timeout": parse.parse_duration,
    "at": parse.parse_due_time,
    "expires": parse.parse_deadline,
}


@dataclass(frozen=True, slots=True)
class ActionResult:
    """What a change answers, to a form and to the JSON API."""

    message: str  # what a page shows
    body: dict[str, Any] = field(default_factory=dict)  # what the JSON API returns
    location: str | None = None  # the page to show next, if not the same
    again: list[tuple[str, str]] | None = None  # the form that continues an unfinished bulk action
    status: int = 200


def enqueue(data: DashboardData, params: Params) -> ActionResult:
    """Enqueues a job from a task name, JSON arguments and options."""
    params.allow_only(
        "task", "args", "kwargs", "priority", "labels", "headers", *_NAMED_OPTIONS, *_TIMED_OPTIONS
    )
    args = params.value("args") if "args" in params else []
    kwargs = params.value("kwargs") if "kwargs" in params else {}
    if not isinstance(args, list) or not isinstance(kwargs, dict):
        raise TypeError('args must be a JSON list, such as [42], and kwargs an object, such as {"size": 2}')
    options: dict[str, Any] = {name: params.text(name, exact=not params.from_form) for name in _NAMED_OPTIONS}
    options |= {name: params.read(name, parser) for name, parser in _TIMED_OPTIONS.items()}
    options["priority"] = params.number("priority", 1 - 2**31, 2**31 - 1)
    options["headers"] = params.value("headers") if "headers" in params else None
    labels = params.texts("labels")
    options["labels"] = (
        [*filter(None, map(str.strip, ",".join(labels).split(",")))] if params.from_form else labels
    )
    given = {name: value for name, value in options.items() if value is not None}
    job = data.app.enqueue_json(names.checked(params.required("task"), "task"), args, kwargs, **given)
    message = "That job exists already." if job.duplicate else "Enqueued."
    body = {"id": job.id, "duplicate": job.duplicate}
    return ActionResult(message, body, f"/jobs/{job.id}", status=200 if job.duplicate else 201)


def retry(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Runs a failed or cancelled job again, or a scheduled one now."""
    params.allow_only()
    (job := data.app.job(id)).retry()
    return ActionResult("The job will run again.", {"id": job.id})


def cancel(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Cancels a job, with the given reason or a default one."""
    params.allow_only("reason")
    job = data.app.job(id)
    state = job.cancel(params.text("reason") or "it was cancelled from the dashboard")
    return ActionResult(
        "Stopping the job." if state is State.RUNNING else "Cancelled.", {"id": job.id, "state": state}
    )


def delete(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Deletes a job, and leads back to the list of jobs."""
    params.allow_only()
    (job := data.app.job(id)).delete()
    return ActionResult("Deleted.", {"id": job.id}, "/jobs")


def signal(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Sends a signal to a job, and says why if it was not accepted."""
    params.allow_only("name", "value")
    job, name = data.app.job(id), params.required("name")
    accepted = job.signal(_unredacted_name(data, job.id, name), params.value("value"))
    if accepted:
        message = f"Sent the signal {name!r}."
    elif name in job.info().signals:
        message = f"An earlier signal {name!r} stands; this one was dropped."
    else:
        message = f"The job has stopped waiting for {name!r}, so the signal came too late."
    return ActionResult(message, {"id": job.id, "delivered": accepted})


def resolve(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Records whether a step that is in doubt took effect."""
    params.allow_only("step", "happened", "result")
    if (happened := params.flag("happened")) is None:
        raise ValueError("say whether the step took effect: happened must be true or false")
    job, step = data.app.job(id), params.required("step", exact=True)
    job.resolve(_unredacted_name(data, job.id, step), happened, params.value("result"))
    return ActionResult(
        "Recorded as done. The job goes on." if happened else "The step will run again.", {"id": job.id}
    )


def _unredacted_name(data: DashboardData, job_id: str, shown: str) -> str:
    return data.read(lambda tx: unredacted_step_name(tx, job_id, shown))


def act_on_jobs(action: bulk.JobAction, data: DashboardData, params: Params) -> ActionResult:
    """Retries, cancels or deletes the jobs that are named by `ids` or match a filter.

    With a filter it works for a limited time and then says where to continue, so that no request is long and
    the server keeps no state.
    """
    if "ids" in params:
        return _act_on_ids(action, data, params)
    params.allow_only(
        *FILTER_NAMES, "before", "all", *(("done", "refused", "why") if params.from_form else ())
    )
    if (job_filter := params.job_filter()) == JobFilter() and not params.flag("all"):
        raise ValueError(f"choose some jobs with ids or a filter, or set all to true to {action} every one")
    done, refused = (params.number(name, 0, 10**12) or 0 for name in ("done", "refused"))
    progress = bulk.BulkProgress(params.cursor(), bulk.BulkResult(done, refused, params.text("why")))
    timeout = FORM_BULK_TIMEOUT if params.from_form else API_BULK_TIMEOUT
    for _ in bulk.act_on_matching(data.app, action, job_filter, progress, timeout):
        pass
    result = _describe_bulk_result(action, progress.result, progress.before)
    if progress.before is None:
        return result
    again = [
        *params.pairs(FILTER_NAMES),
        ("all", "true"),
        ("before", progress.before),
        ("done", str(progress.result.done)),
        ("refused", str(progress.result.refused)),
        ("why", progress.result.first_refusal or ""),
    ]
    return replace(result, again=again)


def _act_on_ids(action: bulk.JobAction, data: DashboardData, params: Params) -> ActionResult:
    params.allow_only("ids")
    if len(ids := list(dict.fromkeys(params.texts("ids")))) > MAX_IDS:
        raise ValueError(f"give at most {MAX_IDS:,} ids, or use a filter")
    return _describe_bulk_result(action, bulk.act_on_ids(data.app, action, ids).totals)


def _describe_bulk_result(
    action: bulk.JobAction, totals: bulk.BulkResult, before: str | None = None
) -> ActionResult:
    message = f"{bulk.PAST_TENSE[action]} {format_count(totals.done, 'job')}{' so far' if before else ''}."
    if totals.refused:
        message += f" {totals.refused:,} refused, the first because: {totals.first_refusal}"
    return ActionResult(message, asdict(totals) | {"next": before})


def act_on_events(action: EventAction, data: DashboardData, params: Params) -> ActionResult:
    """Resends or discards undelivered events: those named, one listener's, or all."""
    params.allow_only("ids", "listener", "all")
    if len(ids := params.texts("ids")) > MAX_IDS:
        raise ValueError(f"give at most {MAX_IDS:,} ids, or a listener")
    act = data.app.resend_events if action == "resend" else data.app.discard_events
    done = act(*ids, listener=params.text("listener"), all=bool(params.flag("all")))
    return ActionResult(f"{bulk.PAST_TENSE[action]} {format_count(done, 'event')}.", {"done": done})


def pause_queue(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Stops workers from starting jobs of a queue."""
    params.allow_only("name")
    return ActionResult(f"Paused {name}. Its running jobs will finish.", {"changed": data.app.pause(name)})


def resume_queue(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Lets workers start jobs of a paused queue again."""
    params.allow_only("name")
    return ActionResult(f"Resumed {name}.", {"changed": data.app.resume(name)})


def stop_worker(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Asks a worker to shut down gracefully."""
    params.allow_only("name")
    worker = names.checked(name, "a worker's id")
    if not data.app.database.write(lambda tx: workers.ask_to_stop(tx, worker), repeatable=True):
        raise HTTPException(404, f"there is no worker {worker!r}. It may have stopped already")
    return ActionResult("Asked the worker to stop.", {"id": worker})


def schedule_app(params: Params, *others: str) -> str | None:
    """Returns the app whose schedule is meant, and refuses any parameter but `name`, `app` and `others`.

    `-` stands for a schedule that was stored at run time, and so has no app.
    """
    params.allow_only("name", "app", *others)
    return "" if (app := params.text("app", exact=True)) == "-" else app


def pause_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Stops a schedule from firing."""
    return ActionResult(
        f"Paused {name}.", {"changed": data.app.schedules.pause(name, app=schedule_app(params))}
    )


def resume_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Lets a paused schedule fire again."""
    return ActionResult(
        f"Resumed {name}.", {"changed": data.app.schedules.resume(name, app=schedule_app(params))}
    )


def run_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Starts one run of a schedule now, and leads to its job."""
    job = data.app.schedules.run_now(name, app=schedule_app(params))
    return ActionResult(f"Started a run of {name}.", {"id": job.id}, f"/jobs/{job.id}")


def backfill_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Enqueues the runs of a schedule's slots between two times."""
    zone = "Z" if params.from_form else ""  # the form's pickers are in UTC, and send no zone
    start, end = (parse.parse_due_time(params.required(edge) + zone) for edge in ("start", "end"))
    app, rerun = schedule_app(params, "start", "end", "rerun"), bool(params.flag("rerun"))
    jobs = data.app.schedules.backfill(name, start, end, rerun=rerun, app=app)
    message = (
        f"Enqueued {format_count(len(jobs), 'run')}." if jobs else "No slot is missing between these times."
    )
    return ActionResult(message, {"ids": [job.id for job in jobs]})


def delete_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Deletes a schedule, and keeps its jobs."""
    data.app.schedules.delete(name, app=schedule_app(params))
    return ActionResult(f"Deleted {name}. Its jobs stay.", location="/schedules")
