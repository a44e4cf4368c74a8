"""Every change that the dashboard can make. Forms and the JSON API call these same functions."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC
from typing import Any

from starlette.exceptions import HTTPException

from onward.client import bulk
from onward.client.operations import confirmation, plans
from onward.client.operations.confirmation import SeenJob, SeenSchedule
from onward.client.operations.plan_batches import Outcome, Plan
from onward.dashboard import enqueue_form
from onward.dashboard.data import DashboardData
from onward.dashboard.params import FILTER_NAMES, Params
from onward.model import names
from onward.model.errors import InvalidState
from onward.model.states import State
from onward.store.engine import workers
from onward.store.jobs.undelivered_events import EventAction
from onward.store.queries.reach import JobAction
from onward.store.queries.search import JobFilter
from onward.text import parse
from onward.text.format import format_count

FORM_BULK_TIMEOUT, API_BULK_TIMEOUT = 1.0, 10.0  # how long one request works on a bulk action
MAX_IDS = 1000

_TOTALS = ("done", "with_them", "cancelled", "already", "refused")
_NAMED_OPTIONS = ("queue", "key", "unique", "replace", "lock", "tenant")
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
    totals: list[tuple[str, str]] | None = (
        None  # the fields with which the next plan adds to this one's counts
    )
    status: int = 200


def enqueue(data: DashboardData, params: Params) -> ActionResult:
    """Enqueues a job from a task name, JSON arguments and options."""
    params.allow_only(
        "task",
        "args",
        "kwargs",
        "priority",
        "labels",
        "headers",
        *_NAMED_OPTIONS,
        *_TIMED_OPTIONS,
        *enqueue_form.argument_fields(params),
    )
    task = names.checked(params.required("task"), "task")
    args, kwargs = enqueue_form.read_arguments(data.app, task, params)
    options: dict[str, Any] = {name: params.text(name, exact=not params.from_form) for name in _NAMED_OPTIONS}
    options |= {name: params.read(name, parser) for name, parser in _TIMED_OPTIONS.items()}
    options["priority"] = params.number("priority", 1 - 2**31, 2**31 - 1)
    options["headers"] = params.value("headers") if "headers" in params else None
    labels = params.texts("labels")
    options["labels"] = (
        [*filter(None, map(str.strip, ",".join(labels).split(",")))] if params.from_form else labels
    )
    given = {name: value for name, value in options.items() if value is not None}
    job = data.app.enqueue_json(task, args, kwargs, **given)
    message = "Enqueued."
    if job.duplicate:
        message = (
            "It replaced the job that was waiting."
            if "replace" in given
            else "Nothing was enqueued: this job has that key already."
        )
    body = {"id": job.id, "duplicate": job.duplicate}
    return ActionResult(message, body, f"/jobs/{job.id}", status=200 if job.duplicate else 201)


def seen_job(
    data: DashboardData, params: Params, id: str, *fields: str, any_attempt: bool = False
) -> SeenJob:
    """Returns the job that an action names, at the `version` that it sends, and refuses unknown fields."""
    params.allow_only("version", *fields)
    return SeenJob(data.app, id, params.text("version"), any_attempt)


def retry(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Runs a failed or cancelled job again, or a scheduled one now."""
    (job := seen_job(data, params, id)).retry()
    is_early = (params.text("version") or "").startswith(State.SCHEDULED)
    return ActionResult("The job is due now." if is_early else "The job will run again.", {"id": job.id})


