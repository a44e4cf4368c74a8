"""Keeps costly reads to a small share of the database's time, however many people are looking."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from onward.model.errors import OnwardError

T = TypeVar("T")

REST = 100  # a read that took 20 ms is kept for 2 s
REST_ASIDE = 300
LONGEST_STALE = 300.0

_one_aside = threading.Lock()  # several at once would slow the page that set them off


class Cached(Generic[T]):
    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._reading = threading.Lock()
        self._value: T | None = None
        self._good_until = self._usable_until = float("-inf")
        self._version = 0

    def get(self) -> T:
        with self._reading:
            if self._value is None or time.monotonic() >= self._good_until:
                return self._refresh(REST)
            return self._value

    def latest(self) -> T | None:
        """Never waits: a thread does the reading, and until it has, the answer is the last one or None."""
        if time.monotonic() >= self._good_until and self._reading.acquire(blocking=False):
            threading.Thread(target=self._refresh_aside, name="onward-count", daemon=True).start()
        return self._value if time.monotonic() < self._usable_until else None

    def expire(self) -> None:
        self._version += 1
        self._good_until = float("-inf")

    def _refresh(self, times: int) -> T:
        began, version = time.monotonic(), self._version
        self._value = value = self._read()
        now = time.monotonic()
        rest = min(times * (now - began), LONGEST_STALE)
        self._usable_until = now + rest + LONGEST_STALE
        if version == self._version:  # or it may have read from before the change
            self._good_until = now + rest
        return value

    def _refresh_aside(self) -> None:
        try:
            with _one_aside:
                self._refresh(REST_ASIDE)
        except OnwardError as error:
            self._good_until = time.monotonic() + LONGEST_STALE / 10
            logging.getLogger("onward.dashboard").warning("could not count the jobs: %s", error)
        finally:
            self._reading.release()
