"""The deadlines of the steps with a `timeout=` that one runner is in."""

from collections.abc import Container

from onward.worker.clock import Clock
from onward.worker.protocol import StepDeadline


class StepDeadlines:
    """Keeps the deadlines in the supervisor, so that they hold for a runner that is stuck in a C call."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._deadlines: dict[tuple[int, str], tuple[float, StepDeadline]] = {}

    def note(self, report: StepDeadline) -> None:
        """Sets or removes a step's deadline."""
        if report.stop_after is None:
            self._deadlines.pop((report.serial, report.step), None)
        else:
            self._deadlines[report.serial, report.step] = self._clock.now() + report.stop_after, report

    def take_overdue(self, held: Container[int]) -> list[StepDeadline]:
        """Removes and returns the steps past their deadline, of the jobs whose serials are `held`."""
        if not self._deadlines:
            return []
        now = self._clock.now()
        overdue = [
            key for key, (deadline, _) in self._deadlines.items() if deadline <= now or key[0] not in held
        ]
        reports = [self._deadlines.pop(key)[1] for key in overdue]
        return [report for report in reports if report.serial in held]
