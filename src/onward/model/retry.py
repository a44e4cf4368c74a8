"""Retry policies: how long a job waits after each failure, and when it stops."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onward.model.durations import MAX_DURATION, Duration, format_duration, seconds
from onward.model.errors import Abort, RetryAfter
from onward.model.names import class_name

ErrorClasses = type[BaseException] | Iterable[type[BaseException]]
DelayFunction = Callable[[int, Any], Duration | None]

# For each kind of policy, the fields that are stored, in the order in which its constructor takes them.
_SETTINGS = {
    "exponential": ("first", "factor", "retries", "cap", "jitter"),
    "linear": ("first", "retries"),
    "fixed": ("first", "retries"),
    "delays": ("waits",),
    "custom": (),
}
_MAX_RETRIES = 2**63 - 1


class RetryDecision(NamedTuple):
    """What a policy decided: the wait before the next attempt, or `None` if there is to be none."""

    delay: float | None
    problem: str | None = None  # what was wrong with the policy, if a fallback was used


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Retry:
    """A retry policy. Make one with `exponential`, `linear`, `fixed`, `delays` or `custom`.

    Each takes `on` (retry only these errors) and `stop_on` (never retry these): a class or several.
    """

    kind: str
    retries: int | None
    first: float = 0.0
    factor: float = 1.0
    cap: float = MAX_DURATION
    jitter: float = 0.0
    waits: tuple[float, ...] = ()
    fn: DelayFunction | None = None
    # Classes are held by name, so that a stored policy works where they are not loaded.
    on: tuple[str, ...] = ()
    stop_on: tuple[str, ...] = ()

    @classmethod
    def exponential(
        cls,
        first: Duration = 3,
        factor: float = 3,
        retries: int = 10,
        cap: Duration = 86400,
        jitter: float = 0.1,
        *,
        on: ErrorClasses | None = None,
        stop_on: ErrorClasses | None = None,
    ) -> "Retry":
        """Waits `first`, then `factor` times longer each time, give or take `jitter`, never over `cap`."""
        return cls(
            kind="exponential",
            first=seconds(first, "first"),
            factor=_check_number(factor, "factor", 1, 1e9),
            retries=_check_retries(retries),
            cap=seconds(cap, "cap"),
            jitter=_check_number(jitter, "jitter", 0, 1),
            **_error_filters(on, stop_on),
        )

    @classmethod
    def linear(
        cls,
        step: Duration,
        retries: int = 10,
        *,
        on: ErrorClasses | None = None,
        stop_on: ErrorClasses | None = None,
    ) -> "Retry":
        """Waits `step`, then twice that, then three times, and so on."""
        first = seconds(step, "step")
        return cls(kind="linear", first=first, retries=_check_retries(retries), **_error_filters(on, stop_on))

    @classmethod
    def fixed(
        cls,
        delay: Duration,
        retries: int = 10,
        *,
        on: ErrorClasses | None = None,
        stop_on: ErrorClasses | None = None,
    ) -> "Retry":
        """Waits `delay` each time."""
        first = seconds(delay, "delay")
        return cls(kind="fixed", first=first, retries=_check_retries(retries), **_error_filters(on, stop_on))

    @classmethod
    def delays(
        cls,
        delays: Iterable[Duration],
        *,
        on: ErrorClasses | None = None,
        stop_on: ErrorClasses | None = None,
    ) -> "Retry":
        """Retries once after each of the listed waits."""
        if isinstance(delays, str | bytes | set | frozenset | Mapping) or not isinstance(delays, Iterable):
            raise TypeError(f"delays must be a list of waits, such as [1, 60], not {type(delays).__name__}")
        waits = []
        for index, wait in enumerate(delays):
            if index == 10_000:
                raise ValueError("delays must list at most 10,000 waits; use Retry.fixed or Retry.custom")
            waits.append(seconds(wait, f"delays[{index}]"))
        return cls(kind="delays", waits=tuple(waits), retries=len(waits), **_error_filters(on, stop_on))

    @classmethod
    def custom(
        cls, fn: DelayFunction, *, on: ErrorClasses | None = None, stop_on: ErrorClasses | None = None
    ) -> "Retry":
        """Asks `fn(failures, error)` for each wait. It returns `None` to stop."""
        _check_delay_function(fn)
        return cls(kind="custom", fn=fn, retries=None, **_error_filters(on, stop_on))

    @property
    def is_custom(self) -> bool:
        """Whether a user's function chooses the waits."""
        return self.kind == "custom"

    def delay(self, n: int, error: BaseException | None = None) -> float | None:
        """Returns the wait in seconds after the nth failure, or `None`.

        Only a custom policy looks at `error`.
        """
        if isinstance(n, bool) or not isinstance(n, int):
            raise TypeError(f"the number of failures must be an integer, not {type(n).__name__}")
        if n < 1:
            raise ValueError(f"failures are counted from 1, not {n}")
        if self.retries is None:
            return self._call_custom(n, Exception() if error is None else error).delay
        if n > self.retries:
            return None
        if self.kind == "delays":
            return self.waits[n - 1]
        try:
            growth = n if self.kind == "linear" else self.factor ** (n - 1)
        except OverflowError:
            growth = math.inf
        return self._add_jitter(min(self.first * growth, self.cap)) if self.first else 0.0

    def stops_on(self, error: BaseException) -> bool:
        """Returns whether the error is declared final: an `Abort`, one of `stop_on`, or a group of those."""
        return is_instance_of(error, self.stop_on) or all(
            isinstance(member, Abort) or is_instance_of(member, self.stop_on) for member in members(error)
        )

    def after(self, failures: int, error: BaseException) -> RetryDecision:
        """Decides whether and when to retry, given that `error` is the job's nth failure.

        An exception group is retried only if each of its members would be, after the longest of their waits.
        """
        if self.stops_on(error):
            return RetryDecision(None)
        policy = replace(self, on=()) if self.on and is_instance_of(error, self.on) else self
        decisions = [policy._after_one(failures, member) for member in members(error)]
        return max(decisions, key=lambda decision: math.inf if decision.delay is None else decision.delay)

    def _after_one(self, failures: int, error: BaseException) -> RetryDecision:
        has_own_delay = isinstance(error, RetryAfter)
        if self.stops_on(error) or (self.on and not has_own_delay and not is_instance_of(error, self.on)):
            return RetryDecision(None)
        decision = (
            self._call_custom(failures, error) if self.is_custom else RetryDecision(self.delay(failures))
        )
        if not has_own_delay or decision.delay is None:
            return decision
        try:
            return decision._replace(delay=seconds(getattr(error, "delay", math.nan), "RetryAfter's delay"))
        except (TypeError, ValueError) as fault:  # a subclass has replaced the checked constructor
            return decision._replace(problem=f"{fault}; the policy chose the wait instead")

    def spec(self) -> dict[str, Any]:
        """Returns the policy as JSON data. A custom policy's function is not part of it."""
        names = (*_SETTINGS[self.kind], *(name for name in ("on", "stop_on") if getattr(self, name)))
        settings = {name: getattr(self, name) for name in names}
        return {"kind": self.kind} | {k: list(v) if isinstance(v, tuple) else v for k, v in settings.items()}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "Retry":
        """Rebuilds the policy that `spec()` described. None of its error classes need be loaded."""
        try:
            kind = spec["kind"]
            settings = [spec[name] for name in _SETTINGS[kind]]
            policy = cls(kind=kind, retries=None) if kind == "custom" else getattr(cls, kind)(*settings)
            return replace(policy, on=tuple(spec.get("on", ())), stop_on=tuple(spec.get("stop_on", ())))
        except (KeyError, TypeError, ValueError) as fault:
            raise ValueError(f"the stored retry policy is corrupt: {fault!r}") from None

    def describe(self) -> str:
        """Describes the policy in plain English."""
        if self.retries == 0:
            return "no retries"
        count = "retries" if self.is_custom else "1 retry" if self.retries == 1 else f"{self.retries} retries"
        only = f"; only on {', '.join(_without_modules(self.on))}" if self.on else ""
        never = f"; never on {', '.join(_without_modules(self.stop_on))}" if self.stop_on else ""
        return f"{count}, {self._describe_waits()}{only}{never}"

    def __repr__(self) -> str:
        if self.is_custom:
            parts = [getattr(self.fn, "__qualname__", "...")]
        elif self.kind == "delays":
            parts = [f"[{', '.join(f'{wait:.15g}' for wait in self.waits)}]"]
        else:
            parts = [f"{name}={getattr(self, name):.15g}" for name in _SETTINGS[self.kind]]
            if self.kind != "exponential":
                parts[0] = f"{self.first:.15g}"
        for option, names in (("on", self.on), ("stop_on", self.stop_on)):
            if names:
                parts.append(f"{option}=[{', '.join(_without_modules(names))}]")
        return f"Retry.{self.kind}({', '.join(parts)})"

    def _describe_waits(self) -> str:
        if self.is_custom:
            return "as a custom function decides"
        if self.kind == "delays":
            return "after " + ", ".join(map(format_duration, self.waits))
        first = format_duration(min(self.first, self.cap))
        if self.kind == "fixed" or self.retries == 1:
            return f"after {first}" + (" each" if self.retries != 1 else "")
        if self.kind == "linear":
            return f"after {first} and then {first} longer each time"
        spread = f", give or take {self.jitter * 100:g}%" if self.jitter else ""
        growth = f"{self.factor:g} times as long each time"
        return f"after {first} and then {growth}{spread}, at most {format_duration(self.cap)}"

    def _add_jitter(self, wait: float) -> float:
        if not self.jitter:
            return wait
        from random import SystemRandom  # not affected by a fork, or by a task that seeds `random`

        longest = min(wait * (1 + self.jitter), self.cap)
        return min(SystemRandom().uniform(wait * (1 - self.jitter), longest), longest)

    def _call_custom(self, failures: int, error: BaseException) -> RetryDecision:
        """Calls the custom function. If it is missing or fails, the default policy decides."""
        if self.fn is None:
            return _default_decision(failures, "the custom retry function is not loaded here")
        try:
            answer = self.fn(failures, error)
        except (Exception, SystemExit) as fault:  # name only its class: its message may quote arguments
            return _default_decision(failures, f"the custom retry function raised {type(fault).__name__}")
        try:
            return RetryDecision(
                None if answer is None else seconds(answer, "the custom retry function's result")
            )
        except (TypeError, ValueError) as fault:
            return _default_decision(failures, str(fault))


