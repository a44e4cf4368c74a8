"""A connection that leaves a SQLite file as it found it: no new file, journal mode or checkpoint."""

import os
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from onward.model.errors import ConfigurationError
from onward.store.db.sqlite.connection import explain
from onward.store.db.sqlite.statements import SQLiteStatements, bind, translate
from onward.store.db.transaction import Row
from onward.store.db.url import DatabaseUrl

PATIENCE = 10.0


class ReadOnlyConnection(SQLiteStatements):
    def __init__(self, location: DatabaseUrl) -> None:
        super().__init__()
        self._location = location
        if not os.path.isfile(location.target):
            raise ConfigurationError(
                f"there is no database at {location.target}. Check the URL, or run `onward migrate`."
            )
        # The last writable connection to close checkpoints the log, and a read-only one cannot remove
        # the empty log that it makes.
        self._driver = self._connect("ro" if os.path.exists(f"{location.target}-wal") else "rw", PATIENCE)
        self.query("PRAGMA query_only = ON")

    def _connect(self, mode: str, patience: float) -> sqlite3.Connection:
        uri = f"{Path(self._location.target).as_uri()}?mode={mode}"
        try:
            return sqlite3.connect(uri, timeout=patience, isolation_level=None, uri=True)
        except sqlite3.Error as error:
            raise explain(error, self._location) from None

    def query(self, sql: str, *params: object) -> list[Row]:
        try:
            return self._driver.execute(translate(sql), bind(params)).fetchall()
        except sqlite3.Error as error:
            raise explain(error, self._location) from None

    def execute(self, sql: str, *params: object) -> int:
        return len(self.query(sql, *params))

    def execute_many(self, sql: str, rows: Iterable[Row]) -> int:
        return sum(self.execute(sql, *row) for row in rows)

    def stays_locked(self, seconds: float) -> bool:
        """Whether one writer holds the file throughout. Many that take turns are no fault."""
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
            raise explain(error, self._location) from None
        return True

    def close(self) -> None:
        self._driver.close()
