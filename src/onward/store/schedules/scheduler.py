"""Fires the schedules that are due.

A slot is a time at which a schedule is due. Its job commits together with the schedule's move to the next
slot, under the lock on the schedule's row, so no slot fires twice. A live run is one that is not part of a
backfill.
"""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.failure import ErrorInfo, dump_error, storable_text
from onward.model.new_jobs import StoredJobId, Submission, newly_stored
from onward.model.schedule_rules import MAX_CATCH_UP, MISSED_AFTER, Firing, RunKind, choose_firings, load_call
from onward.model.task_spec import JobOptions
from onward.store.concurrency import schedule_overlap
from onward.store.db import sizes
from onward.store.db.transaction import Transaction
from onward.store.jobs import events, insert
from onward.store.jobs.keys import unique_keys
from onward.store.schedules import schedule_rows, slot_gaps, trimming
from onward.store.schedules.schedule_rows import LIVE_KINDS, RUN_TIME, ScheduleRow
from onward.store.schedules.slot_gaps import Gap, to_micros

BATCH_SIZE = 200  # How many of an app's schedules one transaction fires.
BATCH_BYTES = 1024 * 1024  # How much of their calls it copies into runs, unless one alone is larger.
_RUN_BYTES = 200  # What a run counts as beyond its call.
HISTORY_SIZE = 100  # How many live runs each schedule's history keeps.
RETRY_BROKEN_AFTER = 10.0  # Seconds until a schedule that could not be fired is tried again.
RETRY_HELD_AFTER = 0.25  # Seconds until a schedule is tried again whose key was in use.
# A gap is a stretch of slots that did not run, kept for backfills. The oldest go after this many firings.
TRIM_GAPS_EVERY = 10_000

NEXT_DUE = "SELECT min(wake_at) FROM onward_schedules WHERE app = ? AND wake_at IS NOT NULL"

# Backfills are counted apart, so that a long one does not push the live runs out of the history.
_TRIM_HISTORY = trimming.statements(
    "onward_runs",
    f"""r.number <= s.firings - ? AND r.going = 0 AND (r.kind NOT IN {LIVE_KINDS} OR r.number < (
        SELECT number FROM onward_runs WHERE schedule = s.id AND kind IN {LIVE_KINDS}
        ORDER BY number DESC LIMIT 1 OFFSET {HISTORY_SIZE - 1}
    ))""",
)

_DUE = f"""
SELECT wake_at, id, octet_length(call) FROM onward_schedules
WHERE app = ? AND wake_at IS NOT NULL AND wake_at <= ?
ORDER BY wake_at LIMIT {BATCH_SIZE} FOR UPDATE SKIP LOCKED
"""


class _HistoryEntry(NamedTuple):
    """A row of `onward_runs`. The fields have the names of its columns."""

    schedule: str
    number: int
    slot: float
    job_id: str | None
    skipped: str | None  # Why the slot got no run of its own.
    going: int  # 1 until the run is known to have ended.
    kind: str
    gives_way: int  # 1 for a backfilled run, which lets live runs go first.


def fire_due(tx: Transaction, app: str) -> None:
    """Fires a batch of the due schedules of `app` and those stored at run time, unless others have them."""
    fire(tx, lock_due(tx, app))


def lock_due(tx: Transaction, app: str) -> list[str]:
    """Locks the schedules that `fire_due` would fire, and returns their ids, the longest due first."""
    answers = [tx.query_later(_DUE, owner, tx.now) for owner in {app, RUN_TIME}]
    found = sorted(row for rows in answers for row in rows())
    return next(sizes.in_pages(((each, size) for _, each, size in found), BATCH_BYTES), [])


def postpone(tx: Transaction, schedule_id: str, problem: str) -> str | None:
    """Notes why a schedule could not be fired, and has it tried later. Returns its name, if it was due."""
    sql = "UPDATE onward_schedules SET wake_at = ?, problem = ? WHERE id = ? AND wake_at <= ? RETURNING name"
    names = tx.column(sql, tx.now + RETRY_BROKEN_AFTER, storable_text(problem, 1000), schedule_id, tx.now)
    return names[0] if names else None


