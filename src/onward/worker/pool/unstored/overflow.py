"""Results and writes for which the outbox has no room. They wait in temporary files, in the order they came.

Refusing to read them would be simpler, but a runner that waits to send stops all of its jobs, and one of
those may hold the lock that the supervisor waits for. And a result that is still in its runner dies with it.
"""

import pickle
import struct
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from onward.worker.spool import Spool

_HEADER = struct.Struct("=QQ")  # an entry's length in the spool, and its `size`


class EntryKind(Enum):
    """What an entry's content is."""

    WRITE = auto()  # a `Write` that its job waits for
    POST = auto()  # a `Write` that nothing waits for
    LOG_LINES = auto()  # the same, of log lines
    SUCCESS = auto()  # a `Success`
    RESULT = auto()  # an `AttemptResult`


_ENDS = (EntryKind.SUCCESS, EntryKind.RESULT)


class Entry(NamedTuple):
    """One thing that a job has reported."""

    kind: EntryKind
    job_id: str
    token: int
    size: int  # roughly the bytes that it takes in memory
    content: Any


@dataclass(slots=True)
class WaitingJob:
    """What the overflow has of one job."""

    entries: Counter[int] = field(default_factory=Counter)  # how many, by the token of their claim
    size: int = 0
    log_size: int = 0
    has_ended: bool = False


class Overflow:
    """A queue of entries, of which only a few numbers for each job stay in memory."""

    def __init__(self) -> None:
        self.spool = Spool()
        self.jobs: dict[str, WaitingJob] = {}
        self.ended_size = 0  # of the entries of jobs that no longer take up a slot
        self._next_header: tuple[int, int] | None = None

    def add(self, entry: Entry) -> None:
        """Puts an entry at the back."""
        data = pickle.dumps(entry, pickle.HIGHEST_PROTOCOL)
        self.spool.write(_HEADER.pack(len(data), entry.size))
        self.spool.write(data)
        job = self.jobs.get(entry.job_id) or self.jobs.setdefault(entry.job_id, WaitingJob())
        if entry.kind in _ENDS and not job.has_ended:
            job.has_ended = True
            self.ended_size += job.size
        self._count(job, entry, 1)

    def next_size(self) -> int:
        """Returns the size of the entry at the front. There must be one."""
        return self._header()[1]

    def take(self) -> Entry:
        """Removes and returns the entry at the front."""
        (length, _), self._next_header = self._header(), None
        entry: Entry = pickle.loads(self.spool.read(length))
        self._count(job := self.jobs[entry.job_id], entry, -1)
        if not job.entries.total():
            del self.jobs[entry.job_id]
        return entry

    def claims(self) -> set[tuple[str, int]]:
        """Returns the job id and token of each claim that has an entry."""
        return {(job_id, token) for job_id, job in self.jobs.items() for token in +job.entries}

    def _header(self) -> tuple[int, int]:
        if self._next_header is None:
            self._next_header = _HEADER.unpack(self.spool.read(_HEADER.size))
        return self._next_header

    def _count(self, job: WaitingJob, entry: Entry, sign: int) -> None:
        change = sign * entry.size
        job.entries[entry.token] += sign
        job.size += change
        if entry.kind is EntryKind.LOG_LINES:
            job.log_size += change
        if job.has_ended:
            self.ended_size += change
