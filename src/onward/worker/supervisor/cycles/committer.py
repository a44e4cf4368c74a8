"""Runs a worker's cycles, and stores as much as it can when a lock is busy or a commit is refused.

The database refuses a commit if it fails for any reason but an outage or a busy lock.
"""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from onward.model import starts
from onward.model.claims import AttemptResult, Claim
from onward.model.errors import OnwardError
from onward.model.failure import ErrorInfo, storable_text
from onward.model.states import Cause
from onward.store.concurrency import limits
from onward.store.db.connection import LockBusy
from onward.store.db.transaction import FAR_AWAY, Transaction
from onward.store.engine import cycle
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.engine.cycle import Batch, CycleRequest, CycleResult
from onward.store.jobs import records
from onward.worker.clock import NEVER, Clock
from onward.worker.log import WorkerLog
from onward.worker.platform.polling import wait_readable
from onward.worker.pool.outbox import PendingReply, send_replies
from onward.worker.pool.pool import RunnerPool
from onward.worker.pool.unstored.blocked_batches import Piece
from onward.worker.supervisor.cycles.deferred_isolator import DeferredIsolator
from onward.worker.supervisor.cycles.refusals import Refusals
from onward.worker.supervisor.cycles.schedule_isolator import FIRING_SCHEDULES, ScheduleIsolator
from onward.worker.supervisor.cycles.step_priority import StepPriority
from onward.worker.supervisor.database_calls import OUTAGES, DatabaseCalls

# How long a cycle waits for a lock. That is far longer than another worker's cycle holds one.
LOCK_TIMEOUT = 0.25
LOCK_TIMEOUT_ROUND_TRIPS = 40
BLOCKED_SHARE = 0.25  # of that time, for results that have met a busy lock before
MAX_PIECES_PER_PASS = 4  # more than a pass adds, or the oldest would wait for as long as results keep coming
STEPS_EXPECTED_FOR = 1.0  # after the last step
OVERLAP_ROUND_TRIPS = 20
SKIP_BUSY_FOR = 2.0  # after a busy lock, claims and timers wait for no lock for this long
FIRING_TIMERS, CLAIMING_EVENTS = "firing timers", "claiming events for listeners"


