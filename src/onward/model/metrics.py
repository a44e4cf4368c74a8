"""Running totals of what a worker has done, on their way to the store."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from onward.model.claims import LoggedTransition, Success
from onward.model.states import Outcome, State

# The upper bounds, in seconds, of the histograms of `duration` and of `delay` from due to started.
BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0)


class Metrics:
    """By task, queue and measure.

    The measures: `outcome:NAME` counts attempts; `failed` counts jobs that failed for good, and `retried`
    attempts that will be tried again; `duration:sum` and `delay:sum` are seconds over all attempts, and
    `duration:le:BOUND` and `delay:le:BOUND` count those that took no more than BOUND.
    """

    def __init__(self) -> None:
        self.totals: defaultdict[tuple[str, str, str], float] = defaultdict(float)

    def add_successes(self, successes: Iterable[Success], clock_offset: float) -> None:
        lanes = defaultdict(list)
        for success in successes:
            lanes[success[0][3:5]].append(success)
        for (task, queue), some in lanes.items():
            self.totals[task, queue, f"outcome:{Outcome.SUCCEEDED}"] += len(some)
            self._observe(task, queue, "duration", [ended - started for _, _, started, ended in some])
            self._observe(
                task, queue, "delay", [started + clock_offset - claim[6] for claim, _, started, _ in some]
            )

    def add_changes(self, changes: Iterable[LoggedTransition]) -> None:
        for change in changes:
            lane = change.task, change.queue
            if change.outcome is None:
                if change.state == State.FAILED:  # to break a deadlock, outside any attempt
                    self.totals[*lane, "failed"] += 1
                continue
            self.totals[*lane, f"outcome:{change.outcome}"] += 1
            if change.state in (State.FAILED, State.QUEUED):
                self.totals[*lane, "failed" if change.state == State.FAILED else "retried"] += 1
            self._observe(*lane, "duration", [change.duration or 0.0])
            self._observe(*lane, "delay", [change.waited or 0.0])

    def _observe(self, task: str, queue: str, measure: str, seconds: list[float]) -> None:
        seconds.sort()
        self.totals[task, queue, f"{measure}:sum"] += max(0.0, sum(seconds))
        for bound in BOUNDS:
            if count := bisect_right(seconds, bound):
                self.totals[task, queue, f"{measure}:le:{bound}"] += count
