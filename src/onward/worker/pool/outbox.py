"""What has happened in the runners and is not yet in the database."""

from collections import deque
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from onward.model.claims import AttemptResult, Claim, Success
from onward.model.deliveries import DeliveryResult
from onward.model.records import Fence, Record, RecordKind
from onward.model.states import Cause
from onward.model.write_buffer import WriteBuffer
from onward.store.engine.cycle import Batch
from onward.worker.clock import Clock
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.pool.unstored.blocked_batches import BlockedBatches
from onward.worker.pool.unstored.overflow import Entry, EntryKind, Overflow
from onward.worker.protocol import Fields

MAX_POST_DELAY = 0.1  # how long progress and log lines may wait to share a commit with something else
MAX_STREAM_DELAY = 0.002  # likewise the items of a stream, for which a reader may be waiting

# What it holds in memory beside its largest value, and so also what one transaction stores. Large values
# get only half, so that small jobs never wait behind them.
MAX_BYTES = 8 * 1024 * 1024
LARGE_BYTES = 16 * 1024
RECORD_BYTES = 400  # what a record takes in memory beyond its text
MAX_ENDED_BYTES = 64 * 1024 * 1024  # of ended jobs in the overflow, beyond which no job starts
MAX_LOG_BYTES = 4 * 1024 * 1024  # of one job's log lines in the overflow, beyond which they are dropped

_RESULT_OF_SUCCESS = itemgetter(1)


class PendingReply(NamedTuple):
    """A write whose job waits to be told whether it was stored."""

    runner: RunnerHandle
    request: int
    fence: Fence


