"""Storing schedules, and settling which of the definitions that workers declare is in force."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from onward.model.durations import utc
from onward.model.ids import new_id
from onward.model.schedules import Definition
from onward.store.transaction import Transaction

if TYPE_CHECKING:
    from onward.triggers import Timetable

RUN_TIME = ""  # the app of a schedule that was stored with `put`
DECLARATIONS_KEPT = 30 * 86400.0

COLUMNS = (
    "id, app, name, digest, timetable, call, task, missed, overlap, anchor, "
    "paused, retired, next_at, wake_at, firings, problem"
)


@dataclass(slots=True)
class ScheduleRow:
    id: str
    app: str
    name: str
    digest: str
    timetable: str
    call: str
    task: str
    missed: str
    overlap: str
    anchor: float
    paused: int = 0
    retired: int = 0
    next_at: float | None = None
    wake_at: float | None = None  # `next_at`, unless that could not be fired and is to be tried again
    firings: int = 0
    problem: str | None = None

    def times(self) -> "Timetable":
        from onward.triggers import Timetable

        return Timetable.from_spec(self.timetable, utc(self.anchor))

    def plan_after(self, moment: float) -> None:
        firing = None if self.paused or self.retired else self.times().next_after(utc(moment))
        self.next_at = self.wake_at = firing.timestamp() if firing else None
        self.problem = None


def load(tx: Transaction, where: str, *params: object) -> list[ScheduleRow]:
    return [
        ScheduleRow(*row)
        for row in tx.query(f"SELECT {COLUMNS} FROM onward_schedules WHERE {where}", *params)
    ]


def save(tx: Transaction, rows: Sequence[ScheduleRow]) -> None:
    tx.update("onward_schedules", COLUMNS, [astuple(row) for row in rows])
    tx.wakes_workers |= bool(rows)


def install(tx: Transaction, app: str, definitions: Sequence[Definition]) -> None:
    """A schedule keeps its pause, and its timing too unless its timetable has changed."""
    tx.coordinate()
    names = [definition.name for definition in definitions]
    rows = load(tx, "app IN (?names) AND name IN (?names) FOR UPDATE", [app, RUN_TIME], names)
    stored = {row.name: row for row in rows if row.app == app}
    # One that was stored at run time and has moved into the code is taken over, or both would fire.
    moved = {(row.name, row.task): row for row in rows if row.app != app}
    new, changed = list[ScheduleRow](), list[ScheduleRow]()
    for definition in definitions:
        old = stored.get(definition.name) or moved.get((definition.name, definition.task))
        row = ScheduleRow(
            old.id if old else new_id(), app, digest=definition.digest, anchor=tx.now, **definition._asdict()
        )
        if old is not None:
            row.paused, row.firings = old.paused, old.firings
        if old is not None and old.timetable == row.timetable:
            row.anchor, row.next_at, row.wake_at = old.anchor, old.next_at, old.next_at
        if row.next_at is None:
            row.plan_after(tx.now)
        (new if old is None else changed).append(row)
    tx.insert("onward_schedules", COLUMNS, [astuple(row) for row in new])
    save(tx, changed)
    tx.wakes_workers |= bool(new)


def declare(tx: Transaction, app: str, definitions: Sequence[Definition]) -> None:
    """Notes when each definition was first seen, which is what makes one newer than another."""
    rows = [(app, each.name, each.digest, tx.now, tx.now, json.dumps(each)) for each in definitions]
    conflict = "ON CONFLICT (app, name, digest) DO UPDATE SET last_seen = excluded.last_seen"
    tx.insert("onward_declarations", "app, name, digest, first_seen, last_seen, definition", rows, conflict)


def reconcile_after_departure(tx: Transaction, app: str | None) -> None:
    """A worker can come and go between two beats of the others, who then see no change."""
    if app and tx.query("SELECT 1 FROM onward_workers WHERE app = ? AND seen_at + lease > ?", app, tx.now):
        reconcile(tx, app)


def reconcile(tx: Transaction, app: str) -> None:
    """Every worker of the app comes to the same answer, so old and new code do not fight."""
    tx.coordinate()
    by_worker = tx.column("SELECT schedules FROM onward_workers WHERE app = ?", app)
    if not by_worker:
        return
    live = {digest for digests in by_worker for digest in json.loads(digests)}
    sql = "SELECT name, digest, last_seen FROM onward_declarations WHERE app = ? ORDER BY first_seen, digest"
    declared = tx.query(sql, app)
    winners = {name: digest for name, digest, _ in declared if digest in live}
    current: dict[str, str] = dict(
        tx.query("SELECT name, digest FROM onward_schedules WHERE app = ? AND retired = 0", app)
    )
    if due := [name for name, digest in winners.items() if current.get(name) != digest]:
        sql = "SELECT name, digest, definition FROM onward_declarations WHERE app = ? AND name IN (?names)"
        found = tx.query(sql, app, due)
        install(
            tx,
            app,
            [Definition(*json.loads(text)) for name, digest, text in found if winners[name] == digest],
        )
    if dropped := list(current.keys() - winners.keys()):
        sql = (
            "UPDATE onward_schedules SET retired = 1, next_at = NULL, wake_at = NULL "
            "WHERE app = ? AND name IN (?names)"
        )
        tx.execute(sql, app, dropped)
    if stale := [
        digest for _, digest, seen in declared if digest not in live and seen < tx.now - DECLARATIONS_KEPT
    ]:
        tx.execute("DELETE FROM onward_declarations WHERE app = ? AND digest IN (?names)", app, stale)
