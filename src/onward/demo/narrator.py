"""Reports the demo's events as they happen, from what the services saw and what Onward stored."""

import queue
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from onward import Job, JobInfo, Outcome, State
from onward.demo.workers import DemoFailed, DemoWorker
from onward.model.durations import format_duration

WAIT_TIMEOUT = 60.0
_POLL_INTERVAL = 0.02


class NarrationLine(NamedTuple):
    """One line of the demo's output: who did something, what, and a tone that chooses its colour."""

    source: str
    text: str
    tone: str = "plain"  # or success, warning or error


class Display(Protocol):
    """Where the demo's output goes."""

    def start_scenario(self, title: str, *captions: str) -> None:
        """Shows a scenario's title, with lines that explain it."""

    def show_line(self, line: NarrationLine) -> None:
        """Shows one event."""


class Narrator:
    """Owns the demo's workers, waits for jobs, and shows their events and the services' in order."""

    def __init__(self, display: Display, folder: Path) -> None:
        self.display, self._folder = display, folder
        self._service_lines: queue.SimpleQueue[NarrationLine] = queue.SimpleQueue()
        self._workers: list[DemoWorker] = []
        self._attempts_shown: dict[str, int] = {}

    def start_worker(self, target: str, queue: str) -> DemoWorker:
        """Starts a worker for the app in the module `target`, serving one queue."""
        self._workers.append(DemoWorker(target, queue, self._folder))
        return self._workers[-1]

    def close(self) -> None:
        """Kills every worker that is still running."""
        for worker in self._workers:
            worker.kill()

    def queue_service_line(self, source: str, text: str) -> None:
        """Keeps a line for the main thread to show. The services' threads call this."""
        self._service_lines.put(NarrationLine(source, text))

    def say(self, source: str, text: str, tone: str = "plain") -> None:
        """Shows a line, after any that the services have queued."""
        self._show_service_lines()
        self.display.show_line(NarrationLine(source, text, tone))

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """Polls until `condition` holds. Raises `DemoFailed` on a timeout, or if a worker exits."""
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not condition():
            for worker in self._workers:
                worker.raise_if_exited()
            if time.monotonic() > deadline:
                raise DemoFailed(f"the demo waited {format_duration(WAIT_TIMEOUT)} for {what}")
            time.sleep(_POLL_INTERVAL)
        self._show_service_lines()

    def follow(self, job: Job[Any], name: str) -> JobInfo:
        """Shows each attempt as it ends, until the job has finished, and returns the job's info."""

        def finished() -> bool:
            # Take these first. A line that is taken later could come from the attempt after the last one in
            # `info`, and would be shown before that one's end.
            service_lines = self._take_service_lines()
            info = job.info()
            ended = [attempt for attempt in info.attempts if attempt.outcome is not None]
            for attempt in ended[self._attempts_shown.get(job.id, 0) :]:
                if attempt.outcome is Outcome.INTERRUPTED:
                    self.display.show_line(
                        NarrationLine("onward", f"{name}: its worker is dead, so it runs again")
                    )
                    continue
                self._show(service_lines)
                self.say("onward", *_describe_outcome(info, attempt.number, name))
            self._attempts_shown[job.id] = len(ended)
            self._show(service_lines)
            return info.state.finished

        self.wait(finished, name)
        return job.info()

    def _take_service_lines(self) -> list[NarrationLine]:
        return [self._service_lines.get() for _ in range(self._service_lines.qsize())]

    def _show(self, lines: list[NarrationLine]) -> None:
        while lines:
            self.display.show_line(lines.pop(0))

    def _show_service_lines(self) -> None:
        self._show(self._take_service_lines())


def _describe_outcome(info: JobInfo, number: int, name: str) -> tuple[str, str]:
    """Returns the text and the tone for the end of one attempt."""
    attempt = info.attempts[number - 1]
    if attempt.outcome is Outcome.SUCCEEDED:
        which = f" on attempt {number}" if number > 1 else ""
        return f"{name}: succeeded{which}", "success"
    reason = attempt.error.message if attempt.error else attempt.outcome
    if info.state is State.FAILED and number == len(info.attempts):
        return f"{name}: {reason}; failed for good", "error"
    next_starts = {earlier.number: later.started_at for earlier, later in pairwise(info.attempts)}
    wait = next_starts.get(number, info.due_at) - (attempt.ended_at or info.due_at)
    return f"{name}: {reason}; retry in {wait.total_seconds():.1f} s", "warning"
