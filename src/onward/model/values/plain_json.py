"""Converts values to untagged JSON data. Types are lost, so it cannot be converted back."""

import base64
import dataclasses
import math
from collections import deque
from datetime import date, time, timedelta
from enum import Enum
from numbers import Rational
from typing import Any

from onward.model.values.text import MAX_DECIMAL_INT_BITS


def _fields(value: Any) -> dict[str, Any] | None:
    """Returns the fields of a dataclass, named tuple or pydantic model, and None for any other value."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return dict(value) if hasattr(type(value), "model_fields") else None


def to_plain_json(value: Any) -> Any:
    """Converts a value to what strict JSON allows.

    Dataclasses, named tuples and models become objects, and times become ISO 8601 text.
    """
    if isinstance(value, Enum):
        return to_plain_json(value.value)
    if isinstance(value, dict):
        pairs = [[to_plain_json(key), to_plain_json(item)] for key, item in value.items()]
        named = {str(key): item for key, item in pairs}
        return named if len(named) == len(pairs) else pairs
    if (fields := _fields(value)) is not None:
        return to_plain_json(fields)
    if isinstance(value, set | frozenset):  # sorted, as a set's own order differs between processes
        return sorted(map(to_plain_json, value), key=lambda item: (repr(type(item)), _sort_key(item)))
    if isinstance(value, list | tuple | deque):
        return [to_plain_json(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, int):
        return value if value.bit_length() <= MAX_DECIMAL_INT_BITS else hex(value)
    if isinstance(value, Rational):  # `str` refuses a `Fraction` of huge integers
        numerator, denominator = (to_plain_json(int(part)) for part in (value.numerator, value.denominator))
        return str(numerator) if denominator == 1 else f"{numerator}/{denominator}"
    is_json = value is None or isinstance(value, str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)


def _sort_key(item: Any) -> Any:
    return item if isinstance(item, int | float | str) else repr(item)
