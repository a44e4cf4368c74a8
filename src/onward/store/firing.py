"""Fires schedules. A slot's jobs commit together with the schedule's advance, under its row's lock."""

from collections.abc import Sequence

from onward.model.durations import utc
from onward.model.failure import ErrorInfo, dump_error, storable_text
from onward.model.schedules import MISSED_AFTER, MOST_CATCH_UP, Firing, choose, thaw
from onward.model.specs import Options
from onward.model.states import State
from onward.model.submission import Stored
from onward.store import enqueue, events, overlap, schedules
from onward.store.rows import JobRow
from onward.store.schedules import RUN_TIME, ScheduleRow
from onward.store.transaction import Transaction

BATCH = 200
HISTORY = 100
RETRY_BROKEN_AFTER = 10.0

_RUN_COLUMNS = "schedule, number, slot, job_id, skipped, going"
_FIRST_WAKE = "SELECT min(wake_at) FROM onward_schedules WHERE app = ? AND wake_at IS NOT NULL"


def next_due(tx: Transaction, app: str) -> list[float | None]:
    return list(tx.query(f"SELECT ({_FIRST_WAKE}), ({_FIRST_WAKE})", app, RUN_TIME)[0])


def fire_due(tx: Transaction, app: str) -> None:
    """A worker fires its own app's schedules, and those that were stored at run time."""
    where = (
        "app = ? AND wake_at IS NOT NULL AND wake_at <= ? "
        f"ORDER BY wake_at LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
    )
    due = [row for owner in {app, RUN_TIME} for row in schedules.load(tx, where, owner, tx.now)]
    if not due:
        return
    busy = overlap.busy_schedules(tx, [row.id for row in due if row.overlap == "skip"])
    start(tx, [(row, _advance(row, tx.now, row.id in busy)) for row in due])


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
        firings[0] = firings[0]._replace(skipped=since)
    return firings


def _later_slots(row: ScheduleRow, first: float, now: float) -> list[float]:
    """As many of the last as can matter."""
    times = row.times()
    edge = max(first, now - MISSED_AFTER)
    late = times.latest(MOST_CATCH_UP + 1 if row.missed == "all" else 2, after=utc(first), until=utc(edge))
    timely = times.latest(MOST_CATCH_UP, after=utc(edge), until=utc(now))
    return [moment.timestamp() for moment in (*late, *timely)]


def start(tx: Transaction, plans: Sequence[tuple[ScheduleRow, list[Firing]]]) -> list[Stored]:
    """Stores the runs, the history and the schedules' rows."""
    firings = [(row, firing) for row, some in plans for firing in some]
    calls = [thaw(row.call, _options(row, firing.slot)) for row, firing in firings if firing.skipped is None]
    stored = enqueue.submit(tx, calls) if calls else []
    jobs, history, missed = iter(stored), [], []
    for row, firing in firings:
        row.firings += 1
        job = None if firing.skipped else next(jobs)
        skipped = f"job {job.id} stands in for it" if job and job.duplicate else firing.skipped
        history.append((row.id, row.firings, firing.slot, job and job.id, skipped, int(not skipped)))
        if firing.missed:
            why = f"schedule {row.name!r} missed {utc(firing.slot):%Y-%m-%d %H:%M:%S} UTC: {skipped}"
            queue = thaw(row.call, {}).members[-1].template.queue
            missed.append(("missed", None, row.task, queue, 0, dump_error(ErrorInfo("ScheduleMissed", why))))
        if row.firings % HISTORY == 0:
            tx.execute(
                "DELETE FROM onward_runs WHERE schedule = ? AND number <= ? AND going = 0",
                row.id,
                row.firings - HISTORY,
            )
    tx.insert("onward_runs", _RUN_COLUMNS, history)
    advances = [(row.id, row.next_at, row.wake_at, row.firings, row.problem) for row, _ in plans]
    tx.update("onward_schedules", "id, next_at, wake_at, firings, problem", advances)
    events.store(tx, missed)
    return stored


def _options(row: ScheduleRow, slot: float) -> Options:
    options: Options = {"schedule": row.name, "schedule_id": row.id, "scheduled_for": slot}
    if row.overlap != "allow":
        options["exclusive"] = row.id
    return options


def note_results(tx: Transaction, finished: list[JobRow]) -> None:
    runs = [job for job in finished if "schedule_id" in job.options and job.state is State.SUCCEEDED]
    results = {job.options["schedule_id"]: job.result for job in runs}
    tx.update("onward_schedules", "id, previous_result", sorted(results.items()))


def previous_results(tx: Transaction, ids: list[str]) -> dict[str, str]:
    sql = (
        "SELECT id, previous_result FROM onward_schedules WHERE id IN (?ids) AND previous_result IS NOT NULL"
    )
    return dict(tx.query(sql, ids)) if ids else {}
