"""Fills a database of format 1 with jobs that no worker runs, so that its migration has work to do."""

import time

from tests.support.servers import sql

TASK = "stored"
PERCENTS = {"succeeded": 90, "failed": 1, "queued": 5, "scheduled": 4}

_SQLITE_ID = "printf('%08x-%04x-7000-8000-%012x', n >> 16, n & 65535, n)"
_POSTGRES_ID = "(lpad(to_hex(n), 12, '0') || '70008000' || lpad(to_hex(n), 12, '0'))::uuid"
_SQLITE_NUMBERS = (
    "(WITH RECURSIVE up (n) AS (SELECT {} UNION ALL SELECT n + 1 FROM up WHERE n < {}) SELECT n FROM up)"
)
_POSTGRES_NUMBERS = "(SELECT generate_series({}, {}) AS n)"


def fill(url: str, count: int) -> None:
    """Stores `count` jobs, as if one had been enqueued in each millisecond `n` until now."""
    is_file = url.startswith("sqlite")
    first = int(time.time() * 1000) - count
    for state, percent in PERCENTS.items():
        has_ended, last = state in ("succeeded", "failed"), first + count * percent // 100 - 1
        values = {
            "id": _SQLITE_ID if is_file else _POSTGRES_ID,
            "task": f"'{TASK}'",
            "queue": "'default'",
            "priority": "0",
            "state": f"'{state}'",
            "args": """'{"args":[' || n || ',"customer@example.org"],"kwargs":{}}'""",
            "created_at": "n / 1000.0",
            "due_at": "n / 1000.0",
        }
        if has_ended:
            values |= {"attempt": "1", "started_at": "n / 1000.0", "ended_at": "n / 1000.0"}
            values["worker"] = "'host-1000-00000000'"
        if state == "scheduled":
            values["wake_at"] = values["due_at"] = "n / 1000.0 + 86400"
        numbers = (_SQLITE_NUMBERS if is_file else _POSTGRES_NUMBERS).format(first, last)
        selected = f"SELECT {', '.join(values.values())} FROM {numbers} numbers"
        sql(url, f"INSERT INTO onward_jobs ({', '.join(values)}) {selected}")
        first = last + 1
    # Leaves the database as it would be had the jobs come one by one.
    sql(url, "PRAGMA wal_checkpoint(TRUNCATE)" if is_file else "VACUUM ANALYZE onward_jobs")