def cancel(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Cancels a job, with the given reason or a default one."""
    job = seen_job(data, params, id, "reason", any_attempt=True)
    state = job.cancel(params.text("reason") or "it was cancelled from the dashboard")
    return ActionResult(
        "Stopping the job." if state is State.RUNNING else "Cancelled.", {"id": job.id, "state": state}
    )


def delete(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Deletes a job, and leads back to the list of jobs."""
    (job := seen_job(data, params, id)).delete()
    return ActionResult("Deleted.", {"id": job.id}, "/jobs")


def signal(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Sends a signal to a job. If it is not accepted, a form is refused, and the API says so."""
    job, name = seen_job(data, params, id, "name", "value"), params.required("name")
    accepted = job.signal(job.stored_name(name), params.value("value"))
    if not accepted and params.from_form:
        raise InvalidState(job.why_not_accepted(name))
    return ActionResult(f"Sent the signal {name!r}.", {"id": job.id, "delivered": accepted})


def resolve(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Records whether a step that is in doubt took effect."""
    job, step = seen_job(data, params, id, "step", "happened", "result"), params.required("step", exact=True)
    if (happened := params.flag("happened")) is None:
        raise ValueError("say whether the step took effect: happened must be true or false")
    job.resolve(job.stored_name(step), happened, params.value("result"))
    state = next((found.state for found in data.summaries([job.id])), None)
    if state is State.IN_DOUBT:
        sequel = "The job still has a step in doubt."
    elif state in (State.FAILED, State.CANCELLED):
        sequel = f"The job is {state}."
    else:
        sequel = "The job goes on." if happened else "The step will run again."
    return ActionResult(f"Recorded as {'done' if happened else 'not done'}. {sequel}", {"id": job.id})


def act_on_jobs(action: JobAction, data: DashboardData, params: Params) -> ActionResult:
    """Retries, cancels or deletes the jobs of a `plan`, those named by `ids`, or those that match a filter.

    It works for a limited time and then says how to continue, so that no request is long and the server keeps
    no state.
    """
    if "plan" in params:
        return _carry_out(action, data, params)
    if "ids" in params:
        params.allow_only("ids")
        preview = plans.preview_ids(data.app, action, chosen_ids(params))
        outcome, before = Outcome(), None
        outcome.refuse(preview.missing)
        for result in plans.carry_out(data.app, preview.plan):
            result.add_to(outcome, action)
    else:
        params.allow_only(*FILTER_NAMES, "before", "all")
        if (job_filter := params.job_filter()) == JobFilter() and not params.flag("all"):
            raise ValueError(
                f"choose some jobs with ids or a filter, or set all to true to {action} every one"
            )
        outcome, before = plans.act_on_matching(
            data.app, action, job_filter, params.cursor(), API_BULK_TIMEOUT
        )
    return ActionResult(_describe(action, outcome, before is not None), asdict(outcome) | {"next": before})


def chosen_ids(params: Params) -> list[str]:
    """Returns the `ids` of a request, without repeats."""
    if len(ids := list(dict.fromkeys(params.texts("ids")))) > MAX_IDS:
        raise ValueError(f"give at most {MAX_IDS:,} ids, or use a filter")
    return ids


def _carry_out(action: JobAction, data: DashboardData, params: Params) -> ActionResult:
    """Carries out a plan. A page with several sends the totals so far, and `more` with all but the last."""
    params.allow_only("plan", *((*_TOTALS, "first_refusal", "more") if params.from_form else ()))
    plan, rest = Plan.load(params.required("plan"), action), None
    counts: dict[str, Any] = {name: params.number(name, 0, 10**12) or 0 for name in _TOTALS}
    outcome = Outcome(**counts, first_refusal=params.text("first_refusal"))
    for result in plans.carry_out(
        data.app, plan, FORM_BULK_TIMEOUT if params.from_form else API_BULK_TIMEOUT
    ):
        result.add_to(outcome, action)
        rest = result.rest.dump() if result.rest else None
    goes_on = rest is not None or bool(params.flag("more"))
    if not (goes_on or outcome.done or outcome.with_them) and (outcome.refused or outcome.already):
        raise InvalidState(
            f"nothing was done: {outcome.first_refusal}" if outcome.refused else plans.nothing_left(action)
        )
    totals = [(name, str(value or "")) for name, value in asdict(outcome).items()]
    again = None if rest is None else [("plan", rest), *totals, *params.pairs(["more"])]
    message = _describe(action, outcome, goes_on)
    return ActionResult(message, asdict(outcome) | {"plan": rest}, again=again, totals=totals)


def _describe(action: JobAction, outcome: Outcome, goes_on: bool) -> str:
    message = f"{outcome.describe(action)}{' so far' if goes_on else ''}."
    if outcome.refused:
        message += f" {outcome.refused:,} left alone, the first because: {outcome.first_refusal}"
    return message


def act_on_events(action: EventAction, data: DashboardData, params: Params) -> ActionResult:
    """Resends or discards undelivered events: those named, one listener's, or all."""
    params.allow_only("ids", "listener", "all", "version")
    if len(ids := params.texts("ids")) > MAX_IDS:
        raise ValueError(f"give at most {MAX_IDS:,} ids, or a listener")
    listener, everything = params.text("listener"), bool(params.flag("all"))
    if (version := params.text("version")) is not None and not ids and everything == (listener is None):
        done = confirmation.act_on_seen_events(data.app, action, listener, version)
    else:
        act = data.app.resend_events if action == "resend" else data.app.discard_events
        done = act(*ids, listener=listener, all=everything)
    if params.from_form and not done:
        raise InvalidState(f"there was nothing left to {action}: it has been delivered or discarded")
    return ActionResult(f"{bulk.PAST_TENSE[action]} {format_count(done, 'event')}.", {"done": done})


def switched(changed: bool, name: str, now: str, sequel: str = "") -> ActionResult:
    """Returns the answer to a pause or a resume. `now` is "paused" or "resumed"."""
    message = (
        f"{now.capitalize()} {name}.{sequel}" if changed else f"Nothing changed: {name} was {now} already."
    )
    return ActionResult(message, {"changed": changed})


def pause_queue(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Stops workers from starting jobs of a queue."""
    params.allow_only("name")
    return switched(data.app.pause(name), name, "paused", " Its running jobs will finish.")


def resume_queue(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Lets workers start jobs of a paused queue again."""
    params.allow_only("name")
    return switched(data.app.resume(name), name, "resumed")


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
    return switched(data.app.schedules.pause(name, app=schedule_app(params)), name, "paused")


def resume_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Lets a paused schedule fire again."""
    return switched(data.app.schedules.resume(name, app=schedule_app(params)), name, "resumed")


def _seen_schedule(data: DashboardData, params: Params, name: str, *fields: str) -> SeenSchedule:
    return SeenSchedule(data.app, name, schedule_app(params, "version", *fields), params.text("version"))


def run_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Enqueues one run of a schedule now, and leads to its job."""
    job = _seen_schedule(data, params, name).run_now()
    message = f"Enqueued a run of {name}."
    if job.duplicate:
        message = f"No run of {name} was added: this unfinished job holds its key, and stands in for it."
    return ActionResult(message, {"id": job.id, "duplicate": job.duplicate}, f"/jobs/{job.id}")


def backfill_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Enqueues the runs of a schedule's slots between two times."""
    schedule = _seen_schedule(data, params, name, "start", "end", "rerun", "runs")
    start, end = (
        parse.parse_slot_time(params.required(edge), edge, UTC)
        if params.from_form
        else parse.parse_due_time(params.required(edge))
        for edge in ("start", "end")
    )
    jobs = schedule.backfill(start, end, bool(params.flag("rerun")), params.number("runs", 0, 10**6))
    message = (
        f"Enqueued {format_count(len(jobs), 'run')}." if jobs else "No slot is missing between these times."
    )
    return ActionResult(message, {"ids": [job.id for job in jobs]})


def delete_schedule(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Deletes a schedule, and keeps its jobs."""
    _seen_schedule(data, params, name).delete()
    return ActionResult(f"Deleted {name}. Its jobs stay.", location="/schedules")
