"""Parses values, durations and times as people type them."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal, InvalidOperation
from typing import Any

from onward.model.durations import seconds
from onward.model.values import MAX_DEPTH

_MAX_DURATION_CHARS = 100

_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,9})?")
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
_AMOUNT_WITH_UNIT = re.compile(rf"{_AMOUNT}\s*([a-z]+)\s*")


def parse_value(word: str, what: str, parse_number: Callable[[str], object] | None = None) -> Any:
    """Parses `word` as JSON, or else returns it as a string. `what` names it in errors.

    Text that starts like JSON but is not valid is refused, because it is probably a typing mistake.
    `parse_number` is given the digits of each number, to make something else of them.
    """
    stripped = word.strip()
    if stripped.lower() in _CONSTANTS:
        return _CONSTANTS[stripped.lower()]
    if not (NUMBER.fullmatch(stripped) or stripped.startswith(("{", "[", '"'))):
        return word
    try:
        return parse_json(stripped, what, parse_number or exact_number, parse_number)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{what} starts like JSON but is not: {error.msg} at character {error.pos + 1}. "
            """Write JSON in single quotes, as in '{"size": 2}', and such text as '"[draft] title"'."""
        ) from None


def parse_json(
    text: str | bytes,
    what: str,
    parse_float: Callable[[str], object],
    parse_int: Callable[[str], object] | None = None,
) -> Any:
    """Parses JSON, and refuses what is nested too deeply. The caller words any `JSONDecodeError`."""
    try:
        return json.loads(text, parse_float=parse_float, parse_int=parse_int or whole_number)
    except RecursionError:
        raise ValueError(f"{what} is nested more than {MAX_DEPTH} levels deep") from None


def whole_number(digits: str) -> int:
    """Converts the digits of a JSON integer, unless there are more than Python converts."""
    try:
        return int(digits)
    except ValueError:
        raise ValueError(
            f"a whole number of {len(digits):,} digits is too long; write it as a string, in double quotes"
        ) from None


def exact_number(digits: str) -> float | str:
    """Returns a number as a float, or as its text if a float would lose digits.

    A `Decimal` argument can then be made exactly from that text.
    """
    with suppress(InvalidOperation):  # its exponent is too large even for a `Decimal`
        if Decimal(repr(float(digits))) == Decimal(digits):
            return float(digits)
    return digits


def json_float(digits: str) -> float | str:
    """Like `exact_number`, for JSON from a program. Many spell a float with 17 digits, and mean no more."""
    return float(digits) if f"{float(digits):.17g}" == digits else exact_number(digits)


def _try_parse_duration(text: str) -> float | None:
    words = " ".join(text.lower().split())
    if len(words) > _MAX_DURATION_CHARS:
        return None
    if re.fullmatch(_AMOUNT, words):
        return seconds(float(words), "a duration")
    parts = _AMOUNT_WITH_UNIT.findall(words)
    if not parts or _AMOUNT_WITH_UNIT.sub("", words) or any(unit not in _UNITS for _, unit in parts):
        return None
    return seconds(sum(float(amount) * _UNITS[unit] for amount, unit in parts), "a duration")


def parse_duration(text: str) -> float:
    """Parses a duration such as `90`, `30s` or `1h30m` into seconds."""
    if (duration := _try_parse_duration(text)) is None:
        raise ValueError(f"{text[:60]!r} is not a duration such as 30s, 5m, 1h30m or 2d")
    return duration


def _parse_iso_time(text: str, forms: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not {forms}") from None


def parse_due_time(text: str, forms: str = "a time such as 2030-01-31T09:00Z") -> datetime:
    """Parses an ISO 8601 time, which must have a zone. `forms` tells the user what was expected."""
    if (moment := _parse_iso_time(text, forms)).tzinfo is None:
        raise ValueError(f"{text.strip()[:60]!r} has no zone. Add Z for UTC, or an offset such as +01:00")
    return moment


def parse_deadline(text: str) -> float | datetime:
    """Parses either a duration, into seconds, or a time with a zone."""
    duration = _try_parse_duration(text)
    return (
        parse_due_time(text, "a duration such as 2h, or a time such as 2030-01-31T09:00Z")
        if duration is None
        else duration
    )


def parse_past_time(text: str, zone: tzinfo | None = None) -> datetime:
    """Parses either a duration, meaning that long ago, or a time.

    A time without a zone is taken to be in `zone`, or else in the local zone.
    """
    if (duration := _try_parse_duration(text.strip().lower().removesuffix("ago"))) is not None:
        return datetime.now(UTC) - timedelta(seconds=duration)
    moment = _parse_iso_time(text, "a duration such as 2h, or a time such as 2030-01-31T09:00")
    try:
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone()
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:60]!r} is out of range; give a time in the years 2 to 9998") from None


def parse_slot_time(typed: str, what: str, zone: tzinfo, end_of_day: bool = False) -> datetime:
    """Parses one end of a backfill. A time without an offset is in `zone`.

    With `end_of_day`, a date alone means its last moment.
    """
    try:
        moment = datetime.fromisoformat(text := typed.strip().upper())
    except ValueError:
        raise ValueError(f"{what} must be a time such as 2030-01-31T09:00, not {typed[:60]!r}") from None
    if end_of_day and len(text) <= len("2030-01-31"):
        moment = moment.replace(hour=23, minute=59, second=59, microsecond=999_999)
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)
