"""Caches costly reads, so that they take a small share of the database's time however many people look."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from onward.model.errors import OnwardError

T = TypeVar("T")

# A value stays fresh for this many times as long as its read took: a read of 20 ms is kept for 2 s.
TTL_FACTOR = 100
BACKGROUND_TTL_FACTOR = 300
# In seconds: the longest that a value is fresh, and how long `latest` still returns it after that.
MAX_STALENESS = 300.0
BACKGROUND_DELAY = 0.25
MAX_GIVE_WAY = 0.5  # how long a piece of background work waits for a gap between requests

_background_lock = threading.Lock()  # several background reads at once would slow the page that started them


class OpenRequests:
    """Counts the requests that are being served, so that background work can give way to them.

    A thread that runs Python code slows a request several times over, as each row that the request reads
    makes it wait for the GIL.
    """

    def __init__(self) -> None:
        self._count = 0
        self._ended = threading.Condition()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Counts one request during the block."""
        with self._ended:
            self._count += 1
        try:
            yield
        finally:
            with self._ended:
                self._count -= 1
                self._ended.notify_all()

    def give_way(self) -> bool:
        """Waits until no request is open. Returns False if there is no such moment soon."""
        with self._ended:
            return self._ended.wait_for(lambda: not self._count, MAX_GIVE_WAY)


class Cached(Generic[T]):
    """The result of a read, kept for a time in proportion to how long the read took."""

    def __init__(self, read: Callable[[], T], background_ttl_factor: int = BACKGROUND_TTL_FACTOR) -> None:
        self._read, self._background_ttl_factor = read, background_ttl_factor
        self._read_lock = threading.Lock()
        self._value: T | None = None
        self._fresh_until = self._stale_since = float("-inf")
        self._version = self._forgotten_at = 0

    def get(self) -> T:
        """Returns the value, and first reads it again if it is no longer fresh."""
        with self._read_lock:
            if self._value is None or time.monotonic() >= self._fresh_until:
                return self._refresh(TTL_FACTOR)
            return self._value

    def latest(self, max_staleness: float = MAX_STALENESS) -> T | None:
        """Returns the last value, or None if there is no usable one, without waiting.

        If the value is not fresh, it starts a thread that reads it again.
        """
        if time.monotonic() >= self._fresh_until and self._read_lock.acquire(blocking=False):
            # The read waits until the page that asked has been served, or it would take that page's core.
            thread = threading.Timer(BACKGROUND_DELAY, self._refresh_in_background)
            thread.name, thread.daemon = "onward-count", True
            thread.start()
        return self._value if time.monotonic() < self._stale_since + max_staleness else None

    def expire(self) -> None:
        """Makes the next call read the value again."""
        self._version += 1
        self._fresh_until = float("-inf")

    def forget(self) -> None:
        """Like `expire`, and `latest` returns nothing until a read that began afterwards has ended."""
        self.expire()
        self._forgotten_at, self._stale_since = self._version, float("-inf")

    def _refresh(self, ttl_factor: int) -> T:
        started, version = time.monotonic(), self._version
        self._value = value = self._read()
        now = time.monotonic()
        ttl = min(ttl_factor * (now - started), MAX_STALENESS)
        if version >= self._forgotten_at:
            self._stale_since = now + ttl
        if version == self._version:  # if it was expired meanwhile, the read may predate the change
            self._fresh_until = now + ttl
        return value

    def _refresh_in_background(self) -> None:
        try:
            with _background_lock:
                self._refresh(self._background_ttl_factor)
        except OnwardError as error:
            self._fresh_until = time.monotonic() + MAX_STALENESS / 10
            logging.getLogger("onward.dashboard").warning("could not count the jobs: %s", error)
        finally:
            self._read_lock.release()


class Hurried(Generic[T]):
    """A read that is usually quick but has no bound. A caller waits a short time, or takes the last value."""

    def __init__(self, read: Callable[[], T], max_staleness: float) -> None:
        self._read, self._max_staleness = read, max_staleness
        self._lock = threading.Lock()
        self._reading: Future[T] | None = None
        self._last: T | None = None
        self._read_at = self._rest_until = float("-inf")

    def ask(self, patience: float) -> Callable[[], T | None]:
        """Starts the read. Call the result for its value, or after `patience` for a recent one or None."""
        with self._lock:
            if self._reading is None and time.monotonic() >= self._rest_until:
                self._reading = Future()
                threading.Thread(target=self._run, args=(self._reading, patience), daemon=True).start()
            reading, deadline = self._reading, time.monotonic() + patience

        def answer() -> T | None:
            if reading is not None:
                with suppress(TimeoutError):
                    return reading.result(max(0.0, deadline - time.monotonic()))
            return self._last if time.monotonic() < self._read_at + self._max_staleness else None

        return answer

    def _run(self, reading: Future[T], patience: float) -> None:
        started = time.monotonic()
        try:
            self._last = value = self._read()
        except Exception as error:
            self._reading = None
            reading.set_exception(error)
            return
        self._read_at = time.monotonic()
        if (took := self._read_at - started) > patience:  # a slow read is not repeated at once
            self._rest_until = self._read_at + min(10 * took, self._max_staleness / 2)
        self._reading = None
        reading.set_result(value)
