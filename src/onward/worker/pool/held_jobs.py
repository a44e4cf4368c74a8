"""The jobs that one runner holds: those that it runs, and those that are queued behind them."""

import itertools
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from onward.model import starts
from onward.model.claims import Claim
from onward.worker.clock import Clock
from onward.worker.platform.ticket_pipe import MAX_TICKETS, TicketPipe
from onward.worker.platform.waiting_list import WaitingList


@dataclass(slots=True)
class RunningJob:
    """The timing of a job that has been seen running. Most jobs end before any check sees them."""

    seen_at: float
    timeout: float | None
    logged: bool = False  # the log has said that it is running


class _Handover(NamedTuple):
    last_serial: int
    at: float


class HeldJobs:
    """One runner's claims, by serial: a number that counts the jobs handed to that runner.

    The runner does not report that a job has started. That shows in the ticket that it takes from a pipe.
    """

    def __init__(self, tickets: TicketPipe, clock: Clock) -> None:
        self._tickets, self._clock = tickets, clock
        self.claims: dict[int, Claim] = {}
        self.total = 0  # how many it was ever handed, less those recalled
        self.is_async = False
        self.is_isolated = False  # it holds a job that must run alone
        self.all_short = True  # so more jobs may queue behind them
        self.cost_per_job = 0.0  # what the costliest job of the last handover takes of the prefetch window
        self.paused_until = 0.0  # it gets no more jobs before then, unless it becomes idle
        self._next_serial = 0
        self._handovers: deque[_Handover] = deque()
        self._running: dict[int, RunningJob] = {}
        self._waiting_list: WaitingList | None = None

    def add(self, claims: Sequence[Claim], is_async: bool, cost_per_job: float | None) -> range:
        """Takes as many of the first jobs as the ticket pipe has room for, and returns their serials.

        `cost_per_job` is None if nothing may queue behind them.
        """
        first, count = self._next_serial, len(claims)
        if len(self.claims) + count > MAX_TICKETS:  # otherwise they fit, which saves a system call
            count = min(count, MAX_TICKETS - self._tickets.count())
        serials = range(first, first + self._tickets.issue(range(first, first + count)))
        if not serials:
            return serials
        if not self.claims:
            self._handovers.clear()
            self.all_short = True
        self.all_short = self.all_short and cost_per_job is not None
        self.is_async, self.is_isolated, self.cost_per_job = (
            is_async,
            bool(claims[0].run_isolated),
            cost_per_job or 0.0,
        )
        self._next_serial = serials.stop
        self.claims.update(zip(serials, claims, strict=False))
        self.total += len(serials)
        self._handovers.append(_Handover(self._next_serial - 1, self._clock.now()))
        return serials

    def list_waiting(self, path: str) -> str | None:
        """Writes down which jobs have not started. Returns `path` if it has had to make the file there."""
        is_new, count = self._waiting_list is None, self._tickets.count()
        with suppress(OSError):
            self._waiting_list = self._waiting_list or WaitingList(path)
            waiting = itertools.islice(self.claims.values(), len(self.claims) - count, None)
            self._waiting_list.write(self._next_serial - count, [claim.id for claim in waiting])
        return path if is_new and self._waiting_list else None

    def remove_waiting_list(self) -> None:
        """Deletes the file that `list_waiting` made."""
        if self._waiting_list is not None:
            self._waiting_list.remove()
            self._waiting_list = None

    def pop(self, serial: int) -> Claim:
        """Removes a job that has ended."""
        if self._running:
            self._running.pop(serial, None)
        return self.claims.pop(serial)

    def recall(self) -> list[Claim]:
        """Removes and returns the jobs that have not started."""
        serials = self._tickets.take_all()
        if serials:  # they may start in another runner now
            self.remove_waiting_list()
        self.total -= len(serials)
        return [self.pop(serial) for serial in serials]

    def started(self) -> list[int]:
        """Returns the serials of the jobs that have started. They start in the order of their tickets."""
        return list(itertools.islice(self.claims, max(0, len(self.claims) - self._tickets.count())))

    def waiting_since(self) -> float | None:
        """Returns when the first job that has not started was handed over, or None if all have started."""
        first_waiting = self._next_serial - self._tickets.count()
        while self._handovers and self._handovers[0].last_serial < first_waiting:
            self._handovers.popleft()
        return self._handovers[0].at if self._handovers else None

    def timing(self, serial: int) -> RunningJob | None:
        """Returns a job's timing, or None before `start_timing`."""
        return self._running.get(serial)

    def start_timing(self, serial: int, timeout: float | None) -> RunningJob:
        """Notes that a job has now been seen running."""
        running = self._running[serial] = RunningJob(self._clock.now(), timeout)
        return running

    def awaits_start(self, serial: int) -> bool:
        """Whether this is a job with `expires` that has not yet been allowed to run its code."""
        return starts.deadline(self.claims[serial]) is not None

    def allow_start(self, serial: int) -> None:
        """Notes that a job with `expires` may now run its code."""
        self.claims[serial] = starts.with_deadline(self.claims[serial], None)

    def reset_failures(self, serial: int) -> None:
        """Notes that a job's count of failures starts again. The retry after a timeout depends on it."""
        self.claims[serial] = self.claims[serial]._replace(failures=0)

    def mark_slow(self) -> None:
        """Stops jobs from queueing behind these, as one has turned out not to be short."""
        self.all_short = False

    def pause(self, seconds: float) -> None:
        """Keeps more jobs from joining these, for `seconds` or until `resume`."""
        self.paused_until = self._clock.now() + seconds

    def resume(self) -> None:
        """Ends a `pause`."""
        self.paused_until = 0.0
