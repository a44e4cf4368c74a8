"""The right to start a job, which a runner and its supervisor race for."""

import os
import threading

from onward.worker import protocol
from onward.worker.platform import posix


class Tickets:
    """Jobs must be tried in the order in which they were handed over."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._taken = -1
        self._lock = (
            threading.Lock()
        )  # a thread may still try recalled jobs while the event loop starts others

    def take(self, serial: int) -> bool:
        """False if the supervisor has recalled the job."""
        with self._lock:
            if self._taken < serial:
                try:
                    (self._taken,) = protocol.TICKET.unpack(os.read(self._pipe, protocol.TICKET.size))
                except BlockingIOError:
                    return False
                if self._taken < serial:
                    raise RuntimeError("a job was dropped before it started")
            return self._taken == serial

    def is_recalled(self, serial: int) -> bool:
        """False proves nothing."""
        with self._lock:
            return self._taken != serial and not posix.unread_bytes(self._pipe)
