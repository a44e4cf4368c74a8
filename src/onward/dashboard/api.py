"""The GET handlers of the JSON API. Its POST handlers are in `actions`."""

from collections import defaultdict
from dataclasses import fields
from enum import StrEnum
from typing import Any, TypeVar

from onward.client.operations import confirmation, plans
from onward.client.operations.confirmation import SeenSchedule
from onward.dashboard import actions
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import DEFAULT_PAGE_SIZE, FILTER_NAMES, Params
from onward.model.ids import parse_id
from onward.model.info import JobInfo, ScheduleInfo
from onward.model.metrics import HISTOGRAM_BOUNDS
from onward.model.retry import Retry
from onward.model.states import Outcome, Phase, State, Verdict
from onward.model.task_spec import TaskSpec
from onward.store.db.transaction import Transaction
from onward.store.queries import undelivered_events
from onward.store.queries.indexes import FIRST_ID
from onward.store.queries.job_info import load_job_info
from onward.store.queries.limits import limits_in_use, locks_in_use
from onward.store.queries.metrics import Amounts, totals_by_task_queue
from onward.store.queries.pages import job_story
from onward.store.queries.pages.job_story import Positions
from onward.store.queries.pages.schedules import without_worker
from onward.store.queries.reach import JobAction
from onward.store.queries.workflows import list_workflows, members_after
from onward.store.schedules import admin as schedule_admin
from onward.text import parse

E = TypeVar("E", bound=StrEnum)

KEYS_PER_LIMIT = 5  # where every limit is listed
NEXT_RUNS = 5
MEMBERS_PER_PAGE = 10_000
_LISTS_OF_A_JOB = ("attempts", "steps", "logs", "metadata", "signals")


def overview(data: DashboardData, params: Params) -> object:
    """Returns the number of jobs in each state, and the problems that need a person."""
    params.allow_only()
    counts = data.counts()
    return {
        "counts": {state: counts.of(state).jobs for state in State},
        "capped": sorted(counts.capped),
        "attention": data.attention(counts),
    }


def history(data: DashboardData, params: Params) -> object:
    """Returns the throughput, failures and delays of each period in a span of time."""
    params.allow_only("span")
    return {"periods": data.history(params.text("span"))}


def jobs(data: DashboardData, params: Params) -> object:
    """Returns a page of the jobs that match the filters."""
    params.allow_only(*FILTER_NAMES, "limit", "before")
    found, older = data.jobs(params.job_filter(), params.page_size(), params.cursor())
    return {"jobs": found, "next": older}


def job(data: DashboardData, params: Params, id: str) -> object:
    """Returns all that is stored about one job or, if that is too much, a page of each of its lists."""
    params.allow_only(*_LISTS_OF_A_JOB)
    job_id, at = parse_id(id), Positions(*map(params.start, Positions._fields))

    def read(tx: Transaction) -> tuple[JobInfo, dict[str, int] | None]:
        if not any(at) and job_story.is_small(tx, job_id) and (whole := load_job_info(tx, [job_id])):
            return whole[0], None
        story = job_story.load(tx, job_id, at)
        return story.info, {name: start for name, start in story.next.items() if name in _LISTS_OF_A_JOB}

    info, following = data.read(read)
    shown = {field.name: getattr(info, field.name) for field in fields(info)}
    return shown | {"complete": following is None, "next": following or None}


def plan(action: JobAction, data: DashboardData, params: Params) -> object:
    """Returns what an action would do to some jobs, and the plan with which to do exactly that."""
    params.refuse_blank("ids", *FILTER_NAMES)
    preview = preview_action(action, data, params)
    others = preview.with_them
    warnings = plans.warnings(action, preview.states, others, preview.obstacles, preview.is_upper_bound)
    return {
        "jobs": preview.states.total(),
        "states": dict(preview.states),
        "with_them": others[action],
        "cancelled": others.total() - others[action],
        "at_most": preview.is_upper_bound,
        "warnings": [*warnings, *preview.missing],
        "plan": preview.plan.dump(),
        "next": preview.older,
    }


