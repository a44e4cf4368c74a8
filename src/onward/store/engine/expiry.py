"""Keeps the records that show whether a job with `expires` has really started.

A claim does not show that, so it stores a pending record, which the runner completes. See `model.starts`.
"""

from onward.model import starts
from onward.model.claims import Claim
from onward.model.clocks import lease_clock
from onward.store.db.transaction import Transaction

EXPIRED = "it expired before it started"  # the cancel reason

_COLUMNS = "job_id, kind, name, status, ordinal, attempt, recorded_at"
_RESET = "ON CONFLICT (job_id, kind, name) DO UPDATE SET status = excluded.status"


def expect_starts(tx: Transaction, claims: list[Claim], expiries: dict[str, float]) -> list[Claim]:
    """Stores a pending start for each claim that has a time in `expiries`, and gives it that deadline."""
    expiring = [claim.id for claim in claims if claim.id in expiries]
    pending = starts.PENDING
    rows = [(job_id, pending.kind, pending.name, pending.status, 0, 1, tx.now) for job_id in expiring]
    tx.insert("onward_records", _COLUMNS, rows, _RESET)
    offset = lease_clock() - tx.now
    return [
        starts.with_deadline(claim, expiries[claim.id] + offset) if claim.id in expiries else claim
        for claim in claims
    ]


def never_started(tx: Transaction, job_ids: list[str]) -> set[str]:
    """Those of these running jobs whose code is known not to have started.

    It locks them first, so that no start can be confirmed between this query and the commit.
    """
    if not job_ids:
        return set()
    sql = "SELECT id FROM onward_jobs WHERE id IN (?ids) AND attempt + 0 = 1 ORDER BY id FOR UPDATE"
    first_attempts = tx.column(sql, job_ids)
    sql = "SELECT job_id FROM onward_records WHERE job_id IN (?ids) AND kind = ? AND status = ?"
    return set(tx.column(sql, first_attempts, starts.PENDING.kind, starts.PENDING.status))
