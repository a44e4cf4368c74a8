"""Runs the client's delayed actions, such as a signal some time after an enqueue, on one thread."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from onward import DatabaseUnavailable

Script = Iterator[float]  # a generator that acts, and yields the seconds to wait before it goes on


def retry_through_outage(action: Callable[[], Any], on_outage: Callable[[], None] = lambda: None) -> Any:
    while True:
        try:
            return action()
        except DatabaseUnavailable:
            on_outage()
            time.sleep(0.1)


class Scripts:
    """The scripts that are under way. Any thread may add one."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, Script]] = []  # a heap, by when each is due
        self._lock, self._order = threading.Lock(), itertools.count()
        self.unfinished = 0

    def add(self, script: Script) -> None:
        with self._lock:
            self.unfinished += 1
        self._schedule(script, 0)

    def call_later(self, seconds: float, action: Callable[[], None]) -> None:
        def script() -> Script:
            yield seconds
            action()

        self.add(script())

    def run_due(self) -> None:
        now = time.monotonic()
        while self._waiting and self._waiting[0][0] <= now:
            with self._lock:
                *_, script = heapq.heappop(self._waiting)
            if (seconds := next(script, None)) is not None:
                self._schedule(script, seconds)
            else:
                with self._lock:
                    self.unfinished -= 1

    def _schedule(self, script: Script, seconds: float) -> None:
        with self._lock:
            heapq.heappush(self._waiting, (time.monotonic() + seconds, next(self._order), script))
