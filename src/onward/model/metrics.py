"""Running totals of what a worker has done, kept until it writes them to the store."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from onward.model.claims import LoggedTransition, Success
from onward.model.states import Outcome, State

# The upper bounds, in seconds, of the histograms of `duration` and of `delay` from due to started.
HISTOGRAM_BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0)


class Metrics:
    """Counters and histograms, by task, queue and measure.

    The measures: `outcome:NAME` counts attempts; `failed` counts jobs that failed for good, and `retried`
    attempts that will be tried again; `duration:sum` and `delay:sum` are seconds over all attempts, and
    `duration:le:BOUND` and `delay:le:BOUND` count those that took no more than BOUND.
    """

    def __init__(self) -> None:
        self.totals: defaultdict[tuple[str, str, str], float] = defaultdict(float)

    def add_successes(self, successes: Iterable[Success], clock_offset: float) -> None:
        """Counts successful attempts. Adding `clock_offset` converts their monotonic times to Unix time."""
        by_task_queue = defaultdict(list)
        for success in successes:
            claim, _, _, _ = success
            # Most jobs have no options, and this runs for each.
            by_task_queue[claim.task, claim.queue if claim.options is None else claim.shown_queue].append(
                success
            )
        for (task, queue), group in by_task_queue.items():
            self.totals[task, queue, f"outcome:{Outcome.SUCCEEDED}"] += len(group)
            self._observe(task, queue, "duration", [ended - started for _, _, started, ended in group])
            self._observe(
                task,
                queue,
                "delay",
                [started + clock_offset - claim.due_at for claim, _, started, _ in group],
            )

    def add_transitions(self, transitions: Iterable[LoggedTransition]) -> None:
        """Counts the attempts and failures in transitions that the store has applied."""
        for transition in transitions:
            task_queue = transition.task, transition.queue
            if transition.outcome is None:
                # It was failed outside any attempt, to break a deadlock.
                if transition.state == State.FAILED:
                    self.totals[*task_queue, "failed"] += 1
                continue
            self.totals[*task_queue, f"outcome:{transition.outcome}"] += 1
            if transition.state in (State.FAILED, State.QUEUED) and transition.outcome != Outcome.RESTARTED:
                self.totals[*task_queue, "failed" if transition.state == State.FAILED else "retried"] += 1
            self._observe(*task_queue, "duration", [transition.duration or 0.0])
            self._observe(*task_queue, "delay", [transition.waited or 0.0])

    def _observe(self, task: str, queue: str, measure: str, seconds: list[float]) -> None:
        seconds.sort()
        self.totals[task, queue, f"{measure}:sum"] += max(0.0, sum(seconds))
        for bound in HISTOGRAM_BOUNDS:
            if count := bisect_right(seconds, bound):
                self.totals[task, queue, f"{measure}:le:{bound}"] += count
