"""Keeps jobs from starting while a cascade that cancels or retries them is on its way.

It errs on the side of waiting: a detached job below a cancelled one is held too, until the cascade is over.
"""

from collections import defaultdict

from onward.model.claims import Claim
from onward.store.db.transaction import LaterRows, Transaction
from onward.store.jobs import state_sql
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.workflows import cascades, descendants
from onward.store.workflows.cascades import Cascade

GATE = "cascade"  # of a job that is held
PAUSE = 1.0  # how long until it is queued again, if the cascade has not reached it by then

_HOLDING = Cascade.STOP_MEMBERS, Cascade.CANCEL_DESCENDANTS, Cascade.CANCEL_HELD, Cascade.RETRY
_ANY = f"""
SELECT 1 FROM onward_deferred WHERE owner IS NOT NULL
AND kind IN ({", ".join(f"'{kind}'" for kind in _HOLDING)}) LIMIT 1
"""
_CANCELLED = "SELECT id FROM onward_jobs WHERE id IN (?ids) AND cancel_reason IS NOT NULL AND blame IS NULL"


def ask_if_needed(tx: Transaction) -> LaterRows:
    """Starts a query that finds a row if any claims may have to be held."""
    return tx.query_later(_ANY)


def hold_back(jobs: UnitOfWork, claims: list[Claim]) -> list[Claim]:
    """Takes back the new claims of jobs that are to wait, parks those, and returns the other claims."""
    if not claims:
        return claims
    tx, claimed = jobs.tx, {claim.id for claim in claims}
    lineage = descendants.with_ancestors(tx, claimed)
    owners = [job.workflow or job.id for job in lineage]
    cancelled_workflows = tx.query_later(_CANCELLED, list({job.workflow for job in lineage if job.workflow}))
    busy = cascades.under_way(tx, [*owners, cascades.FAMILIES], _HOLDING)
    held = [job.id for job, owner in zip(lineage, owners, strict=True) if owner in busy]
    below = defaultdict(list)
    for job in lineage:
        below[job.parent].append(job.id)
    if cascades.FAMILIES in busy:
        whole = {workflow for (workflow,) in cancelled_workflows()}
        held += [
            each for job in lineage if job.is_cancelled or job.workflow in whole for each in below[job.id]
        ]
    for job_id in held:  # the list grows as it goes down
        held += below.pop(job_id, ())
    if not (parked := claimed.intersection(held)):
        return claims
    state_sql.park_claimed(jobs, {claim: GATE for claim in claims if claim.id in parked}, tx.now + PAUSE)
    tx.wakes_workers = True
    return [claim for claim in claims if claim.id not in parked]
