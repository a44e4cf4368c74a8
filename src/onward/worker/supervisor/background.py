"""A thread in which the supervisor runs one database call at a time, while it goes on with other work."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundCalls:
    """Runs calls in a daemon thread, started on first use. `fileno` is readable once one has ended."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._pipe: tuple[int, int] | None = None
        self._latest: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        """Whether a call is under way."""
        return self._latest is not None and not self._latest.done()

    def start(self, call: Callable[[], T]) -> "Future[T]":
        """Starts a call. The one before it must have ended."""
        if self._pipe is None:
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[0], False)
            threading.Thread(
                target=self._serve, args=self._pipe, name="onward-background", daemon=True
            ).start()
        self.drain()
        future: Future[T] = Future()
        self._latest = future
        self._calls.put((call, future))
        return future

    def fileno(self) -> int:
        """Returns the descriptor to wait on."""
        assert self._pipe is not None
        return self._pipe[0]

    def drain(self) -> None:
        """Makes `fileno` unreadable again."""
        with suppress(BlockingIOError):
            os.read(self.fileno(), 64)

    def _serve(self, _reader: int, writer: int) -> None:
        while True:
            call, future = self._calls.get()
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
            del call, future
            os.write(writer, b".")
