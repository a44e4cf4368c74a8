"""Follows a job's stream: polls the database for new items until the job has finished."""

import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from onward.client import current
from onward.client.aio import in_thread
from onward.client.apps import AppLike
from onward.model.errors import StepMisuse
from onward.model.messages import StreamItem
from onward.model.states import State
from onward.store.queries.messages import StreamReader

MAX_POSITION = 2**62
# The seconds between two polls grow with the time since the last item, up to a limit for the job's state.
MIN_POLL_INTERVAL = 0.004
MAX_POLL_INTERVAL_WHILE_RUNNING = 0.02
MAX_POLL_INTERVAL = 0.1
POLL_SHARE_OF_SILENCE = 0.05


class StreamFollower:
    """One reading of a stream. `timeout` is the longest that it waits for the next item."""

    def __init__(self, app: AppLike, job_id: str, after: int, timeout: float | None) -> None:
        if isinstance(after, bool) or not isinstance(after, int):
            raise TypeError(f"after must be an item's position, not {type(after).__name__}")
        if not 0 <= after < MAX_POSITION:
            raise ValueError("after must be an item's position, or 0 for the start of the stream")
        self._app, self._timeout = app, timeout
        self._reader = StreamReader(job_id, after, app.tasks.annotations)

    @property
    def state(self) -> State:
        """The job's state as of the last poll."""
        return self._reader.state

    def __iter__(self) -> Iterator[StreamItem]:
        silent_since = time.monotonic()
        while (items := self.poll()) is not None:
            if items:
                yield from items
                silent_since = time.monotonic()
            else:
                time.sleep(self.pause_after(time.monotonic() - silent_since))

    async def __aiter__(self) -> AsyncIterator[StreamItem]:
        import asyncio

        silent_since = time.monotonic()
        while (items := await in_thread(self.poll, asyncio.get_running_loop())) is not None:
            for item in items:
                yield item
            if items:
                silent_since = time.monotonic()
            else:
                await asyncio.sleep(self.pause_after(time.monotonic() - silent_since))

    def poll(self, loop: Any = None) -> list[StreamItem] | None:
        """The next items, or None at the end of the stream. In a Sandbox, async jobs run on `loop`."""
        database = self._app.database
        if (items := database.read(self._reader.next_page)) or self.state.finished:
            return items or None
        if (attempt := current.attempt.get()) is not None and attempt.app is self._app:
            raise StepMisuse(
                "following a stream inside a job would hold a runner that the other job may need. "
                "Wait for that job with ctx.join first."
            )
        if database.drive is not None:  # a Sandbox has no worker, so it runs the jobs now
            database.drive(self._reader.job_id, self._timeout, loop, self._has_news)
        return []

    def _has_news(self) -> bool:
        ahead = StreamReader(self._reader.job_id, self._reader.after)
        return bool(self._app.database.read(lambda tx: ahead.next_page(tx, limit=1))) or ahead.state.finished

    def pause_after(self, silence: float) -> float:
        """The seconds until the next poll. Raises `TimeoutError` after too long a silence."""
        if self._app.database.drive is not None:
            return 0.0
        if self._timeout is not None and silence >= self._timeout:
            raise TimeoutError(f"job {self._reader.job_id} emitted nothing within {self._timeout:g} s")
        longest = MAX_POLL_INTERVAL_WHILE_RUNNING if self.state is State.RUNNING else MAX_POLL_INTERVAL
        return max(MIN_POLL_INTERVAL, min(silence * POLL_SHARE_OF_SILENCE, longest))
