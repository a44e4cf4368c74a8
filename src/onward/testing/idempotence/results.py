"""Where a run was cut off, and what a check found."""

import os
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple


class Moment(StrEnum):
    BEFORE_LINE = "before_line"
    BEFORE_RECORD = "before_record"  # a step's function has returned
    BEFORE_COMPLETION = "before_completion"  # the task has ended


class Place(NamedTuple):
    task: str
    file: str
    line: int
    moment: Moment
    step: str | None = None
    style: str | None = None  # of the step: plain, checked, once or transaction

    @property
    def key(self) -> tuple[object, ...]:
        """The same in every run, which a step's name need not be."""
        return self[:4]

    @property
    def where(self) -> str:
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

    crash_points: int  # how many runs were cut off
    in_doubt: list[Place]  # a cut here parks a job for someone to resolve, so there was nothing to compare
    not_recovered: list[Place]  # a cut here fails a job whose task has `recover=False`
    observed: Any  # after a clean run


class NotIdempotent(AssertionError):
    """A run that was cut off, or enqueued twice, left something other than a clean run does."""

    def __init__(
        self, message: str, place: Place | None = None, clean: Any = None, rerun: Any = None
    ) -> None:
        super().__init__(message)
        self.place, self.clean, self.rerun = place, clean, rerun
