"""The transitions that are made in SQL without loading a row, mostly for many jobs at once.

A job that uses no feature needs only these: `insert_plain`, `claim` and `succeed`. Each statement matches
only rows in a state that `model.states.TRANSITIONS` allows. The other transitions are in `state`.

`state || ''` keeps the planner off the index of states where the ids are the better way to the rows.
"""

from onward.store.jobs.state_sql.adding import NewJobRow, insert, insert_plain, queue, replace
from onward.store.jobs.state_sql.claiming import (
    IN_LINE_ORDER,
    ClaimCandidate,
    TenantQueue,
    WantedQueues,
    claim,
    claim_of_tenants,
    claim_parked,
    lock_first_queued,
    park,
    park_claimed,
    park_of_tenant,
    put_back,
)
from onward.store.jobs.state_sql.succeeding import succeed

__all__ = [
    "IN_LINE_ORDER",
    "ClaimCandidate",
    "NewJobRow",
    "TenantQueue",
    "WantedQueues",
    "claim",
    "claim_of_tenants",
    "claim_parked",
    "insert",
    "insert_plain",
    "lock_first_queued",
    "park",
    "park_claimed",
    "park_of_tenant",
    "put_back",
    "queue",
    "replace",
    "succeed",
]
