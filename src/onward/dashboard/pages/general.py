"""The overview, and the pages that list failures, events, queues, limits, tasks and workers."""

from collections import Counter
from typing import Any

from onward.client.operations.typed_arguments import TaskParameters
from onward.dashboard import api, charts, enqueue_form
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.deliveries import MAX_TRIES
from onward.model.states import State
from onward.store.queries import undelivered_events
from onward.store.queries.controls.breakers import count_not_closed
from onward.store.queries.limits import MAX_RANKED, MAX_WAITING
from onward.store.queries.pages.attention import count_stuck_rollbacks
from onward.store.queries.workers import with_running
from onward.store.queries.workflows import load_workflows

JOBS_PER_PAGE = 50
FAILURES_PER_PAGE, LATEST_FAILURES = 50, 4


def layout_context(data: DashboardData, counts: JobCounts) -> dict[str, Any]:
    """Returns the values for the navigation that surrounds every page."""
    location = data.app.location
    return {
        "counts": counts,
        "live_workers": len(data.live_workers()),
        "stuck_rollbacks": data.read(count_stuck_rollbacks),
        "open_breakers": sum(each.keys for each in data.read(count_not_closed) if each.state == "open"),
        "undelivered": data.undelivered_counts(),
        "database": location.dialect.display_name,
        "database_name": str(location).rpartition("/")[2],
    }


def overview(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The front page: counts, what needs a person, charts, and the latest failures and queues."""
    span = (params.text("span") or charts.DEFAULT_SPAN).lower()
    return Page(
        "overview",
        {
            "attention": data.attention(counts),
            "charts": charts.draw(data.history(span)),
            "spans": charts.SPANS,
            "span": span,
            "failures": data.failures(counts, 0, LATEST_FAILURES, whole=False),
            "queues": data.queues(counts),
        },
    )


def failures(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of failed jobs, grouped by cause."""
    start = params.start()
    found = data.failures(counts, start, FAILURES_PER_PAGE)
    return Page("failures", {"failures": found, "start": start, "page_size": FAILURES_PER_PAGE})


def events(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of undelivered events, with links to those of their jobs that are still stored."""
    found = api.events(data, params)
    context = {
        "listener": params.text("listener"),
        "before": params.cursor(),
        "max_tries": MAX_TRIES,
        "stored_jobs": data.read(lambda tx: undelivered_events.stored_jobs(tx, found["events"])),
    }
    return Page("events", found | context)


def queues(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the queues with their counts."""
    return Page("controls/queues", {"queues": data.queues(counts)})


def limits(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of limits, rates and locks, with the jobs that hold them."""
    found = api.limits(data, params)
    ids = [
        job for limit in found["limits"] for key in limit.keys for job in (*key.holders, key.next_job) if job
    ]
    jobs = data.summaries([*ids, *(lock.holder for lock in found["locks"] if lock.holder)])
    held_by_workflows = [lock.holder for lock in found["locks"] if lock.held_by_workflow]
    context = {
        "jobs": {job.id: job for job in jobs},
        "workflows": {each.id: each for each in data.read(lambda tx: load_workflows(tx, held_by_workflows))},
        "only": params.text("id", exact=True),
        "start": params.start(),
        "max_waiting": MAX_WAITING,
        "max_ranked": MAX_RANKED,
    }
    return Page("controls/limits", found | context)


def tasks(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the tasks with their all-time totals."""
    return Page("tasks", api.tasks(data, params, counts))


def workers(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the workers and the jobs that are running."""
    running = [job.id for job in counts.running[:JOBS_PER_PAGE]]
    found = data.read(lambda tx: with_running(tx, Counter(job.worker for job in counts.running)))
    aliases = {alias for spec in data.tasks().values() for alias in spec.aliases}
    context = {
        "workers": found,
        "task_counts": {worker.id: len(set(worker.tasks) - aliases) for worker in found},
        "worker_names": {worker.id: f"{worker.host}, pid {worker.pid}" for worker in found},
        "jobs": [job for job in data.summaries(running) if job.state is State.RUNNING],
        "older": running[-1] if len(counts.running) > JOBS_PER_PAGE else None,
        "still_counting": State.RUNNING in counts.capped,
    }
    return Page("workers", context)


def enqueue(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page with the form that enqueues a job, filled in with what the request gives."""
    specs, chosen = data.tasks(), params.text("task")
    context = {
        "tasks": specs,
        "chosen": chosen if chosen in specs else None,
        "fields": enqueue_form.fields_of(TaskParameters(data.app, chosen)) if chosen in specs else [],
        "typed": {name: params.texts(name, exact=True)[0] for name in params},
        "problem": None,
        "wrong_field": None,
    }
    return Page("enqueue", context)