class Outbox:
    """Collects results and writes until a commit takes them.

    What does not fit goes to the `overflow`, and so does all that follows it from the same job.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.batch = Batch()
        self.writes = WriteBuffer()
        self.pending_replies: list[PendingReply] = []
        self.blocked = BlockedBatches(clock)
        self._blocked_replies: list[PendingReply] = []
        self._posts_due_at = 0.0
        self.overflow = Overflow()
        self._overflow_replies: deque[PendingReply] = deque()  # one for each awaited write there
        # What a commit has taken still counts, until `refill` counts again.
        self._size = self._largest = 0
        self._may_have_shrunk = False

    @property
    def is_backed_up(self) -> bool:
        """Whether jobs end faster than they are stored, so that no more should start."""
        return self.overflow.ended_size > MAX_ENDED_BYTES

    def write(self, runner: RunnerHandle, claim: Claim, records: list[Fields], request: int) -> None:
        """Adds records that a job waits for."""
        written, reply = list(map(Record._make, records)), PendingReply(runner, request, claim.fence)
        if self._admit(claim.id, size := _size_of(written)):
            self._add_write(written, reply)
        else:
            self.overflow.add(Entry(EntryKind.WRITE, claim.id, claim.token, size, (claim.fence, written)))
            self._overflow_replies.append(reply)

    def _add_write(self, records: list[Record], reply: PendingReply) -> None:
        self.writes.add(reply.fence, records)
        self.pending_replies.append(reply)

    def post(self, claim: Claim, records: list[Fields]) -> None:
        """Adds records that nothing waits for, such as progress and log lines."""
        posted = list(map(Record._make, records))
        if self._admit(claim.id, _size_of(posted)):
            self._add_post(claim.fence, posted)
            return
        # In memory, newer progress and log lines replace older ones. In the overflow they would pile up.
        if progress := [record for record in posted if record.kind == RecordKind.PROGRESS]:
            self._size += _size_of(progress)
            self._add_post(claim.fence, progress)
        lines = [record for record in posted if record.kind == RecordKind.LOG]
        others = [record for record in posted if record.kind not in (RecordKind.PROGRESS, RecordKind.LOG)]
        if (waiting := self.overflow.jobs.get(claim.id)) is not None and waiting.log_size > MAX_LOG_BYTES:
            lines = []
        for kind, some in ((EntryKind.LOG_LINES, lines), (EntryKind.POST, others)):
            if some:
                self.overflow.add(Entry(kind, claim.id, claim.token, _size_of(some), (claim.fence, some)))

    def _add_post(self, fence: Fence, records: list[Record]) -> None:
        has_items = any(record.kind == RecordKind.STREAM_ITEM for record in records)
        due_at = self._clock.now() + (MAX_STREAM_DELAY if has_items else MAX_POST_DELAY)
        self._posts_due_at = min(due_at, self._posts_due_at) if self.writes.has_posted else due_at
        self._size -= _size_of(self.writes.post(fence, records))

    def add_successes(self, successes: list[Success]) -> None:
        """Adds jobs that returned."""
        total = self._size + sum(map(len, map(_RESULT_OF_SUCCESS, successes)))
        if total <= MAX_BYTES // 2 and not self.overflow.jobs:  # the usual case, in bulk
            self._size = total
            self.batch.successes += successes
            return
        for success in successes:
            claim, result, _, _ = success
            if self._admit(claim.id, len(result)):
                self.batch.successes.append(success)
            else:
                self.overflow.add(Entry(EntryKind.SUCCESS, claim.id, claim.token, len(result), success))

    def add_result(self, attempt_result: AttemptResult) -> None:
        """Adds an attempt that ended in any other way."""
        job_id, size = attempt_result.job_id, _size_of_result(attempt_result)
        if self._admit(job_id, size):
            self.batch.attempt_results.append(attempt_result)
        else:
            self.overflow.add(Entry(EntryKind.RESULT, job_id, attempt_result.token, size, attempt_result))

    def _admit(self, job_id: str, size: int) -> bool:
        """Takes room for this much of a job, unless there is none or it would overtake the job's overflow."""
        return job_id not in self.overflow.jobs and self._take_room(size)

    def _take_room(self, size: int) -> bool:
        total, largest = self._size + size, max(self._largest, size)
        if total - largest > (MAX_BYTES if size <= LARGE_BYTES else MAX_BYTES // 2):
            return False
        self._size, self._largest = total, largest
        return True

    def refill(self) -> None:
        """Frees the room of what was stored, and fills it from the overflow. No commit may be under way."""
        if self._may_have_shrunk and (self._size > MAX_BYTES // 4 or self.overflow.jobs):
            self._count_again()
        while self.overflow.jobs and self._take_room(self.overflow.next_size()):
            kind, _, _, _, content = self.overflow.take()
            match kind:
                case EntryKind.WRITE:
                    self._add_write(content[1], self._overflow_replies.popleft())
                case EntryKind.POST | EntryKind.LOG_LINES:
                    self._add_post(*content)
                case EntryKind.SUCCESS:
                    self.batch.successes.append(content)
                case EntryKind.RESULT:
                    self.batch.attempt_results.append(content)

    def _count_again(self) -> None:
        held = self.unstored()
        records = [*self.writes.records(), *(record for _, some in held.writes for record in some)]
        sizes = [
            *(_size_of([record]) for record in records),
            *map(len, map(_RESULT_OF_SUCCESS, held.successes)),
            *map(_size_of_result, held.attempt_results),
        ]
        self._size, self._largest, self._may_have_shrunk = sum(sizes), max(sizes, default=0), False

    def hand_back(self, claims: Iterable[Claim]) -> None:
        """Returns jobs that never started to their queues. That does not count as an attempt."""
        for claim in claims:
            self.add_result(AttemptResult(claim.id, claim.token, Cause.UNSTARTED))

    def add_delivery(self, result: DeliveryResult) -> None:
        """Adds what became of an event that was sent to its listeners."""
        self.batch.add_delivery(result)

    def requeue_event(self, event_id: str) -> None:
        """Hands back an event for which no listener was called."""
        self.batch.requeued.append(event_id)

    def due_at(self) -> float | None:
        """Returns when a commit is needed, or None if there is nothing to store."""
        if self.batch or self.writes.awaited or (self.overflow.jobs and not self.blocked.pieces):
            return 0.0
        return self._posts_due_at if self.writes.has_posted else None

    def take_all(self) -> tuple[Batch, list[PendingReply]]:
        """Removes and returns everything, with the replies to send once it is stored."""
        batch, replies = self.batch, self.pending_replies
        batch.writes = self.writes.take_all()
        self.batch, self.pending_replies, self._may_have_shrunk = Batch(), [], True
        if self.blocked.pieces:
            self.blocked.divert(batch)
            self._blocked_replies += replies
            replies = self.take_blocked_replies(batch)
        return batch, replies

    def set_aside(self, batch: Batch, replies: list[PendingReply]) -> None:
        """Keeps what met a busy lock, to be tried in pieces."""
        self.blocked.set_aside(batch)
        self._blocked_replies += replies

    def take_blocked_replies(self, batch: Batch) -> list[PendingReply]:
        """Removes and returns the replies that wait for this batch, of those that were set aside."""
        job_ids, waiting, self._may_have_shrunk = batch.job_ids(), self._blocked_replies, True
        self._blocked_replies = [reply for reply in waiting if reply.fence.job_id not in job_ids]
        return [reply for reply in waiting if reply.fence.job_id in job_ids]

    def unstored(self) -> Batch:
        """Returns the results and events that it holds in memory, those that are set aside included."""
        everything = Batch()
        for batch in (self.batch, *(piece.batch for piece in self.blocked.pieces)):
            everything.extend(batch)
        return everything

    def take_awaited_writes(self) -> tuple[Batch, list[PendingReply]]:
        """Like `take_all`, for only the writes that jobs wait for."""
        replies, self.pending_replies, self._may_have_shrunk = self.pending_replies, [], True
        return Batch(writes=self.writes.take_awaited()), replies

    @property
    def rest_can_wait(self) -> bool:
        """Whether, apart from awaited writes, it holds only successes that no other job depends on."""
        batch = self.batch
        if (
            self.writes.has_posted
            or batch.attempt_results
            or batch.acked
            or batch.requeued
            or self.blocked.pieces
        ):
            return False
        return not any(claim.has_dependents for claim, _, _, _ in batch.successes)

    def put_back(self, batch: Batch, replies: list[PendingReply]) -> None:
        """Puts what could not be stored back, ahead of what has come since."""
        self.writes.put_back(batch.writes)
        for name in set(Batch.__slots__) - {"writes"}:
            getattr(self.batch, name)[:0] = getattr(batch, name)
        self.pending_replies[:0] = replies


def _size_of(records: Sequence[Record]) -> int:
    size = 0
    for record in records:
        size += RECORD_BYTES + len(record.name) + len(record.value or "") + len(record.detail or "")
    return size


def _size_of_result(attempt_result: AttemptResult) -> int:
    size = len(attempt_result.result or "") + RECORD_BYTES * (1 + len(attempt_result.waits))
    if (error := attempt_result.error) is not None:  # it is stored with the job, the attempt and any event
        size += 3 * (len(error.message) + len(error.traceback))
    return size


def send_replies(replies: list[PendingReply], valid_claims: set[tuple[str, int]]) -> None:
    """Tells each job whether its write was stored: it was if its id and token are in `valid_claims`."""
    for runner, request, fence in replies:
        runner.reply(request, (fence.job_id, fence.token) in valid_claims)
