"""What `check_idempotent` returns and raises, and the places in a task's code that those name."""

import os
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple


class Moment(StrEnum):
    """When a simulated crash comes, relative to the line of its `Place`."""

    BEFORE_LINE = "before_line"
    BEFORE_RECORD = "before_record"  # a step's function has returned, and its result is not yet recorded
    BEFORE_COMPLETION = "before_completion"  # the task has ended, and that is not yet recorded


class Place(NamedTuple):
    """A place in a task's code at which `check_idempotent` simulates a crash."""

    task: str
    file: str
    line: int
    moment: Moment
    step: str | None = None  # the name of the step that was running
    style: str | None = None  # the kind of step: "plain", "checked", "once" or "transaction"

    @property
    def key(self) -> tuple[object, ...]:
        """The fields that identify the place in every run. A step's name is left out, as it may vary."""
        return self.task, self.file, self.line, self.moment

    @property
    def where(self) -> str:
        """The place as `file:line`, relative to the current folder if the file is inside it."""
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}"

    def __str__(self) -> str:
        if self.moment is Moment.BEFORE_RECORD:
            return f"between the effect of step {self.step!r} and its record, at {self.where}"
        if self.moment is Moment.BEFORE_COMPLETION:
            return f"after its last line, {self.where}, before its end was recorded"
        return f"before {self.where}" + (f", inside step {self.step!r}" if self.step else "")


@dataclass(frozen=True, slots=True)
class Report:
    """What `check_idempotent` returns when it has found no difference."""

    crash_points: int  # how many runs had a simulated crash
    in_doubt: list[Place]  # a crash here leaves a job for someone to resolve, so it was not compared
    not_recovered: list[Place]  # a crash here fails a job with `recover=False`, so it was not compared
    observed: Any  # what `observe()` returned after a clean run


class NotIdempotent(AssertionError):
    """Raised if a job that crashed, or was enqueued twice, leaves something other than a clean run does.

    `place` is that of the first such crash, or None if there was no crash. `clean` and `rerun` are what
    `observe()` returned after each run.
    """

    def __init__(
        self, message: str, place: Place | None = None, clean: Any = None, rerun: Any = None
    ) -> None:
        super().__init__(message)
        self.place, self.clean, self.rerun = place, clean, rerun
