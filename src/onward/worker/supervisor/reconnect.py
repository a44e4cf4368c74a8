"""Decides when a worker tries again while its database is down."""

import random

from onward.model.errors import OnwardError
from onward.worker.clock import Clock
from onward.worker.log import WorkerLog

MIN_DELAY = 0.05


class Outage:
    """Backs off with jitter during an outage, and logs its start and its end once each."""

    def __init__(self, max_delay: float, log: WorkerLog, clock: Clock) -> None:
        self._max_delay, self._log, self._clock = max_delay, log, clock
        self.reason: str | None = None  # the latest error; None while the database works
        self.retry_at = self._since = 0.0

    def length(self) -> float:
        """Returns how long the outage has lasted, or 0 if there is none."""
        return 0.0 if self.reason is None else self._clock.now() - self._since

    def note_failure(self, error: OnwardError) -> None:
        """Begins or continues an outage, and sets `retry_at`."""
        if self.reason is None:
            self._since = self._clock.now()
            self._log.write("outage", f"{error}; trying again until the database works")
        self.reason = str(error)
        delay = min(self._max_delay, MIN_DELAY + self.length())
        self.retry_at = self._clock.now() + random.uniform(0.5, 1.0) * delay

    def end(self) -> None:
        """Notes that the database works."""
        if self.reason is not None:
            self._log.write("database", f"it works again, after {self.length():.1f} s")
            self.reason = None
