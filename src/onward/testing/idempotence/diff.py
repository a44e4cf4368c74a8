"""Compares what `observe()` returned after a clean run and after a rerun, for the report of a check."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum, auto
from typing import Any, NamedTuple

MAX_VALUE_LENGTH = 300  # characters of a value that a report shows


class DifferenceKind(Enum):
    """How the rerun differs from the clean run, which decides the advice in the report."""

    MORE = auto()  # an effect was repeated
    LESS = auto()  # an effect is missing
    ORDER = auto()  # the same effects came in another order
    OTHER = auto()


class Difference(NamedTuple):
    """One difference between two observations, with the line that describes it."""

    kind: DifferenceKind
    text: str


def short_repr(value: object) -> str:
    """Returns the value's `repr`, without its middle if it is long."""
    text = repr(value)
    half = MAX_VALUE_LENGTH // 2
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def differences(start: Any, clean: Any, rerun: Any, path: str = "") -> Iterator[Difference]:
    """Yields the differences between two observations, looking inside mappings, dataclasses and collections.

    `start` is the observation before any run, which tells too much of an effect from too little. `path` says
    where these values are within the whole observation.
    """
    if clean == rerun:
        return
    prefix = f"{path}: " if path else ""
    if type(clean) is type(rerun) and (fields := _fields(clean)) is not None:
        yield from _field_differences(_fields(start) or {}, fields, _fields(rerun) or {}, path)
    elif all(
        isinstance(each, Sequence | Set) and not isinstance(each, str | bytes) for each in (clean, rerun)
    ):
        yield from _item_differences(start, clean, rerun, path)
    else:
        yield Difference(
            _kind_of_difference(start, clean, rerun),
            f"{prefix}{short_repr(rerun)} instead of {short_repr(clean)}",
        )


def _fields(value: Any) -> dict[str, Any] | None:
    """Returns the values of a mapping or dataclass by their part of a path, or None for any other value."""
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if dataclasses.is_dataclass(value):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _field_differences(
    start: dict[str, Any], clean: dict[str, Any], rerun: dict[str, Any], path: str
) -> Iterator[Difference]:
    for name in clean | rerun:
        if name not in rerun:
            yield Difference(DifferenceKind.LESS, f"{path}{name} is missing")
        elif name not in clean:
            yield Difference(DifferenceKind.MORE, f"{path}{name} is extra: {short_repr(rerun[name])}")
        else:
            yield from differences(start.get(name), clean[name], rerun[name], path + name)


def _item_differences(start: Any, clean: Any, rerun: Any, path: str) -> Iterator[Difference]:
    """Yields each item whose count differs between two collections, or else that their order differs."""
    if isinstance(start, tuple) and type(clean) is type(rerun) and len(start) == len(clean) == len(rerun):
        # A tuple that keeps its length is several observations side by side, so compare each by itself.
        for index in range(len(start)):
            yield from differences(start[index], clean[index], rerun[index], f"{path}[{index}]")
        return
    prefix = f"{path}: " if path else ""
    clean, rerun = list(clean), list(rerun)
    seen: list[Any] = []
    for item in clean + rerun:
        if item not in seen and (expected := clean.count(item)) != (actual := rerun.count(item)):
            seen.append(item)
            counts = f"appears {_format_times(actual)} instead of {_format_times(expected)}"
            change = "is missing" if not actual else "is extra" if not expected else counts
            yield Difference(
                DifferenceKind.MORE if actual > expected else DifferenceKind.LESS,
                f"{prefix}{short_repr(item)} {change}",
            )
    if not seen:
        yield Difference(DifferenceKind.ORDER, f"{prefix}the same items, in another order")


def _format_times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _kind_of_difference(start: Any, clean: Any, rerun: Any) -> DifferenceKind:
    """Returns whether the rerun moved a single value further from `start` than the clean run, or less far."""
    if rerun == start:
        return DifferenceKind.LESS
    if not all(isinstance(each, int | float | Decimal) for each in (start or 0, clean, rerun)):
        return DifferenceKind.OTHER
    origin = float(start or 0)
    return (
        DifferenceKind.MORE
        if abs(float(rerun) - origin) > abs(float(clean) - origin)
        else DifferenceKind.LESS
    )
