"""Runs the past slots of a schedule that have had no run.

A slot is a time at which the schedule was due, here in microseconds. The caller must hold the lock on the
schedule's row.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

from onward.model.durations import utc
from onward.model.new_jobs import StoredJobId
from onward.model.schedule_rules import MAX_CATCH_UP, Firing, RunKind
from onward.store.db.transaction import Transaction
from onward.store.schedules import scheduler, slot_gaps
from onward.store.schedules.schedule_rows import ScheduleRow
from onward.store.schedules.slot_gaps import to_micros
from onward.triggers import Timetable
from onward.triggers.clock import datetime_to_micros, micros_to_datetime

# More gaps than runs are allowed, because a short pause leaves a gap with no slot in it.
MAX_GAPS_READ = 10 * MAX_CATCH_UP


def run(tx: Transaction, row: ScheduleRow, start: datetime, end: datetime, rerun: bool) -> list[StoredJobId]:
    """Enqueues the missing slots from `start` to `end`, or with `rerun` all of them. Oldest first."""
    first, last = datetime_to_micros(start, "start"), min(datetime_to_micros(end, "end"), to_micros(tx.now))
    if first > last:
        return []
    fired = _bring_up_to_date(tx, row, last)
    runs = {slot: job for slot, job in fired.items() if first <= slot <= last}
    gaps = slot_gaps.overlapping(tx, row.id, first, last, MAX_GAPS_READ)
    if len(gaps) == MAX_GAPS_READ:
        raise _too_long_error(gaps[MAX_CATCH_UP - 1].first)
    missing = _collect_within_limit(
        slot for gap in gaps for slot in _slots(row, max(first, gap.first), min(last, gap.last))
    )
    kinds = dict.fromkeys(missing, RunKind.BACKFILL)
    if rerun:
        every_slot = _collect_within_limit(_slots(row, first, last))
        kinds = {slot: kinds.get(slot, RunKind.RERUN) for slot in every_slot if slot not in runs}
    slot_gaps.fill(tx, gaps, first, last)
    firings = [Firing(micros_to_datetime(slot).timestamp(), kind=kind) for slot, kind in kinds.items()]
    runs.update(zip(kinds, scheduler.start(tx, [(row, firings)]), strict=True))
    return [runs[slot] for slot in sorted(runs)]


def _bring_up_to_date(tx: Transaction, row: ScheduleRow, until: int) -> dict[int, StoredJobId]:
    """Gives each slot up to `until` a run or a gap, so that no worker fires it later. Returns the runs."""
    if row.next_at is None:
        slot_gaps.add(tx, row.skip_until(until))
        return {}
    if to_micros(row.next_at) > until:
        return {}
    ((_, firings),) = plans = scheduler.plan(tx, [row])
    slots = [to_micros(each.slot) for each in firings if each.skipped is None]
    jobs = scheduler.start(tx, plans)
    return {slot: job for slot, job in zip(slots, jobs, strict=True) if not job.duplicate}


def _collect_within_limit(slots: Iterator[int]) -> list[int]:
    found = list(islice(slots, MAX_CATCH_UP + 1))
    if len(found) > MAX_CATCH_UP:
        raise _too_long_error(found[-2])
    return found


def _too_long_error(last_slot: int) -> ValueError:
    return ValueError(
        f"a backfill is at most {MAX_CATCH_UP:,} runs. "
        f"This one reaches that at {micros_to_datetime(last_slot).isoformat()}; end it there."
    )


def _slots(row: ScheduleRow, first: int, last: int) -> Iterator[int]:
    """The schedule's slots from `first` to `last`, including those from before it was stored."""
    anchor = to_micros(row.anchor)
    ranges = [(row.times(), max(first, anchor + 1), last)]
    if first <= anchor:
        ranges.insert(0, (_times_back_to(row, micros_to_datetime(first)), first, min(last, anchor)))
    for times, low, high in ranges:
        for slot in times.between(micros_to_datetime(low - 1), micros_to_datetime(high)):
            yield datetime_to_micros(slot, "slot")


def _times_back_to(row: ScheduleRow, start: datetime) -> Timetable:
    """Returns the schedule's timetable, extended back to `start`.

    An interval counts from when it was stored, so it is moved back by a whole number of intervals.
    """
    times, anchor = row.times(), utc(row.anchor)
    spec = times.trigger.spec()
    if spec["kind"] != "every":
        return times.anchored(start - timedelta.resolution)
    interval = timedelta(seconds=spec["seconds"])
    return times.anchored(anchor - ((anchor - start) // interval + 1) * interval)
