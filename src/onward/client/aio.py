"""Makes the async twin of a call that waits on the database."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from itertools import islice
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    import asyncio  # slow to import, and already loaded wherever this is awaited

    return await asyncio.to_thread(call, *args, **kwargs)


def async_twin(call: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(call)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(call, *args, **kwargs)

    return twin


async def streamed(items: Iterator[T], at_once: int) -> AsyncIterator[T]:
    while some := await in_thread(lambda: list(islice(items, at_once))):
        for item in some:
            yield item
