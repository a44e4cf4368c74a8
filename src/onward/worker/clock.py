"""The clock that a supervisor's parts are given, so that tests can move time by hand."""

import time
from typing import Protocol

from onward.model import clocks

NEVER = float("inf")  # as a deadline


class Clock(Protocol):
    """The two kinds of time that a supervisor reads, in seconds."""

    def now(self) -> float:
        """Returns the monotonic time, by which timeouts and intervals are measured."""

    def lease_time(self) -> float:
        """Returns the time by which leases end, which goes on while the machine is suspended."""


class SystemClock:
    """The operating system's clocks. All processes of one host read the same values."""

    now = staticmethod(time.monotonic)
    lease_time = staticmethod(clocks.lease_clock)
