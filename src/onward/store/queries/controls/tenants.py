"""Describes the tenants that have due or running jobs, or settings. The others are stored nowhere."""

from dataclasses import replace
from typing import NamedTuple

from onward.model.durations import utc
from onward.model.failure import HIDDEN
from onward.model.ids import parse_id
from onward.model.tenants import TenantInfo
from onward.store.db.transaction import Transaction
from onward.store.queries.limits import EACH_NAME
from onward.store.queries.redaction import shown_names

MAX_COUNTED = 100_000  # counting one tenant's jobs in one state stops here
MAX_RANKED = 2000  # tenants are ranked this many at a time, so that a page's cost does not grow with them

# Neither database uses the index of tenants unless its condition is repeated.
_ACTIVE = "onward_jobs WHERE tenant <> '' AND (state = 'queued' OR state = 'running' OR gate IS NOT NULL)"
_NEXT = f"SELECT tenant FROM {_ACTIVE} AND tenant > {{}} ORDER BY tenant LIMIT 1"
_OF_STATE = f"FROM {_ACTIVE} AND tenant = t.value AND state = '{{}}' ORDER BY due_at"
_COUNT = f"(SELECT count(*) FROM (SELECT 1 {_OF_STATE} LIMIT {MAX_COUNTED}) capped)"
_OLDEST = ", ".join(f"(SELECT due_at {_OF_STATE.format(state)} LIMIT 1)" for state in ("queued", "waiting"))

# Each step to the next tenant is one look into the index, however many jobs the last one has.
_NAMES = f"""
WITH RECURSIVE active (name) AS (
    SELECT ({_NEXT.format("?")})
    UNION ALL
    SELECT ({_NEXT.format("active.name")}) FROM active WHERE name IS NOT NULL
), t (value) AS (
    SELECT name FROM (SELECT name FROM active WHERE name IS NOT NULL LIMIT ?) with_jobs
    UNION
    SELECT name FROM (SELECT name FROM onward_tenants WHERE name > ? ORDER BY name LIMIT ?) with_settings
    ORDER BY 1 LIMIT ?
)
SELECT value, {_OLDEST} FROM t ORDER BY value
"""
_DESCRIBE = f"""
SELECT value, (SELECT weight FROM onward_tenants WHERE name = t.value),
    (SELECT paused FROM onward_tenants WHERE name = t.value),
    {_COUNT.format("running")}, {_COUNT.format("queued")}, {_COUNT.format("waiting")}, {_OLDEST}
FROM {{}} t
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


class TenantPage(NamedTuple):
    """One page of the tenants in the order of their waits."""

    tenants: list[TenantInfo]
    next: tuple[str, int] | None  # the `after` and `start` of the next page
    is_partial: bool  # there are more than `MAX_RANKED`, so a later page may have longer waits


def oldest_due_by_name(tx: Transaction, after: str, count: int) -> dict[str, float | None]:
    """Returns the next `count` tenants by name, each with when its oldest queued or held job fell due."""
    return {name: _earliest(due) for name, *due in tx.query(_NAMES, after, count, after, count, count)}


def describe(tx: Transaction, names: list[str]) -> list[TenantInfo]:
    """Describes these tenants, in this order."""
    found = {}
    sql = _DESCRIBE.format(EACH_NAME[tx.dialect])
    for name, weight, paused, running, queued, held, *due in tx.query(sql, names):
        oldest_due_at = None if (oldest := _earliest(due)) is None else utc(oldest)
        found[name] = TenantInfo(name, weight or 1, bool(paused), running, queued, held, oldest_due_at)
    return [found[name] for name in names]


def longest_waiting(tx: Transaction, size: int, after: str = "", start: int = 0) -> TenantPage:
    """Ranks the `MAX_RANKED` tenants after a name, and shows `size` of them from the position `start`."""
    oldest = oldest_due_by_name(tx, _name_behind(tx, after), MAX_RANKED + 1)
    window = list(oldest)[:MAX_RANKED]
    ranked = sorted(window, key=lambda name: (oldest[name] is None, oldest[name] or 0.0))
    has_more, position = len(oldest) > MAX_RANKED, None
    if start + size < len(ranked):
        position = after, start + size
    elif has_more:
        position = _cursor_for(tx, window[-1]), 0
    return TenantPage(shown(tx, ranked[start : start + size]), position, has_more or bool(after))


def shown(tx: Transaction, names: list[str]) -> list[TenantInfo]:
    """Like `describe`, for a list: redacted values are hidden in the names."""
    hidden = shown_names.by_samples(tx, _samples(tx, names))
    return [replace(tenant, name=hidden.get(tenant.name, tenant.name)) for tenant in describe(tx, names)]


def _samples(tx: Transaction, names: list[str]) -> list[tuple[str, str]]:
    """Returns those of these tenants that have a due or running job, each with the id of one."""
    one_job = f"SELECT id FROM {_ACTIVE} AND tenant = t.value ORDER BY state, due_at LIMIT 1"
    rows = tx.query(f"SELECT value, ({one_job}) FROM {EACH_NAME[tx.dialect]} t", names)
    return [(name, job_id) for name, job_id in rows if job_id]


def _cursor_for(tx: Transaction, name: str) -> str:
    """Returns what stands for a tenant in an address: its name, or a job if the name holds a secret."""
    samples = _samples(tx, [name])
    if shown_names.by_samples(tx, samples):
        return f"{HIDDEN}{samples[0][1]}"
    return name


def _name_behind(tx: Transaction, cursor: str) -> str:
    if not cursor.startswith(HIDDEN):
        return cursor
    name = tx.value("SELECT tenant FROM onward_jobs WHERE id = ?", parse_id(cursor.removeprefix(HIDDEN)))
    if name is None:
        raise ValueError(
            "the list of tenants has changed since this page was linked. Start at its first page"
        )
    return str(name)


def totals(tx: Transaction) -> TenantTotals:
    """Counts the tenants. It reads an index entry for each of their due jobs."""
    return TenantTotals(*tx.query(_TOTALS)[0])


def count_paused(tx: Transaction) -> int:
    """Counts the tenants that are paused."""
    return int(tx.value("SELECT count(*) FROM onward_tenants WHERE paused = 1"))


def _earliest(moments: list[float | None]) -> float | None:
    return min((moment for moment in moments if moment is not None), default=None)
