"""Callbacks: the user's listeners, retry policies and log handlers, which only a runner can call."""

from dataclasses import astuple, dataclass

from onward.model.claims import AttemptResult, Claim, FailedAttempt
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


@dataclass(slots=True)
class LogCall:
    """Failures to write to the app's `logging` that their own runners could not, such as crashes."""

    failures: list[FailedAttempt]
    tries: int = 0  # how many runners have ended before they had logged them
    active_at: float = 0.0  # when it was sent to a runner

    def message(self) -> protocol.LogFailures:
        """Returns what to send to the runner."""
        return protocol.LogFailures([(*failure[:-1], astuple(failure.error)) for failure in self.failures])


Callback = Delivery | RetryPolicyCall | LogCall
