"""Tenants' weights and pauses. A tenant that has neither has no row.

Pausing changes one row. Claims then park the tenant's due jobs at its gate as they meet them, a batch at a
time, and resuming opens that gate.
"""

from collections.abc import Collection, Sequence

from onward.model import tenants
from onward.model.claims import Claim
from onward.store.concurrency import gates
from onward.store.db.lock_order import LockKind
from onward.store.db.transaction import Transaction
from onward.store.jobs import state_sql
from onward.store.jobs.state_sql import TenantQueue
from onward.store.jobs.unit_of_work import UnitOfWork

_MAX_PARKED = 1000  # in one cycle
_BUSY_PAUSE = 0.25  # how long a job is parked if another transaction will not let go of its tenant's gate

_SAVE = "ON CONFLICT (name) DO UPDATE SET weight = excluded.weight, paused = excluded.paused"


def lock_settings(tx: Transaction, name: str) -> tuple[int, bool]:
    """Locks a tenant, and returns its weight and whether it is paused."""
    tx.lock(LockKind.GATE, [gates.TENANT + name])
    rows = tx.query("SELECT weight, paused FROM onward_tenants WHERE name = ?", name)
    weight, paused = rows[0] if rows else (1, 0)
    return weight, bool(paused)


def save_settings(tx: Transaction, name: str, weight: int, paused: bool) -> None:
    """Stores the settings of a locked tenant. To change `paused`, use `set_paused`."""
    if weight == 1 and not paused:
        tx.execute_later("DELETE FROM onward_tenants WHERE name = ?", name)
    else:
        tx.insert("onward_tenants", "name, weight, paused", [(name, weight, int(paused))], _SAVE)


def set_paused(jobs: UnitOfWork, name: str, paused: bool) -> bool:
    """Pauses or resumes a tenant. Returns False if it was so already."""
    tx, gate = jobs.tx, gates.TENANT + name
    weight, was_paused = lock_settings(tx, name)
    save_settings(tx, name, weight, paused)
    if paused:  # an earlier resume may still be waking jobs
        tx.execute_later("DELETE FROM onward_gates WHERE name = ?", gate)
    else:
        gates.keep_rows(tx, {gate: tenants.NAMELESS})
        jobs.freed_gates[gate] = True
    tx.wakes_workers = True
    return paused != was_paused


def paused_among(tx: Transaction, names: Collection[str]) -> set[str]:
    """Those of these tenants that are paused."""
    sql = "SELECT name FROM onward_tenants WHERE name IN (?names) AND paused = 1"
    return set(tx.column(sql, list(names))) if names else set()


def _lock_paused(tx: Transaction, names: set[str]) -> set[str]:
    """Locks tenants that were seen paused, and returns those that still are and were not busy."""
    locked = tx.lock_unless_busy(LockKind.GATE, [gates.TENANT + name for name in names])
    return paused_among(tx, [gate.removeprefix(gates.TENANT) for gate in locked])


def park_paused(jobs: UnitOfWork, seen: Sequence[TenantQueue]) -> None:
    """Parks a batch of the queued jobs that a claim has seen of paused tenants."""
    if paused := _lock_paused(jobs.tx, {each.tenant for each in seen}) if seen else set():
        for each in seen:
            if each.tenant in paused:
                state_sql.park_of_tenant(jobs, each, 1 + _MAX_PARKED // len(seen), gates.TENANT + each.tenant)
        jobs.tx.wakes_workers = True


def without_paused(jobs: UnitOfWork, claims: list[Claim]) -> list[Claim]:
    """Takes back the claims of paused tenants, from among claims that were not chosen by turns."""
    names = {tenants.of_options(options) for options in {claim.options for claim in claims}}
    if not (seen := paused_among(jobs.tx, names - {tenants.NAMELESS})):
        return claims
    locked = _lock_paused(jobs.tx, seen)
    tenant_of = {claim: tenants.of_options(claim.options) for claim in claims}
    for some, until in ((locked, None), (seen - locked, jobs.tx.now + _BUSY_PAUSE)):
        gate_of = {claim: gates.TENANT + name for claim, name in tenant_of.items() if name in some}
        state_sql.park_claimed(jobs, gate_of, until)
    jobs.tx.wakes_workers = True
    return [claim for claim in claims if tenant_of[claim] not in seen]
