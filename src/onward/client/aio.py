"""Makes the async form of a blocking call that waits on the database."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from itertools import islice
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Makes a blocking call in the event loop's thread pool, and returns its result."""
    import asyncio  # slow to import, and already loaded wherever this is awaited

    return await asyncio.to_thread(call, *args, **kwargs)


def async_version(call: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Returns the async form of a blocking function, with the same name, signature and docstring."""

    @wraps(call)
    async def async_call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(call, *args, **kwargs)

    return async_call


async def iterate_in_thread(items: Iterator[T], batch_size: int) -> AsyncIterator[T]:
    """Iterates over a blocking iterator from async code, taking `batch_size` items at a time in a thread."""
    while batch := await in_thread(lambda: list(islice(items, batch_size))):
        for item in batch:
            yield item
