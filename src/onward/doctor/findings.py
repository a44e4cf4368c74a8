from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True, slots=True)
class Finding:
    check: str  # database, schema, durability, transactions, events or code
    status: Status
    message: str
    fix: str | None = None
    count: int | None = None  # of the jobs or schedules that it concerns
    examples: tuple[str, ...] = ()  # their ids or names
