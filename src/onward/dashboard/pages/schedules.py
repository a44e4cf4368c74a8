"""The list of schedules, one schedule's page, and the page that confirms a backfill."""

from typing import Any

from onward.client.operations.confirmation import SeenSchedule
from onward.dashboard import actions, api
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.dashboard.templating import zone_named
from onward.text.parse import parse_slot_time


def schedules(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that lists the schedules."""
    return Page("schedules/schedules", api.schedules(data, params) | {"after": params.text("after")})


def schedule(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """One schedule's page, with its next and latest runs."""
    found = api.schedule(data, params, params.required("name", exact=True))
    return Page("schedules/schedule", found | {"before": params.text("before")})


def backfill(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page that shows which slots a backfill would run, and asks whether to go ahead.

    Its times are in the schedule's own zone.
    """
    app, name = actions.schedule_app(params, "start", "end", "rerun"), params.required("name", exact=True)
    found, rerun = data.app.schedules.get(name, app=app), bool(params.flag("rerun"))
    typed = {"start": params.text("start") or "", "end": params.text("end") or "", "rerun": rerun}
    context: dict[str, Any] = {"schedule": found, "typed": typed, "slots": [], "problem": None}
    try:
        zone = zone_named(found.zone)
        start = parse_slot_time(params.required("start"), "the start", zone)
        end = parse_slot_time(params.required("end"), "the end", zone, end_of_day=True)
        context["slots"] = SeenSchedule(data.app, name, app, None).backfill_slots(start, end, rerun)
    except ValueError as error:
        return Page("schedules/backfill", context | {"problem": str(error)}, 400)
    return Page("schedules/backfill", context)
