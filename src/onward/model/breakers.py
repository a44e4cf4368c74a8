"""Circuit breakers: how one is declared, what its jobs carry, and what an attempt tells it."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from onward.model import durations, names
from onward.model.claims import AttemptResult, Claim, ReplayData
from onward.model.limits import KEY_SUFFIX
from onward.model.retry import ErrorClasses, error_class_names, is_instance_of, members
from onward.model.states import Cause
from onward.model.task_spec import BreakerSpec

MAX_FAILURES = 1_000_000
SPARED = "it waits for its breaker, and spends no retry"  # what the logs say of such a job


@dataclass(frozen=True, slots=True)
class Breaker:
    """A circuit breaker, which holds its jobs back while the service that they call is down.

    It opens when `failures` attempts in a row, of at least two jobs, have raised one of `on` or timed out.
    After `probe_after` it lets one job through. All workers share it, and so do all tasks that name it. With
    `per`, each value of the argument of that name has a breaker of its own.
    """

    name: str
    _: KW_ONLY
    on: ErrorClasses = Exception
    failures: int = 5
    probe_after: durations.Duration = 30
    per: str | None = None

    def __post_init__(self) -> None:
        if KEY_SUFFIX.search(names.checked(self.name, "a breaker's name")):
            raise ValueError("a breaker's name must not end like the name of one of its keys")
        if self.name != self.name.strip():
            raise ValueError(f"a breaker's name must have no space around it: {self.name!r}")
        if isinstance(self.on, Iterator):
            object.__setattr__(self, "on", tuple(self.on))
        if not error_class_names(self.on, "Breaker's on"):
            raise ValueError("Breaker's on must name at least one exception class")
        if type(self.failures) is not int or not 1 <= self.failures <= MAX_FAILURES:
            raise ValueError(
                f"Breaker's failures must be a whole number from 1 to {MAX_FAILURES:,}, not {self.failures!r}"
            )
        durations.seconds(self.probe_after, "Breaker's probe_after", positive=True)
        if self.per is not None:
            names.checked(self.per, "Breaker's per")


class BreakerState(StrEnum):
    """Whether a breaker lets its jobs through."""

    CLOSED = "closed"  # all of them
    OPEN = "open"  # none, but for a probe now and then
    RECOVERING = "recovering"  # a growing number at once


@dataclass(frozen=True, slots=True)
class BreakerInfo:
    """A snapshot of a breaker, or of one key of a breaker that has `per`."""

    name: str
    key: Any  # None for the breaker as a whole
    state: BreakerState
    per: str | None
    tasks: tuple[str, ...]
    waiting: int = 0  # how many jobs it holds. Counting stops at 10,000
    failures: int = 0  # in a row
    error: str | None = None  # the latest that counted, in one line
    opened_at: datetime | None = None
    next_probe_at: datetime | None = None
    by_hand: bool = False  # it was opened by hand, and stays open until it is closed
    allowed: int | None = None  # how many jobs may run at once while it recovers


class BreakerPass(NamedTuple):
    """What a claim carries to say that its task's breaker has let it through."""

    gate: str  # names the breaker, and its key if it has one
    is_probe: bool
    given_at: float  # on the clock that times the lease


class BreakerReport(NamedTuple):
    """What the end of an attempt tells its breaker."""

    gate: str
    is_probe: bool
    counts: bool  # False for an error that is not one of `on`


def pass_of(claim: Claim) -> BreakerPass | None:
    """Returns the claim's pass, or None if its task has no breaker."""
    fields = claim.replay_data and ReplayData(*claim.replay_data).breaker
    return BreakerPass(*fields) if fields else None


def with_pass(claim: Claim, given: BreakerPass) -> Claim:
    """Returns the claim with a pass."""
    replay_data = ReplayData(*claim.replay_data or ())._replace(breaker=tuple(given))
    return claim._replace(replay_data=tuple(replay_data))


def counts_against(spec: BreakerSpec | None, error: BaseException) -> bool:
    """Returns whether the error, or one in its group, is one of the breaker's `on`."""
    on = () if spec is None else tuple(spec.on)
    return any(is_instance_of(each, on) for each in (error, *members(error)))


def is_probe(claim: Claim) -> bool:
    """Returns whether an open breaker has let this claim through to test its service."""
    return (given := pass_of(claim)) is not None and given.is_probe


def decides_outcome(attempt_result: AttemptResult) -> bool:
    """Returns whether the breaker may overrule the retry policy, which only the store can tell."""
    if attempt_result.breaker is None or attempt_result.cause != Cause.RAISED:
        return False
    report = BreakerReport(*attempt_result.breaker)
    return report.counts and (report.is_probe or attempt_result.delay is None)


def with_report(attempt_result: AttemptResult, claim: Claim, counts: bool) -> AttemptResult:
    """Returns the result of a failed attempt with a report, if its claim has a pass."""
    if (given := pass_of(claim)) is None:
        return attempt_result
    return attempt_result._replace(breaker=tuple(BreakerReport(given.gate, given.is_probe, counts)))
