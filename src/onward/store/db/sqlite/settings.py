"""What Onward needs of the SQLite library, and the settings that make a new connection durable."""

import random
import sqlite3
import time

from onward.model.errors import ConfigurationError, DatabaseUnavailable
from onward.store.db.sqlite.write_lock import WriteLock
from onward.store.db.transaction import Transaction

MIN_VERSION = (3, 37)
# SQLite otherwise moves large sorts and statement journals to a temporary folder. A container with a
# read-only root has none.
NO_TEMPORARY_FILES = "PRAGMA temp_store = MEMORY"


def check_version() -> None:
    """Raises `ConfigurationError` if Python's SQLite library is too old."""
    if sqlite3.sqlite_version_info < MIN_VERSION:
        raise ConfigurationError(
            f"Onward needs SQLite 3.37 or later, and Python has {sqlite3.sqlite_version}"
        )


def has_wal_reset_bug(version: tuple[int, ...] = sqlite3.sqlite_version_info) -> bool:
    """Whether this version of SQLite can lose a commit that overlaps another connection's checkpoint."""
    return not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45))


def configure(tx: Transaction, lock: WriteLock) -> None:
    """Checks that a new connection has the JSON functions, and makes it flush each commit to disk."""
    if sqlite3.sqlite_version_info < (3, 38) and "ENABLE_JSON1" not in tx.column("PRAGMA compile_options"):
        raise ConfigurationError("Onward needs SQLite's JSON functions, which Python's SQLite lacks")
    tx.query(NO_TEMPORARY_FILES)
    tx.query("PRAGMA fullfsync = ON")
    tx.query("PRAGMA journal_size_limit = 67108864")
    _enable_wal_if_safe(tx, lock)
    # With a rollback journal, a commit is the journal's removal, and only EXTRA flushes that.
    level = "FULL" if tx.value("PRAGMA journal_mode") == "wal" else "EXTRA"
    tx.query(f"PRAGMA synchronous = {level}")


def _enable_wal_if_safe(tx: Transaction, lock: WriteLock) -> None:
    if tx.value("PRAGMA journal_mode") == "wal":
        return
    # A file that has pages already may be the user's own. Their connections do not take Onward's write
    # lock, so WAL mode would expose them to the WAL reset bug.
    if has_wal_reset_bug() and tx.value("PRAGMA page_count"):
        return
    deadline = time.monotonic() + lock.timeout
    while True:
        lock.acquire()
        try:
            tx.query("PRAGMA journal_mode = WAL")
            return
        except DatabaseUnavailable:
            # When several connections open a file at once, SQLite refuses this without its usual wait.
            if time.monotonic() > deadline:
                raise
        finally:
            lock.release()
        time.sleep(random.uniform(0.001, 0.02))
