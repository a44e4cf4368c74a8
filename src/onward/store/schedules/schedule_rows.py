"""The rows of `onward_schedules`: loading them, planning their next slot, and saving them.

A slot is a time at which a schedule is due, and a run is the job that is enqueued for it.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from onward.model.durations import utc
from onward.model.schedule_rules import RunKind
from onward.store.db.transaction import Transaction
from onward.store.schedules import slot_gaps
from onward.store.schedules.slot_gaps import Gap, to_micros

if TYPE_CHECKING:
    from onward.triggers import Timetable

RUN_TIME = ""  # The `app` of a schedule that was stored at run time, rather than declared in an app's code.
# The kinds of run that are not backfills, as a SQL list.
LIVE_KINDS = f"('{RunKind.LIVE}', '{RunKind.MANUAL}')"

COLUMNS = (
    "id, app, name, digest, timetable, call, task, missed, overlap, anchor, "
    "paused, retired, next_at, wake_at, firings, problem, decided_until, catching_up"
)


@dataclass(slots=True)
class ScheduleRow:
    """One stored schedule. Its fields are in the order of `COLUMNS`, and its times are Unix times."""

    id: str
    app: str
    name: str
    digest: str  # A hash of the definition that is in force.
    timetable: str
    call: str
    task: str
    missed: str  # The policy for slots that were not fired in time.
    overlap: str  # The policy for a slot that comes while an earlier run is unfinished.
    anchor: float  # When the timetable was stored. An interval counts from here.
    paused: int = 0
    retired: int = 0  # 1 once no worker declares it any more.
    next_at: float | None = None  # The next slot.
    wake_at: float | None = None  # When to fire: `next_at`, or later if firing failed and will be retried.
    firings: int = 0  # How many entries its history has had. The latest entry has this number.
    problem: str | None = None  # Why the next slot could not be fired.
    # In microseconds. Each slot up to here has had a run, or is in a gap (see `slot_gaps`).
    decided_until: int = slot_gaps.BEGINNING
    catching_up: int = 0  # 1 while a backfill may have delayed its live runs.

    def times(self) -> "Timetable":
        """Parses the stored timetable. It raises if that needs a time zone or a library that is missing."""
        from onward.triggers import Timetable

        return Timetable.from_spec(self.timetable, utc(self.anchor))

    def plan_after(self, moment: float) -> None:
        """Sets the next slot to the first after `moment`, or to None if paused, retired or finished."""
        next_slot = None if self.paused or self.retired else self.times().next_after(utc(moment))
        self.next_at = self.wake_at = next_slot.timestamp() if next_slot else None
        self.problem = None

    def skip_until(self, until: int) -> list[Gap]:
        """Gives up the unfired slots up to `until`, in microseconds. Returns the gap that this leaves."""
        first = self.decided_until + 1 if self.next_at is None else to_micros(self.next_at)
        self.decided_until = max(self.decided_until, until)
        return [Gap(self.id, first, until)]


def load(tx: Transaction, where: str, *params: object, with_call: bool = True) -> list[ScheduleRow]:
    """Returns the schedules that the SQL in `where` selects. It may end in ORDER BY or FOR UPDATE.

    A call can be large, so rows that are only shown go without it. They must not be saved.
    """
    columns = COLUMNS if with_call else COLUMNS.replace(" call,", " '',")
    return [
        ScheduleRow(*row)
        for row in tx.query(f"SELECT {columns} FROM onward_schedules WHERE {where}", *params)
    ]


def save(tx: Transaction, rows: Sequence[ScheduleRow]) -> None:
    """Writes changed rows back, and wakes the workers so that they see the new times."""
    tx.update("onward_schedules", COLUMNS, [astuple(row) for row in rows])
    tx.wakes_workers |= bool(rows)
