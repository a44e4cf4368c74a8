"""How the first start of a job with `expires` is confirmed.

A claim does not show that a job started: it may wait in a runner's queue, or never reach its worker. So the
claim stores a pending start record, and the runner completes that record before it calls the job's code.
"""

from onward.model.work import Briefing, Claim, Kind, Record, Status

PENDING = Record(Kind.START.value, "", "pending")
CONFIRMED = PENDING._replace(status=Status.DONE.value)


def deadline(claim: Claim) -> float | None:
    """When the job expires, by the lease clock. None unless its start is still to be confirmed."""
    return None if claim.briefing is None else Briefing(*claim.briefing).start_by


def with_deadline(claim: Claim, start_by: float | None) -> Claim:
    """The same claim, to be started by that time. None says that it has started."""
    return claim._replace(briefing=tuple(Briefing(*claim.briefing or ())._replace(start_by=start_by)))
