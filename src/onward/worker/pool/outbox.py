"""What has happened in the runners and is not yet in the database."""

import time
from collections.abc import Iterable

from onward.model.claims import AttemptResult, Claim, Fence, Record
from onward.model.states import Cause
from onward.model.write_buffer import WriteBuffer
from onward.store.engine.cycle import Batch
from onward.worker.pool.runner_handle import RunnerHandle
from onward.worker.protocol import Message

LAZY_WRITE = 0.1  # how long progress and log lines may wait for a commit to ride on

Request = tuple[RunnerHandle, int, Fence]


class Outbox:
    def __init__(self) -> None:
        self.batch = Batch()
        self.requests: list[Request] = []
        self.writes = WriteBuffer()
        self._posted_at = 0.0

    def write(self, child: RunnerHandle, claim: Claim, records: list[Message], request: int) -> None:
        self.writes.add(claim.fence, map(Record._make, records))
        self.requests.append((child, request, claim.fence))

    def post(self, claim: Claim, records: list[Message]) -> None:
        if not self.writes.has_posted:
            self._posted_at = time.monotonic()
        self.writes.post(claim.fence, map(Record._make, records))

    def hand_back(self, claims: Iterable[Claim]) -> None:
        self.batch.attempt_results += [
            AttemptResult(claim.id, claim.token, Cause.UNSTARTED) for claim in claims
        ]

    def due_at(self) -> float | None:
        if self.batch or self.writes.awaited:
            return 0.0
        return self._posted_at + LAZY_WRITE if self.writes.has_posted else None

    def take(self) -> tuple[Batch, list[Request]]:
        batch, requests = self.batch, self.requests
        batch.writes = self.writes.take_all()
        self.batch, self.requests = Batch(), []
        return batch, requests

    def take_writes(self) -> tuple[Batch, list[Request]]:
        requests, self.requests = self.requests, []
        return Batch(writes=self.writes.take_awaited()), requests

    @property
    def can_wait(self) -> bool:
        """Whether all but the writes that runners wait for is plain successes."""
        batch = self.batch
        others = self.writes.has_posted or batch.attempt_results or batch.acked or batch.requeued
        return not (others or any(success[0].linked for success in batch.successes))

    def put_back(self, batch: Batch, requests: list[Request]) -> None:
        self.writes.put_back(batch.writes)
        for name in set(Batch.__slots__) - {"writes"}:
            getattr(self.batch, name)[:0] = getattr(batch, name)
        self.requests[:0] = requests


def answer(requests: list[Request], standing: set[tuple[str, int]]) -> None:
    for child, request, fence in requests:
        child.reply(request, fence[:2] in standing)
