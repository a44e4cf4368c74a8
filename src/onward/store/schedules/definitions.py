"""Stores the definitions of schedules, and decides which of those that workers declare is in force.

During a deploy, old and new workers declare different definitions under one name. The newest one that a
registered worker still declares wins.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple

from onward.model.ids import new_id
from onward.model.schedule_rules import MISSED_AFTER, ScheduleDefinition
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.schedules import schedule_rows, slot_gaps
from onward.store.schedules.schedule_rows import COLUMNS, RUN_TIME, ScheduleRow
from onward.store.schedules.slot_gaps import Gap, to_micros

DECLARATION_RETENTION = 30 * 86400.0  # Seconds to keep a declaration that no worker has any more.


def lock(tx: Transaction) -> None:
    """Keeps other transactions from changing any definition. A schedule can move between apps."""
    tx.lock(LockKind.DEFINITIONS, [""])


def install(
    tx: Transaction,
    app: str,
    definitions: Sequence[ScheduleDefinition],
    first_seen: Mapping[str, float] | None = None,
) -> None:
    """Creates or updates the schedules of `app` from their definitions.

    A schedule stays paused if it was, and keeps its timing unless its timetable has changed. `first_seen`
    says, by digest, when each definition that comes from code was first declared.
    """
    lock(tx)
    names = [definition.name for definition in definitions]
    rows = schedule_rows.load(tx, "app IN (?names) AND name IN (?names) FOR UPDATE", [app, RUN_TIME], names)
    stored = {row.name: row for row in rows if row.app == app}
    # A schedule that was stored at run time and has since moved into the code is taken over. Otherwise both
    # would fire.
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
                gaps += row.skip_until(to_micros(tx.now))
                row.plan_after(tx.now)
        (new if old is None else changed).append(row)
    slot_gaps.add(tx, gaps)
    tx.insert("onward_schedules", COLUMNS, [astuple(row) for row in new])
    schedule_rows.save(tx, changed)
    tx.wakes_workers |= bool(new)


def _plan_afresh(row: ScheduleRow, now: float) -> list[Gap]:
    """Plans a new timetable. A start of "now" is already past when it is stored, and must still fire."""
    after = to_micros(now)
    begins = row.times().begins
    if begins is not None and 0 <= now - begins.timestamp() < MISSED_AFTER:
        after = max(to_micros(begins.timestamp()) - 1, row.decided_until)
    gaps = row.skip_until(after)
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
    except Exception:  # It needs a time zone or a library that is gone, so it is another timetable.
        return False
    if times.begins is None or old_times.begins is None or old_times.begins.timestamp() > now:
        return False
    # The lead is how far ahead of its declaration a start lay. It is about zero for "now", and about the same
    # in both for "in five minutes".
    lead, old_lead = times.begins.timestamp() - declared_at, old_times.begins.timestamp() - old.anchor
    follows_clock = -MISSED_AFTER < lead <= 0 or abs(lead - old_lead) < MISSED_AFTER
    return follows_clock and times.is_shifted_copy_of(old_times)


def declare(tx: Transaction, app: str, definitions: Sequence[ScheduleDefinition]) -> None:
    """Records a worker's definitions, and when each was first seen, which decides the newest."""
    rows = [(app, each.name, each.digest, tx.now, tx.now, json.dumps(each)) for each in definitions]
    conflict = "ON CONFLICT (app, name, digest) DO UPDATE SET last_seen = excluded.last_seen"
    tx.insert("onward_declarations", "app, name, digest, first_seen, last_seen, definition", rows, conflict)


def reconcile_after_departure(tx: Transaction, app: str | None) -> None:
    """Reconciles an app's schedules after one of its workers has gone, if others are still live.

    They cannot be relied on to do it: a worker can come and go between two of their heartbeats, and they then
    see no change.
    """
    if app and tx.query("SELECT 1 FROM onward_workers WHERE app = ? AND seen_at + lease > ?", app, tx.now):
        reconcile(tx, app)


def reconcile(tx: Transaction, app: str) -> None:
    """Installs the newest definitions that the app's workers declare, and retires its other schedules.

    Every worker of the app comes to the same answer, so old and new code do not overwrite each other.
    """
    lock(tx)
    by_worker = tx.column("SELECT schedules FROM onward_workers WHERE app = ?", app)
    if not by_worker:
        return
    live = {digest for digests in by_worker for digest in json.loads(digests)}
    sql = "SELECT name, digest, last_seen FROM onward_declarations WHERE app = ? ORDER BY first_seen, digest"
    declared = tx.query(sql, app)
    newest = {name: digest for name, digest, _ in declared if digest in live}
    current: dict[str, str] = dict(
        tx.query("SELECT name, digest FROM onward_schedules WHERE app = ? AND retired = 0", app)
    )
    if outdated := [name for name, digest in newest.items() if current.get(name) != digest]:
        sql = (
            "SELECT name, digest, definition, first_seen FROM onward_declarations "
            "WHERE app = ? AND name IN (?names)"
        )
        definitions, first_seen_by_digest = [], {}
        for name, digest, definition, first_seen in tx.query(sql, app, outdated):
            if newest[name] == digest:
                definitions.append(ScheduleDefinition(*json.loads(definition)))
                first_seen_by_digest[digest] = first_seen
        install(tx, app, definitions, first_seen_by_digest)
    if dropped := list(current.keys() - newest.keys()):
        sql = (
            "UPDATE onward_schedules SET retired = 1, next_at = NULL, wake_at = NULL "
            "WHERE app = ? AND name IN (?names)"
        )
        tx.execute(sql, app, dropped)
    if stale := [
        digest for _, digest, seen in declared if digest not in live and seen < tx.now - DECLARATION_RETENTION
    ]:
        tx.execute("DELETE FROM onward_declarations WHERE app = ? AND digest IN (?names)", app, stale)
