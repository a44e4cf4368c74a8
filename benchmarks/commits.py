"""Counts write transactions from outside, by the database's own counters, so alike for every system."""

import sqlite3
import subprocess

from tests.support.servers import sql


def counter(url):
    """A function that reads the running count, or None for Redis, which has no commits."""
    if url.startswith("postgres"):
        next_transaction_id = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
        return lambda: sql(url, next_transaction_id)[0][0]
    if url.startswith("sqlite"):
        return _WalCounter(url.removeprefix("sqlite:///"))
    return None


class _WalCounter:
    """Reads SQLite's count of commits: bytes 8 to 11 of the WAL index, while some connection is open."""

    def __init__(self, path):
        self.path = path
        self.connection = sqlite3.connect(path)
        self.connection.execute("SELECT count(*) FROM sqlite_master").fetchall()

    def __call__(self):
        # In another process, because closing the file here would drop this one's SQLite locks.
        return int(subprocess.check_output(["od", "-An", "-tu4", "-j8", "-N4", f"{self.path}-shm"]))
