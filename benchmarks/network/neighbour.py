"""Watches what some heavy work does to others: to the jobs of another queue, and to workers' heartbeats."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.network.work import ALL_SLOTS_BUSY, SLOTS
from benchmarks.stamps import stamp, start_times
from benchmarks.trial import wait

HEARTBEAT_INTERVAL = 1.0
WATCH_INTERVAL = 0.1
# How many of the neighbour's jobs are kept waiting, and how many are added at once.
BACKLOG = 600
REFILL = 100
SETTLE_SECONDS = 1
BASELINE_SECONDS = 2


class Neighbour(contextlib.ExitStack):
    """Keeps `worker` busy with jobs of `task`, and notes the longest silence of any worker of `app`.

    Entering it measures the usual rate, so nothing else should be running then.
    """

    def __init__(self, app, task, worker):
        super().__init__()
        self._app, self._task, self._worker = app, task, worker
        self._enqueued = 0
        self._longest_silence = 0.0
        self._stopping = threading.Event()

    def __enter__(self):
        self._watcher = self.enter_context(ThreadPoolExecutor(1)).submit(self._watch)
        self.callback(self._stopping.set)
        wait(self._worker, lambda: all(start_times[:SLOTS]))
        stamp(ALL_SLOTS_BUSY)
        time.sleep(SETTLE_SECONDS)
        begin = time.monotonic()
        time.sleep(BASELINE_SECONDS)
        self._usual_rate = len(self._starts(begin, begin + BASELINE_SECONDS)) / BASELINE_SECONDS
        return self

    def measure(self, work):
        """Calls `work`, and returns how long it took and how the others fared meanwhile."""
        begin, self._longest_silence = time.monotonic(), 0.0
        work()
        end = time.monotonic()
        if self._watcher.done():
            self._watcher.result()
        starts = self._starts(begin, end)
        return {
            "seconds": end - begin,
            "heartbeat_late_s": max(self._longest_silence - HEARTBEAT_INTERVAL, 0),
            "neighbour_percent": 100 * len(starts) / (end - begin) / self._usual_rate,
            "neighbour_pause_s": max(b - a for a, b in itertools.pairwise([begin, *starts, end])),
        }

    def _starts(self, begin, end):
        return sorted(start for start in start_times[: self._enqueued] if begin <= start < end)

    def _watch(self):
        first_seen = {}  # by worker and heartbeat
        while not self._stopping.wait(WATCH_INTERVAL):
            while self._enqueued < BACKLOG or start_times[self._enqueued - BACKLOG]:
                self._app.enqueue_many(map(self._task.bind, range(self._enqueued, self._enqueued + REFILL)))
                self._enqueued += REFILL
            workers, now = self._app.workers(), time.monotonic()
            for worker in workers:
                silence = now - first_seen.setdefault((worker.id, worker.seen_at), now)
                self._longest_silence = max(self._longest_silence, silence)
