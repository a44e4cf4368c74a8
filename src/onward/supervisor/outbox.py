"""What has happened in the runners and is not yet in the database."""

import time
from collections.abc import Iterable

from onward.model.states import Cause
from onward.model.work import Claim, Ending, Fence, Record
from onward.protocol import Message
from onward.store.cycle import Batch
from onward.supervisor.child import Child

LAZY_WRITE = 0.1  # how long progress and log lines may wait for a commit to ride on

Request = tuple[Child, int, Fence]


class Outbox:
    def __init__(self) -> None:
        self.batch = Batch()
        self.requests: list[Request] = []
        self._posted: dict[tuple[Fence, str, str], Record] = {}
        self._posted_at: float | None = None

    def write(self, child: Child, claim: Claim, records: list[Message], request: int) -> None:
        self.batch.writes.append((claim.fence, list(map(Record._make, records))))
        self.requests.append((child, request, claim.fence))

    def post(self, claim: Claim, records: list[Message]) -> None:
        for record in map(Record._make, records):
            self._posted[claim.fence, record.kind, record.name] = record
        self._posted_at = self._posted_at or time.monotonic()

    def hand_back(self, claims: Iterable[Claim]) -> None:
        self.batch.endings += [Ending(claim.id, claim.token, Cause.UNSTARTED) for claim in claims]

    def due_at(self) -> float | None:
        return 0.0 if self.batch else self._posted_at and self._posted_at + LAZY_WRITE

    def take(self) -> tuple[Batch, list[Request]]:
        batch, requests = self.batch, self.requests
        batch.writes += [(fence, [record]) for (fence, _, _), record in self._posted.items()]
        self.batch, self.requests, self._posted, self._posted_at = Batch(), [], {}, None
        return batch, requests

    def take_writes(self) -> tuple[Batch, list[Request]]:
        writes, requests = self.batch.writes, self.requests
        self.batch.writes, self.requests = [], []
        return Batch(writes=writes), requests

    @property
    def can_wait(self) -> bool:
        """Whether all but the writes that runners wait for is plain successes."""
        batch = self.batch
        others = self._posted or batch.endings or batch.heard or batch.unheard
        return not (others or any(success[0].linked for success in batch.successes))

    def put_back(self, batch: Batch, requests: list[Request]) -> None:
        for name in Batch.__slots__:
            getattr(self.batch, name)[:0] = getattr(batch, name)
        self.requests[:0] = requests


def answer(requests: list[Request], standing: set[tuple[str, int]]) -> None:
    for child, request, fence in requests:
        child.reply(request, fence[:2] in standing)
