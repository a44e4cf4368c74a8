"""Formats values, times and counts for people. A value's classes need not be loaded."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from itertools import islice
from typing import Any

from onward.model.durations import format_duration
from onward.model.values.plain_json import to_plain_json
from onward.model.values.text import MAX_DEPTH, TAG

_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    tuple: ("(", ")"),
    set: ("{", "}"),
    frozenset: ("{", "}"),
}
_OBJECT_TAGS = ("dataclass", "namedtuple", "model")


def format_value(value: Any, max_items: int | None = None) -> str:
    """Formats a value much as Python would write it, with at most `max_items` items of each collection."""
    return _format_part(value, max_items, 0)


def _format_part(value: Any, max_items: int | None, depth: int) -> str:
    # A value that could not be decoded is shown in its stored form, which can be three times as deep.
    if depth > MAX_DEPTH + 1:
        return "…"

    def format_item(item: Any) -> str:
        return _format_part(item, max_items, depth + 1)

    def join_items(parts: Iterable[str], size: int) -> str:
        shown = list(islice(parts, max_items))
        if max_items is not None and size > max_items:
            shown.append("…")
        return ", ".join(shown)

    def format_object(name: object, fields: dict[str, Any]) -> str:
        assignments = (f"{field}={format_item(item)}" for field, item in fields.items())
        return f"{name}({join_items(assignments, len(fields))})"

    if isinstance(value, dict):
        # A tagged dict is the stored form of something that could not be decoded here.
        kind, name = value.get(TAG), str(value.get("class")).rpartition(":")[2]
        if kind == "output" and value.keys() == {TAG, "index"}:
            return "<another job's output>"
        if kind == "enum" and value.keys() == {TAG, "class", "name"}:
            return f"{name}.{value['name']}"
        if kind in _OBJECT_TAGS and isinstance(value.get("fields"), dict):
            return format_object(name, value["fields"])
        pairs = (f"{format_item(key)}: {format_item(item)}" for key, item in value.items())
        return f"{{{join_items(pairs, len(value))}}}"
    if type(value) in _BRACKETS and value:
        opening, closing = _BRACKETS[type(value)]
        items = map(format_item, value)
        return f"{opening}{join_items(items, len(value))}{closing}"
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, date | time | timedelta):
        return str(value)
    try:
        return str(to_plain_json(value)) if isinstance(value, int) else repr(value)
    except Exception:  # as when it holds an integer with more digits than Python prints, or lacks a field
        return f"<{type(value).__name__} that cannot be shown>"


def format_relative_time(moment: datetime) -> str:
    """Formats a time relative to now: `12 s ago`, or `in 3 min`."""
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "just now"
    amount, unit = format_duration(abs(ahead)).split()
    return f"in {float(amount):.0f} {unit}" if ahead > 0 else f"{float(amount):.0f} {unit} ago"


def format_count(count: int, noun: str) -> str:
    """Formats a number with its noun: `1 job`, `1,200 jobs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
