"""Makes an action on one thing do what was confirmed, or nothing.

Whatever can be acted on has a version: a short text that changes when a person would want to look again. A
page or a command shows the thing with its version, and the action sends that back. The check and the change
are one transaction. An action without a version is not checked. For many jobs at once, see `plans`.
"""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from onward.client import bulk, enqueue
from onward.job import Job
from onward.model.errors import InvalidState, MailboxFull
from onward.model.ids import parse_id
from onward.model.new_jobs import StoredJobId
from onward.model.states import job_version
from onward.store.db.transaction import Transaction
from onward.store.engine import admin
from onward.store.jobs import copies
from onward.store.jobs.undelivered_events import EventAction
from onward.store.queries import messages, undelivered_events
from onward.store.queries.redaction.redactors import redactor_of, unredacted_step_name
from onward.store.schedules import admin as schedule_admin
from onward.store.schedules import backfill
from onward.store.schedules.schedule_rows import ScheduleRow
from onward.text.format import format_count

if TYPE_CHECKING:
    from onward.app import App

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def changed(what: str, how: str) -> InvalidState:
    """Returns the refusal of an action whose subject has changed since it was shown."""
    return InvalidState(f"{what} has changed since you saw it: {how}. Nothing was done; look again.")


def describe_job_change(seen: str, now: str) -> str:
    """Says how one version of a job differs from another."""
    (was, earlier), (state, attempt) = (
        version.replace("_", " ").partition(":")[::2] for version in (seen, now)
    )
    if state == was:
        return f"it has run again, and is {state} at attempt {attempt}, not {earlier}"
    return f"it was {was}, and is now {state}"


class SeenJob(Job[Any]):
    """A handle whose changes are refused unless the job still has the version that a person saw.

    Its refusals hide the job's redacted values. With `any_attempt` only the state must be the same, so that
    a job which keeps retrying can still be cancelled.
    """

    __slots__ = ("_any_attempt", "_version")

    def __init__(self, app: "App", job_id: str, version: str | None, any_attempt: bool = False) -> None:
        super().__init__(app, app.job(job_id).id)
        self._version = None if version is None else checked_job_version(version)
        self._any_attempt = any_attempt

    def stored_name(self, shown: str) -> str:
        """Returns the name of the open step or wait that is shown, redacted, as `shown`."""
        return self._app.database.read(lambda tx: unredacted_step_name(tx, self.id, shown), snapshot=True)

    def send(self, topic: str, value: Any = None, *, key: str | None = None, connection: Any = None) -> bool:
        """Sends a message on a topic as it is shown. A message fits any version, so none is checked."""
        try:
            return super().send(self.stored_name(topic), value, key=key, connection=connection)
        except (InvalidState, MailboxFull) as refusal:
            raise self._redacted(refusal) from None

    def run_again_after(self, latest_copy: str) -> Job[Any]:
        """Does `run_again`, unless it has been done since. `latest_copy` is the one seen, or `none`."""

        def check(tx: Transaction, original_id: str) -> None:
            with admin.changing(tx, original_id):  # locks it, so that two people take turns
                pass
            if self._version is not None:
                self._require_unchanged(tx, self._version)
            if (latest := copies.latest(tx, original_id) or "none") != latest_copy.strip().lower():
                raise changed(f"job {original_id}", f"it has been run again, as job {latest}")

        return enqueue.run_again(self._app, self.id, check)

    def why_not_accepted(self, name: str) -> str:
        """Says why `signal` has returned False."""
        stored = self.stored_name(name)
        if self._app.database.read(lambda tx: messages.has_signal(tx, self.id, stored)):
            return f"job {self.id} already has a signal {name!r}, and the first one wins"
        return f"job {self.id} has stopped waiting for {name!r}, so the signal came too late"

    def _change(self, work: Callable[[Transaction], T]) -> T:
        def check_first(tx: Transaction) -> T:
            if self._version is not None:
                self._require_unchanged(tx, self._version)
            return work(tx)

        try:
            return super()._change(check_first)
        except InvalidState as refusal:
            raise self._redacted(refusal) from None

    def _redacted(self, refusal: E) -> E:
        redactor = self._app.database.read(lambda tx: redactor_of(tx, self.id), snapshot=True)
        return type(refusal)(redactor.text(str(refusal)))

    def _require_unchanged(self, tx: Transaction, seen: str) -> None:
        with admin.changing(tx, self.id) as (_, job):  # which locks the job until the commit
            now = job_version(job.state, job.attempt)
        if now != seen and not (self._any_attempt and seen.partition(":")[0] == job.state):
            raise changed(f"job {self.id}", describe_job_change(seen, now))


