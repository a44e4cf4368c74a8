"""Runs deferred work apart from the timers, one piece at a time, while some of it is blocked or refused.

Such work may need any lock. In a cycle, one piece that fails would hold up the timers and the other pieces.
"""

from onward.model.errors import OnwardError
from onward.store.db.connection import LockBusy
from onward.store.db.transaction import Transaction
from onward.store.engine import due, propagate
from onward.store.engine.cycle import CycleResult
from onward.store.jobs import deferred
from onward.store.jobs.deferred import DuePiece
from onward.worker.clock import Clock
from onward.worker.pool.unstored.blocked_batches import RETRY_PAUSE
from onward.worker.supervisor.cycles.refusals import Refusals
from onward.worker.supervisor.database_calls import OUTAGES, DatabaseCalls

ISOLATE_FOR = 5.0  # after a failed cycle, in which to find the piece that is to blame
POSTPONE_BY = 1.0  # a piece that has failed, so that the others go first
CHECK_INTERVAL = 1.0
MAX_REMEMBERED = 100


class DeferredIsolator:
    """Knows the pieces that have failed here, until some worker has done them."""

    def __init__(self, database: DatabaseCalls, refusals: Refusals, clock: Clock) -> None:
        self._database, self._refusals, self._clock = database, refusals, clock
        self._failed: dict[str, DuePiece] = {}
        self._active_until = self._not_before = self._check_at = 0.0

    @property
    def is_active(self) -> bool:
        """Whether cycles are to leave deferred work out."""
        return bool(self._failed) or self._clock.now() < self._active_until

    def begin(self) -> None:
        """Notes that a cycle with deferred work has failed."""
        self._active_until = self._clock.now() + ISOLATE_FOR

    def run_next(self, lock_timeout: float) -> CycleResult | None:
        """Does the piece that has been due longest. None if there is none, or it has failed."""
        if self._clock.now() < self._not_before:
            return None
        piece: DuePiece | None = None

        def work(tx: Transaction) -> CycleResult | None:
            nonlocal piece
            if (piece := deferred.lock_first_due(tx)) is None:
                return None
            tx.skips_busy = True
            with propagate.unit_of_work(tx) as jobs:
                due.run_deferred(jobs, piece)
            return CycleResult(changes=jobs.changes, made_work=True)

        try:
            return self._database.write(work, lock_timeout)
        except OnwardError as error:
            is_busy = isinstance(error, LockBusy)
            if piece is None or (isinstance(error, OUTAGES) and not is_busy):
                raise
            self._note_failure(piece, None if is_busy else error, lock_timeout)
            return None

    def _note_failure(self, piece: DuePiece, refusal: OnwardError | None, lock_timeout: float) -> None:
        self._not_before = self._clock.now() + RETRY_PAUSE
        if len(self._failed) < MAX_REMEMBERED:
            self._failed[piece.id] = piece
        if refusal is not None:  # a busy lock holds up only related work, and is no fault of this worker
            self._refusals.note(_activity(piece), refusal)
        with self._refusals.noting("postponing deferred work"):
            self._database.write(lambda tx: deferred.postpone(tx, piece, POSTPONE_BY), lock_timeout)

    def forget_done(self) -> None:
        """Forgets the failed pieces that are gone, if it is time to look."""
        if not self._failed or self._clock.now() < self._check_at:
            return
        self._check_at, ids = self._clock.now() + CHECK_INTERVAL, list(self._failed)
        left = self._database.read(lambda tx: deferred.still_stored(tx, ids))
        for work_id in self._failed.keys() - left:
            self._refusals.clear(_activity(self._failed.pop(work_id)))


def _activity(piece: DuePiece) -> str:
    return f"the deferred work {piece.kind} ({piece.id})"
