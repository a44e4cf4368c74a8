"""This worker's lease, and its watch on the others'."""

import time

from onward.store.engine.workers import Heartbeat
from onward.worker.platform import posix
from onward.worker.supervisor import liveness_file
from onward.worker.supervisor.liveness_file import LivenessFile

LONGEST_INTERVAL = 1.0


class Lease:
    """No two hosts' clocks are compared. A worker is given up once we have ourselves watched its heartbeat
    stand still for its whole lease, with no gap in our own, so neither an outage nor a clock's jump can
    cause a rescue. Its own deadline, counted from before its last beat, has passed by then.
    """

    def __init__(self, worker: str, length: float, here: LivenessFile, shares_one_writer: bool) -> None:
        self._worker, self.length, self._here = worker, length, here
        self._shares_one_writer = shares_one_writer
        self.interval = min(LONGEST_INTERVAL, length / 5)
        self.end = 0.0
        self.next_beat = 0.0
        self.seen_alive: set[str] = set()
        self._beaten_at = 0.0
        self._silences: dict[str, tuple[object, float]] = {}

    def remaining(self) -> float:
        return self.end - posix.lease_clock()

    def renewed(self, asked_at: float) -> None:
        """`asked_at` is the lease clock from before the heartbeat's transaction."""
        now = posix.lease_clock()
        if now - self._beaten_at > 3 * self.interval + 0.5:
            self.interrupted()
        self._beaten_at, self.end = now, asked_at + self.length
        self.next_beat = time.monotonic() + self.interval

    def interrupted(self) -> None:
        self._silences.clear()
        self.next_beat = 0.0

    def gone(self, pulses: list[Heartbeat]) -> list[tuple[Heartbeat, bool]]:
        """The workers to rescue, each with whether it is proven dead."""
        now, earlier, gone = time.monotonic(), self._silences, []
        self._silences = {}
        for pulse in (pulse for pulse in pulses if pulse.worker != self._worker):
            # On SQLite, slow writers can keep a live worker from beating, but not from touching its file.
            sign = (
                pulse.beats,
                self._shares_one_writer and liveness_file.touched_at(self._here.folder, pulse.worker),
            )
            last_sign, since = earlier.get(pulse.worker, (sign, now))
            if sign != last_sign:
                since = now
                self.seen_alive.add(pulse.worker)
            self._silences[pulse.worker] = sign, since
            if (dead := liveness_file.is_dead(self._here.folder, pulse.worker)) or now - since > pulse.lease:
                gone.append((pulse, dead))
        self.seen_alive &= self._silences.keys()
        return gone
