"""Keeps an ear open for hints that there is work. Without one, the worker just polls more often."""

import select
import time

from onward.model.errors import OnwardError
from onward.store.database import Listener
from onward.supervisor.session import Session

PROBE_EVERY = 2.0
POLL_WITH_HINTS = 0.5
POLL_WITHOUT = 0.1


class Hints:
    def __init__(self, session: Session, poller: "select.poll", name: str) -> None:
        self._session, self._poller, self._name = session, poller, name
        self._listener: Listener | None = None
        self._tend_at = 0.0

    @property
    def poll_interval(self) -> float:
        # A caller's own SQLite transaction commits without a hint.
        reliable = self._listener is not None and self._session.database.location.dialect != "sqlite"
        return POLL_WITH_HINTS if reliable else POLL_WITHOUT

    def tend(self) -> bool:
        """Opens or probes the listener. True if hints may have been missed."""
        if time.monotonic() < self._tend_at:
            return False
        self._tend_at = time.monotonic() + PROBE_EVERY
        try:
            if self._listener is not None:
                self._listener.probe()
                return False
            self._listener = self._session.away(lambda: self._session.database.listen(self._name))
        except OnwardError:
            self.close()
            return True
        if self._listener is None:
            self._tend_at += 60
            return False
        self._poller.register(self._listener.fileno(), select.POLLIN)
        return True

    def hear(self, readable: set[int]) -> float | None:
        """For how many seconds more work may come without a hint; None if no hint came."""
        if self._listener is None or self._listener.fileno() not in readable:
            return None
        try:
            quiet_ms = self._listener.drain()
        except OnwardError:
            self.close()
            self._tend_at = 0.0
            return 0.0
        return None if quiet_ms is None else quiet_ms / 1000

    def close(self) -> None:
        if self._listener is not None:
            self._poller.unregister(self._listener.fileno())
            self._listener.close()
            self._listener = None
