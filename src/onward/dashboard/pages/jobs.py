"""The search box, and the list of jobs."""

import re
from typing import Any
from urllib.parse import urlencode

from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params, is_id_part, without_ellipsis
from onward.dashboard.responses import Page
from onward.model import names
from onward.model.states import State
from onward.store.queries.search import JobFilter, exists, find_page, time_of_id

JOBS_PER_PAGE = 50


def search(data: DashboardData, params: Params, counts: JobCounts) -> str:
    """Returns the path to which the search box leads.

    It works out whether the text is an id, a task, a queue, a state, a label or part of an error.
    """
    if (text := params.text("q")) is None:
        return "/jobs"
    folded = names.checked(text, "a search").casefold()
    specs = data.tasks()
    known = {state.replace("_", " "): ("state", str(state)) for state in State}
    known |= {
        queue.casefold(): ("queue", queue)
        for queue in {*counts.queues, *(spec.queue for spec in specs.values())}
    }
    tasks = {*specs, *counts.tasks}
    known |= {task.casefold(): ("task", task) for task in tasks}
    id_part = without_ellipsis(folded)
    is_whole_id = bool(re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", id_part))

    def finds(job_filter: JobFilter) -> bool:
        return bool(find_page(data.app.database, job_filter, 1).ids)

    if is_whole_id and data.read(lambda tx: exists(tx, id_part)):
        return f"/jobs/{id_part}"
    if folded in known:
        field, text = known[folded]
    elif finds(JobFilter(label=text)):
        field = "label"
    elif len(suffix_matches := [task for task in tasks if task.casefold().endswith(f".{folded}")]) == 1:
        field, text = "task", suffix_matches[0]
    elif not is_id_part(id_part):
        field = "error"
    else:
        # A short number is as likely to be part of an error. The list offers the other search.
        is_id = not is_whole_id and (
            len(id_part) >= 8 or id_part != folded or finds(JobFilter(id_part=id_part))
        )
        return f"/jobs?{urlencode({'id' if is_id else 'error': id_part})}"
    return f"/jobs?{urlencode({field: text})}"


def jobs(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the jobs that match the filters."""
    specs = data.tasks()
    context: dict[str, Any] = {
        "filters": params.filters(),
        "may_be_id": is_id_part(params.text("error") or ""),
        "tasks": sorted({*specs, *counts.tasks}),
        "queues": sorted({*counts.queues, *(spec.queue for spec in specs.values())}),
    }
    try:
        job_filter, before = params.job_filter(), params.cursor()
    except ValueError as error:
        return Page("jobs", context | {"problem": str(error), "states": ()}, 400)
    found, older = data.jobs(job_filter, JOBS_PER_PAGE, before)
    context |= {"problem": None, "states": job_filter.states, "jobs": found, "before": before, "older": older}
    return Page(
        "jobs",
        context | {"searched_back_to": time_of_id(older) if older and len(found) < JOBS_PER_PAGE else None},
    )