class Committer:
    """Commits batches. It gives `on_commit` the result of each cycle, with the request that it served."""

    def __init__(
        self,
        database: DatabaseCalls,
        pool: RunnerPool,
        claim_config: ClaimConfig,
        on_commit: Callable[[CycleResult, Batch, CycleRequest], None],
        log: WorkerLog,
        clock: Clock,
    ) -> None:
        self._database, self._pool, self._log, self._clock = database, pool, log, clock
        self._outbox, self._on_commit = pool.outbox, on_commit
        self.claim_config = claim_config
        self._lock_timeout = LOCK_TIMEOUT
        self._skip_busy_until = 0.0
        self._steps_seen_at = -NEVER
        self.steps = StepPriority(pool, clock)
        self.refusals = Refusals(log, clock)
        self.deferred = DeferredIsolator(database, self.refusals, clock)
        self._schedules = ScheduleIsolator(database, self.refusals, log)
        self._is_in_parts = False  # a refused batch is being stored, and no later write may overtake it

    def store_steps(self) -> bool:
        """Stores the simple writes that jobs wait for, in one statement. False if a cycle must do it."""
        batch, replies = self._outbox.take_awaited_writes()
        self._steps_seen_at = self._clock.now()
        try:
            stored = self._database.write_statement(lambda tx: records.write_simple(tx, batch.writes))
        except OUTAGES:
            self._outbox.put_back(batch, replies)
            raise
        except OnwardError:
            stored = set()
        if is_whole := batch.claims() <= stored:
            send_replies(replies, stored)
            self.steps.note_answered(replies)
        else:  # a cycle finds out whose write was refused, or whose job is lost or only locked
            self._outbox.put_back(batch, replies)
        return is_whole

    def cycle(self, request: CycleRequest) -> list[CycleRequest]:
        """Stores all that the outbox has, and serves a request. Returns the parts of it that failed."""
        batch, replies = self._outbox.take_all()
        if request.timers and self.deferred.is_active:
            request.with_deferred_work = False
        try:
            self._commit(batch, replies, request)
        except LockBusy:
            self._note_busy_lock()
            self._outbox.set_aside(batch, replies)
        except OUTAGES:
            self._outbox.put_back(batch, replies)
            raise
        except OnwardError as error:
            self._log.write_once("error", f"a commit was refused, and is tried again in parts: {error}")
            self._store_by_job(batch, replies)
        else:
            return []
        return self._serve_in_parts(request)

    def run_isolated_work(self) -> bool:
        """Does a piece of the deferred work that cycles are leaving out. False if it has done none."""
        if not self.deferred.is_active:
            return False
        if (result := self.deferred.run_next(BLOCKED_SHARE * self._lock_timeout)) is not None:
            self._on_commit(result, Batch(), CycleRequest())
        return result is not None

    def retry_blocked(self) -> None:
        """Stores some of the pieces that were set aside, if it is time, until one is blocked again."""
        for _ in range(MAX_PIECES_PER_PASS):
            if (piece := self._outbox.blocked.next_due()) is None or not self._store_piece(piece):
                return

    def _store_piece(self, piece: Piece) -> bool:
        try:
            result = self._run(piece.batch, CycleRequest(), BLOCKED_SHARE * self._lock_timeout)
        except LockBusy:
            self._note_busy_lock()
            self._outbox.blocked.note_blocked(piece)
            return False
        except OUTAGES:
            raise
        except OnwardError:
            self._outbox.blocked.remove(piece)
            self._store_by_job(piece.batch, self._outbox.take_blocked_replies(piece.batch))
            return True
        self._outbox.blocked.remove(piece)
        send_replies(self._outbox.take_blocked_replies(piece.batch), result.current_claims)
        self._on_commit(result, piece.batch, CycleRequest())
        return True

    def _note_busy_lock(self) -> None:
        self._skip_busy_until = self._clock.now() + SKIP_BUSY_FOR

    def _commit(self, batch: Batch, replies: list[PendingReply], request: CycleRequest) -> None:
        result = self._run(batch, request, self._lock_timeout)
        send_replies(replies, result.current_claims)
        if request.timers:
            self.refusals.clear(FIRING_TIMERS)
            if request.with_schedules:
                self.refusals.clear(FIRING_SCHEDULES)
        if request.stored_events or request.retries:
            self.refusals.clear(CLAIMING_EVENTS)
        self._on_commit(result, batch, request)

    def _run(self, batch: Batch, request: CycleRequest, lock_timeout: float) -> CycleResult:
        began = lease_time = 0.0
        claim_config, dispatcher = self.claim_config, self._pool.dispatcher
        request.skips_busy = self._clock.now() < self._skip_busy_until

        def work(tx: Transaction) -> CycleResult:
            nonlocal began, lease_time
            began, lease_time = self._clock.now(), self._clock.lease_time()
            return cycle.run(tx, claim_config, batch, request, began)

        if self.overlaps_steps():
            future = self._database.write_in_background(work, lock_timeout)
            try:
                self._store_steps_until(future, {fence.job_id for fence, _ in batch.writes})
            finally:
                result = self._database.wait_for(future)
        else:
            result = self._database.write(work, lock_timeout)
        self._lock_timeout = max(LOCK_TIMEOUT, LOCK_TIMEOUT_ROUND_TRIPS * result.round_trip)
        dispatcher.note_spare_slots(result.spare_slots)
        if result.claims:
            took = self._clock.now() - began
            dispatcher.plan.measure_cycle(took, result.round_trip)
            if result.spare_slots:  # some have a limit or a rate
                result.claims = self._with_rate_deadlines(
                    result.claims, lease_time + claim_config.start_slack
                )
                claim_config.start_slack = limits.START_SLACK + 2 * took + dispatcher.plan.longest_wait
        return result

    def overlaps_steps(self) -> bool:
        """Whether a cycle now runs in the background, so that steps need not wait for its round trips."""
        return (
            self._clock.now() < self._steps_seen_at + STEPS_EXPECTED_FOR
            and self._pool.dispatcher.plan.round_trip >= FAR_AWAY
            and not (self._outbox.blocked.pieces or self._database.background.is_busy or self._is_in_parts)
            and self._pool.connections.take_spare()
        )

    def _store_steps_until(self, cycle_result: "Future[CycleResult]", in_cycle: set[str]) -> None:
        """Serves the runners and stores their steps while a cycle runs, unless that takes unusually long.

        `in_cycle` has the jobs with writes in the cycle, which their later writes must not overtake.
        """
        deadline = self._clock.now() + OVERLAP_ROUND_TRIPS * self._pool.dispatcher.plan.round_trip
        background = self._database.background
        while not cycle_result.done() and (left := deadline - self._clock.now()) > 0:
            live = [
                runner.process.fileno() for runner in self._pool.runners if not runner.process.disconnected
            ]
            if self._outbox.writes.awaited:
                left = max(0.0, self.steps.gather_until() - self._clock.now())
            self._pool.tick(ready := wait_readable([background.fileno(), *live], left))
            if background.fileno() in ready:
                background.drain()
            is_gathering = self.steps.gather_until() > self._clock.now()
            if (writes := self._outbox.writes.awaited) and not (is_gathering or cycle_result.done()):
                if any(fence.job_id in in_cycle for fence, _ in writes) or not records.are_simple(writes):
                    return
                with suppress(OnwardError):  # an outage, which the cycle or the next one reports
                    if self.store_steps():
                        continue
                return

    def _with_rate_deadlines(self, claims: list[Claim], stale_at: float) -> list[Claim]:
        """Has the jobs with a rate handed back if they would start later than their slots allow for."""
        tasks = self.claim_config.tasks
        with_rate = {
            name
            for name in {claim.task for claim in claims}
            if any(limit.window for limit in tasks[name].gates)
        }
        return [
            starts.with_times(claim, stale_at=stale_at) if claim.task in with_rate else claim
            for claim in claims
        ]

    def _store_by_job(self, batch: Batch, replies: list[PendingReply]) -> None:
        """Stores a refused batch in ever smaller parts, so that one bad write cannot block the rest."""
        left = _halves(batch.by_job())  # each item is the batches of some jobs
        self._is_in_parts = True
        try:
            while left:
                part = _joined(left[0])
                job_ids = part.job_ids()
                its_replies = [reply for reply in replies if reply.fence.job_id in job_ids]
                is_settled = self._store_part(part, its_replies, can_split=len(left[0]) > 1)
                left[:1] = [] if is_settled else _halves(left[0])
        except OnwardError:
            rest = _joined([of_job for some in left for of_job in some])
            job_ids = rest.job_ids()
            self._outbox.put_back(rest, [reply for reply in replies if reply.fence.job_id in job_ids])
            raise
        finally:
            self._is_in_parts = False

    def _store_part(self, part: Batch, replies: list[PendingReply], can_split: bool) -> bool:
        """Stores a part, or sets it aside at a busy lock. False if it is refused, and is to be split.

        If one job's part is refused, it stores a failed attempt instead.
        """
        try:
            try:
                self._commit(part, replies, CycleRequest())
            except OUTAGES:
                raise
            except OnwardError as error:
                if can_split:
                    return False
                self._commit(_failures_for(part, error), replies, CycleRequest())
        except LockBusy:
            self._note_busy_lock()
            self._outbox.set_aside(part, replies)
        return True

    def _serve_in_parts(self, request: CycleRequest) -> list[CycleRequest]:
        """Fires schedules and timers, and claims events and jobs, each by itself. Returns what failed."""
        parts = []
        if request.timers:
            self.deferred.begin()
            parts.append(CycleRequest(timers=True, with_schedules=False, with_deferred_work=False))
        if request.stored_events or request.retries:
            parts.append(replace(request, capacity=None, timers=False))
        failed = []
        if request.timers and not self._schedules.fire_due(self.claim_config.app, self._lock_timeout):
            failed.append(CycleRequest(timers=True))
        for part in parts:
            try:
                self._commit(Batch(), [], part)
            except OnwardError as error:
                if isinstance(error, OUTAGES) and not isinstance(error, LockBusy):
                    raise
                failed.append(part)
                self.refusals.note(FIRING_TIMERS if part.timers else CLAIMING_EVENTS, error)
        if request.capacity is not None:
            self._commit(Batch(), [], CycleRequest(capacity=self._pool.dispatcher.capacity()))
        return failed


def _halves(batches: list[Batch]) -> list[list[Batch]]:
    middle = len(batches) // 2
    return [half for half in (batches[:middle], batches[middle:]) if any(half)]


def _joined(batches: list[Batch]) -> Batch:
    whole = Batch()
    for batch in batches:
        whole.extend(batch)
    return whole


def _failures_for(refused: Batch, error: OnwardError) -> Batch:
    reason = storable_text(f"the database refused what this attempt reported: {error}", 1000)
    refusal = ErrorInfo("OutcomeRefused", reason)
    return Batch(
        attempt_results=[
            AttemptResult(job_id, token, Cause.RAISED, error=refusal, summary=refusal.message)
            for job_id, token in refused.claims()
        ]
    )
