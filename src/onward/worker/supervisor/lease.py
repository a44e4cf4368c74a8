"""This worker's lease: the time for which no other worker may take its jobs."""

from onward.worker.clock import Clock

MAX_HEARTBEAT_INTERVAL = 1.0


class Lease:
    """When the lease ends, and when the next heartbeat must renew it.

    It is counted from before the heartbeat's transaction. Other workers count from when they see that
    heartbeat, which is later, so the lease has ended here before any of them rescues this worker's jobs.
    """

    def __init__(self, length: float, clock: Clock) -> None:
        self.length, self._clock = length, clock
        self.interval = min(MAX_HEARTBEAT_INTERVAL, length / 5)  # between heartbeats
        self.end = 0.0  # by the lease clock
        self.renew_at = 0.0  # by the monotonic clock
        self._renewed_at = 0.0
        self._had_gap = False

    def remaining(self) -> float:
        """Returns the seconds that are left, which are negative once the lease has ended."""
        return self.end - self._clock.lease_time()

    def is_renewal_due(self) -> bool:
        """Whether to send a heartbeat now. After a suspend, the lease can end before `renew_at` comes."""
        return self._clock.now() >= self.renew_at or self.remaining() <= 0

    def is_renewal_late(self) -> bool:
        """Whether half an interval has passed since a heartbeat should have extended the lease."""
        return self.length - self.remaining() > 1.5 * self.interval

    def extend(self, requested_at: float) -> None:
        """Extends the lease after a backup heartbeat. The regular one, which does more, stays due."""
        now = self._clock.lease_time()
        self._had_gap |= now - self._renewed_at > 3 * self.interval + 0.5
        self._renewed_at, self.end = now, max(self.end, requested_at + self.length)

    def renew(self, requested_at: float) -> bool:
        """Extends the lease after a heartbeat. Returns whether several heartbeats were missed before it.

        `requested_at` is the lease clock's time from before the heartbeat's transaction.
        """
        self.extend(requested_at)
        after_gap, self._had_gap = self._had_gap, False
        self.renew_at = self._clock.now() + self.interval
        return after_gap

    def renew_soon(self) -> None:
        """Makes the next heartbeat due at once."""
        self.renew_at = 0.0
