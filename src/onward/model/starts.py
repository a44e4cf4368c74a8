"""How the first start of a job with `expires` is confirmed.

A claim does not show that a job started: it may wait in a runner's queue, or never reach its worker. So the
claim stores a pending start record, and the runner completes that record before it calls the job's code.
"""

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


def stale_at(claim: Claim) -> float | None:
    """Returns when it is too late to start a job that has a rate, on the clock that times the lease."""
    return None if claim.replay_data is None else ReplayData(*claim.replay_data).stale_at


def with_stale_at(claim: Claim, moment: float) -> Claim:
    """Returns the claim with a time after which its runner is to hand it back."""
    return claim._replace(replay_data=tuple(ReplayData(*claim.replay_data or ())._replace(stale_at=moment)))
