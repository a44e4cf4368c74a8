"""What lets an attempt spawn and join many jobs in a few transactions."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from onward.model.new_jobs import Submission
from onward.model.records import Record
from onward.store.jobs.finished_jobs import MAX_RESULT_BYTES, Lookup, Success

MAX_BATCH_JOBS = 1000
MAX_BATCH_BYTES = 4 * 1024 * 1024
MAX_SPAWN_DELAY = 0.05  # seconds for which a spawn may wait for others to share its transaction
MIN_READ_AHEAD = 16

Spawn = tuple[Record, Submission]  # a step, and what it enqueues


class PendingSpawns:
    """Spawns that have returned to the task, and are not stored yet.

    They are stored before anything that could depend on them: the attempt's next step, save, wait or
    outcome, or a use of the child's id. So a crash can lose only spawns that the rerun makes again.
    """

    def __init__(self, commit: Callable[[Sequence[Spawn]], object]) -> None:
        self._commit = commit
        self._spawns: dict[str, Spawn] = {}  # by the child's id
        self._jobs = self._bytes = 0
        self._lock, self._commit_lock = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None

    def __bool__(self) -> bool:
        return bool(self._spawns)

    def has(self, job_id: str) -> bool:
        """Whether this child is among them."""
        return job_id in self._spawns

    @property
    def is_full(self) -> bool:
        """Whether they are to be stored before another is added."""
        return self._jobs >= MAX_BATCH_JOBS or self._bytes >= MAX_BATCH_BYTES

    def add(self, step: Record, new: Submission) -> None:
        """Adds a spawn. It is stored soon even if the task makes no further call."""
        with self._lock:
            self._spawns[new.id] = step, new
            self._jobs += len(new.members)
            self._bytes += sum(len(job.args) for job in new.members)
            if self._timer is None:
                self._timer = threading.Timer(
                    MAX_SPAWN_DELAY, contextvars.copy_context().run, [self._on_timer]
                )
                self._timer.name, self._timer.daemon = "onward-spawns", True
                self._timer.start()

    def _on_timer(self) -> None:
        # After an error or a stop the spawns stay, so the task's own thread meets that too.
        with suppress(BaseException):
            self.store()

    def store(self) -> None:
        """Commits the spawns that there are now. Any thread may call it."""
        with self._commit_lock:
            with self._lock:
                spawns, jobs, size = list(self._spawns.values()), self._jobs, self._bytes
                if self._timer is not None:
                    self._timer.cancel()
                    self._timer = None
            if spawns:
                self._commit(spawns)
            with self._lock:
                for _, new in spawns:
                    del self._spawns[new.id]
                self._jobs, self._bytes = self._jobs - jobs, self._bytes - size


class JoinedJobs:
    """What the attempt has read about the jobs that it joins, or is likely to join next.

    Only a success is read ahead, as that never changes.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.wanted: dict[str, None] = {}  # an ordered set of the jobs that calls are asking about
        self.unfinished: set[str] = set()  # as of the latest read that a call asked for
        self.is_reading = False
        self.wakers: list[Callable[[], None]] = []  # of the calls that wait for that read
        self._succeeded: dict[str, Success] = {}
        self._bytes = 0  # of the results in `_succeeded`
        self._children: list[str] = []  # in the order in which they were spawned
        self._index: dict[str, int] = {}
        self._seen: set[str] = set()  # they have been read as finished, or joined
        self._read_ahead = 4 * MIN_READ_AHEAD

    def add_child(self, job_id: str) -> None:
        """Notes a job that the task has spawned."""
        with self.lock:
            self._index[job_id] = len(self._children)
            self._children.append(job_id)

    def note_joined(self, job_id: str) -> None:
        """Notes that a job need not be read ahead."""
        self._seen.add(job_id)

    def take(self, job_id: str) -> Success | None:
        """Removes and returns a job's result, if that has been read."""
        with self.lock:
            if (success := self._succeeded.pop(job_id, None)) is not None:
                self._bytes -= len(success.result)
            return success

    def next_batch(self) -> list[str]:
        """The jobs to read next: those that are asked about, then the children around the first of them."""
        ids = list(islice(self.wanted, MAX_BATCH_JOBS))
        count = min(self._read_ahead, MAX_BATCH_JOBS - len(ids))
        if self._bytes < MAX_RESULT_BYTES and (index := self._index.get(ids[0])) is not None:
            after = self._children[index + 1 : index + 1 + count]
            before = self._children[max(0, index - count) : index][::-1]
            unseen = (job_id for job_id in (*after, *before) if job_id not in self._seen)
            ids += islice((job_id for job_id in unseen if job_id not in self.wanted), count)
        return ids

    def learn(self, ids: list[str], lookup: Lookup) -> None:
        """Keeps what was read about the jobs of a batch."""
        with self.lock:
            for job_id in ids:
                if job_id in self.wanted and job_id not in lookup.left_out:
                    del self.wanted[job_id]
                    if job_id in lookup.unfinished:
                        self.unfinished.add(job_id)
            self._seen.update(set(ids) - lookup.unfinished - lookup.left_out)
            self._succeeded |= lookup.succeeded
            self._bytes += sum(len(success.result) for success in lookup.succeeded.values())
            # Reading far ahead pays only while most of what is read has finished.
            self._read_ahead = max(MIN_READ_AHEAD, min(4 * len(lookup.succeeded), MAX_BATCH_JOBS))
