"""Closes Django's broken and obsolete connections around each job, as Django does around a request."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from inspect import iscoroutinefunction
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import Error, connections

from onward.client import current
from onward.contrib.django import configuration, under_test

P = ParamSpec("P")
T = TypeVar("T")

_SLOW_CALL = 0.1  # seconds


def around_job() -> Iterator[None]:
    """Cleans up this thread's connections before and after a sync job. It is for `app.around`."""
    if _job_is_async():
        yield  # `around_async_job` does the work
        return
    with under_test.sharing_test_connections():
        # Only a test has a transaction open here, around a `Sandbox`.
        in_use = _in_transactions()
        _clean_up(in_use, health_check=True)
        try:
            yield
        finally:
            _clean_up(in_use, health_check=False)


async def around_async_job() -> AsyncIterator[None]:
    """Gives an async job a thread for `sync_to_async`, and so for the async ORM. It is for `app.around`."""
    # `ThreadSensitiveContext` would start a thread, and so a connection, for each job, without limit.
    context, executor = ThreadSensitiveContext(), _JobExecutor()  # type: ignore[no-untyped-call, unused-ignore]
    SyncToAsync.context_to_thread_executor[context] = executor  # type: ignore[assignment, unused-ignore]
    SyncToAsync.thread_sensitive_context.set(context)
    with under_test.sharing_test_connections():
        try:
            yield
        finally:
            await executor.release()


def with_cleanup(listener: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the listener wrapped in the same cleanup as a job."""
    if iscoroutinefunction(listener):
        return asynccontextmanager(around_async_job)()(listener)
    return contextmanager(around_job)()(listener)


class _OrmThread:
    """A thread in which async jobs call sync code. It keeps its connections from one job to the next."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "onward-django")
        self.jobs: set[object] = set()
        self.calls: dict[Future[Any], float] = {}  # those that are running or queued, and since when

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Queues a call."""
        future = self._executor.submit(call)
        self.calls[future] = time.monotonic()
        future.add_done_callback(self.calls.pop)
        return future

    def load(self) -> tuple[bool, int, int]:
        """Orders threads for a new job: free ones, then those in no slow call, then by their jobs."""
        now = time.monotonic()
        behind = now - min(list(self.calls.values()), default=now)
        return bool(self.jobs), int(behind / _SLOW_CALL), len(self.jobs)

    def clean_up(self, job: object, health_check: bool) -> None:
        """Cleans up for one job. If it shares the thread, another may be in a transaction or at a cursor."""
        is_alone = self.jobs <= {job}
        in_use = [each for each in _in_transactions() if not is_alone or under_test.is_held_by_test(each)]
        _clean_up(in_use, health_check, close_obsolete=is_alone)


_threads: list[_OrmThread] = []
_threads_lock = threading.Lock()  # async listeners have event loops of their own


def _take_thread(job: object) -> _OrmThread:
    """Gives a job a thread of its own, or the least busy one once there are as many as the settings allow."""
    with _threads_lock:
        if all(thread.jobs for thread in _threads) and len(_threads) < configuration.async_threads():
            _threads.append(_OrmThread())
        chosen = min(_threads, key=_OrmThread.load)
        chosen.jobs.add(job)
        return chosen


class _JobExecutor(Executor):
    """Runs all of one async job's sync calls in one thread, which it takes only at the first of them."""

    _thread: _OrmThread | None = None

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queues a call in the job's thread."""
        if (thread := self._thread) is None:
            thread = self._thread = _take_thread(self)
            thread.submit(lambda: thread.clean_up(self, health_check=True))
        return thread.submit(lambda: fn(*args, **kwargs))

    async def release(self) -> None:
        """Cleans up after the job, and frees its thread. It never waits behind another call."""
        if (thread := self._thread) is None:
            return

        def clean_up() -> None:
            try:
                thread.clean_up(self, health_check=False)
            finally:
                thread.jobs.discard(self)

        is_idle, cleaned = all(call.done() for call in list(thread.calls)), thread.submit(clean_up)
        if is_idle:
            await asyncio.shield(asyncio.wrap_future(cleaned))


def _job_is_async() -> bool:
    attempt = current.attempt.get()
    return attempt is not None and attempt.task.spec.is_async


def _open_connections() -> list[Any]:
    return list(connections.all(initialized_only=True))


def _in_transactions() -> list[Any]:
    return [connection for connection in _open_connections() if connection.in_atomic_block]


def _clean_up(in_use: list[Any], health_check: bool, close_obsolete: bool = True) -> None:
    """Clears the query log of each connection that is not `in_use`, and closes those that are unfit.

    `close_obsolete` applies CONN_MAX_AGE, and `health_check` tests a connection that is kept.
    """
    for connection in _open_connections():
        if connection in in_use:
            continue
        connection.queries_log.clear()
        with suppress(Error):
            if connection.in_atomic_block:  # a stopped job left it open, and the next must not join it
                del connections[connection.alias]
                connection.close()
                continue
            if (
                close_obsolete
                and under_test.is_testing()
                and threading.current_thread() is not threading.main_thread()
            ):
                connection.close()  # or it would keep the test runner from dropping its database
            elif close_obsolete:
                connection.close_if_unusable_or_obsolete()
            # A worker's process may idle for hours, so test the connection even without CONN_HEALTH_CHECKS.
            if health_check and connection.connection is not None and not connection.is_usable():
                connection.close()
