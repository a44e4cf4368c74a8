"""What people read of a schedule, and do to it."""

from onward.model.durations import utc
from onward.model.errors import InvalidState, ScheduleNotFound
from onward.model.info import RunInfo, ScheduleInfo
from onward.model.names import suggestion
from onward.model.new_jobs import StoredJobId
from onward.model.schedule_rules import Firing, RunKind, ScheduleDefinition
from onward.model.states import State
from onward.store.db.transaction import Row, Transaction
from onward.store.schedules import definitions, scheduler, slot_gaps
from onward.store.schedules.definitions import LIVE_KINDS, RUN_TIME, ScheduleRow

_RUN = (
    "SELECT r.slot, r.job_id, r.skipped, (SELECT state FROM onward_jobs WHERE id = r.job_id), r.schedule "
    "FROM onward_runs r"
)


def find(
    tx: Transaction, name: str, app: str | None, preferred: str | None = None, lock: bool = True
) -> ScheduleRow:
    """`app` chooses among schedules of one name; without it, `preferred`'s is taken if it has one."""
    rows = [
        row for row in definitions.load(tx, f"name = ? {'FOR UPDATE' * lock}", name) if app in (None, row.app)
    ]
    rows = [row for row in rows if not row.retired] or rows
    rows = [row for row in rows if row.app == preferred] or rows
    if not rows:
        hint = suggestion(name, tx.column("SELECT name FROM onward_schedules LIMIT 2000"))
        raise ScheduleNotFound(
            f"there is no schedule {name!r}.{hint or ' One declared in code is stored when a worker starts.'}"
        )
    if len(rows) > 1:
        apps = ", ".join(repr(row.app) for row in rows)
        raise InvalidState(f"several apps have a schedule {name!r}: {apps}. Say which app's you mean.")
    return rows[0]


def put(tx: Transaction, definition: ScheduleDefinition) -> None:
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
    """Slots that pass during a pause are not made up for."""
    if bool(row.paused) == paused:
        return False
    row.paused = int(paused)
    slot_gaps.add(tx, row.pass_over(slot_gaps.to_micros(tx.now)))
    row.plan_after(tx.now)
    definitions.save(tx, [row])
    return True


def run_now(tx: Transaction, row: ScheduleRow) -> StoredJobId:
    return scheduler.start(tx, [(row, [Firing(tx.now, kind=RunKind.MANUAL)])])[0]


def delete(tx: Transaction, row: ScheduleRow) -> None:
    live = "SELECT 1 FROM onward_workers WHERE app = ? AND seen_at + lease > ?"
    if row.app != RUN_TIME and not row.retired and tx.query(live, row.app, tx.now):
        raise InvalidState(
            f"the schedule {row.name!r} is declared in the code of {row.app}, "
            "which would bring it back. Pause it, or remove it there."
        )
    tx.execute("DELETE FROM onward_schedules WHERE id = ?", row.id)
    tx.execute("DELETE FROM onward_runs WHERE schedule = ?", row.id)
    tx.execute("DELETE FROM onward_slot_gaps WHERE schedule = ?", row.id)


def history(tx: Transaction, row: ScheduleRow, limit: int) -> list[RunInfo]:
    return list(
        map(_run, tx.query(f"{_RUN} WHERE r.schedule = ? ORDER BY r.number DESC LIMIT ?", row.id, limit))
    )


def page(tx: Transaction, after: tuple[str, str] = ("", ""), limit: int = 2**31 - 1) -> list[ScheduleInfo]:
    """By name and then app, from `after` on."""
    return describe(
        tx, definitions.load(tx, "(name, app) > (?, ?) ORDER BY name, app LIMIT ?", *after, limit)
    )


def describe(tx: Transaction, rows: list[ScheduleRow]) -> list[ScheduleInfo]:
    latest = (
        "SELECT number FROM onward_runs WHERE schedule = s.id AND skipped IS NULL "
        f"AND kind IN {LIVE_KINDS} ORDER BY number DESC LIMIT 1"
    )
    sql = (
        f"{_RUN} JOIN onward_schedules s ON r.schedule = s.id AND r.number = ({latest}) WHERE s.id IN (?ids)"
    )
    last = {run[-1]: _run(run) for run in tx.query(sql, [row.id for row in rows])}
    return [
        ScheduleInfo(
            name=row.name,
            app=row.app or None,
            task=row.task,
            trigger=_spoken(row),
            missed=row.missed,
            overlap=row.overlap,
            paused=bool(row.paused),
            retired=bool(row.retired),
            next_run=None if row.next_at is None else utc(row.next_at),
            last_run=last.get(row.id),
            problem=row.problem,
        )
        for row in rows
    ]


def _spoken(row: ScheduleRow) -> str:
    try:
        return row.times().describe()
    except Exception:  # reading it may need a library that is not installed here
        return row.timetable


def _run(row: Row) -> RunInfo:
    slot, job_id, skipped, state, _ = row
    return RunInfo(utc(slot), job_id, state and State(state), skipped)
