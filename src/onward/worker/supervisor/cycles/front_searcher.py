"""Searches the task queues from their fronts in the background, while dead index entries make that slow.

`store/engine/claiming/start_positions.py` explains why.
"""

from concurrent.futures import Future

from onward.store.engine.claiming import task_queues
from onward.store.engine.claiming.claim import ClaimConfig
from onward.store.engine.claiming.start_positions import StartPositions
from onward.store.engine.claiming.task_queues import FrontSearch
from onward.worker.clock import NEVER, Clock
from onward.worker.pool.connection_budget import ConnectionBudget
from onward.worker.supervisor.database_calls import DatabaseCalls

MAX_DEAD_ENTRIES = 20_000  # that a search from the front may pass, which takes a few milliseconds
PAUSE_FACTOR = 3.0  # a search is followed by a pause this many times as long, unless one is asked for
CHECK_INTERVAL = 0.01


class FrontSearcher:
    """Gives a claim configuration start positions while they are needed, and keeps them complete."""

    def __init__(self, database: DatabaseCalls, connections: ConnectionBudget, clock: Clock) -> None:
        self._database, self._connections, self._clock = database, connections, clock
        self._search: Future[FrontSearch] | None = None
        self._began = self._search_at = 0.0
        self._is_wanted = False

    def note_dead_entries(self, claim_config: ClaimConfig, count: int) -> None:
        """Starts to use positions if a poll from the front has passed this many dead entries."""
        if count > MAX_DEAD_ENTRIES and claim_config.positions is None and self._connections.take_spare():
            claim_config.positions = StartPositions()
            self.search_soon()

    def search_soon(self) -> None:
        """Asks for a search without a pause, because jobs were queued that are not new."""
        self._is_wanted = True

    def due_at(self, claim_config: ClaimConfig) -> float:
        """Returns when `tick` next has something to do."""
        if claim_config.positions is None:
            return NEVER
        if self._search is not None:
            return self._clock.now() + CHECK_INTERVAL
        return 0.0 if self._is_wanted else self._search_at

    def tick(self, claim_config: ClaimConfig) -> bool:
        """Starts a search or takes over its result. Returns whether it has found jobs."""
        if (positions := claim_config.positions) is None:
            return False
        now = self._clock.now()
        if (search := self._search) is None:
            if self._is_wanted or now >= self._search_at:
                if not self._connections.take_spare():
                    claim_config.positions = None
                    return True
                self._search = self._database.read_in_background(task_queues.search_fronts)
                self._began, self._is_wanted = now, False
            return False
        if not search.done():
            return False
        self._search, self._search_at = None, now + PAUSE_FACTOR * (now - self._began)
        # After an error too, claims start from the front again. They then report it if it lasts.
        if search.exception() or search.result().dead_entries < MAX_DEAD_ENTRIES / 2:
            claim_config.positions = None
            return True
        positions.add(search.result().first_jobs)
        return bool(search.result().first_jobs)