def fire(tx: Transaction, ids: list[str]) -> None:
    """Fires schedules that `lock_due` has locked."""
    due = schedule_rows.load(tx, "id IN (?ids) ORDER BY wake_at", ids) if ids else []
    if due := _without_held_keys(tx, due):
        start(tx, plan(tx, due, BATCH_BYTES))


def _without_held_keys(tx: Transaction, due: list[ScheduleRow]) -> list[ScheduleRow]:
    """Puts off the schedules whose keys a caller's open transaction has used, and returns the others."""
    if tx.dialect.capabilities.local_file:
        return due
    calls = [load_call(row.call, {}) for row in due]
    held = unique_keys.held_by_callers(tx, calls)
    later = {row.id for row, call in zip(due, calls, strict=True) if call.id in held}
    tx.update("onward_schedules", "id, wake_at", [(each, tx.now + RETRY_HELD_AFTER) for each in later])
    return [row for row in due if row.id not in later]


def plan(
    tx: Transaction, due: list[ScheduleRow], room: float = math.inf
) -> list[tuple[ScheduleRow, list[Firing]]]:
    """Moves each schedule on to its next slot, and says what becomes of those that are due.

    It stops once the runs fill `room` bytes. The other slots and schedules stay due.
    """
    skipping = [row for row in due if row.overlap == "skip"]
    live, backfilling = schedule_overlap.busy_runs(tx, [row.id for row in skipping])
    # With overlap="skip", an unfinished live run normally skips the slot. Runs that a backfill has delayed do
    # not. That exception lasts until they have caught up, or until one of them has itself been running since
    # the previous slot, because the schedule would then never catch up.
    delayed = {row.id: live[row.id] for row in skipping if row.catching_up and row.id in live}
    started = schedule_overlap.earliest_starts(tx, delayed)
    for row in skipping:
        if row.id not in live:
            row.catching_up = int(row.id in backfilling)
        elif row.id in started and to_micros(started[row.id]) <= row.decided_until:
            # The live run has started, and its slot is among those already run or skipped.
            row.catching_up = 0
    plans = []
    for row in due:
        busy, size = row.id in live and not row.catching_up, len(row.call) + _RUN_BYTES
        firings = _advance(row, tx.now, busy)
        if len(firings) * size > room:
            firings = _stop_after(row, firings, max(1, int(room // size)), busy)
        plans.append((row, firings))
        if (room := room - len(firings) * size) <= 0:
            break
    return plans


def _stop_after(row: ScheduleRow, firings: list[Firing], runs: int, busy: bool) -> list[Firing]:
    """Moves a schedule back, so that only its first `runs` runs are made now. Returns their firings."""
    if len(positions := [at for at, firing in enumerate(firings) if firing.skipped is None]) <= runs:
        return firings
    firings, row.next_at = firings[: positions[runs]], firings[positions[runs]].slot
    row.wake_at, row.decided_until = row.next_at, to_micros(firings[-1].slot)
    if (
        row.overlap == "skip" and not busy
    ):  # these runs must not make it skip the slots that were due with them
        row.catching_up = 1
    return firings


def _advance(row: ScheduleRow, now: float, busy: bool) -> list[Firing]:
    """Moves a schedule past `now`, and returns a firing for each slot to run or to record as skipped."""
    first = row.next_at or now
    try:
        row.plan_after(first)
        slots = [first]
        if row.next_at is not None and row.next_at <= now:
            slots += _later_slots(row, first, now)
            row.plan_after(now)
    # This worker may lack a time zone or the holidays library, and another worker may have it.
    except Exception as error:
        row.next_at = first
        row.wake_at = now + RETRY_BROKEN_AFTER
        row.problem = storable_text(f"{type(error).__name__}: {error}", 1000)
        return []
    firings = choose_firings(slots[-MAX_CATCH_UP:], now, row.missed, row.overlap, busy)
    if len(slots) > MAX_CATCH_UP and not firings[0].missed:
        firings.insert(
            0, Firing(slots[-MAX_CATCH_UP - 1], f"only {MAX_CATCH_UP:,} runs catch up", missed=True)
        )
    if firings[0].missed and firings[0].slot > slots[0]:
        since = f"{firings[0].skipped}, nor any since {utc(slots[0]):%Y-%m-%d %H:%M:%S} UTC"
        firings[0] = firings[0]._replace(skipped=since, since=slots[0])
    row.decided_until = to_micros(slots[-1])
    return firings


def _later_slots(row: ScheduleRow, first: float, now: float) -> list[float]:
    """Returns the slots after `first` up to `now`, without the oldest ones that could not run anyway."""
    times = row.times()
    missed_before = max(first, now - MISSED_AFTER)
    late = times.latest(
        MAX_CATCH_UP + 1 if row.missed == "all" else 2, after=utc(first), until=utc(missed_before)
    )
    timely = times.latest(MAX_CATCH_UP, after=utc(missed_before), until=utc(now))
    return [moment.timestamp() for moment in (*late, *timely)]


def start(tx: Transaction, plans: Sequence[tuple[ScheduleRow, list[Firing]]]) -> list[StoredJobId]:
    """Enqueues the planned runs, and stores the history and the schedules' rows. Returns the runs' jobs."""
    firings = [(row, firing) for row, its_firings in plans for firing in its_firings]
    calls = [_submission(row, firing) for row, firing in firings if firing.skipped is None]
    stored = insert.submit(tx, calls) if calls else []
    jobs, history, missed, gaps = iter(stored), [], [], []
    with_long_history, with_old_gaps = set(), set()
    for row, firing in firings:
        row.firings += 1
        job = None if firing.skipped else next(jobs)
        skipped = f"job {job.id} stands in for it" if job and job.duplicate else firing.skipped
        history.append(
            _HistoryEntry(
                schedule=row.id,
                number=row.firings,
                slot=firing.slot,
                job_id=job.id if job else None,
                skipped=skipped,
                going=0 if skipped else 1,
                kind=firing.kind.value,
                gives_way=int(firing.kind.is_backfill),
            )
        )
        if skipped and firing.kind is RunKind.LIVE:
            gaps.append(Gap(row.id, to_micros(firing.since or firing.slot), to_micros(firing.slot)))
        if firing.missed:
            message = f"schedule {row.name!r} missed {utc(firing.slot):%Y-%m-%d %H:%M:%S} UTC: {skipped}"
            last = load_call(row.call, {}).members[-1].template
            error = dump_error(ErrorInfo("ScheduleMissed", message))
            missed.append(("missed", None, row.task, last.queue, 0, error, last.shown_queue))
        if row.firings % HISTORY_SIZE == 0:
            with_long_history.add(row.id)
        # Each schedule has its own turn, or those that fire together would all be trimmed in one transaction.
        if (row.firings + zlib.crc32(row.id.encode())) % TRIM_GAPS_EVERY == 0:
            with_old_gaps.add(row.id)
    tx.insert("onward_runs", ", ".join(_HistoryEntry._fields), history)
    slot_gaps.forget_oldest(tx, list(with_old_gaps))
    slot_gaps.add(tx, gaps)
    advances = [
        (row.id, row.next_at, row.wake_at, row.firings, row.problem, row.decided_until, row.catching_up)
        for row, _ in plans
    ]
    tx.update(
        "onward_schedules", "id, next_at, wake_at, firings, problem, decided_until, catching_up", advances
    )
    if with_long_history:
        tx.execute_later(_TRIM_HISTORY[tx.dialect], HISTORY_SIZE, list(with_long_history))
    events.store(tx, [*missed, *map(events.enqueued, newly_stored(calls, stored))])
    return stored


def _submission(row: ScheduleRow, firing: Firing) -> Submission:
    """Returns the job or workflow to enqueue for one firing."""
    options: JobOptions = {"schedule": row.name, "schedule_id": row.id, "scheduled_for": firing.slot}
    if row.overlap != "allow":
        options["exclusive"] = row.id
    call = load_call(row.call, options)
    if call.key is not None and firing.kind.is_backfill:
        # If a backfilled run kept its unique key, the runs of other slots would be dropped as its duplicates,
        # live ones too. So backfilled runs have no key, and run one at a time instead.
        return load_call(row.call, {**options, "exclusive": row.id}, keyed=False)
    return call


def previous_results(tx: Transaction, ids: list[str]) -> dict[str, str]:
    """Returns the encoded result of each schedule's latest successful run, by schedule id."""
    sql = (
        "SELECT id, previous_result FROM onward_schedules WHERE id IN (?ids) AND previous_result IS NOT NULL"
    )
    return dict(tx.query(sql, ids)) if ids else {}
