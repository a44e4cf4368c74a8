"""A supervisor's dealings with the database, but for its chores: the cycle, and the look for new work."""

import time
from dataclasses import replace

from onward.model.deliveries import DeliveryKind
from onward.model.errors import OnwardError
from onward.model.failure import ErrorInfo, storable_text
from onward.model.room import Lane
from onward.model.states import Cause, Outcome
from onward.model.tallies import Tallies
from onward.model.work import Change, Claim, Ending
from onward.store import claims, cycle, gates, records, timers
from onward.store.claims import Claimant
from onward.store.cycle import Batch, Report, Wishes
from onward.store.transaction import Transaction
from onward.supervisor import outbox
from onward.supervisor.delivery import Delivery
from onward.supervisor.dispatch import RECALL_AFTER
from onward.supervisor.event_retries import EventRetries
from onward.supervisor.journal import Journal
from onward.supervisor.pool import Pool
from onward.supervisor.session import OUTAGES, Session

LOOK_SOON = 0.005
LOOK_WHILE_QUIET = 0.003  # an enqueuer that has just hinted stays quiet for a time
TIMER_RETRY = 0.005
LONGEST_TIMER_RETRY = 0.1
AFTER_REFUSAL = 1.0
STEPS_FIRST = 0.010  # how long steps may go ahead of successes and claims, while every runner has work
NEVER = float("inf")


