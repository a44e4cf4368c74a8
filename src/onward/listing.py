"""What an app can tell about its database without any task's code."""

import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import overload

from onward.model.info import JobInfo, QueueInfo, WorkerInfo
from onward.model.states import State
from onward.store import overview, queries, stories
from onward.store.database import Database
from onward.store.transaction import Transaction
from onward.twins import async_twin, in_thread, streamed

States = str | Iterable[str] | None

_PAGE = 200


class Listing(ABC):
    @property
    @abstractmethod
    def database(self) -> Database: ...

    @overload
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int = 100,
    ) -> list[JobInfo]: ...
    @overload
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        *,
        limit: None,
    ) -> Iterator[JobInfo]: ...
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int | None = 100,
    ) -> Iterable[JobInfo]:
        """Newest first. With `limit=None` it streams them all."""
        if limit is not None and (type(limit) is not int or limit < 0):
            raise ValueError(f"limit must be a whole number of 0 or more, or None, not {limit!r}")
        states = tuple(map(State.parse, [state] if isinstance(state, str) else state or ()))
        wanted = queries.JobFilter(states, task, queue, label)
        found = self.search(wanted, limit)
        return found if limit is None else list(found)

    def search(self, wanted: queries.JobFilter, limit: int | None = None) -> Iterator[JobInfo]:
        left, before = sys.maxsize if limit is None else limit, None

        def read_page(tx: Transaction) -> list[JobInfo]:
            return stories.tell(tx, queries.find_ids(tx, wanted, size, before))

        while size := min(left, _PAGE):
            page = self.database.read(read_page, snapshot=True)
            yield from page
            if len(page) < size:
                return
            left, before = left - size, page[-1].id

    @overload
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int = 100,
    ) -> list[JobInfo]: ...
    @overload
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        *,
        limit: None,
    ) -> AsyncIterator[JobInfo]: ...
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int | None = 100,
    ) -> list[JobInfo] | AsyncIterator[JobInfo]:
        if limit is None:
            return streamed(self.jobs(state, task, queue, label, limit=None), _PAGE)
        return await in_thread(lambda: self.jobs(state, task, queue, label, limit))

    def counts(self) -> dict[State, int]:
        return self.database.read(queries.counts)

    def queues(self) -> list[QueueInfo]:
        return self.database.read(overview.queues, snapshot=True)

    def workers(self) -> list[WorkerInfo]:
        return self.database.read(overview.workers, snapshot=True)

    acounts = async_twin(counts)
    aqueues = async_twin(queues)
    aworkers = async_twin(workers)
