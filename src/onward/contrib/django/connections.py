"""Around each job, does for Django's connections what Django does around a request."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error, connections

from onward.client import current

_async_jobs: set[object] = set()


def around_job() -> Iterator[None]:
    if _job_is_async():
        yield
        return
    # Only a test has a transaction open here: a `TestCase` around a `Sandbox`.
    tests = [connection for connection in _opened() if connection.in_atomic_block]
    _tidy(tests, probe=True)
    try:
        yield
    finally:
        _tidy(tests, probe=False)


async def around_async_job() -> AsyncIterator[None]:
    _async_jobs.add(job := object())
    try:
        await sync_to_async(_tidy_shared)(job, probe=True)
        yield
    finally:
        _async_jobs.discard(job)
        await sync_to_async(_tidy_shared)(job, probe=False)


def tidied(listener: Callable[..., Any]) -> Callable[..., Any]:
    if iscoroutinefunction(listener):
        return asynccontextmanager(around_async_job)()(listener)
    return contextmanager(around_job)()(listener)


def _job_is_async() -> bool:
    attempt = current.attempt.get()
    return attempt is not None and attempt.task.spec.is_async


def _opened() -> list[Any]:
    return list(connections.all(initialized_only=True))


def _tidy_shared(job: object, probe: bool) -> None:
    """Async jobs share the ORM's one thread, and another may be in the middle of reading a cursor."""
    in_use = [connection for connection in _opened() if connection.in_atomic_block]
    _tidy(in_use, probe, by_age=_async_jobs <= {job})


def _tidy(spared: list[Any], probe: bool, by_age: bool = True) -> None:
    for connection in _opened():
        if connection in spared:
            continue
        connection.queries_log.clear()
        with suppress(Error):
            if connection.in_atomic_block:  # the job was stopped inside it, and the next must not join it
                del connections[connection.alias]
                connection.close()
                continue
            if by_age:
                connection.close_if_unusable_or_obsolete()
            # A runner may idle for hours, so this does not wait for CONN_HEALTH_CHECKS to be turned on.
            if probe and connection.connection is not None and not connection.is_usable():
                connection.close()
