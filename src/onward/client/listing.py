"""What an app can tell about its database, and do to undelivered events, without any task's code."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from typing import overload
from uuid import UUID

from onward.client import bulk
from onward.client.aio import async_twin, in_thread, streamed
from onward.model import names
from onward.model.deliveries import UndeliveredEvent
from onward.model.info import JobInfo, QueueInfo, WorkerInfo
from onward.model.states import State
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction, chunks
from onward.store.jobs import undelivered_events as undelivered
from onward.store.queries import job_info
from onward.store.queries import queues as overview
from onward.store.queries import search as queries

States = str | Iterable[str] | None

_PAGE = 200
MAX_EVENTS_PAGE = 1000


def _event_id(given: object) -> str:
    try:
        return str(UUID(str(given).strip()))
    except ValueError:
        raise ValueError(f"{str(given)[:80]!r} is not an event's id, which is a whole UUID") from None


def _listener_name(given: str | None) -> str | None:
    return None if given is None else names.checked(given, "listener").strip()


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
            return job_info.load_job_info(tx, queries.find_ids(tx, wanted, size, before))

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

    def undelivered_events(
        self, *, listener: str | None = None, limit: int = 100, before: str | None = None
    ) -> list[UndeliveredEvent]:
        """Events that a listener has not heard, newest first. For the next page, `before` is the last id."""
        if type(limit) is not int or not 1 <= limit <= MAX_EVENTS_PAGE:
            raise ValueError(
                f"limit must be a whole number from 1 to {MAX_EVENTS_PAGE:,}, not {limit!r}. "
                "For more, pass the last id as before="
            )
        name, cursor = _listener_name(listener), None if before is None else _event_id(before)
        return self.database.read(lambda tx: undelivered.page(tx, name, cursor, limit), snapshot=True)

    def resend_events(self, *ids: str, listener: str | None = None, all: bool = False) -> int:
        """Sends undelivered events again now: those named, one listener's, or all. Returns how many."""
        return self._act_on_events("resend", ids, _listener_name(listener), all)

    def discard_events(self, *ids: str, listener: str | None = None, all: bool = False) -> int:
        """Deletes undelivered events: those named, one listener's, or all. Returns how many."""
        return self._act_on_events("discard", ids, _listener_name(listener), all)

    def _act_on_events(
        self, action: undelivered.Action, ids: tuple[str, ...], listener: str | None, everything: bool
    ) -> int:
        if [bool(ids), listener is not None, bool(everything)].count(True) != 1:
            raise ValueError(f"say which events to {action} in one way: by ids, by listener, or all")
        batches = (
            chunks(sorted(set(map(_event_id, ids))), undelivered.ACTION_BATCH)
            if ids
            else self._event_batches(listener)
        )
        done = 0
        for batch in batches:
            work = partial(undelivered.act, action=action, ids=list(batch))
            done += self.database.write(work, repeatable=True)
            time.sleep(bulk.GAP)
        return done

    def _event_batches(self, listener: str | None) -> Iterator[list[str]]:
        before = None
        while ids := self.database.read(partial(undelivered.find_ids, listener=listener, before=before)):
            yield ids
            before = ids[-1]

    aundelivered_events = async_twin(undelivered_events)
    aresend_events = async_twin(resend_events)
    adiscard_events = async_twin(discard_events)
    acounts = async_twin(counts)
    aqueues = async_twin(queues)
    aworkers = async_twin(workers)
