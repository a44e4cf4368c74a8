"""Fires schedules. A slot's jobs commit together with the schedule's advance, under its row's lock."""

from collections.abc import Sequence

from onward.model.durations import utc
from onward.model.failure import ErrorInfo, dump_error, storable_text
from onward.model.new_jobs import StoredJobId, Submission
from onward.model.schedule_rules import MISSED_AFTER, MOST_CATCH_UP, Firing, RunKind, choose, load_call
from onward.model.task_spec import JobOptions
from onward.store.concurrency import schedule_overlap
from onward.store.db.transaction import Transaction
from onward.store.jobs import events, insert
from onward.store.schedules import definitions, slot_gaps
from onward.store.schedules.definitions import LIVE_KINDS, RUN_TIME, ScheduleRow
from onward.store.schedules.slot_gaps import Gap, to_micros

BATCH = 200
HISTORY = 100
RETRY_BROKEN_AFTER = 10.0
TRIM_GAPS_EVERY = 10_000  # firings

_RUN_COLUMNS = "schedule, number, slot, job_id, skipped, going, kind, gives_way"
_FIRST_WAKE = "SELECT min(wake_at) FROM onward_schedules WHERE app = ? AND wake_at IS NOT NULL"

# Backfills are counted apart, so that a long one does not push the live runs out of the history.
_TRIM_HISTORY = f"""
DELETE FROM onward_runs WHERE schedule = ? AND number <= ? AND going = 0 AND (
    kind NOT IN {LIVE_KINDS} OR number < (
        SELECT number FROM onward_runs WHERE schedule = ? AND kind IN {LIVE_KINDS}
        ORDER BY number DESC LIMIT 1 OFFSET {HISTORY - 1}
    )
)
"""


def next_due(tx: Transaction, app: str) -> list[float | None]:
    return list(tx.query(f"SELECT ({_FIRST_WAKE}), ({_FIRST_WAKE})", app, RUN_TIME)[0])


def fire_due(tx: Transaction, app: str) -> None:
    """A worker fires its own app's schedules, and those that were stored at run time."""
    where = (
        "app = ? AND wake_at IS NOT NULL AND wake_at <= ? "
        f"ORDER BY wake_at LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
    )
    due = [row for owner in {app, RUN_TIME} for row in definitions.load(tx, where, owner, tx.now)]
    if due:
        start(tx, plan(tx, due))


def plan(tx: Transaction, due: list[ScheduleRow]) -> list[tuple[ScheduleRow, list[Firing]]]:
    """Moves each schedule on to its next slot, and says what becomes of those that are due."""
    skipping = [row for row in due if row.overlap == "skip"]
    live, backfilling = schedule_overlap.busy_runs(tx, [row.id for row in skipping])
    # Live runs that a backfill has delayed are no reason to skip a slot. That holds until they have
    # caught up, or one has itself lasted since the slot before, as it would then never catch up.
    delayed = {row.id: live[row.id] for row in skipping if row.catching_up and row.id in live}
    started = schedule_overlap.earliest_starts(tx, delayed)
    for row in skipping:
        if row.id not in live:
            row.catching_up = int(row.id in backfilling)
        elif row.id in started and to_micros(started[row.id]) <= row.decided_until:
            row.catching_up = 0
    return [(row, _advance(row, tx.now, row.id in live and not row.catching_up)) for row in due]


def _advance(row: ScheduleRow, now: float, busy: bool) -> list[Firing]:
    first = row.next_at or now
    try:
        row.plan_after(first)
        slots = [first]
        if row.next_at is not None and row.next_at <= now:
            slots += _later_slots(row, first, now)
            row.plan_after(now)
    except Exception as error:  # this worker may lack a time zone or the holidays library; another may not
        row.next_at = first
        row.wake_at, row.problem = (
            now + RETRY_BROKEN_AFTER,
            storable_text(f"{type(error).__name__}: {error}", 1000),
        )
        return []
    firings = choose(slots[-MOST_CATCH_UP:], now, row.missed, row.overlap, busy)
    if len(slots) > MOST_CATCH_UP and not firings[0].missed:
        firings.insert(
            0, Firing(slots[-MOST_CATCH_UP - 1], f"only {MOST_CATCH_UP:,} runs catch up", missed=True)
        )
    if firings[0].missed and firings[0].slot > slots[0]:
        since = f"{firings[0].skipped}, nor any since {utc(slots[0]):%Y-%m-%d %H:%M:%S} UTC"
        firings[0] = firings[0]._replace(skipped=since, since=slots[0])
    row.decided_until = to_micros(slots[-1])
    return firings


