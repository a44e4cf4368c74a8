"""A SQLite file, whose workers are woken through named pipes beside it."""

import errno
import os
from contextlib import suppress

from onward.store.db.database import Database, NotificationListener
from onward.store.db.pool import Connection
from onward.store.db.sqlite.connection import SQLiteConnection
from onward.store.db.url import DatabaseUrl

_PIPE = ".wake"


class SQLiteDatabase(Database):
    def connect(self, for_user: bool = False) -> Connection:
        connection = SQLiteConnection(self.location, self.patience)
        if for_user:  # a task cannot ask for this itself, as it is ignored inside a transaction
            connection.query("PRAGMA foreign_keys = ON")
        return connection

    def listen(self, name: str) -> NotificationListener | None:
        try:
            return PipeListener(os.path.join(self.location.side_folder, name + _PIPE))
        except OSError:
            return None

    def _send_hint(self, connection: Connection, quiet_ms: int) -> None:
        wake_workers(self.location, quiet_ms)


def wake_workers(location: DatabaseUrl, quiet_ms: int) -> None:
    for name in os.listdir(location.side_folder):
        if not name.endswith(_PIPE):
            continue
        path = os.path.join(location.side_folder, name)
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:  # nobody reads it: its worker died
                with suppress(OSError):
                    os.unlink(path)
            continue
        with suppress(OSError):
            os.write(pipe, bytes([quiet_ms]))
        os.close(pipe)


class PipeListener:
    def __init__(self, path: str) -> None:
        # It gets its name only once it has a reader, or a writer would take it for a dead worker's.
        self._path, draft = path, f"{path}.new"
        os.mkfifo(draft, 0o666)
        self._pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        os.rename(draft, path)

    def fileno(self) -> int:
        return self._pipe

    def drain(self) -> int | None:
        try:
            return max(os.read(self._pipe, 65536))
        except BlockingIOError:
            return None

    def probe(self) -> None:
        """A pipe does not go deaf."""

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
        os.close(self._pipe)
