"""Describes the tenants that have due or running jobs, or settings. The others are stored nowhere."""

from typing import NamedTuple

from onward.model.durations import utc
from onward.model.tenants import TenantInfo
from onward.store.db.transaction import Transaction

MAX_COUNTED = 100_000  # counting one tenant's jobs in one state stops here

# Neither database uses the index of tenants unless its condition is repeated.
_ACTIVE = "onward_jobs WHERE tenant <> '' AND (state = 'queued' OR state = 'running' OR gate IS NOT NULL)"
_NEXT = f"SELECT tenant FROM {_ACTIVE} AND tenant {{}} ORDER BY tenant LIMIT 1"
_OF_STATE = f"FROM {_ACTIVE} AND tenant = t.name AND state = '{{0}}' ORDER BY due_at"
_COUNT = f"(SELECT count(*) FROM (SELECT 1 {_OF_STATE} LIMIT {MAX_COUNTED}) capped)"
_OLDEST = f"(SELECT due_at {_OF_STATE} LIMIT 1)"

# Each step to the next tenant is one look into the index, however many jobs the last one has.
_TENANTS = f"""
WITH RECURSIVE active (name) AS (
    SELECT ({_NEXT.format(">= ?")})
    UNION ALL
    SELECT ({_NEXT.format("> active.name")}) FROM active WHERE name IS NOT NULL
), t (name) AS (
    SELECT name FROM (SELECT name FROM active WHERE name IS NOT NULL LIMIT ?) with_jobs
    UNION
    SELECT name FROM (SELECT name FROM onward_tenants WHERE name >= ? ORDER BY name LIMIT ?) with_settings
    ORDER BY 1 LIMIT ?
)
SELECT name, (SELECT weight FROM onward_tenants s WHERE s.name = t.name),
    (SELECT paused FROM onward_tenants s WHERE s.name = t.name),
    {_COUNT.format("running")}, {_COUNT.format("queued")}, {_COUNT.format("waiting")},
    {_OLDEST.format("queued")}, {_OLDEST.format("waiting")}
FROM t ORDER BY name
"""
_TOTALS = f"""
SELECT count(*), min(oldest), (SELECT count(*) FROM onward_tenants WHERE paused = 1) FROM (
    SELECT tenant, min(due_at) AS oldest FROM {_ACTIVE} AND state || '' <> 'running' GROUP BY tenant
) waiting WHERE NOT EXISTS (SELECT 1 FROM onward_tenants WHERE name = tenant AND paused = 1)
"""


class TenantTotals(NamedTuple):
    """Figures about all tenants together."""

    waiting: int  # tenants that are not paused, and have queued or held jobs
    oldest_due: float | None  # of those jobs
    paused: int


def list_tenants(tx: Transaction, first: str, count: int) -> list[TenantInfo]:
    """Describes `count` tenants in the order of their names, from the name `first` on."""
    found = []
    for name, weight, paused, running, queued, held, *due in tx.query(
        _TENANTS, first, count, first, count, count
    ):
        oldest = min((moment for moment in due if moment is not None), default=None)
        oldest_due_at = None if oldest is None else utc(oldest)
        found.append(TenantInfo(name, weight or 1, bool(paused), running, queued, held, oldest_due_at))
    return found


def totals(tx: Transaction) -> TenantTotals:
    """Counts the tenants. It reads an index entry for each of their due jobs."""
    return TenantTotals(*tx.query(_TOTALS)[0])
