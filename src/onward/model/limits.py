"""Limits on how many jobs of a task run at once, and on how often they start."""

import re
from dataclasses import dataclass

from onward.model import durations, names
from onward.model.task_spec import LimitSpec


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


def describe_limit_spec(spec: LimitSpec) -> str:
    """Formats a stored limit or rate much as it was declared."""
    window = "" if spec.window is None else f", {spec.window:g}"
    per = "" if spec.per is None else f", per={spec.per!r}"
    return f"{spec.option.title()}({spec.size}{window}{per})"


def is_key_of(name: str, spec: LimitSpec) -> bool:
    """Returns whether `name` is one under which the store counts a single value of `spec.per`."""
    pattern = re.escape(spec.name) + ":([0-9a-f]{32}|unreadable)"
    return spec.per is not None and name.startswith(spec.name) and re.fullmatch(pattern, name) is not None


def _check(limit: Limit | Rate) -> None:
    kind = type(limit).__name__
    if type(limit.n) is not int or not 1 <= limit.n < 2**31:
        raise ValueError(f"{kind}'s n must be a whole number of 1 or more, not {limit.n!r}")
    for field in ("per", "name"):
        if getattr(limit, field) is not None:
            names.checked(getattr(limit, field), f"{kind}'s {field}")
