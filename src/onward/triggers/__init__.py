"""Triggers and calendars, which say when schedules fire. Nothing here reads a clock or a database."""

from onward.triggers.base import Trigger
from onward.triggers.calendars import Calendar, calendar_from_spec
from onward.triggers.cron_expr.trigger import cron
from onward.triggers.interval import every
from onward.triggers.recurrence.trigger import rrule
from onward.triggers.timetable import Timetable, trigger_from_spec

__all__ = [
    "Calendar",
    "Timetable",
    "Trigger",
    "calendar_from_spec",
    "cron",
    "every",
    "rrule",
    "trigger_from_spec",
]
