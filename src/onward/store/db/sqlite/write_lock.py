"""The file lock that Onward's connections hold while they write to a SQLite database."""

import fcntl
import os
import time

from onward.model.errors import ConfigurationError, DatabaseUnavailable
from onward.store.db.connection import detach_fd
from onward.store.db.url import DatabaseUrl


class WriteLock:
    """One connection's handle on an exclusive `flock`, taken on a file beside the database.

    Every write, and with it every checkpoint, happens under this lock. That keeps Onward's commits clear of
    SQLite's WAL reset bug, and spares writers the long sleeps of SQLite's own busy handler.
    """

    def __init__(self, location: DatabaseUrl, timeout: float) -> None:
        self.timeout = timeout
        self.held = False
        self._location = location
        self._fd = _open_lock_file(location)

    def acquire(self) -> None:
        """Takes the lock, or raises `DatabaseUnavailable` after `timeout` seconds.

        It polls, because a blocking `flock` has no timeout.
        """
        pause, deadline = 0.0001, None
        while True:
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.held = True
                return
            except BlockingIOError:
                deadline = deadline or time.monotonic() + self.timeout
            if time.monotonic() > deadline:
                raise DatabaseUnavailable(
                    f"{self._location} stayed locked for {self.timeout:g} s, "
                    "by a slow ctx.transaction or a frozen process"
                )
            time.sleep(pause)
            pause = min(pause * 1.2, 0.002)

    def release(self) -> None:
        """Releases the lock. It is harmless to call this when the lock is not held."""
        self.held = False
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def detach_after_fork(self) -> None:
        """Drops a forked child's share of the lock, and leaves the parent's as it is."""
        detach_fd(self._fd)

    def close(self) -> None:
        """Closes the lock file, which releases the lock."""
        os.close(self._fd)


def _open_lock_file(location: DatabaseUrl) -> int:
    if os.path.isdir(location.target):
        raise ConfigurationError(f"{location} is a folder. Name a file in it.")
    try:
        if not os.path.isdir(os.path.dirname(location.target)):
            raise FileNotFoundError(0, "its folder does not exist")
        os.makedirs(location.side_folder, exist_ok=True)
        return os.open(os.path.join(location.side_folder, "write.lock"), os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise ConfigurationError(f"{location} cannot be opened: {error.strerror}. Check the URL.") from None
