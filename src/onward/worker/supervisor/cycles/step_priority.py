"""Decides when steps are stored ahead of other work. Jobs wait for steps, and the rest is cheaper in batches.

A statement for steps alone takes one round trip, and a cycle takes several. A step that comes just after
such a statement was sent waits for all of it, so across a network the next one waits a moment to fill up.
"""

from onward.store.db.transaction import FAR_AWAY
from onward.worker.clock import Clock
from onward.worker.pool.outbox import PendingReply
from onward.worker.pool.pool import RunnerPool

# While every runner has work, steps may go ahead of successes and claims for this long.
STEPS_FIRST_FOR = 0.010
STEPS_FIRST_ROUND_TRIPS = 12  # or for this many round trips, if that is longer
MAX_GATHER = 0.001  # how long to wait, across a network, for the next steps of jobs that were just answered


class StepPriority:
    """Remembers when the last cycle ran, and which jobs were last answered."""

    def __init__(self, pool: RunnerPool, clock: Clock) -> None:
        self._pool, self._clock = pool, clock
        self._first_until = self._idle_until = self._gather_until = 0.0
        self._has_seen_steps = False  # since the last cycle
        self._answered: set[str] = set()

    def note_answered(self, replies: list[PendingReply]) -> None:
        """Notes that these jobs have been told of their writes, and so may write again at once."""
        self._has_seen_steps |= bool(replies)
        if replies and (round_trip := self._pool.dispatcher.plan.round_trip) >= FAR_AWAY:
            self._answered = {reply.fence.job_id for reply in replies}
            self._gather_until = self._clock.now() + min(round_trip / 2, MAX_GATHER)

    def note_cycle(self) -> None:
        """Lets steps come first for a while, if there have been any."""
        now, round_trip = self._clock.now(), self._pool.dispatcher.plan.round_trip
        period = max(STEPS_FIRST_FOR, STEPS_FIRST_ROUND_TRIPS * round_trip) if self._has_seen_steps else 0.0
        self._first_until, self._has_seen_steps = now + period, False
        # Across a network, a moment at which no step waits is the best one for a cycle.
        self._idle_until = now + min(period, STEPS_FIRST_FOR)

    def end(self) -> None:
        """Makes a cycle come next."""
        self._first_until = self._idle_until = self._gather_until = 0.0

    def gather_until(self) -> float:
        """Returns until when to wait for the jobs that were just answered, or 0 if all have been heard."""
        if self._clock.now() >= self._gather_until:
            return 0.0
        outbox = self._pool.outbox
        heard = {reply.fence.job_id for reply in outbox.pending_replies}
        is_missing = self._answered - heard - {claim.id for claim, _, _, _ in outbox.batch.successes}
        return self._gather_until if is_missing else 0.0

    def pause_until(self) -> float:
        """Returns until when to start nothing, because steps are expected. It is 0 or past if none is."""
        is_idle = not self._pool.outbox.pending_replies and self.steps_come_first()
        return max(self.gather_until(), self._idle_until if is_idle else 0.0)

    def steps_come_first(self) -> bool:
        """Whether to store only steps for now."""
        pool = self._pool
        return (
            self._clock.now() < self._first_until
            and pool.outbox.rest_can_wait
            and pool.dispatcher.all_slots_busy()
        )
