"""Around each job, does for Django's connections what Django does around a request."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error, connections

from onward import current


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
    """The async ORM works in one thread, which jobs share."""
    await sync_to_async(_tidy_unless_in_use)(probe=True)
    try:
        yield
    finally:
        await sync_to_async(_tidy_unless_in_use)(probe=False)


def _job_is_async() -> bool:
    attempt = current.attempt.get()
    return attempt is not None and attempt.task.spec.is_async


def _opened() -> list[Any]:
    return list(connections.all(initialized_only=True))


def _tidy_unless_in_use(probe: bool) -> None:
    _tidy([connection for connection in _opened() if connection.in_atomic_block], probe)


def _tidy(spared: list[Any], probe: bool) -> None:
    for connection in _opened():
        if connection in spared:
            continue
        connection.queries_log.clear()
        with suppress(Error):
            if connection.in_atomic_block:  # the job was stopped inside it, and the next must not join it
                del connections[connection.alias]
                connection.close()
                continue
            connection.close_if_unusable_or_obsolete()
            # A runner may idle for hours, so this does not wait for CONN_HEALTH_CHECKS to be turned on.
            if probe and connection.connection is not None and not connection.is_usable():
                connection.close()
