"""A SQLite file, whose workers are woken through named pipes beside it."""

import errno
import os
from contextlib import suppress

from onward.store.db.connection import Connection
from onward.store.db.database import Database, NotificationListener
from onward.store.db.sqlite.connection import SQLiteConnection
from onward.store.db.url import DatabaseUrl

_PIPE_SUFFIX = ".wake"


class SQLiteDatabase(Database):
    """A database in a SQLite file."""

    def connect(self, for_user: bool = False) -> Connection:
        """Opens a connection to the file. One that is `for_user` enforces foreign keys."""
        connection = SQLiteConnection(self.location, self.timeout)
        if for_user:  # A task cannot set this itself, as SQLite ignores it inside a transaction.
            connection.query("PRAGMA foreign_keys = ON")
        return connection

    def listen(self, name: str) -> NotificationListener | None:
        """Creates the worker's named pipe. Returns None if the file system does not allow one."""
        try:
            return PipeListener(os.path.join(self.location.side_folder, name + _PIPE_SUFFIX))
        except OSError:
            return None

    def _send_notification(self, connection: Connection, quiet_ms: int) -> None:
        wake_workers(self.location, quiet_ms)


def wake_workers(location: DatabaseUrl, quiet_ms: int) -> None:
    """Writes the quiet period, as one byte, to each worker's pipe. Removes dead workers' pipes."""
    for name in os.listdir(location.side_folder):
        if not name.endswith(_PIPE_SUFFIX):
            continue
        path = os.path.join(location.side_folder, name)
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:  # The pipe has no reader, so its worker has died.
                with suppress(OSError):
                    os.unlink(path)
            continue
        with suppress(OSError):
            os.write(pipe, bytes([quiet_ms]))
        os.close(pipe)


class PipeListener:
    """A `NotificationListener` that reads one worker's named pipe."""

    def __init__(self, path: str) -> None:
        # The pipe gets its final name only once it has a reader. Otherwise `wake_workers` could take it for a
        # dead worker's, and remove it.
        self._path, temporary_path = path, f"{path}.new"
        os.mkfifo(temporary_path, 0o666)
        self._pipe = os.open(temporary_path, os.O_RDWR | os.O_NONBLOCK)
        os.rename(temporary_path, path)

    def fileno(self) -> int:
        """Returns the pipe's file descriptor."""
        return self._pipe

    def drain(self) -> int | None:
        """Empties the pipe, and returns the longest quiet period in it, or None if it was empty."""
        try:
            return max(os.read(self._pipe, 65536))
        except BlockingIOError:
            return None

    def idle_connection(self) -> None:
        """Returns None, because a pipe is no connection to the database."""

    def probe(self) -> None:
        """Does nothing, because a pipe cannot lose its connection."""

    def close(self) -> None:
        """Removes and closes the pipe."""
        with suppress(OSError):
            os.unlink(self._path)
        os.close(self._pipe)
