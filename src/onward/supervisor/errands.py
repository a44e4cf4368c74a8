"""Work that a supervisor needs a runner for, though it is no job."""

from dataclasses import dataclass

from onward import protocol
from onward.model.work import Claim, Ending
from onward.protocol import Message
from onward.supervisor.delivery import Delivery

PATIENCE = 60.0  # for one listener or policy


@dataclass(slots=True)
class Judgement:
    """Only the user's code knows what a custom retry policy makes of a timeout."""

    claim: Claim
    ending: Ending  # with the default policy's delay, which stands if no answer comes
    active_at: float = 0.0

    def __str__(self) -> str:
        return f"the retry policy of {self.claim.task}"

    def message(self) -> Message:
        return protocol.JUDGE, self.claim.task, self.claim.failures + 1, self.ending.summary


Errand = Delivery | Judgement
