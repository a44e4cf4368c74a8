"""The methods of `App` that list what is stored and act on undelivered events. None needs a task's code."""

import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, overload

from onward.client.aio import async_version, in_thread, iterate_in_thread
from onward.model import names
from onward.model.states import State
from onward.store.db.database import Database
from onward.store.db.transaction import Transaction

if TYPE_CHECKING:
    from onward.model.deliveries import UndeliveredEvent
    from onward.model.info import JobInfo, QueueInfo, WorkerInfo
    from onward.store.jobs.undelivered_events import EventAction
    from onward.store.queries.search import JobFilter

States = str | Iterable[str] | None

_JOBS_PAGE_SIZE = 200
MAX_EVENTS_PAGE_SIZE = 1000


def _event_id(given: object) -> str:
    from uuid import UUID

    try:
        return str(UUID(str(given).strip()))
    except ValueError:
        raise ValueError(f"{str(given)[:80]!r} is not an event's id, which is a whole UUID") from None


def _listener_name(given: str | None) -> str | None:
    return None if given is None else names.checked(given, "listener").strip()


class Listing(ABC):
    """The base class that gives `App` its listings of jobs, queues, workers and undelivered events."""

    @property
    @abstractmethod
    def database(self) -> Database:
        """The database that holds the jobs."""

    @overload
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int = 100,
    ) -> "list[JobInfo]": ...
    @overload
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        *,
        limit: None,
    ) -> "Iterator[JobInfo]": ...
    def jobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int | None = 100,
    ) -> "Iterable[JobInfo]":
        """Returns the jobs that match, newest first. With `limit=None` it streams them all."""
        from onward.store.queries.search import JobFilter

        if limit is not None and (type(limit) is not int or limit < 0):
            raise ValueError(f"limit must be a whole number of 0 or more, or None, not {limit!r}")
        states = tuple(map(State.parse, [state] if isinstance(state, str) else state or ()))
        job_filter = JobFilter(states, task, queue, label)
        found = self.search(job_filter, limit)
        return found if limit is None else list(found)

    def search(self, job_filter: "JobFilter", limit: int | None = None) -> "Iterator[JobInfo]":
        """Yields the jobs that match a filter, newest first, reading a page at a time."""
        from onward.store.queries import job_info, search

        remaining, before = sys.maxsize if limit is None else limit, None

        def read_page(tx: Transaction) -> "tuple[list[JobInfo], bool]":
            """Returns as many of the next jobs as fit in a few MiB, and whether there may be more."""
            ids = search.find_ids(tx, job_filter, size, before)
            fitting, *rest = job_info.in_pages(tx, ids) or [[]]
            return job_info.load_job_info(tx, fitting), bool(rest) or len(ids) == size

        most = _JOBS_PAGE_SIZE
        while size := min(remaining, most):
            page, has_more = self.database.read(read_page, snapshot=True)
            yield from page
            if not has_more:
                return
            # After large jobs, it would be wasteful to find and measure many.
            most = min(2 * len(page), _JOBS_PAGE_SIZE)
            remaining, before = remaining - len(page), page[-1].id

    @overload
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        limit: int = 100,
    ) -> "list[JobInfo]": ...
    @overload
    async def ajobs(
        self,
        state: States = None,
        task: str | None = None,
        queue: str | None = None,
        label: str | None = None,
        *,
        limit: None,
    ) -> "AsyncIterator[JobInfo]": ...
    async def ajobs(self, *args: Any, **kwargs: Any) -> "list[JobInfo] | AsyncIterator[JobInfo]":
        """Calls `jobs` without blocking the event loop. With `limit=None` it returns an async iterator."""
        found: list[JobInfo] | Iterator[JobInfo] = await in_thread(self.jobs, *args, **kwargs)
        return found if isinstance(found, list) else iterate_in_thread(found, _JOBS_PAGE_SIZE)

    def counts(self) -> dict[State, int]:
        """Returns how many jobs are in each state."""
        from onward.store.queries import counts

        return self.database.read(counts.count_by_state)

    def queues(self) -> "list[QueueInfo]":
        """Returns the queues, with their counts of jobs and of live workers."""
        from onward.store.queries import queues

        return self.database.read(queues.queues, snapshot=True)

    def workers(self) -> "list[WorkerInfo]":
        """Returns the registered workers, live or not."""
        from onward.store.queries import workers

        return self.database.read(workers.workers, snapshot=True)

    def undelivered_events(
        self, *, listener: str | None = None, limit: int = 100, before: str | None = None
    ) -> "list[UndeliveredEvent]":
        """Returns the events that could not be delivered to a listener, newest first.

        For the next page, pass the last id as `before`.
        """
        from onward.store.queries import undelivered_events

        if type(limit) is not int or not 1 <= limit <= MAX_EVENTS_PAGE_SIZE:
            raise ValueError(
                f"limit must be a whole number from 1 to {MAX_EVENTS_PAGE_SIZE:,}, not {limit!r}. "
                "For more, pass the last id as before="
            )
        name, cursor = _listener_name(listener), None if before is None else _event_id(before)
        return self.database.read(
            lambda tx: undelivered_events.list_events(tx, name, cursor, limit), snapshot=True
        )

    def resend_events(self, *ids: str, listener: str | None = None, all: bool = False) -> int:
        """Sends undelivered events again now: those named, one listener's, or all. Returns how many."""
        return self._act_on_events("resend", ids, _listener_name(listener), all)

    def discard_events(self, *ids: str, listener: str | None = None, all: bool = False) -> int:
        """Deletes undelivered events: those named, one listener's, or all. Returns how many."""
        return self._act_on_events("discard", ids, _listener_name(listener), all)

    def _act_on_events(
        self, action: "EventAction", ids: tuple[str, ...], listener: str | None, everything: bool
    ) -> int:
        from onward.client import bulk

        if [bool(ids), listener is not None, bool(everything)].count(True) != 1:
            raise ValueError(f"say which events to {action} in one way: by ids, by listener, or all")
        return bulk.act_on_events(self, action, sorted(set(map(_event_id, ids))), listener)

    aundelivered_events = async_version(undelivered_events)
    aresend_events = async_version(resend_events)
    adiscard_events = async_version(discard_events)
    acounts = async_version(counts)
    aqueues = async_version(queues)
    aworkers = async_version(workers)
