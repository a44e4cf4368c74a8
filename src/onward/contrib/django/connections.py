"""Closes Django's broken and obsolete connections around each job, as Django does around a request."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error, connections

from onward.client import current

_async_jobs: set[object] = set()  # a token for each async job that is running in this process


def around_job() -> Iterator[None]:
    """Cleans up this thread's connections before and after a sync job. It is for `app.around`."""
    if _job_is_async():
        yield  # `around_async_job` does the work
        return
    # Only a test has a transaction open here: a `TestCase` around a `Sandbox`.
    in_use = [connection for connection in _open_connections() if connection.in_atomic_block]
    _clean_up(in_use, health_check=True)
    try:
        yield
    finally:
        _clean_up(in_use, health_check=False)


async def around_async_job() -> AsyncIterator[None]:
    """Cleans up the async ORM's connections before and after an async job. It is for `app.around`."""
    _async_jobs.add(token := object())
    try:
        await sync_to_async(_clean_up_shared)(token, health_check=True)
        yield
    finally:
        _async_jobs.discard(token)
        await sync_to_async(_clean_up_shared)(token, health_check=False)


def with_cleanup(listener: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the listener wrapped in the same cleanup as a job."""
    if iscoroutinefunction(listener):
        return asynccontextmanager(around_async_job)()(listener)
    return contextmanager(around_job)()(listener)


def _job_is_async() -> bool:
    attempt = current.attempt.get()
    return attempt is not None and attempt.task.spec.is_async


def _open_connections() -> list[Any]:
    return list(connections.all(initialized_only=True))


def _clean_up_shared(token: object, health_check: bool) -> None:
    """Cleans up in the one thread where the ORM works for all async jobs.

    Another job may be in a transaction or reading a cursor. So open transactions stay, and a connection is
    closed for its age only if the job that has `token` is the only one.
    """
    in_use = [connection for connection in _open_connections() if connection.in_atomic_block]
    _clean_up(in_use, health_check, close_obsolete=_async_jobs <= {token})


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
            if close_obsolete:
                connection.close_if_unusable_or_obsolete()
            # A worker's process may idle for hours, so test the connection even without CONN_HEALTH_CHECKS.
            if health_check and connection.connection is not None and not connection.is_usable():
                connection.close()
