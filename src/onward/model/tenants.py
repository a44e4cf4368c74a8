"""Tenants: whose a job is. `model/turns.py` decides in which order their jobs start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onward.model import names
from onward.model.task_spec import TenantSpec, load_options

NAMELESS = ""  # the tenant that the jobs without one share
MAX_WEIGHT = 1000


@dataclass(frozen=True, slots=True)
class TenantInfo:
    """A snapshot of a tenant that has due or running jobs, a weight of its own, or a pause."""

    name: str
    weight: int
    paused: bool
    running: int
    queued: int
    held: int  # jobs that are due, and wait for a limit, rate, breaker, lock or the end of the pause
    oldest_due_at: datetime | None  # of its queued and held jobs


def _is_uuid(given: object) -> bool:
    from uuid import UUID  # slow to import

    return isinstance(given, UUID)


def checked_name(given: object, what: str = "a tenant's name") -> str:
    """Returns a tenant's name without the space around it. A whole number or a UUID stands for its text."""
    if isinstance(given, bool) or not (isinstance(given, str | int) or _is_uuid(given)):
        raise TypeError(f"{what} must be a string, a whole number or a UUID, not {type(given).__name__}")
    if not isinstance(given, str):
        given = str(int(given) if isinstance(given, int) else given)
    return names.checked(given, what).strip()


def checked_weight(weight: int) -> int:
    """Returns a weight, or raises if it is not a whole number from 1 to `MAX_WEIGHT`."""
    if type(weight) is not int or not 1 <= weight <= MAX_WEIGHT:
        advice = " To hold a tenant's jobs, pause it." if type(weight) is int and weight == 0 else ""
        raise ValueError(
            f"a tenant's weight is how many jobs it starts in a turn, and must be a whole number from 1 to "
            f"{MAX_WEIGHT:,}, not {weight!r}.{advice}"
        )
    return weight


def argument_of(spec: TenantSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Returns the argument of a call that is to name its tenant."""
    if spec.position is not None and spec.position < len(args):
        return args[spec.position]
    return kwargs.get(spec.parameter, spec.default)


def named_by(spec: TenantSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Returns the tenant that a call's arguments name, or None if that argument is None."""
    given = argument_of(spec, args, kwargs)
    return (
        None
        if given is None
        else checked_name(given, f"the argument {spec.parameter!r}, which names the tenant,")
    )


def of_options(stored_options: str | None) -> str:
    """Returns the tenant in a job's stored options, or `NAMELESS`."""
    if stored_options is None or '"tenant":' not in stored_options:
        return NAMELESS
    return load_options(stored_options).get("tenant", NAMELESS)
