"""Runs the past slots of a schedule that have had no run.

A slot is a time at which the schedule was due, here in microseconds. The caller must hold the lock on the
schedule's row.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice

from onward.model.durations import utc
from onward.model.new_jobs import StoredJobId
from onward.model.schedule_rules import MAX_CATCH_UP, Firing, RunKind
from onward.store.db.transaction import Transaction
from onward.store.schedules import scheduler, slot_gaps
from onward.store.schedules.schedule_rows import ScheduleRow
from onward.store.schedules.slot_gaps import Gap, to_micros
from onward.triggers import Timetable
from onward.triggers.clock import datetime_to_micros, micros_to_datetime

# More gaps than runs are allowed, because a short pause leaves a gap with no slot in it.
MAX_GAPS_READ = 10 * MAX_CATCH_UP
MAX_BYTES = 256 * 1024 * 1024  # of all the runs together, each of which gets a copy of the call


def run(tx: Transaction, row: ScheduleRow, start: datetime, end: datetime, rerun: bool) -> list[StoredJobId]:
    """Enqueues the missing slots from `start` to `end`, or with `rerun` all of them. Oldest first."""
    first, last = _range(tx, start, end)
    if first > last:
        return []
    fired = _bring_up_to_date(tx, row, last)
    runs = {slot: job for slot, job in fired.items() if first <= slot <= last}
    gaps = _gaps(tx, row, first, last)
    kinds = dict.fromkeys(_slots_in(row, gaps, first, last), RunKind.BACKFILL)
    if rerun:
        every_slot = _collect_within_limit(_slots(row, first, last))
        kinds = {slot: kinds.get(slot, RunKind.RERUN) for slot in every_slot if slot not in runs}
    if len(kinds) > (most := max(1, MAX_BYTES // len(row.call))):
        raise ValueError(
            f"the runs of a backfill take at most {MAX_BYTES >> 20} MiB together. This one reaches that at "
            f"{micros_to_datetime(sorted(kinds)[most - 1]).isoformat()}; end it there."
        )
    slot_gaps.fill(tx, gaps, first, last)
    firings = [Firing(micros_to_datetime(slot).timestamp(), kind=kind) for slot, kind in kinds.items()]
    runs.update(zip(kinds, scheduler.start(tx, [(row, firings)]), strict=True))
    return [runs[slot] for slot in sorted(runs)]


def preview(tx: Transaction, row: ScheduleRow, start: datetime, end: datetime, rerun: bool) -> list[datetime]:
    """Returns the slots that `run` would enqueue now. It changes nothing, and so needs no lock."""
    first, last = _range(tx, start, end)
    if first > last:
        return []
    undecided = replace(row).skip_until(last)  # the slots that no worker has come to yet
    gaps = [Gap(row.id, first, last)] if rerun else [*_gaps(tx, row, first, last), *undecided]
    return [micros_to_datetime(slot) for slot in sorted(set(_slots_in(row, gaps, first, last)))]


def _range(tx: Transaction, start: datetime, end: datetime) -> tuple[int, int]:
    """Returns the first and last moment of a backfill, which ends now at the latest."""
    for moment in (start, end):
        if isinstance(moment, datetime) and moment.year < 1970:
            raise ValueError(
                f"a backfill cannot reach back to the year {moment.year}. "
                "Write all four digits of one from 1970 on"
            )
    first, last = datetime_to_micros(start, "start"), datetime_to_micros(end, "end")
    if first > last:
        raise ValueError("a backfill's start must not be after its end")
    return first, min(last, to_micros(tx.now))


def _gaps(tx: Transaction, row: ScheduleRow, first: int, last: int) -> list[Gap]:
    gaps = slot_gaps.overlapping(tx, row.id, first, last, MAX_GAPS_READ)
    if len(gaps) == MAX_GAPS_READ:
        raise _too_long_error(gaps[MAX_CATCH_UP - 1].first)
    return gaps


def _slots_in(row: ScheduleRow, gaps: list[Gap], first: int, last: int) -> list[int]:
    ranges = ((max(first, gap.first), min(last, gap.last)) for gap in gaps)
    return _collect_within_limit(
        slot for low, high in ranges if low <= high for slot in _slots(row, low, high)
    )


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