class Committer:
    def __init__(self, session: Session, pool: Pool, journal: Journal, claimant: Claimant) -> None:
        self._session, self._pool, self._journal = session, pool, journal
        self.claimant = claimant
        self.poll_interval = 0.1
        self.tallies = Tallies()
        self.lanes: list[Lane] = []  # those that had jobs when last seen
        self.recovery_at = 0.0  # when the last job that was cut off here may run again
        self._news = self._notices = True
        self._event_retries = EventRetries()
        self._swept_for: Claimant | None = None
        self._look_at = self._quiet_until = 0.0
        self._timers_at = self._timers_not_before = self._notices_not_before = 0.0
        self._timer_retry = TIMER_RETRY
        self._steps_first_until = 0.0
        self._coordinated = self._timer_due = False

    def hinted(self, quiet: float = 0.0) -> None:
        now = time.monotonic()
        self._news = self._notices = True
        self._quiet_until = max(self._quiet_until, now + quiet)
        self._look_at = min(self._look_at, now + LOOK_WHILE_QUIET)

    def expect_notices(self) -> None:
        self._notices = True

    def wake_at(self, claiming: bool) -> float:
        if not self._pool.outbox.requests and self._steps_come_first():
            return self._steps_first_until
        due_at = self._pool.outbox.due_at()
        own = NEVER if due_at is None else due_at
        if not claiming:
            return own
        if self._news and self._pool.dispatcher.room():
            return 0.0
        return min(own, self._look_at, self._timers_at)

    def is_drained(self) -> bool:
        """Looks afresh, and says whether nothing is due."""
        self._event_retries.expire()
        self._look()
        if self._event_retries.due():
            return False
        return not self.lanes and not self._timer_due and not (self._notices and self._wants_events())

    def _wants_events(self) -> bool:
        """New code first claims the events of all its tasks, lest a removed listener's stay unseen."""
        return bool(self.claimant.heard_tasks) or self._swept_for is not self.claimant

    def _steps_come_first(self) -> bool:
        """Runners wait for their steps, and nothing waits for the rest, which is cheaper in batches."""
        if (
            time.monotonic() >= min(self._steps_first_until, self._timers_at)
            or not self._pool.outbox.can_wait
        ):
            return False
        return self._pool.dispatcher.keeps_all_busy()

    def turn(self, claiming: bool) -> None:
        writes = self._pool.outbox.writes.awaited
        if not self._steps_come_first() or not records.are_simple(writes):
            self._turn_in_full(claiming)
        elif writes:
            self._store_steps()

    def _store_steps(self) -> None:
        batch, requests = self._pool.outbox.take_writes()
        try:
            standing = self._session.write_statement(lambda tx: records.write_simple(tx, batch.writes))
        except OnwardError as error:
            self._pool.outbox.put_back(batch, requests)
            self._steps_first_until = 0.0  # a full cycle finds out whose write it was
            if isinstance(error, OUTAGES):
                raise
        else:
            outbox.answer(requests, standing)

    def _turn_in_full(self, claiming: bool) -> None:
        now, pool = time.monotonic(), self._pool
        if pool.freed:
            pool.freed, self._news = False, self._news or bool(self.lanes)
        batch, due_at = pool.outbox.batch, pool.outbox.due_at()
        wishes = Wishes()
        if claiming:
            wishes.timers = now >= self._timers_at
            ends = bool(batch.successes or batch.endings or wishes.timers)
            if self._wants_events() and (self._notices or ends) and now >= self._notices_not_before:
                wishes.notices = pool.errands.takes(DeliveryKind.NEW)
                wishes.notices_of_all_tasks = self._swept_for is not self.claimant
            if now >= self._notices_not_before:
                wishes.retries = self._event_retries.due(pool.errands.takes)
            if self._news or ends:
                wishes.room = pool.dispatcher.room()
        wants_events = wishes.notices or wishes.retries
        if wishes.room or wishes.timers or wants_events or (due_at is not None and now >= due_at):
            self._cycle(wishes)
        if claiming and time.monotonic() >= self._look_at:
            self._look()

    def _cycle(self, wishes: Wishes) -> None:
        batch, requests = self._pool.outbox.take()
        try:
            report = self._commit(batch, wishes)
        except OUTAGES:
            self._pool.outbox.put_back(batch, requests)
            raise
        except OnwardError as error:
            self._journal.once("error", f"a commit was refused, and is tried again in parts: {error}")
            self._cycle_in_parts(batch, requests, wishes)
        else:
            outbox.answer(requests, report.standing)
            self._act_on(report, wishes)
            self._steps_first_until = time.monotonic() + STEPS_FIRST if requests else 0.0

    def _commit(self, batch: Batch, wishes: Wishes) -> Report:
        began = 0.0

        def work(tx: Transaction) -> Report:
            nonlocal began
            began = time.monotonic()
            return cycle.run(tx, self.claimant, batch, wishes, began)

        coordinated = self._coordinated or any(success[0].linked for success in batch.successes)
        report = self._session.write(work, coordinated)
        if batch.deliveries or batch.unheard or wishes.retries:
            self._event_retries.expire()
            self._look_at = min(self._look_at, time.monotonic() + LOOK_SOON)
        self._notices |= bool(batch.unheard)
        self._coordinated = any(claim.linked for claim in report.claims) and not batch.writes
        if any(claim.linked for claim in report.claims):
            report.claims = self._still_within_rate(report.claims, time.monotonic() - began)
        return report

    def _still_within_rate(self, claimed: list[Claim], lag: float) -> list[Claim]:
        """After a slow commit a start would fall outside the place that it was given under its rate."""
        late, tasks = lag + RECALL_AFTER > self.claimant.start_slack, self.claimant.tasks
        self.claimant.start_slack = gates.START_SLACK + 2 * lag
        rated = {
            claim.id for claim in claimed if late and any(gate.window for gate in tasks[claim.task].gates)
        }
        self._pool.outbox.hand_back(claim for claim in claimed if claim.id in rated)
        return [claim for claim in claimed if claim.id not in rated]

    def _cycle_in_parts(self, batch: Batch, requests: list[outbox.Request], wishes: Wishes) -> None:
        """One write, timer or event that the database refuses must not keep the others from it."""
        standing: set[tuple[str, int]] = set()
        try:
            for piece in batch.by_job():
                self._act_on(report := self._commit_or_fail(piece), Wishes())
                standing |= report.standing
        except OnwardError:
            self._pool.outbox.put_back(batch, requests)
            raise
        outbox.answer(requests, standing)
        if wishes.timers and not self._grant(Wishes(timers=True)):
            self._timers_at = self._timers_not_before = time.monotonic() + AFTER_REFUSAL
        events = replace(wishes, room=None, timers=False)
        if (wishes.notices or wishes.retries) and not self._grant(events):
            self._notices_not_before = time.monotonic() + AFTER_REFUSAL
        if wishes.room is not None:
            claim = Wishes(room=self._pool.dispatcher.room())
            self._act_on(self._commit(Batch(), claim), claim)

    def _grant(self, wish: Wishes) -> bool:
        try:
            self._act_on(self._commit(Batch(), wish), wish)
        except OUTAGES:
            raise
        except OnwardError:
            return False
        return True

    def _commit_or_fail(self, piece: Batch) -> Report:
        try:
            return self._commit(piece, Wishes())
        except OUTAGES:
            raise
        except OnwardError as error:
            why = storable_text(f"the database refused what this attempt reported: {error}", 1000)
            refusal = ErrorInfo("OutcomeRefused", why)
            failures = [
                Ending(*claim, Cause.RAISED, error=refusal, summary=refusal.message)
                for claim in piece.claims()
            ]
            return self._commit(Batch(endings=failures), Wishes())

    def _act_on(self, report: Report, wishes: Wishes) -> None:
        now, pool = time.monotonic(), self._pool
        if report.notices:
            pool.errands.waiting.append(Delivery(DeliveryKind.NEW, report.notices))
        for kind, notices in report.retries.items():
            pool.errands.waiting.append(Delivery(kind, notices))
        if report.claims:
            pool.dispatcher.accept(report.claims)
        pool.place()
        self._notices = bool(report.notices) if wishes.notices else self._notices or report.made_work
        if wishes.notices and not report.notices:
            self._swept_for = self.claimant
        if report.lanes is not None:
            self.lanes = report.lanes
            self._news = bool(report.lanes) and (bool(report.claims) or report.made_work)
        else:
            self._news |= report.made_work
        if wishes.timers:
            # A timer that stays due, as another transaction holds its row, must not make the worker spin.
            moved = report.made_work or report.changes
            self._timer_retry = TIMER_RETRY if moved else min(2 * self._timer_retry, LONGEST_TIMER_RETRY)
            self._timers_at = self._timers_not_before = now + self._timer_retry
            self._look_at = 0.0
        elif report.made_work or (
            self.lanes and pool.crew.may_grow() and pool.dispatcher.wants_more_runners(self.lanes)
        ):
            self._look_at = min(self._look_at, now + LOOK_SOON)
        if report.plain:
            self._journal.succeeded(report.plain)
            self.tallies.add_successes(report.plain, report.clock_offset)
        self.note(report.changes)

    def note(self, changes: list[Change]) -> None:
        if not changes:
            return
        self.tallies.add_changes(changes)
        self._journal.changed(*changes)
        for change in changes:
            if change.delay and change.outcome in (Outcome.CRASHED, Outcome.INTERRUPTED):
                self.recovery_at = max(self.recovery_at, time.monotonic() + change.delay)

    def _look(self) -> None:
        """Reads, and so costs other writers nothing."""

        def look(tx: Transaction) -> tuple[list[Lane], float]:
            self._event_retries.refresh(tx, list(self.claimant.tasks))
            due_at = timers.next_due(tx, self.claimant.app)
            return claims.open_lanes(tx, self.claimant), NEVER if due_at is None else due_at - tx.now

        began = time.monotonic()
        self.lanes, until_due = self._session.read(look)
        now = time.monotonic()
        self._news = bool(self.lanes)
        self._timers_at = max(now + until_due, self._timers_not_before)
        self._timer_due = until_due <= 0
        quiet = began < self._quiet_until and not (self.lanes and self._pool.dispatcher.room() is None)
        self._look_at = now + (LOOK_WHILE_QUIET if quiet else self.poll_interval)
        if self.lanes and self._pool.dispatcher.wants_more_runners(self.lanes):
            self._pool.crew.grow()
