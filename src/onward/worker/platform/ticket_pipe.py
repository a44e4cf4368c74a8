"""The pipe through which a supervisor gives a runner the right to start each job.

A ticket is a job's serial number. Whichever process reads it first has the job: the runner to start it, or
the supervisor to take it back.
"""

import os
import struct
from array import array

from onward.worker.platform import posix

TICKET = struct.Struct("=Q")
MAX_TICKETS = 2000  # what the smallest pipe holds


class TicketPipe:
    """The supervisor's side of the pipe. The runner inherits `reader`."""

    def __init__(self) -> None:
        self.reader, self._writer = os.pipe()
        os.set_blocking(self.reader, False)

    def issue(self, serials: range) -> None:
        """Adds a ticket for each job."""
        os.write(self._writer, array("Q", serials).tobytes())

    def count(self) -> int:
        """Returns how many tickets the runner has not taken."""
        return posix.unread_bytes(self.reader) // TICKET.size

    def take_all(self) -> list[int]:
        """Removes and returns the tickets that the runner has not taken."""
        try:
            return array("Q", os.read(self.reader, MAX_TICKETS * TICKET.size)).tolist()
        except BlockingIOError:
            return []

    def close(self) -> None:
        """Closes both ends in this process."""
        os.close(self.reader)
        os.close(self._writer)
