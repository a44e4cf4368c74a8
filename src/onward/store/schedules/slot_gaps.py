"""Remembers which past slots of a schedule have not run, for longer than its history and its jobs last.

A slot is a time at which the schedule was due, and a gap is a stretch of time whose slots got no run. Every
other slot up to the schedule's `decided_until` has had one, so a healthy schedule stores nothing, and a
forgotten gap can never make a slot run twice. Times are whole microseconds since 1970, so that a slot at the
very edge of a gap compares exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onward.model.durations import utc
from onward.store.db.transaction import Transaction
from onward.store.schedules import trimming
from onward.triggers.clock import datetime_to_micros

BEGINNING = -(10**17)  # A time before any slot.
MAX_GAPS = 100_000  # For each schedule.

_COLUMNS = "schedule, first_slot, last_slot, job_id"

# A cancelled run can be retried by hand, and then its slot is missing no longer.
_OVERLAPPING = f"""
SELECT {_COLUMNS} FROM onward_slot_gaps g
WHERE schedule = ? AND last_slot >= ? AND first_slot <= ?
AND NOT EXISTS (SELECT 1 FROM onward_jobs WHERE id = g.job_id AND (attempt > 0 OR ended_at IS NULL))
AND NOT EXISTS (SELECT 1 FROM onward_jobs WHERE workflow = g.job_id AND (attempt > 0 OR ended_at IS NULL))
ORDER BY first_slot LIMIT ?
"""

_FORGET_OLDEST = trimming.statements(
    "onward_slot_gaps",
    """r.first_slot <= (
        SELECT first_slot FROM onward_slot_gaps WHERE schedule = s.id
        ORDER BY first_slot DESC LIMIT 1 OFFSET ?
    )""",
)


class Gap(NamedTuple):
    """A stretch of one schedule's time, both ends included, whose slots have not run."""

    schedule: str
    first: int
    last: int
    job_id: str | None = None  # The slot's run, if it was cancelled before it started.


def to_micros(timestamp: float) -> int:
    """Converts a Unix time in seconds to the whole microseconds that gaps use.

    It goes through a datetime, as timetables do. Multiplying the float can round to another microsecond, and
    a slot would then fall between two gaps.
    """
    return datetime_to_micros(utc(timestamp), "a slot")


def add(tx: Transaction, gaps: Sequence[Gap]) -> None:
    """Stores those of the gaps that are not empty."""
    rows = [gap for gap in gaps if gap.first <= gap.last]
    tx.insert("onward_slot_gaps", _COLUMNS, rows, "ON CONFLICT DO NOTHING")


def overlapping(tx: Transaction, schedule: str, first: int, last: int, limit: int) -> list[Gap]:
    """Returns the earliest `limit` gaps that reach into the stretch from `first` to `last`, in order."""
    return [Gap(*row) for row in tx.query(_OVERLAPPING, schedule, first, last, limit)]


def fill(tx: Transaction, gaps: Sequence[Gap], first: int, last: int) -> None:
    """Takes the stretch from `first` to `last` out of `gaps`, which are all those that overlap it."""
    if not gaps:
        return
    earliest, latest = gaps[0], gaps[-1]
    sql = "DELETE FROM onward_slot_gaps WHERE schedule = ? AND first_slot BETWEEN ? AND ? AND job_id IS NULL"
    tx.execute(sql, earliest.schedule, earliest.first, latest.first)
    remove_for_runs(tx, [gap.job_id for gap in gaps if gap.job_id is not None])
    add(tx, [earliest._replace(last=first - 1), latest._replace(first=last + 1)])


def remove_for_runs(tx: Transaction, job_ids: list[str]) -> None:
    """Removes the gaps that were left by cancelling these runs."""
    if job_ids:
        tx.execute("DELETE FROM onward_slot_gaps WHERE job_id IS NOT NULL AND job_id IN (?ids)", job_ids)


def forget_oldest(tx: Transaction, schedules: list[str]) -> None:
    """Deletes all but the latest `MAX_GAPS`, so that a schedule that keeps skipping cannot fill the disk."""
    if schedules:
        tx.execute_later(_FORGET_OLDEST[tx.dialect], MAX_GAPS, schedules)
