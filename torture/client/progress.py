"""Watches the backlog, so that the client can hold back, and says how the run is going."""

import time
from collections import Counter

from torture.client.scripts import retry_through_outage
from torture.workload import app

MAX_QUEUED, MAX_WAITING = 2000, 1000
REPORT_EVERY = 60.0
# For how many seconds the client may be held back, or a due job may wait, before that is reported.
STALL_WARNING = 45.0
STALL_TIMEOUT = 180.0  # after this long with no job accepted, the run ends its faults and fails


class Progress:
    """Prints a line each minute, and one as soon as Onward seems to have stalled."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._unfinished: Counter[str] = Counter()
        self._oldest_due_at: float | None = None
        # When each due time was first seen to be the oldest. A job's own due time says little, as it may
        # have spent minutes in the line for a lock before it was queued.
        self._oldest_since: dict[float, float] = {}
        self._began = self._reported_at = self._grew_at = time.monotonic()
        self._jobs, self._has_warned = 0, False

    @property
    def is_backlogged(self) -> bool:
        return self._unfinished["queued"] > MAX_QUEUED or self._unfinished["waiting"] > MAX_WAITING

    @property
    def has_given_up(self) -> bool:
        return time.monotonic() - self._grew_at > STALL_TIMEOUT

    def count_unfinished(self) -> Counter[str]:
        """Counts by state. `app.counts` would also count all the jobs that have finished, which is slow."""
        queues, counts = retry_through_outage(app.queues), Counter[str]()
        for queue in queues:
            counts += {str(state): count for state, count in queue.counts.items() if not state.finished}
        due = [queue.oldest_due_at.timestamp() for queue in queues if queue.oldest_due_at]
        self._unfinished, self._oldest_due_at = counts, min(due, default=None)
        return counts

    def report(self, faults: int, jobs: int) -> None:
        now = time.monotonic()
        if jobs > self._jobs:
            self._jobs, self._grew_at = jobs, now
        problem = self._problem()
        if now - self._reported_at >= REPORT_EVERY or (problem and not self._has_warned):
            self._reported_at = now
            states = ", ".join(f"{count:,} {state}" for state, count in self._unfinished.most_common())
            print(
                f"  {self._database}: {now - self._began:.0f} s, {faults:,} faults, {jobs:,} jobs; "
                f"unfinished: {states or 'none'}{problem and f'. PROBLEM: {problem}'}",
                flush=True,
            )
        self._has_warned = bool(problem)

    def _problem(self) -> str:
        if (idle := time.monotonic() - self._grew_at) > STALL_WARNING:
            return f"the client has been held back for {idle:.0f} s"
        if self._oldest_due_at is not None:
            since = self._oldest_since.setdefault(self._oldest_due_at, time.monotonic())
            if (waited := time.monotonic() - since) > 2 * STALL_WARNING:
                return f"the oldest queued job has not started for {waited:.0f} s"
        return ""
