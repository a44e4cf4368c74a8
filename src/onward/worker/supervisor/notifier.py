"""Keeps an ear open for hints that there is work. Without one, the worker just polls more often."""

import select
import threading
import time
from contextlib import suppress

from onward.model.errors import OnwardError
from onward.store.db.database import NotificationListener
from onward.worker.supervisor.database_calls import DatabaseCalls

PROBE_EVERY = 2.0
ASK_AGAIN = 60.0  # where the database offers no hints
POLL_WITH_HINTS = 0.5
POLL_WITHOUT = 0.1


class Notifier:
    def __init__(self, session: DatabaseCalls, poller: "select.poll", name: str) -> None:
        self._database, self._poller, self._name = session.database, poller, name
        self._listener: NotificationListener | None = None
        self._opener: threading.Thread | None = None
        self._opened: list[NotificationListener | None] = []
        self._tend_at = 0.0

    @property
    def poll_interval(self) -> float:
        # A caller's own SQLite transaction commits without a hint.
        reliable = self._listener is not None and self._database.location.dialect != "sqlite"
        return POLL_WITH_HINTS if reliable else POLL_WITHOUT

    def tend(self) -> bool:
        """Opens or probes the listener, and never waits for it. True if hints may have been missed."""
        if self._opener is not None:
            return not self._opener.is_alive() and self._adopt()
        if time.monotonic() < self._tend_at:
            return False
        self._tend_at = time.monotonic() + PROBE_EVERY
        if self._listener is None:
            self._opener = threading.Thread(target=self._open, name="onward-hints", daemon=True)
            self._opener.start()
            return False
        try:
            self._listener.probe()
        except OnwardError:
            self._drop()
            return True
        return False

    def _open(self) -> None:
        with suppress(OnwardError):
            self._opened.append(self._database.listen(self._name))

    def _adopt(self) -> bool:
        none_offered = self._opened == [None]
        self._opener, self._listener = None, self._opened.pop() if self._opened else None
        self._tend_at = time.monotonic() + (ASK_AGAIN if none_offered else PROBE_EVERY)
        if self._listener is not None:
            self._poller.register(self._listener.fileno(), select.POLLIN)
        return self._listener is not None

    def hear(self, readable: set[int]) -> float | None:
        """For how many seconds more work may come without a hint; None if no hint came."""
        if self._listener is None or self._listener.fileno() not in readable:
            return None
        try:
            quiet_ms = self._listener.drain()
        except OnwardError:
            self._drop()
            return 0.0
        return None if quiet_ms is None else quiet_ms / 1000

    def _drop(self) -> None:
        if self._listener is not None:
            self._poller.unregister(self._listener.fileno())
            self._listener.close()
            self._listener, self._tend_at = None, 0.0

    def close(self) -> None:
        if self._opener is not None:
            self._opener.join(POLL_WITHOUT)
            self._adopt()
        self._drop()
