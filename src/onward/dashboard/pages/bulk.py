"""The page that shows what a retry, cancel or delete would change, and asks whether to go ahead.

One request plans for as many jobs as a short search finds. The page's script asks for the rest, passing on
the counts so far, and keeps each plan.
"""

import re
from collections import Counter
from typing import Any, cast, get_args
from urllib.parse import urlencode

from onward.client import bulk
from onward.client.operations import plans
from onward.dashboard import api
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.states import State
from onward.store.queries.reach import JobAction

SAMPLE_SIZE, MAX_NAMED_SHOWN = 8, 50


def confirm(data: DashboardData, params: Params, counts: JobCounts) -> Page | str:
    """Shows the jobs that are named by `ids` or match a filter, and all that would go with them."""
    if (typed := params.required("action")) not in get_args(JobAction):
        raise ValueError(f"action must be one of {', '.join(get_args(JobAction))}")
    action = cast(JobAction, typed)
    if "chosen" in params and "ids" not in params:
        raise ValueError("choose at least one job")
    job_filter, filters = params.job_filter(), params.filters()
    preview = api.preview_action(action, data, params, "action", "back", "chosen", "counted")
    is_failed_only = action == "retry" and "ids" not in params and not job_filter.states
    if is_failed_only and not (preview.plan.jobs or preview.older or "before" in params):
        return f"/bulk?{urlencode({**filters, 'action': action, 'state': 'failed,cancelled'})}"
    totals = _counted_before(params) + preview.states + preview.obstacles + preview.with_them
    totals["at_most"] += preview.is_upper_bound
    at_most = bool(totals["at_most"])
    states = Counter({state: totals[state] for state in map(str, State) if totals[state]})
    others = Counter({each: totals[each] for each in get_args(JobAction)})
    # A time such as `15s` must mean the same moment in every later request.
    pinned = {
        name: moment.isoformat() for name in ("since", "until") if (moment := getattr(job_filter, name))
    }
    back = _back(params) or f"/jobs?{urlencode(filters)}".removesuffix("?")
    context: dict[str, Any] = {
        "action": action,
        "filters": filters,
        "wanted_states": () if "ids" in params else bulk.with_default_states(action, job_filter).states,
        "is_failed_only": is_failed_only,
        "states": states,
        "total": states.total() + others[action],
        "at_most": at_most,
        "warnings": [*plans.warnings(action, states, others, totals, at_most), *preview.missing[:3]],
        "plan": preview.plan.dump() if preview.plan.jobs else None,
        "newest_first": plans.goes_newest_first(action),
        "further": preview.older
        and filters | pinned | {"action": action, "before": preview.older, "back": back},
        "counted": [f"{name}:{count}" for name, count in totals.items()],
        "jobs": data.summaries(
            sorted(preview.plan.jobs, reverse=True)[: MAX_NAMED_SHOWN if "ids" in params else SAMPLE_SIZE]
        ),
        "others": data.summaries(preview.with_them_ids[:SAMPLE_SIZE]),
        "other_count": others.total(),
        "back": back,
        "afterwards": _afterwards(action, back, preview),
    }
    return Page("bulk", context)


def _counted_before(params: Params) -> Counter[str]:
    """Returns the counts of the earlier plans, by state and by what happens to the jobs that go along."""
    pairs = (re.fullmatch(r"(\w+):([0-9]{1,12})", text) for text in params.texts("counted"))
    return Counter({pair[1]: int(pair[2]) for pair in pairs if pair})


def _back(params: Params) -> str | None:
    """Returns the page that the person came from, which must be one of the dashboard's."""
    back = params.text("back")
    return back if back and re.fullmatch(r"/(?:[a-z]+(?:/[0-9a-f-]{36})?)?(?:\?.*)?", back) else None


def _afterwards(action: JobAction, back: str, preview: plans.Preview) -> str:
    """Returns the page to show once the action is done. That of a deleted job or workflow is gone."""
    section, _, subject = back.partition("?")[0][1:].partition("/")
    if action == "delete" and subject in preview.plan.jobs:
        return "/workflows" if preview.with_them["delete"] else f"/{section}"
    return back
