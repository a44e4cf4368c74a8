"""Checks that a SQLite file is stored safely, and that writers can use it."""

import os
import sqlite3
from collections.abc import Iterator
from typing import cast

from onward.doctor import mounts
from onward.doctor.findings import Finding, Status
from onward.model.durations import format_duration
from onward.store.db import sealing
from onward.store.db.sqlite.readonly import ReadOnlyConnection
from onward.store.db.sqlite.settings import MIN_VERSION, has_wal_reset_bug
from onward.store.db.transaction import Transaction
from onward.store.db.url import DatabaseUrl
from onward.store.tools import doctor

# SQLite does not tell a transaction's age, so the write lock is watched, for at most this many seconds.
MAX_WATCH_TIME = 5.0
LARGE_WAL_BYTES = 256 * 2**20


def examine(tx: Transaction, location: DatabaseUrl, old_after: float) -> Iterator[Finding]:
    """Yields the findings on the file's seal, the SQLite library, the file system and long transactions."""
    if (seal := sealing.current(tx)) is not None:
        yield Finding(
            "database",
            Status.PROBLEM,
            sealing.describe_cause(seal, location),
            sealing.describe_fix(seal, location),
        )
    yield _check_library(doctor.journal_mode(tx))
    yield _check_file_system(mounts.file_system_of(location.target))
    yield _check_transactions(cast(ReadOnlyConnection, tx), location, min(old_after, MAX_WATCH_TIME))


def _check_library(journal: str) -> Finding:
    facts = f"SQLite {sqlite3.sqlite_version}, journal mode {journal}"
    if sqlite3.sqlite_version_info < MIN_VERSION:
        return Finding("durability", Status.PROBLEM, f"{facts}: too old", "Use SQLite 3.37 or later.")
    if journal != "wal":
        message = f"{facts}: durable, but slower than wal, and readers hold up writers"
        fix = "With SQLite 3.51.3 or later, Onward switches the file to wal."
        return Finding("durability", Status.WARNING, message, fix)
    if has_wal_reset_bug():
        message = f"{facts}: this version can lose a commit when connections other than Onward's write too"
        fix = "If any do, use SQLite 3.51.3 or later. Onward's own are safe."
        return Finding("durability", Status.WARNING, message, fix)
    return Finding("durability", Status.OK, f"{facts}, and each commit is flushed")


def _check_file_system(kind: str | None) -> Finding:
    if kind is None:
        return Finding("durability", Status.SKIPPED, "the file system could not be identified")
    if mounts.is_remote(kind):
        message = (
            f"the file is on a network file system ({kind}), where SQLite's locks can fail and corrupt it"
        )
        return Finding("durability", Status.PROBLEM, message, "Move it to a local disk, or use PostgreSQL.")
    if kind in mounts.EPHEMERAL:
        message = f"the file is on {kind}, and goes when the machine or container does"
        return Finding("durability", Status.WARNING, message, "Move it to a disk or volume that lasts.")
    return Finding("durability", Status.OK, f"the file is on a local file system ({kind})")


def _check_transactions(connection: ReadOnlyConnection, location: DatabaseUrl, watch_time: float) -> Finding:
    if connection.stays_locked(watch_time):
        duration = format_duration(watch_time)
        message = f"one transaction held the write lock for all of {duration}, so no job can move"
        return Finding("transactions", Status.PROBLEM, message, "End it, or the process that has it open.")
    log = f"{location.target}-wal"
    if os.path.exists(log) and (size := os.path.getsize(log)) > LARGE_WAL_BYTES:
        message = f"the write-ahead log has grown to {size // 2**20:,} MiB, as it does under an old reader"
        return Finding("transactions", Status.WARNING, message, "End any long read of the file.")
    return Finding("transactions", Status.OK, "none holds the write lock")
