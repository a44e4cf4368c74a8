"""Callbacks: the user's listeners and retry policies, which a supervisor needs a runner to call."""

from dataclasses import dataclass

from onward.model.claims import AttemptResult, Claim
from onward.worker import protocol
from onward.worker.pool.event_delivery import Delivery

CALLBACK_TIMEOUT = 60.0  # for one listener or policy


@dataclass(slots=True)
class RetryPolicyCall:
    """A question to a custom retry policy about a job that timed out. Only the user's code can answer it."""

    claim: Claim
    attempt_result: AttemptResult  # with the default policy's delay, which is used if no answer comes
    active_at: float = 0.0  # when it was sent to a runner

    def __str__(self) -> str:
        return f"the retry policy of {self.claim.task}"

    def message(self) -> protocol.AskRetryPolicy:
        """Returns what to send to the runner."""
        return protocol.AskRetryPolicy(self.claim.task, self.claim.failures + 1, self.attempt_result.summary)


Callback = Delivery | RetryPolicyCall
