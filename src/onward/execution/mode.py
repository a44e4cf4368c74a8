"""How the code of steps waits, so that it can be written once for sync and async jobs."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from onward.model.records import Record

T = TypeVar("T")


class Mode(Protocol):
    """The ways in which a step waits. `sync_async.py` has one implementation for each kind of caller."""

    is_async: bool  # the task awaits this call
    blocks_event_loop: bool  # a sync call in an async job: waiting would keep its other steps from finishing
    cancellations: tuple[type[BaseException], ...]  # what is raised in a call that the task cancels

    async def invoke(self, fn: Callable[[], Any]) -> Any:
        """Calls the task's own code."""

    async def offload(self, work: Callable[[Callable[..., Any]], T]) -> T:
        """Runs blocking `work`, and passes it a function with which to call the task's own code."""

    def store(self, records: Sequence[Record]) -> Callable[[], Awaitable[bool]]:
        """Sends the records at once, and returns the means to wait until they are stored."""

    def make_waker(self) -> tuple[Callable[[], None], Callable[[], Awaitable[None]]]:
        """Returns a function that any thread may call, and another that waits for that call."""

    async def let_others_react(self) -> None:
        """Gives the job's other asyncio tasks or threads time to act on an outcome that they just got."""

    async def pause(self) -> None:
        """Waits for a moment between two checks of a condition."""

    async def sleep(self, seconds: float) -> None:
        """Waits for this long."""

    async def let_others_run(self) -> None:
        """Gives the job's other asyncio tasks time to reach their next step."""
