"""Keeps a runner from working through its prefetched jobs while their service is down.

A breaker opens only once the failures are stored, and by then a runner could have failed hundreds of short
jobs. So after a few failures in a row it hands back the jobs that the breaker let through before those.
"""

from onward.model import breakers, clocks
from onward.model.breakers import BreakerReport
from onward.model.claims import AttemptResult, Claim
from onward.model.task_spec import TaskSpec

_MAX_GATES = 10_000


class FailureStreaks:
    """This runner's failures in a row, for each breaker."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._stopped_at: dict[str, float] = {}

    def note(self, claim: Claim, task: TaskSpec, result: object) -> None:
        """Notes what an attempt has returned."""
        if task.breaker is None or (given := breakers.pass_of(claim)) is None:
            return
        count = self._counts.pop(given.gate, 0) + 1
        if not (
            isinstance(result, AttemptResult) and result.breaker and BreakerReport(*result.breaker).counts
        ):
            return
        if len(self._counts) + len(self._stopped_at) > _MAX_GATES:
            self._counts, self._stopped_at = {}, {}
        if count < max(2, task.breaker.failures // 2):  # other runners are likely to be failing too
            self._counts[given.gate] = count
        else:
            self._stopped_at[given.gate] = clocks.lease_clock()

    def allows(self, claim: Claim) -> bool:
        """Whether a job may start, or is to be handed back for its breaker to decide again."""
        given = breakers.pass_of(claim) if self._stopped_at else None
        return given is None or given.given_at > self._stopped_at.get(given.gate, 0.0)
