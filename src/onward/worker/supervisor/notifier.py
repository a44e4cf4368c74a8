"""Listens for the database's notifications that there is work. Without them, a worker polls more often."""

import threading
from contextlib import suppress

from onward.model.errors import OnwardError
from onward.store.db.database import Database, NotificationListener
from onward.worker.clock import Clock
from onward.worker.platform.polling import PollSet

PROBE_INTERVAL = 2.0
UNSUPPORTED_RETRY_INTERVAL = 60.0  # where the database offers no notifications
SLOW_POLL_INTERVAL = 0.5
FAST_POLL_INTERVAL = 0.1


class Notifier:
    """Keeps a connection open for notifications, and reopens it when it breaks."""

    def __init__(self, database: Database, poll_set: PollSet, name: str, clock: Clock) -> None:
        self._database, self._poll_set, self._name, self._clock = database, poll_set, name, clock
        self._listener: NotificationListener | None = None
        self._opener: threading.Thread | None = None
        self._opened: list[
            NotificationListener | None
        ] = []  # the result of the opener thread, unless it failed
        self._check_at = 0.0
        self._is_lent = self._was_lent = False

    @property
    def poll_interval(self) -> float:
        """How often the worker must poll, given whether it can rely on notifications."""
        # A caller's own SQLite transaction commits without a notification.
        reliable = (
            self._listener is not None
            and not self._is_lent
            and self._database.location.dialect.capabilities.reliable_notifications
        )
        return SLOW_POLL_INTERVAL if reliable else FAST_POLL_INTERVAL

    def check_connection(self) -> bool:
        """Opens or probes the connection without waiting. True if notifications may have been missed."""
        if self._is_lent:
            return False
        if self._was_lent:
            self._was_lent = False
            return True
        if self._opener is not None:
            return not self._opener.is_alive() and self._take_opened()
        if self._clock.now() < self._check_at:
            return False
        self._check_at = self._clock.now() + PROBE_INTERVAL
        if self._listener is None:
            self._opener = threading.Thread(target=self._open, name="onward-notifier", daemon=True)
            self._opener.start()
            return False
        try:
            self._listener.probe()
        except OnwardError:
            self._drop()
            return True
        return False

    def lend(self) -> NotificationListener | None:
        """Leaves the listener to another thread, and opens none, until `take_back`."""
        self._is_lent = True
        if self._listener is not None:
            self._poll_set.remove(self._listener.fileno())
        return self._listener

    def take_back(self, is_broken: bool) -> None:
        """Listens again after `lend`, on a new connection if the old one `is_broken`."""
        self._is_lent, self._was_lent = False, True
        if self._listener is not None:
            self._poll_set.add(self._listener.fileno())
        if is_broken:
            self._drop()

    def _open(self) -> None:
        with suppress(OnwardError):
            self._opened.append(self._database.listen(self._name))

    def _take_opened(self) -> bool:
        none_offered = self._opened == [None]
        self._opener, self._listener = None, self._opened.pop() if self._opened else None
        self._check_at = self._clock.now() + (UNSUPPORTED_RETRY_INTERVAL if none_offered else PROBE_INTERVAL)
        if self._listener is not None:
            self._poll_set.add(self._listener.fileno())
        return self._listener is not None

    def receive(self, ready: set[int]) -> float | None:
        """Reads notifications, if their descriptor is in `ready`. Returns None if none came.

        Notifications are rate-limited, so otherwise it returns for how many seconds more work may come
        without one.
        """
        if self._listener is None or self._is_lent or self._listener.fileno() not in ready:
            return None
        try:
            quiet_ms = self._listener.drain()
        except OnwardError:
            self._drop()
            return 0.0
        return None if quiet_ms is None else quiet_ms / 1000

    def _drop(self) -> None:
        if self._listener is not None:
            self._poll_set.remove(self._listener.fileno())
            self._listener.close()
            self._listener, self._check_at = None, 0.0

    def close(self) -> None:
        """Closes the connection, including one that is just being opened."""
        if self._is_lent and not self._database.location.dialect.capabilities.local_file:
            return  # another thread is using the connection, which ends with the process
        if self._is_lent:
            self.take_back(is_broken=False)
        if self._opener is not None:
            self._opener.join(FAST_POLL_INTERVAL)
            self._take_opened()
        self._drop()
