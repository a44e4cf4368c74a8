"""How the first start of a job with `expires` is confirmed.

A claim does not show that a job started: it may wait in a runner's queue, or never reach its worker. So the
claim stores a pending start record, and the runner completes that record before it calls the job's code.
"""

from typing import Any

from onward.model.claims import Claim, ReplayData
from onward.model.records import Record, RecordKind, RecordStatus

PENDING = Record(RecordKind.START.value, "", "pending")
CONFIRMED = PENDING._replace(status=RecordStatus.DONE.value)


def deadline(claim: Claim) -> float | None:
    """Returns when the job expires, on the clock that times the worker's lease.

    It is None unless the job's start has yet to be confirmed.
    """
    return None if claim.replay_data is None else ReplayData(*claim.replay_data).start_by


def with_deadline(claim: Claim, start_by: float | None) -> Claim:
    """Returns the claim with a time by which it must start. None says that it has started."""
    return claim._replace(replay_data=tuple(ReplayData(*claim.replay_data or ())._replace(start_by=start_by)))


def times(claim: Claim) -> ReplayData:
    """Returns the claim's data, for the times between which its job may start."""
    return ReplayData(*claim.replay_data or ())


def with_times(claim: Claim, **moments: Any) -> Claim:
    """Returns the claim with a new `start_after` or `stale_at`."""
    return claim._replace(replay_data=tuple(times(claim)._replace(**moments)))
