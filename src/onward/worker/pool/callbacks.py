"""Work that a supervisor needs a runner for, though it is no job."""

from dataclasses import dataclass

from onward.model.claims import AttemptResult, Claim
from onward.worker import protocol
from onward.worker.pool.event_delivery import Delivery
from onward.worker.protocol import Message

CALLBACK_TIMEOUT = 60.0  # for one listener or policy


@dataclass(slots=True)
class RetryPolicyCall:
    """Only the user's code knows what a custom retry policy makes of a timeout."""

    claim: Claim
    attempt_result: AttemptResult  # with the default policy's delay, which stands if no answer comes
    active_at: float = 0.0

    def __str__(self) -> str:
        return f"the retry policy of {self.claim.task}"

    def message(self) -> Message:
        return protocol.JUDGE, self.claim.task, self.claim.failures + 1, self.attempt_result.summary


Callback = Delivery | RetryPolicyCall
