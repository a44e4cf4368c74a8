"""Decides for how long a job with a long history waits in its runner before it is suspended.

Each wake replays the whole history, so a loop of N short waits would cost N squared. A wait that ends sooner
than a replay would is cheaper to sit out.
"""

import time

from onward.execution.attempt_state import AttemptState

MIN_RECORDS = 100  # a shorter history costs little more than the wake itself
SECONDS_PER_RECORD = 0.0001  # about twice what replaying one takes
MAX_WAIT = 1.0
# An attempt lingers only until it is this old, so that other jobs get their turn and a worker can shut down.
MAX_AGE_IN_WAITS = 30
MAX_AGE = 10.0
MAX_SHARE_OF_TIMEOUT = 0.1
# Most long waits are long every time. So only one attempt in this many tries whether lingering pays.
TRY_EVERY = 3


def allowance(attempt: AttemptState) -> float:
    """The seconds for which the attempt's next wait may keep its runner. Mostly that is 0."""
    replay = attempt.replay
    has_virtual_clock = attempt.app.database.clock is not None
    if len(replay.records) < MIN_RECORDS or attempt.claim.attempt % TRY_EVERY or has_virtual_clock:
        return 0.0
    seconds = min(len(replay.records) * SECONDS_PER_RECORD, MAX_WAIT)
    max_age = min(seconds * MAX_AGE_IN_WAITS, MAX_AGE)
    if timeout := attempt.task.spec.timeout_for(attempt.options):
        max_age = min(max_age, timeout * MAX_SHARE_OF_TIMEOUT)
    return max(0.0, min(seconds, attempt.started + max_age - time.monotonic()))
