"""Fires schedules apart from the other timers, after a cycle that included them has failed.

One transaction fires many schedules. If the database refuses the run of one, that schedule must be found and
postponed, or it would hold up the rest for good.
"""

from onward.model.errors import OnwardError
from onward.store.db.connection import LockBusy
from onward.store.db.transaction import Transaction
from onward.store.schedules import scheduler
from onward.worker.log import WorkerLog
from onward.worker.supervisor.cycles.refusals import Refusals
from onward.worker.supervisor.database_calls import OUTAGES, DatabaseCalls

FIRING_SCHEDULES = "firing schedules"


class ScheduleIsolator:
    """Finds a schedule that cannot be fired, by halving the batch. That takes about ten transactions."""

    def __init__(self, database: DatabaseCalls, refusals: Refusals, log: WorkerLog) -> None:
        self._database, self._refusals, self._log = database, refusals, log

    def fire_due(self, app: str, lock_timeout: float) -> bool:
        """Fires due schedules up to the first that is refused, and postpones that. False if it could not."""
        try:
            self._search(app, lock_timeout)
        except OnwardError as error:
            if isinstance(error, OUTAGES) and not isinstance(error, LockBusy):
                raise
            self._refusals.note(FIRING_SCHEDULES, error)
            return False
        self._refusals.clear(FIRING_SCHEDULES)
        return True

    def _search(self, app: str, lock_timeout: float) -> None:
        tried: list[str] = []

        def fire_first(count: int | None) -> OnwardError | None:
            """Fires the first so many due schedules. Returns the error if that is refused."""

            def work(tx: Transaction) -> None:
                tx.skips_busy = True
                tried[:] = scheduler.lock_due(tx, app)[:count]
                scheduler.fire(tx, tried)

            tried.clear()
            try:
                self._database.write(work, lock_timeout)
            except OnwardError as error:
                if isinstance(error, OUTAGES) or not tried:
                    raise
                return error
            return None

        if (refusal := fire_first(None)) is None:
            return
        suspects = len(tried)  # one of the first so many is refused
        while refusal is None or len(tried) > 1:
            if suspects == 0:  # another worker has postponed it, or it is refused no more
                return
            half = (suspects + 1) // 2
            refusal = fire_first(half)
            suspects = suspects - half if refusal is None else half
        problem = f"its run could not be stored: {refusal}"
        if name := self._database.write(lambda tx: scheduler.postpone(tx, tried[0], problem), lock_timeout):
            self._log.write_once("error", f"schedule {name!r} cannot fire: {problem}")
