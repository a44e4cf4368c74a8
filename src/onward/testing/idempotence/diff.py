"""Says in a few lines how two observations differ."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum, auto
from typing import Any, NamedTuple

LONGEST = 300


class Way(Enum):
    MORE = auto()
    LESS = auto()
    ORDER = auto()
    OTHER = auto()


class Difference(NamedTuple):
    way: Way
    text: str


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= LONGEST else f"{text[: LONGEST // 2]} ... {text[-LONGEST // 2 :]}"


def between(start: Any, clean: Any, rerun: Any, path: str = "") -> Iterator[Difference]:
    """`start` is what was there before any run, which tells too much from too little."""
    if clean == rerun:
        return
    at = f"{path}: " if path else ""
    if type(clean) is type(rerun) and (parts := _parts(clean)) is not None:
        yield from _of_parts(_parts(start) or {}, parts, _parts(rerun) or {}, path)
    elif all(
        isinstance(each, Sequence | Set) and not isinstance(each, str | bytes) for each in (clean, rerun)
    ):
        yield from _of_items(start, clean, rerun, path)
    else:
        yield Difference(_way(start, clean, rerun), f"{at}{shown(rerun)} instead of {shown(clean)}")


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if dataclasses.is_dataclass(value):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _of_parts(
    start: dict[str, Any], clean: dict[str, Any], rerun: dict[str, Any], path: str
) -> Iterator[Difference]:
    for name in clean | rerun:
        if name not in rerun:
            yield Difference(Way.LESS, f"{path}{name} is missing")
        elif name not in clean:
            yield Difference(Way.MORE, f"{path}{name} is extra: {shown(rerun[name])}")
        else:
            yield from between(start.get(name), clean[name], rerun[name], path + name)


def _of_items(start: Any, clean: Any, rerun: Any, path: str) -> Iterator[Difference]:
    if isinstance(start, tuple) and type(clean) is type(rerun) and len(start) == len(clean) == len(rerun):
        for index, parts in enumerate(zip(start, clean, rerun, strict=True)):  # several things, side by side
            yield from between(parts[0], parts[1], parts[2], f"{path}[{index}]")
        return
    at, clean, rerun = f"{path}: " if path else "", list(clean), list(rerun)
    seen: list[Any] = []
    for item in clean + rerun:
        if item not in seen and (was := clean.count(item)) != (now := rerun.count(item)):
            seen.append(item)
            counts = f"appears {_times(now)} instead of {_times(was)}"
            change = "is missing" if not now else "is extra" if not was else counts
            yield Difference(Way.MORE if now > was else Way.LESS, f"{at}{shown(item)} {change}")
    if not seen:
        yield Difference(Way.ORDER, f"{at}the same items, in another order")


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _way(start: Any, clean: Any, rerun: Any) -> Way:
    if rerun == start:
        return Way.LESS
    if not all(isinstance(each, int | float | Decimal) for each in (start or 0, clean, rerun)):
        return Way.OTHER
    origin = float(start or 0)
    return Way.MORE if abs(float(rerun) - origin) > abs(float(clean) - origin) else Way.LESS
