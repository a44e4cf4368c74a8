"""Deletes finished jobs that are older than the app's `keep`."""

from onward.store.engine.prune import PruneCursor, prune_some
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog
from onward.worker.supervisor.database_calls import DatabaseCalls, log_refusal

MIN_INTERVAL = 1.0
MAX_INTERVAL = 30.0
DELAY_AFTER_OUTAGE = 10.0


class Pruner:
    """Prunes in rounds of short transactions, and leaves the database alone for as long as each one took."""

    def __init__(self, database: DatabaseCalls, log: WorkerLog, clock: Clock) -> None:
        self._database, self._log, self._clock = database, log, clock
        self.prune_at = 0.0
        self._keep = 0.0
        self._cursor: PruneCursor | None = None  # where the current round goes on

    @property
    def is_pruning(self) -> bool:
        """Whether a round is under way, or the first is still to come."""
        return self._cursor is not None or not self.prune_at

    def set_keep(self, seconds: float) -> None:
        """Sets how long finished jobs are kept. It must be called before the first run."""
        self._keep = seconds

    def run_if_due(self) -> None:
        """Runs one transaction of pruning, if it is time."""
        if (began := self._clock.now()) < self.prune_at:
            return
        cursor = self._cursor or PruneCursor()
        self._cursor, self.prune_at = None, began + DELAY_AFTER_OUTAGE  # these stay if the write raises
        with log_refusal(self._log, "pruning"):
            self._cursor = self._database.write(lambda tx: prune_some(tx, self._keep, cursor))
        now = self._clock.now()
        if self._cursor is None:
            self.prune_at = now + min(MAX_INTERVAL, max(MIN_INTERVAL, self._keep))
        else:
            self.prune_at = now + (now - began)
