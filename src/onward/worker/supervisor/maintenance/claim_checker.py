"""Stops the jobs that were cancelled, or given to another worker, while this worker ran them."""

from collections.abc import Iterable

from onward.model.claims import Claim
from onward.model.states import Cause
from onward.store.engine import workers
from onward.worker.clock import NEVER, Clock
from onward.worker.pool.pool import CLAIM_LOST, RunnerPool
from onward.worker.supervisor.database_calls import DatabaseCalls

CHECK_DELAY = 0.05  # after a notification, so that a flood of them causes few checks

ClaimKey = tuple[str, int]  # a job's id, and the token of one claim on it
ValidClaims = dict[ClaimKey, bool]  # the claims that still hold, each with whether its job was cancelled


def claim_keys(claims: Iterable[Claim]) -> set[ClaimKey]:
    """Returns the keys by which the database reports on these claims."""
    return {(claim.id, claim.token) for claim in claims}


class ClaimChecker:
    """Compares the running jobs with the database: in each heartbeat, and soon after a notification."""

    def __init__(self, database: DatabaseCalls, pool: RunnerPool, clock: Clock) -> None:
        self._database, self._pool, self._clock = database, pool, clock
        self.check_at = NEVER

    def on_notification(self) -> None:
        """Schedules a check, because the notification may be of a cancellation."""
        self.check_at = min(self.check_at, self._clock.now() + CHECK_DELAY)

    def run_if_due(self) -> None:
        """Makes the check that a notification has scheduled."""
        if self._clock.now() >= self.check_at and (running := self.begin_check()):
            job_ids = [job_id for job_id, _ in running]
            self.stop_invalid(running, self._database.read(lambda tx: workers.check_claims(tx, job_ids)))

    def begin_check(self) -> set[ClaimKey]:
        """Returns the claims for the caller to check, prefetched ones too, in place of a scheduled check."""
        self.check_at = NEVER
        return claim_keys(self._pool.claims())

    def stop_invalid(self, checked: set[ClaimKey], valid: ValidClaims) -> None:
        """Kills the checked jobs whose claims were lost, and asks those that were cancelled to stop."""
        if lost := checked - valid.keys():
            self._pool.stop_where(
                lambda claim: (claim.id, claim.token) in lost, Cause.SHUTDOWN, CLAIM_LOST, timeout=0
            )
        if cancelled := {key for key, cancel_requested in valid.items() if cancel_requested}:
            self._pool.stop_where(
                lambda claim: (claim.id, claim.token) in cancelled,
                Cause.CANCELLED,
                "it was stopped on request",
            )
