"""Tickets: the right to start a job, which a runner and its supervisor race to read from a pipe."""

import os
from contextlib import suppress

from onward.worker.platform import native, posix
from onward.worker.platform.ticket_pipe import TICKET
from onward.worker.platform.waiting_list import StartNotes


class Tickets:
    """The runner's side of the ticket pipe. Jobs must be tried in the order of their serial numbers."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._last_taken = -1
        # A thread may still be trying recalled jobs while the event loop starts others.
        self._lock = native.Lock()
        self._notes: StartNotes | None = None

    def note_starts_in(self, path: str) -> None:
        """From now on notes each ticket that is taken in the runner's waiting list, if that can be opened."""
        with self._lock, suppress(OSError):
            self._notes = StartNotes(path)
            self._notes.note(self._last_taken)

    def take(self, serial: int) -> bool:
        """Takes the ticket of the job with this serial number. False if the supervisor has recalled it."""
        with self._lock:
            if self._last_taken < serial:
                try:
                    (self._last_taken,) = TICKET.unpack(os.read(self._pipe, TICKET.size))
                except BlockingIOError:
                    return False
                if self._notes is not None:
                    self._notes.note(self._last_taken)
                if self._last_taken < serial:
                    raise RuntimeError("a job was dropped before it started")
            return self._last_taken == serial

    def is_recalled(self, serial: int) -> bool:
        """Whether the job is known to be recalled, without taking its ticket. False proves nothing."""
        with self._lock:
            return self._last_taken != serial and not posix.unread_bytes(self._pipe)
