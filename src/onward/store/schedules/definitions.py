"""Storing schedules, and settling which of the definitions that workers declare is in force."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from onward.model.durations import utc
from onward.model.ids import new_id
from onward.model.schedule_rules import MISSED_AFTER, RunKind, ScheduleDefinition
from onward.store.db.transaction import Transaction
from onward.store.schedules import slot_gaps
from onward.store.schedules.slot_gaps import Gap, to_micros

if TYPE_CHECKING:
    from onward.triggers import Timetable

RUN_TIME = ""  # the app of a schedule that was stored with `put`
DECLARATIONS_KEPT = 30 * 86400.0
LIVE_KINDS = f"('{RunKind.LIVE}', '{RunKind.MANUAL}')"  # in SQL, the kinds of run that are no backfill

COLUMNS = (
    "id, app, name, digest, timetable, call, task, missed, overlap, anchor, "
    "paused, retired, next_at, wake_at, firings, problem, decided_until, catching_up"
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
    decided_until: int = slot_gaps.BEGINNING  # microseconds; each slot up to here has a run or is in a gap
    catching_up: int = 0  # a backfill may have delayed its live runs

    def times(self) -> "Timetable":
        from onward.triggers import Timetable

        return Timetable.from_spec(self.timetable, utc(self.anchor))

    def plan_after(self, moment: float) -> None:
        firing = None if self.paused or self.retired else self.times().next_after(utc(moment))
        self.next_at = self.wake_at = firing.timestamp() if firing else None
        self.problem = None

    def pass_over(self, until: int) -> list[Gap]:
        """Gives up the unfired slots up to `until`, in microseconds. Returns the gap that this leaves."""
        first = self.decided_until + 1 if self.next_at is None else to_micros(self.next_at)
        self.decided_until = max(self.decided_until, until)
        return [Gap(self.id, first, until)]


def load(tx: Transaction, where: str, *params: object) -> list[ScheduleRow]:
    return [
        ScheduleRow(*row)
        for row in tx.query(f"SELECT {COLUMNS} FROM onward_schedules WHERE {where}", *params)
    ]


def save(tx: Transaction, rows: Sequence[ScheduleRow]) -> None:
    tx.update("onward_schedules", COLUMNS, [astuple(row) for row in rows])
    tx.wakes_workers |= bool(rows)


def install(
    tx: Transaction,
    app: str,
    definitions: Sequence[ScheduleDefinition],
    first_seen: Mapping[str, float] | None = None,
) -> None:
    """A schedule keeps its pause, and its timing too unless its timetable has changed.

    `first_seen` says, by digest, when each definition that comes from code was first declared.
    """
    tx.take_global_lock()
    names = [definition.name for definition in definitions]
    rows = load(tx, "app IN (?names) AND name IN (?names) FOR UPDATE", [app, RUN_TIME], names)
    stored = {row.name: row for row in rows if row.app == app}
    # One that was stored at run time and has moved into the code is taken over, or both would fire.
    moved = {(row.name, row.task): row for row in rows if row.app != app}
    new, changed = list[ScheduleRow](), list[ScheduleRow]()
    gaps: list[Gap] = []
    for definition in definitions:
        old = stored.get(definition.name) or moved.get((definition.name, definition.task))
        row = ScheduleRow(
            old.id if old else new_id(), app, digest=definition.digest, anchor=tx.now, **definition._asdict()
        )
        if old is not None:
            row.paused, row.firings, row.catching_up = old.paused, old.firings, old.catching_up
            row.next_at, row.wake_at, row.decided_until = old.next_at, old.next_at, old.decided_until
            if first_seen and _start_follows_clock(old, row, first_seen[row.digest], tx.now):
                row.timetable = old.timetable
        if old is None or old.timetable != row.timetable:
            gaps += _plan_afresh(row, tx.now)
        else:
            row.anchor = old.anchor
            if row.next_at is None:
                gaps += row.pass_over(to_micros(tx.now))
                row.plan_after(tx.now)
        (new if old is None else changed).append(row)
    slot_gaps.add(tx, gaps)
    tx.insert("onward_schedules", COLUMNS, [astuple(row) for row in new])
    save(tx, changed)
    tx.wakes_workers |= bool(new)


def _plan_afresh(row: ScheduleRow, now: float) -> list[Gap]:
    """Plans a new timetable. A start of "now" is already past when it is stored, and must still fire."""
    after = to_micros(now)
    begins = row.times().begins
    if begins is not None and 0 <= now - begins.timestamp() < MISSED_AFTER:
        after = max(to_micros(begins.timestamp()) - 1, row.decided_until)
    gaps = row.pass_over(after)
    row.plan_after(after / 1_000_000)
    return gaps


def _start_follows_clock(old: ScheduleRow, new: ScheduleRow, declared_at: float, now: float) -> bool:
    """Whether `new` is the timetable of `old`, with a start that the code worked out from the time.

    Such code gives each process another start, and to honour each would fire at every restart.
    """
    if old.timetable == new.timetable:
        return False
    times = new.times()
    try:
        old_times = old.times()
    except Exception:  # it needs a time zone or a library that is gone, so it is another timetable
        return False
    if times.begins is None or old_times.begins is None or old_times.begins.timestamp() > now:
        return False
    # How far ahead of its declaration each start lay: none for "now", and alike for "in five minutes".
    lead, old_lead = times.begins.timestamp() - declared_at, old_times.begins.timestamp() - old.anchor
    follows_clock = -MISSED_AFTER < lead <= 0 or abs(lead - old_lead) < MISSED_AFTER
    return follows_clock and times.is_shifted_copy_of(old_times)


def declare(tx: Transaction, app: str, definitions: Sequence[ScheduleDefinition]) -> None:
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
    tx.take_global_lock()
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
        sql = (
            "SELECT name, digest, definition, first_seen FROM onward_declarations "
            "WHERE app = ? AND name IN (?names)"
        )
        found = [row for row in tx.query(sql, app, due) if winners[row[0]] == row[1]]
        definitions = [ScheduleDefinition(*json.loads(text)) for _, _, text, _ in found]
        install(tx, app, definitions, {digest: first_seen for _, digest, _, first_seen in found})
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
