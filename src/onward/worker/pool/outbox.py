"""What has happened in the runners and is not yet in the database."""

from collections.abc import Iterable
from typing import NamedTuple

from onward.model.claims import AttemptResult, Claim, Success
from onward.model.deliveries import DeliveryResult
from onward.model.records import Fence, Record, RecordKind
from onward.model.states import Cause
from onward.model.write_buffer import WriteBuffer
from onward.store.engine.cycle import Batch
from onward.worker.clock import Clock
from onward.worker.pool.blocked_batches import BlockedBatches
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.protocol import Fields

MAX_POST_DELAY = 0.1  # how long progress and log lines may wait to share a commit with something else
MAX_STREAM_DELAY = 0.002  # likewise the items of a stream, for which a reader may be waiting


class PendingReply(NamedTuple):
    """A write whose job waits to be told whether it was stored."""

    runner: RunnerHandle
    request: int
    fence: Fence


class Outbox:
    """Collects results and writes until a commit takes them."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.batch = Batch()
        self.writes = WriteBuffer()
        self.pending_replies: list[PendingReply] = []
        self.blocked = BlockedBatches(clock)
        self._blocked_replies: list[PendingReply] = []
        self._posts_due_at = 0.0

    def write(self, runner: RunnerHandle, claim: Claim, records: list[Fields], request: int) -> None:
        """Adds records that a job waits for."""
        self.writes.add(claim.fence, map(Record._make, records))
        self.pending_replies.append(PendingReply(runner, request, claim.fence))

    def post(self, claim: Claim, records: list[Fields]) -> None:
        """Adds records that nothing waits for, such as progress and log lines."""
        posted = list(map(Record._make, records))
        has_items = any(record.kind == RecordKind.STREAM_ITEM for record in posted)
        due_at = self._clock.now() + (MAX_STREAM_DELAY if has_items else MAX_POST_DELAY)
        self._posts_due_at = min(due_at, self._posts_due_at) if self.writes.has_posted else due_at
        self.writes.post(claim.fence, posted)

    def add_successes(self, successes: list[Success]) -> None:
        """Adds jobs that returned."""
        self.batch.successes += successes

    def add_result(self, attempt_result: AttemptResult) -> None:
        """Adds an attempt that ended in any other way."""
        self.batch.attempt_results.append(attempt_result)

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
        if self.batch or self.writes.awaited:
            return 0.0
        return self._posts_due_at if self.writes.has_posted else None

    def take_all(self) -> tuple[Batch, list[PendingReply]]:
        """Removes and returns everything, with the replies to send once it is stored."""
        batch, replies = self.batch, self.pending_replies
        batch.writes = self.writes.take_all()
        self.batch, self.pending_replies = Batch(), []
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
        job_ids, waiting = batch.job_ids(), self._blocked_replies
        self._blocked_replies = [reply for reply in waiting if reply.fence.job_id not in job_ids]
        return [reply for reply in waiting if reply.fence.job_id in job_ids]

    def unstored(self) -> Batch:
        """Returns all the results and events that it holds, those that are set aside included."""
        everything = Batch()
        for batch in (self.batch, *(piece.batch for piece in self.blocked.pieces)):
            everything.extend(batch)
        return everything

    def take_awaited_writes(self) -> tuple[Batch, list[PendingReply]]:
        """Like `take_all`, for only the writes that jobs wait for."""
        replies, self.pending_replies = self.pending_replies, []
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


def send_replies(replies: list[PendingReply], valid_claims: set[tuple[str, int]]) -> None:
    """Tells each job whether its write was stored: it was if its id and token are in `valid_claims`."""
    for runner, request, fence in replies:
        runner.reply(request, (fence.job_id, fence.token) in valid_claims)
