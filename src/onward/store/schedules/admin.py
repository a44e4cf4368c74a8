"""Reads and changes schedules for `app.schedules`, the command line and the dashboard."""

from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.errors import InvalidState, ScheduleNotFound
from onward.model.info import RunInfo, ScheduleInfo
from onward.model.names import suggestion
from onward.model.new_jobs import StoredJobId
from onward.model.schedule_rules import Firing, RunKind, ScheduleDefinition
from onward.model.states import State, Verdict
from onward.store.db.transaction import Transaction
from onward.store.jobs.results import verdict_sql
from onward.store.schedules import definitions, schedule_rows, scheduler, slot_gaps
from onward.store.schedules.schedule_rows import LIVE_KINDS, RUN_TIME, ScheduleRow

_SELECT_RUNS = f"""
SELECT r.slot, r.job_id, r.skipped, j.state, CASE WHEN w.id IS NOT NULL THEN {verdict_sql("w", "j")} END,
    r.number, r.schedule
FROM {{runs}} LEFT JOIN onward_jobs j ON j.id = r.job_id LEFT JOIN onward_workflows w ON w.id = j.workflow
"""


class _RunRow(NamedTuple):
    """A row of `_SELECT_RUNS`: one entry in a schedule's history."""

    slot: float
    job_id: str | None
    skipped: str | None  # Why the slot got no run of its own.
    state: str | None  # None if there is no such job, or no longer.
    verdict: str | None
    number: int
    schedule_id: str

    def info(self) -> RunInfo:
        """Returns the entry as users see it."""
        state, verdict = (
            State(self.state) if self.state else None,
            Verdict(self.verdict) if self.verdict else None,
        )
        return RunInfo(utc(self.slot), self.job_id, state, self.skipped, verdict, self.number)


def find(
    tx: Transaction, name: str, app: str | None, preferred: str | None = None, lock: bool = True
) -> ScheduleRow:
    """Returns the schedule called `name`, and with `lock` locks its row.

    `app` chooses among several of that name. Without it, the one of the `preferred` app is taken, if there is
    one. A retired schedule is returned only if there is no other.
    """
    where = "name = ? FOR UPDATE" if lock else "name = ?"
    rows = [row for row in schedule_rows.load(tx, where, name, with_call=lock) if app in (None, row.app)]
    rows = [row for row in rows if not row.retired] or rows
    rows = [row for row in rows if row.app == preferred] or rows
    if not rows:
        did_you_mean = suggestion(name, tx.column("SELECT name FROM onward_schedules LIMIT 2000"))
        advice = did_you_mean or " One declared in code is stored when a worker starts."
        raise ScheduleNotFound(f"there is no schedule {name!r}.{advice}")
    if len(rows) > 1:
        apps = ", ".join(repr(row.app) for row in rows)
        raise InvalidState(f"several apps have a schedule {name!r}: {apps}. Say which app's you mean.")
    return rows[0]


def put(tx: Transaction, definition: ScheduleDefinition) -> None:
    """Creates or replaces a schedule at run time. Refuses a name that some app's code declares."""
    definitions.lock(tx)
    sql = "SELECT app FROM onward_schedules WHERE name = ? AND app <> ? AND retired = 0"
    if owner := tx.value(sql, definition.name, RUN_TIME):
        raise InvalidState(
            f"the schedule {definition.name!r} is declared in the code of {owner}. "
            "Change it there, or choose another name."
        )
    definitions.install(tx, RUN_TIME, [definition])
    row = find(tx, definition.name, RUN_TIME)
    if row.next_at is None and not row.paused and not row.firings:
        row.times().check(utc(tx.now))


def set_paused(tx: Transaction, row: ScheduleRow, paused: bool) -> bool:
    """Pauses or resumes a schedule, and returns whether that changed anything.

    Slots that pass during a pause do not run when it ends, although a backfill can run them.
    """
    if bool(row.paused) == paused:
        return False
    row.paused = int(paused)
    slot_gaps.add(tx, row.skip_until(slot_gaps.to_micros(tx.now)))
    row.plan_after(tx.now)
    schedule_rows.save(tx, [row])
    return True


def run_now(tx: Transaction, row: ScheduleRow) -> StoredJobId:
    """Enqueues one extra run of the schedule, and returns its job."""
    return scheduler.start(tx, [(row, [Firing(tx.now, kind=RunKind.MANUAL)])])[0]


