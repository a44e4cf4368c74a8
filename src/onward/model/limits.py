"""Limits on how many jobs of a task run at once, and on how often they start."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onward.model import durations, names
from onward.model.task_spec import LimitSpec

# What the store adds to the name of a limit, rate or breaker for one value of its `per` argument.
KEY_SUFFIX = re.compile(r":([0-9a-f]{32}|unreadable)$")


@dataclass(frozen=True, slots=True)
class Limit:
    """A concurrency limit: at most `n` jobs run at once across all workers.

    With `per`, the limit applies to each value of the argument of that name.
    """

    n: int
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True, slots=True)
class Rate:
    """A rate limit: at most `n` jobs start in any window of `seconds`, across all workers."""

    n: int
    seconds: durations.Duration
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self)
        durations.seconds(self.seconds, "Rate's window", positive=True)


@dataclass(frozen=True, slots=True)
class LimitOverride:
    """A number that was set at run time, in place of the one that a `Limit` or `Rate` declares."""

    name: str
    kind: str  # "limit" or "rate"
    key: Any  # the value of its `per` argument, or None for all
    n: int
    declared: int | None  # None if no task declares it any more
    set_at: datetime


def describe_limit_spec(spec: LimitSpec) -> str:
    """Formats a stored limit or rate much as it was declared."""
    window = "" if spec.window is None else f", {spec.window:g}"
    per = "" if spec.per is None else f", per={spec.per!r}"
    return f"{spec.option.title()}({spec.size}{window}{per})"


def is_key_of(name: str, spec: LimitSpec) -> bool:
    """Returns whether `name` is one under which the store counts a single value of `spec.per`."""
    return spec.per is not None and name != spec.name and KEY_SUFFIX.sub("", name) == spec.name


def _check(limit: Limit | Rate) -> None:
    kind = type(limit).__name__
    if type(limit.n) is not int or not 1 <= limit.n < 2**31:
        raise ValueError(f"{kind}'s n must be a whole number of 1 or more, not {limit.n!r}")
    for field in ("per", "name"):
        if getattr(limit, field) is not None:
            names.checked(getattr(limit, field), f"{kind}'s {field}")
