"""A supervisor's dealings with the database, but for its chores: the cycle, and the look for new work."""

import time

from onward.model.errors import DatabaseUnavailable, OnwardError, SchemaMismatch
from onward.model.failure import ErrorInfo
from onward.model.room import Lane
from onward.model.states import Cause, Outcome
from onward.model.tallies import Tallies
from onward.model.work import Change, Ending
from onward.store import claims, cycle, timers
from onward.store.claims import Claimant
from onward.store.cycle import Batch, Report, Wishes
from onward.store.transaction import Transaction
from onward.supervisor import outbox
from onward.supervisor.errands import Delivery
from onward.supervisor.journal import Journal
from onward.supervisor.pool import Pool
from onward.supervisor.session import Session

LOOK_SOON = 0.005
LOOK_WHILE_QUIET = 0.003  # an enqueuer that has just hinted stays quiet for a time
TIMER_RETRY = 0.005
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
        self._look_at = self._quiet_until = 0.0
        self._timers_at = 0.0
        self._coordinated = False

    def hinted(self, quiet: float = 0.0) -> None:
        now = time.monotonic()
        self._news = self._notices = True
        self._quiet_until = max(self._quiet_until, now + quiet)
        self._look_at = min(self._look_at, now + LOOK_WHILE_QUIET)

    def expect_notices(self) -> None:
        self._notices = True

    def wake_at(self, claiming: bool) -> float:
        due_at = self._pool.outbox.due_at()
        own = NEVER if due_at is None else due_at
        if not claiming:
            return own
        return (
            0.0 if self._news and self._pool.dispatcher.room() else min(own, self._look_at, self._timers_at)
        )

    def is_drained(self) -> bool:
        """Looks afresh, and says whether nothing is due."""
        self._look()
        return (
            not self.lanes
            and self._timers_at > time.monotonic()
            and not (self._notices and self.claimant.heard_tasks)
        )

    def turn(self, claiming: bool) -> None:
        now, pool = time.monotonic(), self._pool
        if pool.freed:
            pool.freed, self._news = False, self._news or bool(self.lanes)
        batch, due_at = pool.outbox.batch, pool.outbox.due_at()
        wishes = Wishes()
        if claiming:
            wishes.timers = now >= self._timers_at
            ends = bool(batch.successes or batch.endings or wishes.timers)
            wishes.notices = (
                bool(self.claimant.heard_tasks) and (self._notices or ends) and pool.takes_notices()
            )
            if self._news or ends:
                wishes.room = pool.dispatcher.room()
        if wishes.room or wishes.timers or wishes.notices or (due_at is not None and now >= due_at):
            self._cycle(wishes)
        if claiming and time.monotonic() >= self._look_at:
            self._look()

    def _cycle(self, wishes: Wishes) -> None:
        batch, requests = self._pool.outbox.take()
        try:
            report = self._commit(batch, wishes)
        except (DatabaseUnavailable, SchemaMismatch):
            self._pool.outbox.put_back(batch, requests)
            raise
        except Exception as error:
            report = self._commit_piecemeal(batch, requests, error)
        outbox.answer(requests, report.standing)
        self._act_on(report, wishes)

    def _commit(self, batch: Batch, wishes: Wishes) -> Report:
        def work(tx: Transaction) -> Report:
            return cycle.run(tx, self.claimant, batch, wishes, time.monotonic())

        coordinated = self._coordinated or any(success[0].linked for success in batch.successes)
        report = self._session.write(work, coordinated)
        self._coordinated = any(claim.linked for claim in report.claims) and not batch.writes
        return report

    def _commit_piecemeal(self, batch: Batch, requests: list[outbox.Request], error: Exception) -> Report:
        """One job's write that the database refuses must not keep the others' from it."""
        self._journal.say("error", f"a commit was refused, and is tried again job by job: {_plain(error)}")
        whole, pieces = Report(), batch.by_job()
        try:
            for piece in pieces:
                report = self._commit_or_fail(piece)
                whole.clock_offset = report.clock_offset
                whole.standing |= report.standing
                whole.plain += report.plain
                whole.changes += report.changes
        except Exception:
            self._pool.outbox.put_back(batch, requests)
            raise
        if not batch:
            raise DatabaseUnavailable(_plain(error))
        return whole

    def _commit_or_fail(self, piece: Batch) -> Report:
        try:
            return self._commit(piece, Wishes())
        except DatabaseUnavailable:
            raise
        except Exception as error:
            refusal = ErrorInfo(
                "OutcomeRefused", f"the database refused what this attempt reported: {_plain(error)}"
            )
            failures = [
                Ending(*claim, Cause.RAISED, error=refusal, summary=refusal.message)
                for claim in piece.claims()
            ]
            return self._commit(Batch(endings=failures), Wishes())

    def _act_on(self, report: Report, wishes: Wishes) -> None:
        now, pool = time.monotonic(), self._pool
        if report.notices:
            pool.errands.append(Delivery({notice.id: notice for notice in report.notices}))
        if report.claims:
            pool.dispatcher.accept(report.claims)
        pool.place()
        self._notices = bool(report.notices) if wishes.notices else self._notices or report.made_work
        if report.lanes is not None:
            self.lanes = report.lanes
            self._news = bool(report.lanes) and (bool(report.claims) or report.made_work)
        else:
            self._news |= report.made_work
        if wishes.timers:
            self._timers_at, self._look_at = now + TIMER_RETRY, 0.0
        elif report.made_work or (
            self.lanes and pool.may_grow() and pool.dispatcher.wants_more_runners(self.lanes)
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
            due_at = timers.next_due(tx, self.claimant.app)
            return claims.open_lanes(tx, self.claimant), NEVER if due_at is None else due_at - tx.now

        began = time.monotonic()
        self.lanes, until_due = self._session.read(look)
        now = time.monotonic()
        self._news = bool(self.lanes)
        self._timers_at = (
            now + until_due if until_due > 0 else min(max(self._timers_at, now), now + TIMER_RETRY)
        )
        quiet = began < self._quiet_until and not (self.lanes and self._pool.dispatcher.room() is None)
        self._look_at = now + (LOOK_WHILE_QUIET if quiet else self.poll_interval)
        if self.lanes and self._pool.dispatcher.wants_more_runners(self.lanes):
            self._pool.grow()


def _plain(error: Exception) -> str:
    return ascii(str(error) if isinstance(error, OnwardError) else f"{type(error).__name__}: {error}")[1:-1][
        :500
    ]
