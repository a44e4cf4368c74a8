"""The results of the doctor's checks."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    """How serious a finding is."""

    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True, slots=True)
class Finding:
    """One result of a check: what was found, how serious it is, and how to fix it."""

    # One of: database, schema, durability, transactions, workers, connections, events, schedules, code.
    check: str
    status: Status
    message: str
    fix: str | None = None
    count: int | None = None  # How many jobs, schedules or events it concerns.
    examples: tuple[str, ...] = ()  # The ids or names of a few of them.
