"""Values, durations and times as people type them."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import click

from onward.model.durations import seconds
from onward.model.values import MAX_DEPTH

_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,9})?")
_UNITS = {
    name: size
    for names, size in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for name in names.split()
}
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_SPAN = re.compile(rf"{_AMOUNT}\s*([a-z]+)\s*")


class TakesValues(click.Command):
    """A command whose arguments may be negative numbers, which click would read as options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [f" {word}" if _is_negative(word) else word for word in args])


def _is_negative(word: str) -> bool:
    return word.startswith("-") and bool(_NUMBER.fullmatch(word))


def value_of(word: str, what: str) -> Any:
    """JSON, or else the word itself. What only looks like JSON is refused, as it is likely a slip."""
    bare = word.strip()
    if bare.lower() in _CONSTANTS:
        return _CONSTANTS[bare.lower()]
    if not (_NUMBER.fullmatch(bare) or bare.startswith(("{", "[", '"'))):
        return word
    try:
        return json.loads(bare, parse_float=_fraction)
    except RecursionError:
        raise ValueError(f"{what} is nested more than {MAX_DEPTH} levels deep") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{what} starts like JSON but is not: {error.msg} at character {error.pos + 1}. "
            """Write JSON in single quotes, as in '{"size": 2}', and such text as '"[draft] title"'."""
        ) from None


def _fraction(digits: str) -> float | str:
    """Digits that a float would lose stay text, from which a `Decimal` argument is made exactly."""
    return float(digits) if Decimal(repr(float(digits))) == Decimal(digits) else digits


def _duration(text: str) -> float | None:
    words = text.strip().lower()[:100]
    if re.fullmatch(_AMOUNT, words):
        return seconds(float(words), "a duration")
    spans = _SPAN.findall(words)
    if not spans or _SPAN.sub("", words) or any(unit not in _UNITS for _, unit in spans):
        return None
    return seconds(sum(float(amount) * _UNITS[unit] for amount, unit in spans), "a duration")


def duration(text: str) -> float:
    if (span := _duration(text)) is None:
        raise ValueError(f"{text[:60]!r} is not a duration such as 30s, 5m, 1h30m or 2d")
    return span


def _iso(text: str, forms: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not {forms}") from None


def due_time(text: str, forms: str = "a time such as 2030-01-31T09:00Z") -> datetime:
    if (moment := _iso(text, forms)).tzinfo is None:
        raise ValueError(f"{text.strip()} has no zone. Add Z for UTC, or an offset such as +01:00")
    return moment


def deadline(text: str) -> float | datetime:
    span = _duration(text)
    return (
        due_time(text, "a duration such as 2h, or a time such as 2030-01-31T09:00Z") if span is None else span
    )


def past_time(text: str) -> datetime:
    """So long ago, or a time, which without a zone is local, as the times that commands print are."""
    if (span := _duration(text.strip().lower().removesuffix("ago"))) is not None:
        return datetime.now(UTC) - timedelta(seconds=span)
    return _iso(text, "a duration such as 2h, or a time such as 2030-01-31T09:00").astimezone()


class Typed(click.ParamType):  # type: ignore[type-arg]  # generic only in newer releases of click
    """An option's type, made of a function that reads text or raises `ValueError`."""

    def __init__(self, read: Callable[[str], object], name: str) -> None:
        self._read, self.name = read, name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(str(value))
        except (ValueError, OverflowError) as error:
            self.fail(str(error), param, ctx)


DURATION = Typed(duration, "duration")
NAME = Typed(str.strip, "name")