def delete(tx: Transaction, row: ScheduleRow) -> None:
    """Deletes a schedule with its history and gaps. Refuses one that a live worker would store again."""
    live = "SELECT 1 FROM onward_workers WHERE app = ? AND seen_at + lease > ?"
    if row.app != RUN_TIME and not row.retired and tx.query(live, row.app, tx.now):
        raise InvalidState(
            f"the schedule {row.name!r} is declared in the code of {row.app}, "
            "which would bring it back. Pause it, or remove it there."
        )
    tx.execute("DELETE FROM onward_schedules WHERE id = ?", row.id)
    tx.execute("DELETE FROM onward_runs WHERE schedule = ?", row.id)
    tx.execute("DELETE FROM onward_slot_gaps WHERE schedule = ?", row.id)


def history(tx: Transaction, row: ScheduleRow, limit: int, before: int = 2**62) -> list[RunInfo]:
    """Returns the latest `limit` entries of a schedule's history below the number `before`, newest first."""
    sql = (
        _SELECT_RUNS.format(runs="onward_runs r")
        + "WHERE r.schedule = ? AND r.number < ? ORDER BY r.number DESC LIMIT ?"
    )
    return [_RunRow(*run).info() for run in tx.query(sql, row.id, before, limit)]


def page(tx: Transaction, after: tuple[str, str] = ("", ""), limit: int = 2**31 - 1) -> list[ScheduleInfo]:
    """Returns up to `limit` schedules, ordered by name and then app, that come after the pair `after`."""
    return describe(
        tx,
        schedule_rows.load(
            tx, "(name, app) > (?, ?) ORDER BY name, app LIMIT ?", *after, limit, with_call=False
        ),
    )


def describe(tx: Transaction, rows: list[ScheduleRow]) -> list[ScheduleInfo]:
    """Returns the schedules as users see them, each with its latest run that was not a backfill."""
    latest = (
        "SELECT number FROM onward_runs WHERE schedule = s.id AND skipped IS NULL "
        f"AND kind IN {LIVE_KINDS} ORDER BY number DESC LIMIT 1"
    )
    # An outer join starts from these schedules. PostgreSQL might otherwise go through all runs.
    last_runs = f"onward_schedules s LEFT JOIN onward_runs r ON r.schedule = s.id AND r.number = ({latest})"
    sql = _SELECT_RUNS.format(runs=last_runs) + "WHERE s.id IN (?ids)"
    runs = [run for run in map(_RunRow._make, tx.query(sql, [row.id for row in rows])) if run.schedule_id]
    last = {run.schedule_id: run.info() for run in runs}
    return [
        ScheduleInfo(
            name=row.name,
            app=row.app or None,
            task=row.task,
            trigger=_describe_trigger(row),
            missed=row.missed,
            overlap=row.overlap,
            paused=bool(row.paused),
            retired=bool(row.retired),
            next_run=None if row.next_at is None else utc(row.next_at),
            last_run=last.get(row.id),
            problem=row.problem,
            zone=str(zone_of(row)),
            version=f"{row.firings}:{row.digest[:8]}",
        )
        for row in rows
    ]


def change_since(tx: Transaction, row: ScheduleRow, version: str) -> str | None:
    """Says how a person or a deploy has changed a schedule since it had `version`, or returns None."""
    firings, _, digest = version.strip().partition(":")
    if not (firings.isdecimal() and len(firings) < 19 and digest):
        raise ValueError(f"{version[:60]!r} is not a schedule's version. Read it from the schedule")
    if not row.digest.startswith(digest):
        return "it has another definition"
    sql = "SELECT kind FROM onward_runs WHERE schedule = ? AND number > ? AND kind <> 'live' LIMIT 1"
    if (kind := tx.value(sql, row.id, int(firings))) is None:
        return None
    return "it has been run by hand" if kind == RunKind.MANUAL else "it has been backfilled"


def zone_of(row: ScheduleRow) -> tzinfo:
    """Returns the time zone of a schedule's trigger, or UTC if that cannot be read here."""
    try:
        return row.times().trigger.zone
    except Exception:  # as in `_describe_trigger`
        return UTC


def next_slots(row: ScheduleRow, count: int) -> list[datetime]:
    """Returns the next `count` times at which a schedule will fire."""
    if row.next_at is None:
        return []
    try:
        return [utc(row.next_at), *islice(row.times().between(utc(row.next_at)), count - 1)]
    except Exception:  # as in `_describe_trigger`
        return [utc(row.next_at)]


def _describe_trigger(row: ScheduleRow) -> str:
    try:
        return row.times().describe()
    except Exception:  # Parsing it may need a library that is not installed here.
        return row.timetable
