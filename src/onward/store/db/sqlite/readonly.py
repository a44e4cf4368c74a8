"""A connection that leaves a SQLite file as it found it: no new file, journal mode or checkpoint."""

import os
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from onward.model.errors import ConfigurationError
from onward.store.db.sqlite.errors import translate_error
from onward.store.db.sqlite.settings import NO_TEMPORARY_FILES
from onward.store.db.sqlite.statements import SQLiteStatements, bind, translate
from onward.store.db.transaction import Row
from onward.store.db.url import DatabaseUrl

BUSY_TIMEOUT = 10.0


class ReadOnlyConnection(SQLiteStatements):
    """A connection through which `onward doctor` inspects a SQLite file, and which refuses writes."""

    def __init__(self, location: DatabaseUrl) -> None:
        super().__init__()
        self._location = location
        if not os.path.isfile(location.target):
            raise ConfigurationError(
                f"there is no database at {location.target}. Check the URL, or run `onward migrate`."
            )
        # If there is a write-ahead log, open read-only, because the last writable connection to close
        # checkpoints the log. If there is none, open writable, because a read-only connection cannot remove
        # the empty log that it creates.
        self._driver = self._connect("ro" if os.path.exists(f"{location.target}-wal") else "rw", BUSY_TIMEOUT)
        self.query(NO_TEMPORARY_FILES)
        self.query("PRAGMA query_only = ON")

    def _connect(self, mode: str, timeout: float) -> sqlite3.Connection:
        uri = f"{Path(self._location.target).as_uri()}?mode={mode}"
        try:
            return sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True)
        except sqlite3.Error as error:
            raise translate_error(error, self._location) from None

    def query(self, sql: str, *params: object) -> list[Row]:
        """Runs a statement and returns its rows."""
        try:
            return self._driver.execute(translate(sql), bind(params)).fetchall()
        except sqlite3.Error as error:
            raise translate_error(error, self._location) from None

    def execute(self, sql: str, *params: object) -> int:
        """Runs a statement as `query` does, and returns how many rows it gave."""
        return len(self.query(sql, *params))

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        """Calls `execute` once for each row."""
        return sum(self.execute(sql, *row) for row in rows)

    def stays_locked(self, seconds: float) -> bool:
        """Whether one writer holds the file's lock for all of `seconds`.

        Many writers that commit one after another do not count.
        """
        deadline, version = time.monotonic() + seconds, self.value("PRAGMA data_version")
        with closing(self._connect("rw", 0)) as writer:
            while self.value("PRAGMA data_version") == version and not self._can_begin(writer):
                if time.monotonic() > deadline:
                    return True
                time.sleep(0.01)
        return False

    def _can_begin(self, writer: sqlite3.Connection) -> bool:
        try:
            writer.executescript("BEGIN IMMEDIATE; ROLLBACK")
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return False
            raise translate_error(error, self._location) from None
        return True

    def close(self) -> None:
        """Closes the sqlite3 connection."""
        self._driver.close()