def preview_action(action: JobAction, data: DashboardData, params: Params, *others: str) -> plans.Preview:
    """Plans an action on the jobs that a request names by `ids`, or chooses with filters."""
    if "ids" in params:
        params.allow_only("ids", *others)
        return plans.preview_ids(data.app, action, actions.chosen_ids(params))
    params.allow_only(*FILTER_NAMES, "before", *others)
    return plans.preview_matching(data.app, action, params.job_filter(), params.cursor())


def failures(data: DashboardData, params: Params) -> object:
    """Returns a page of failed jobs, grouped by cause."""
    params.allow_only("limit", "before")
    page = data.failures(data.counts(), params.start("before"), params.page_size())
    return {"groups": page.groups, "complete": page.complete, "next": page.next}


def events(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns a page of undelivered events."""
    params.allow_only("listener", "limit", "before")
    listener, limit, before = params.text("listener"), params.page_size(), params.cursor()
    found = data.read(lambda tx: undelivered_events.list_events(tx, listener, before, limit + 1))
    count, version = confirmation.events_version(data.app, listener)
    return {
        "events": found[:limit],
        "next": found[limit - 1].id if len(found) > limit else None,
        "count": count,
        "version": version,
    }


def workflows(data: DashboardData, params: Params, default_size: int = DEFAULT_PAGE_SIZE) -> dict[str, Any]:
    """Returns a page of the workflows with the given phases and verdicts."""
    params.allow_only("phase", "verdict", "limit", "before")
    phases, verdicts = _choices(params, "phase", Phase), _choices(params, "verdict", Verdict)
    limit = params.page_size() if "limit" in params else default_size
    found, older = data.read(lambda tx: list_workflows(tx, phases, verdicts, limit, params.cursor()))
    return {"workflows": found, "next": older}


def _choices(params: Params, name: str, kind: type[E]) -> list[E]:
    words = {word.strip().lower() for text in params.texts(name) for word in text.split(",")}
    if not words <= set(kind):
        raise ValueError(f"{name} must be among {', '.join(kind)}")
    return list(map(kind, words))


def workflow(data: DashboardData, params: Params, id: str) -> object:
    """Returns the workflow to which a job belongs, with a page of its members."""
    params.allow_only("limit", "after")
    summary, limit = data.workflow(id), params.number("limit", 1, MEMBERS_PER_PAGE) or MEMBERS_PER_PAGE
    after = parse_id(params.text("after") or FIRST_ID)
    members, last = data.read(lambda tx: members_after(tx, summary.id, after, limit))
    return {
        "id": summary.id,
        "phase": summary.phase,
        "verdict": summary.verdict,
        "lock": summary.lock,
        "blame": summary.blame,
        "members": members,
        "next": last,
    }


def schedules(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns a page of schedules, in order of name."""
    params.allow_only("limit", "after", "after_app")
    after = params.text("after", exact=True) or "", params.text("after_app", exact=True) or ""
    found, last = data.schedules(after, params.page_size())
    return {
        "schedules": found,
        "unserved": _unserved(data, found),
        "next": last and {"after": last.name, "after_app": last.app},
    }


def _unserved(data: DashboardData, found: list[ScheduleInfo]) -> list[str | None]:
    """Says for each schedule, in order, what no live worker would do for it."""
    problems = data.read(lambda tx: without_worker(tx, found))
    return [problems.get((each.name, each.app)) for each in found]


def schedule(data: DashboardData, params: Params, name: str) -> dict[str, Any]:
    """Returns one schedule, its next slots, and a page of its runs."""
    app, limit = actions.schedule_app(params, "limit", "before"), params.page_size()
    before = params.number("before", 1, 10**12 - 1) or 10**12
    (found,), next_runs, runs = data.app.schedules._read(
        name,
        app,
        lambda tx, row: (
            schedule_admin.describe(tx, [row]),
            schedule_admin.next_slots(row, NEXT_RUNS),
            schedule_admin.history(tx, row, limit + 1, before),
        ),
    )
    return {
        "schedule": found,
        "unserved": _unserved(data, [found])[0],
        "next_runs": next_runs,
        "runs": runs[:limit],
        "next": runs[limit - 1].number if len(runs) > limit else None,
    }


def backfill(data: DashboardData, params: Params) -> object:
    """Returns the slots that a backfill would run now."""
    app, name = actions.schedule_app(params, "start", "end", "rerun"), params.required("name", exact=True)
    start, end = (parse.parse_due_time(params.required(edge)) for edge in ("start", "end"))
    version = data.app.schedules.get(name, app=app).version
    slots = SeenSchedule(data.app, name, app, None).backfill_slots(start, end, bool(params.flag("rerun")))
    return {"slots": slots, "runs": len(slots), "version": version}


def queues(data: DashboardData, params: Params) -> object:
    """Returns the queues, and the states whose counts are still capped."""
    counts = data.counts()
    return {"queues": data.queues(counts), "capped": sorted(counts.capped)}


def limits(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns the limits and rates with their busiest keys, and the busiest locks.

    With `id`, it returns a page of one limit's keys, and no locks. Otherwise `start` pages through the locks.
    """
    params.allow_only("id", "limit", "start")
    only, size, start = params.text("id", exact=True), params.page_size(), params.start()
    if only is not None:
        found = data.read(lambda tx: limits_in_use(tx, size, only, start))
        older = found.items[0].next if found.items else None
        return {"limits": found.items, "locks": [], "next": older, "partly_ranked": found.partial}
    found, locks = data.read(lambda tx: (limits_in_use(tx, KEYS_PER_LIMIT), locks_in_use(tx, size, start)))
    return {
        "limits": found.items,
        "locks": locks.items,
        "next": locks.next,
        "partly_ranked": found.partial or locks.partial,
    }


def workers(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns the registered workers, live or not."""
    return {"workers": data.app.workers()}


def tasks(data: DashboardData, params: Params, counts: JobCounts | None = None) -> dict[str, Any]:
    """Returns each task with its settings, its all-time totals and how many live workers have it."""
    amounts: dict[str, Amounts] = defaultdict(lambda: defaultdict(float))
    for (task, _), queue_amounts in data.read(totals_by_task_queue).items():
        for measure, amount in queue_amounts.items():
            amounts[task][measure] += amount
    live, counts = data.live_workers(), counts or data.counts()
    queues = defaultdict(set)  # in which each task has jobs waiting to run
    for count in (*counts.by_state[State.QUEUED], *counts.by_state[State.SCHEDULED]):
        queues[count.task].add(count.queue)

    def workers_for(spec: TaskSpec) -> int:
        """Counts those that would claim its jobs, in the queue where they are fewest."""
        return min(
            sum(worker.serves(spec.name, queue) for worker in live)
            for queue in queues[spec.name] or [spec.queue]
        )

    specs = data.tasks().values()
    return {
        "tasks": [_describe_task(spec, amounts[spec.name]) | {"workers": workers_for(spec)} for spec in specs]
    }


def _describe_task(spec: TaskSpec, amounts: Amounts) -> dict[str, Any]:
    attempts = sum(amounts[f"outcome:{outcome}"] for outcome in Outcome)
    p95_bounds = (
        bound for bound in HISTOGRAM_BOUNDS if amounts[f"duration:le:{bound}"] >= 0.95 * attempts > 0
    )
    return {
        "name": spec.name,
        "queue": spec.queue,
        "priority": spec.priority,
        "parameters": [name for name, _, _ in spec.parameters],
        "retry": Retry.from_spec(spec.retry).describe(),
        "timeout": spec.timeout,
        "succeeded": round(amounts["outcome:succeeded"]),
        "retried": round(amounts["retried"]),
        "failed": round(amounts["failed"]),
        "mean_duration": amounts["duration:sum"] / attempts if attempts else None,
        "p95_duration_at_most": next(p95_bounds, None),
    }