def _later_slots(row: ScheduleRow, first: float, now: float) -> list[float]:
    """As many of the last as can matter."""
    times = row.times()
    edge = max(first, now - MISSED_AFTER)
    late = times.latest(MOST_CATCH_UP + 1 if row.missed == "all" else 2, after=utc(first), until=utc(edge))
    timely = times.latest(MOST_CATCH_UP, after=utc(edge), until=utc(now))
    return [moment.timestamp() for moment in (*late, *timely)]


def start(tx: Transaction, plans: Sequence[tuple[ScheduleRow, list[Firing]]]) -> list[StoredJobId]:
    """Stores the runs, the history and the schedules' rows."""
    firings = [(row, firing) for row, some in plans for firing in some]
    calls = [_call(row, firing) for row, firing in firings if firing.skipped is None]
    stored = insert.submit(tx, calls) if calls else []
    jobs, history, missed, gaps = iter(stored), [], [], []
    for row, firing in firings:
        row.firings += 1
        job = None if firing.skipped else next(jobs)
        skipped = f"job {job.id} stands in for it" if job and job.duplicate else firing.skipped
        run = row.id, row.firings, firing.slot, job and job.id, skipped, int(not skipped)
        history.append((*run, firing.kind.value, int(firing.kind.is_backfill)))
        if skipped and firing.kind is RunKind.LIVE:
            gaps.append(Gap(row.id, to_micros(firing.since or firing.slot), to_micros(firing.slot)))
        if firing.missed:
            why = f"schedule {row.name!r} missed {utc(firing.slot):%Y-%m-%d %H:%M:%S} UTC: {skipped}"
            queue = load_call(row.call, {}).members[-1].template.queue
            missed.append(("missed", None, row.task, queue, 0, dump_error(ErrorInfo("ScheduleMissed", why))))
        if row.firings % HISTORY == 0:
            tx.execute(_TRIM_HISTORY, row.id, row.firings - HISTORY, row.id)
        if row.firings % TRIM_GAPS_EVERY == 0:
            slot_gaps.forget_oldest(tx, row.id)
    tx.insert("onward_runs", _RUN_COLUMNS, history)
    slot_gaps.add(tx, gaps)
    advances = [
        (row.id, row.next_at, row.wake_at, row.firings, row.problem, row.decided_until, row.catching_up)
        for row, _ in plans
    ]
    tx.update(
        "onward_schedules", "id, next_at, wake_at, firings, problem, decided_until, catching_up", advances
    )
    events.store(tx, missed)
    return stored


def _call(row: ScheduleRow, firing: Firing) -> Submission:
    options: JobOptions = {"schedule": row.name, "schedule_id": row.id, "scheduled_for": firing.slot}
    if row.overlap != "allow":
        options["exclusive"] = row.id
    call = load_call(row.call, options)
    if call.key is not None and firing.kind.is_backfill:
        # With its key, a backfilled run would stand in for other slots, live ones too. So the runs go
        # without it, one at a time.
        return load_call(row.call, {**options, "exclusive": row.id}, keyed=False)
    return call


def previous_results(tx: Transaction, ids: list[str]) -> dict[str, str]:
    sql = (
        "SELECT id, previous_result FROM onward_schedules WHERE id IN (?ids) AND previous_result IS NOT NULL"
    )
    return dict(tx.query(sql, ids)) if ids else {}
