"""Caps on how many jobs of a task run at once, and on how often they start."""

import re
from dataclasses import dataclass

from onward.model import durations, names
from onward.model.task_spec import LimitSpec


@dataclass(frozen=True, slots=True)
class Limit:
    """At most `n` running across all workers, for each value of the argument that `per` names."""

    n: int
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `n` starts in any window of `seconds`, across all workers."""

    n: int
    seconds: durations.Duration
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self)
        durations.seconds(self.seconds, "Rate's window", positive=True)


def describe_gate(gate: LimitSpec) -> str:
    """A stored limit or rate, much as it was declared."""
    window = "" if gate.window is None else f", {gate.window:g}"
    per = "" if gate.per is None else f", per={gate.per!r}"
    return f"{gate.option.title()}({gate.size}{window}{per})"


def is_key_of(name: str, gate: LimitSpec) -> bool:
    """Whether `name` has the form under which `store.gates` counts one value of the gate's `per`."""
    pattern = re.escape(gate.name) + ":([0-9a-f]{32}|unreadable)"
    return gate.per is not None and name.startswith(gate.name) and re.fullmatch(pattern, name) is not None


def _check(cap: Limit | Rate) -> None:
    kind = type(cap).__name__
    if type(cap.n) is not int or not 1 <= cap.n < 2**31:
        raise ValueError(f"{kind}'s n must be a whole number of 1 or more, not {cap.n!r}")
    for field in ("per", "name"):
        if getattr(cap, field) is not None:
            names.checked(getattr(cap, field), f"{kind}'s {field}")
