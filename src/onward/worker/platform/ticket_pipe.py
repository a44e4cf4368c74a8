"""The pipe through which a supervisor gives a runner the right to start each job.

A ticket is a job's serial number. Whichever process reads it first has the job: the runner to start it, or
the supervisor to take it back.
"""

import os
import select
import struct
from array import array
from contextlib import suppress

from onward.worker.platform import posix

TICKET = struct.Struct("=Q")
MAX_TICKETS = 2000  # that may wait at once, so that one read takes them all back; a pipe may hold fewer
_TICKETS_PER_WRITE = select.PIPE_BUF // TICKET.size  # a write of this size is made whole or not at all


class TicketPipe:
    """The supervisor's side of the pipe. The runner inherits `reader`."""

    def __init__(self) -> None:
        self.reader, self._writer = os.pipe()
        os.set_blocking(self.reader, False)
        os.set_blocking(self._writer, False)

    def issue(self, serials: range) -> int:
        """Adds tickets for as many of the first jobs as fit, and returns that number. It never waits.

        Only writing tells how many fit. Linux gives a user who has many pipes open small ones, and frees
        their space a page at a time.
        """
        issued = 0
        with suppress(BlockingIOError):
            while batch := serials[issued : issued + _TICKETS_PER_WRITE]:
                os.write(self._writer, array("Q", batch).tobytes())
                issued += len(batch)
        return issued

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
