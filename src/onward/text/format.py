"""Stored values for scripts and for people, whether or not their classes are loaded."""

import base64
import dataclasses
import math
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from itertools import islice
from typing import Any

from onward.model.durations import format_duration
from onward.model.values.text import TAG

_MOST_BITS = 2000  # Python refuses to spell a much longer integer in decimal
_RECORDS = ("dataclass", "namedtuple", "model")


def _fields(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return dict(value) if hasattr(type(value), "model_fields") else None


def to_plain_json(value: Any) -> Any:
    """Only what strict JSON allows. Records become objects, and times ISO 8601."""
    if isinstance(value, Enum):
        return to_plain_json(value.value)
    if isinstance(value, dict):
        named = {str(to_plain_json(key)): to_plain_json(item) for key, item in value.items()}
        return named if len(named) == len(value) else to_plain_json(list(value.items()))
    if (fields := _fields(value)) is not None:
        return to_plain_json(fields)
    if isinstance(value, list | tuple | set | frozenset):
        return [to_plain_json(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, int):
        return value if value.bit_length() <= _MOST_BITS else hex(value)
    is_json = value is None or isinstance(value, str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)


def format_value(value: Any, most: int | None = None) -> str:
    """Much as Python would write it. Of each collection it spells no more than the `most` first items."""

    def listed(parts: Iterable[str], size: int) -> str:
        return ", ".join([*islice(parts, most), *["…"] * (most is not None and size > most)])

    def record(name: object, fields: dict[str, Any]) -> str:
        return f"{name}({listed((f'{k}={format_value(v, most)}' for k, v in fields.items()), len(fields))})"

    if isinstance(value, dict):
        kind, name = value.get(TAG), str(value.get("class")).rpartition(":")[2]
        if kind == "output" and value.keys() == {TAG, "index"}:
            return "<another job's output>"
        if kind == "enum" and value.keys() == {TAG, "class", "name"}:
            return f"{name}.{value['name']}"
        if kind in _RECORDS and isinstance(value.get("fields"), dict):
            return record(name, value["fields"])
        pairs = (f"{format_value(key, most)}: {format_value(item, most)}" for key, item in value.items())
        return f"{{{listed(pairs, len(value))}}}"
    if type(value) in (list, tuple, set, frozenset) and value:
        ends = "[]" if type(value) is list else "()" if type(value) is tuple else "{}"
        return f"{ends[0]}{listed((format_value(item, most) for item in value), len(value))}{ends[1]}"
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, date | time | timedelta):
        return str(value)
    return str(to_plain_json(value)) if isinstance(value, int) else repr(value)


def format_relative_time(moment: datetime) -> str:
    """`12 s ago`, or `in 3 min`."""
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "just now"
    amount, unit = format_duration(abs(ahead)).split()
    return f"in {float(amount):.0f} {unit}" if ahead > 0 else f"{float(amount):.0f} {unit} ago"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