def checked_job_version(typed: str) -> str:
    """Returns a job's version as it was typed, or raises `ValueError` if it cannot be one."""
    state, _, attempt = typed.strip().lower().partition(":")
    if not (state.isidentifier() and attempt.isdecimal()):
        raise ValueError(f"a job's version looks like failed:3, not {typed[:60]!r}. Read it from the job")
    return f"{state}:{attempt}"


class SeenSchedule:
    """A schedule whose actions are refused if it was redefined, run by hand or backfilled since it was seen.

    Its own runs do not count as a change, or a frequent schedule could never be acted on.
    """

    def __init__(self, app: "App", name: str, owner: str | None, version: str | None) -> None:
        self._app, self._name, self._owner, self._version = app, name, owner, version

    def run_now(self) -> StoredJobId:
        """Enqueues one more run. The result says whether an unfinished job stood in for it."""
        return self._change(schedule_admin.run_now)

    def delete(self) -> None:
        """Deletes the schedule."""
        self._change(schedule_admin.delete)

    def backfill_slots(self, start: datetime, end: datetime, rerun: bool) -> list[datetime]:
        """Returns the slots that `backfill` would run now."""
        return self._app.schedules._read(
            self._name, self._owner, lambda tx, row: backfill.preview(tx, row, start, end, rerun)
        )

    def backfill(self, start: datetime, end: datetime, rerun: bool, runs: int | None) -> list[StoredJobId]:
        """Runs past slots, unless they are more than the `runs` that were confirmed."""

        def work(tx: Transaction, row: ScheduleRow) -> list[StoredJobId]:
            stored = backfill.run(tx, row, start, end, rerun)
            if runs is not None and len(stored) > runs:
                raise self._changed(f"{format_count(len(stored), 'slot')} would run, not {runs:,}")
            return stored

        return self._change(work)

    def _change(self, work: Callable[[Transaction, ScheduleRow], T]) -> T:
        def check_first(tx: Transaction, row: ScheduleRow) -> T:
            if self._version is not None and (how := schedule_admin.change_since(tx, row, self._version)):
                raise self._changed(how)
            return work(tx, row)

        return self._app.schedules._write(self._name, self._owner, check_first)

    def _changed(self, how: str) -> InvalidState:
        return changed(f"the schedule {self._name!r}", how)


def events_version(app: "App", listener: str | None) -> tuple[int, str]:
    """Returns how many events are undelivered, to one listener or to all, and the version of that set."""
    count, newest = app.database.read(
        lambda tx: undelivered_events.count_up_to(tx, listener, None), snapshot=True
    )
    return count, f"{count}:{newest}"


def act_on_seen_events(app: "App", action: EventAction, listener: str | None, version: str) -> int:
    """Resends or discards the events that `version` stands for, and no later ones. Returns how many."""
    count, _, newest = version.strip().partition(":")
    if not count.isdecimal() or len(newest) != 36:
        raise ValueError(
            f"{version[:60]!r} is not a version of the undelivered events. Read it from their list"
        )
    now, _ = app.database.read(
        lambda tx: undelivered_events.count_up_to(tx, listener, parse_id(newest)), snapshot=True
    )
    if now > int(count):
        raise changed("the set of events", f"it has {now:,}, not {int(count):,}")
    return bulk.act_on_events(app, action, [], listener, up_to=newest)