def members(error: BaseException) -> list[BaseException]:
    """Returns the errors in an exception group, however deeply nested, or else the error itself."""
    found, pending = [], [error]
    while pending:
        if isinstance(error := pending.pop(), BaseExceptionGroup):
            pending += reversed(error.exceptions)
        else:
            found.append(error)
    return found


def _default_decision(failures: int, problem: str) -> RetryDecision:
    return RetryDecision(DEFAULT.delay(failures), f"{problem}; the default policy was used instead")


def is_instance_of(error: BaseException, names: tuple[str, ...]) -> bool:
    """Returns whether the error is of a class that has one of these stored names."""
    return bool(names) and any(class_name(cls) in names for cls in type(error).__mro__)


def _without_modules(names: tuple[str, ...]) -> list[str]:
    return [name.rpartition(":")[2] for name in names]


def _check_retries(retries: int) -> int:
    if isinstance(retries, bool) or not isinstance(retries, int):
        raise TypeError(f"retries must be an integer, not {type(retries).__name__}")
    if not 0 <= retries <= _MAX_RETRIES:
        raise ValueError("retries must be zero or more, and less than 2**63")
    return int(retries)


def _check_number(value: float, what: str, minimum: float, maximum: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number, not {type(value).__name__}")
    if not minimum <= value <= maximum:
        raise ValueError(f"{what} must be from {minimum:,.0f} to {maximum:,.0f}, not {value}")
    return float(value)


def _error_filters(on: ErrorClasses | None, stop_on: ErrorClasses | None) -> dict[str, Any]:
    retried, final = error_class_names(on, "on"), error_class_names(stop_on, "stop_on")
    if on is not None and not retried:
        raise ValueError("on lists no class; leave it out to retry every error, or use retry=None for none")
    return {"on": retried, "stop_on": final}


def error_class_names(errors: ErrorClasses | None, what: str) -> tuple[str, ...]:
    """Returns the stored names of one or more exception classes. `what` names them in an error."""
    if errors is None:
        return ()
    several = isinstance(errors, Iterable) and not isinstance(errors, type | str)
    names = set()
    for cls in errors if several else [errors]:  # type: ignore[union-attr]
        if not (isinstance(cls, type) and issubclass(cls, BaseException)):
            given = cls.__name__ if isinstance(cls, type) else f"an instance of {type(cls).__name__}"
            raise TypeError(f"{what} takes an exception class or a list of them, not {given}")
        names.add(class_name(cls))
    return tuple(sorted(names))


def _check_delay_function(fn: DelayFunction) -> None:
    import inspect

    from onward.model.code.callables import describe

    if not callable(fn) or inspect.iscoroutinefunction(fn):
        raise TypeError("Retry.custom takes a plain function, fn(failures, error), that is not async")
    try:
        describe(fn).accepted.bind(1, None)
    except TypeError:
        raise TypeError("Retry.custom's function must take two arguments: (failures, error)") from None
    except ValueError:
        pass  # some built-in callables have no signature


DEFAULT = Retry.exponential()
NEVER = Retry.delays([])
