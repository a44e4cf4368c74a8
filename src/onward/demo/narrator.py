"""Tells what happens as it happens, from what the services saw and what Onward stored."""

import queue
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from onward import Job, JobInfo, Outcome, State
from onward.demo.workers import DemoFailed, Worker
from onward.model.durations import format_duration

PATIENCE = 60.0
_GLANCE = 0.02


class Line(NamedTuple):
    who: str
    text: str
    mood: str = "plain"  # or good, bad, or grave


class Screen(Protocol):
    def scene(self, title: str, *about: str) -> None: ...

    def event(self, line: Line) -> None: ...


class Stage:
    def __init__(self, screen: Screen, folder: Path) -> None:
        self.screen, self._folder = screen, folder
        self._heard: queue.SimpleQueue[Line] = queue.SimpleQueue()
        self._workers: list[Worker] = []
        self._attempts_told: dict[str, int] = {}

    def start_worker(self, target: str, queue: str) -> Worker:
        self._workers.append(Worker(target, queue, self._folder))
        return self._workers[-1]

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()

    def overhear(self, who: str, text: str) -> None:
        """For the services' threads."""
        self._heard.put(Line(who, text))

    def say(self, who: str, text: str, mood: str = "plain") -> None:
        self._pass_on()
        self.screen.event(Line(who, text, mood))

    def wait(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            for worker in self._workers:
                worker.check()
            if time.monotonic() > deadline:
                raise DemoFailed(f"the demo waited {format_duration(PATIENCE)} for {what}")
            time.sleep(_GLANCE)
        self._pass_on()

    def follow(self, job: Job[Any], name: str) -> JobInfo:
        """Tells of each attempt as it ends, until the job has finished."""

        def finished() -> bool:
            heard = self._take()  # first, so that no attempt's end is told after what came of it
            info = job.info()
            ended = [attempt for attempt in info.attempts if attempt.outcome is not None]
            for attempt in ended[self._attempts_told.get(job.id, 0) :]:
                if attempt.outcome is Outcome.INTERRUPTED:
                    self.screen.event(Line("onward", f"{name}: its worker is dead, so it runs again"))
                    continue
                self._show(heard)
                self.say("onward", *_ending(info, attempt.number, name))
            self._attempts_told[job.id] = len(ended)
            self._show(heard)
            return info.state.finished

        self.wait(finished, name)
        return job.info()

    def _take(self) -> list[Line]:
        return [self._heard.get() for _ in range(self._heard.qsize())]

    def _show(self, lines: list[Line]) -> None:
        while lines:
            self.screen.event(lines.pop(0))

    def _pass_on(self) -> None:
        self._show(self._take())


def _ending(info: JobInfo, number: int, name: str) -> tuple[str, str]:
    attempt = info.attempts[number - 1]
    if attempt.outcome is Outcome.SUCCEEDED:
        return f"{name}: succeeded{f' on attempt {number}' * (number > 1)}", "good"
    reason = attempt.error.message if attempt.error else attempt.outcome
    if info.state is State.FAILED and number == len(info.attempts):
        return f"{name}: {reason}; failed for good", "grave"
    next_starts = {a.number: b.started_at for a, b in pairwise(info.attempts)}
    wait = next_starts.get(number, info.due_at) - (attempt.ended_at or info.due_at)
    return f"{name}: {reason}; retry in {wait.total_seconds():.1f} s", "bad"
