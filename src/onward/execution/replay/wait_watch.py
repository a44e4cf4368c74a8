"""Tracks the waits that cannot suspend their job yet, because other branches of it are still at work.

No worker wakes a job that is running, so the attempt itself looks whether such waits are over. One read
serves them all, and the reads get rarer as the attempt goes on.
"""

import math
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager

from onward.execution.replay.calls import RecordedCall, RecordKey

MIN_INTERVAL, MAX_INTERVAL = 0.25, 5.0  # seconds between two looks
INTERVAL_PER_SECOND_WATCHED = 0.1
INTERVAL_PER_SECOND_READING = 10.0  # so that reading very many waits leaves time for the job's steps


class WaitWatch:
    """The watched waits of one attempt, and when to look at them next."""

    def __init__(self) -> None:
        self.calls: set[RecordedCall] = set()
        self.with_news: set[RecordedCall] = set()  # those of them that may be over, and are to ask again
        self.call_count = 0  # how many calls the task had made at the last look
        self._began_at = self._look_at = math.inf

    @contextmanager
    def watching(self, call: RecordedCall) -> Iterator[None]:
        """Watches a wait during the block."""
        if not self.calls:
            self._began_at = time.monotonic()
            self._look_at = self._began_at + MIN_INTERVAL
        self.calls.add(call)
        try:
            yield
        finally:
            self.calls.discard(call)
            self.with_news.discard(call)

    def is_look_due(self) -> bool:
        """Whether it is time for a look, and none is under way."""
        return time.monotonic() >= self._look_at

    @contextmanager
    def looking(self) -> Iterator[None]:
        """Keeps other looks from starting during the block, and then plans the next."""
        began, self._look_at = time.monotonic(), math.inf
        try:
            yield
        finally:
            now = time.monotonic()
            interval = max(
                MIN_INTERVAL,
                (now - self._began_at) * INTERVAL_PER_SECOND_WATCHED,
                (now - began) * INTERVAL_PER_SECOND_READING,
            )
            self._look_at = now + min(interval, MAX_INTERVAL)

    def note_news(self, keys: Container[RecordKey]) -> None:
        """Notes which waits a look has found worth asking about again."""
        self.with_news.update(call for call in self.calls if call.key in keys)
