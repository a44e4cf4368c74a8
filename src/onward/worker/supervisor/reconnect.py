"""Paces a worker's tries while its database does not work."""

import random
import time

from onward.model.errors import OnwardError
from onward.worker.log import WorkerLog


class Outage:
    def __init__(self, log: WorkerLog, longest_pause: float) -> None:
        self._log, self._longest_pause = log, longest_pause
        self.reason: str | None = None
        self.retry_at = self._since = 0.0

    def length(self) -> float:
        return 0.0 if self.reason is None else time.monotonic() - self._since

    def note(self, error: OnwardError) -> None:
        if self.reason is None:
            self._since = time.monotonic()
            self._log.say("outage", f"{error}; trying again until the database works")
        self.reason = str(error)
        pause = min(self._longest_pause, 0.05 + self.length())
        self.retry_at = time.monotonic() + random.uniform(0.5, 1.0) * pause

    def end(self) -> None:
        if self.reason is not None:
            self._log.say("database", f"it works again, after {self.length():.1f} s")
            self.reason = None
