"""The asyncio tasks and thread calls that an async job has started and that have not ended."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio
    import concurrent.futures


class BackgroundWork:
    """What one attempt has running beside its own coroutine. It has not stopped until all of this has."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Future[Any]] = set()
        self.thread_calls: set[concurrent.futures.Future[Any]] = set()

    @property
    def is_running(self) -> bool:
        """Whether any task or thread call has yet to end."""
        return bool(self.tasks or self.thread_calls)

    def add_task(self, task: "asyncio.Future[Any]") -> None:
        """Tracks an asyncio task until it ends."""
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def add_thread_call(self, call: "concurrent.futures.Future[Any]") -> None:
        """Tracks a call of `to_thread` or `run_in_executor` until its function returns."""
        self.thread_calls.add(call)
        call.add_done_callback(self.thread_calls.discard)

    def cancel_tasks(self) -> None:
        """Cancels every task. Call it on their event loop."""
        for task in list(self.tasks):
            task.cancel()
