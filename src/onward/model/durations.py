"""Converts the durations and times that users give to seconds, and back."""

import math
from datetime import UTC, datetime, timedelta

Duration = float | timedelta

MAX_DURATION = 1000 * 365 * 86400.0  # keeps every due time within what datetime can show

# These stay a little inside the range of datetime, because `datetime.max` is rounded up when it becomes a
# float, and in some zones it is later than the last datetime in UTC.
_MIN_TIMESTAMP = datetime(1, 1, 3, tzinfo=UTC).timestamp()
_MAX_TIMESTAMP = datetime(9999, 12, 30, tzinfo=UTC).timestamp()


def seconds(value: Duration, what: str, *, positive: bool = False) -> float:
    """Checks a duration and returns it in seconds. `what` names it in error messages."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(value).__name__}")
    if value > MAX_DURATION:
        raise ValueError(f"{what} must be at most 1,000 years")
    if value < 0 or math.isnan(value) or (positive and value == 0):
        shown = "negative" if value < -MAX_DURATION else value  # an integer may have thousands of digits
        raise ValueError(f"{what} must be {'more than zero' if positive else 'zero or more'}, not {shown}")
    return float(value)


def timestamp(moment: datetime, what: str) -> float:
    """Checks that `moment` is an aware datetime and returns its Unix time. `what` names it in errors."""
    if not isinstance(moment, datetime):
        raise TypeError(f"{what} must be a datetime, not {type(moment).__name__}")
    if moment.utcoffset() is None:
        raise ValueError(f"{what} is a naive datetime; give it a zone, as in datetime.now(UTC)")
    return moment.timestamp()


def utc(unix_time: float) -> datetime:
    """Converts a Unix time to a datetime in UTC, clamped to the range that any zone can show."""
    return datetime.fromtimestamp(min(max(unix_time, _MIN_TIMESTAMP), _MAX_TIMESTAMP), UTC)


def format_duration(duration: float) -> str:
    """Formats seconds for people: `3 ms`, `4.5 s`, `12 min`."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if duration >= 2 * size:
            return f"{round(duration / size, 1):g} {unit}"
    if duration >= 1:
        return f"{round(duration, 1):g} s"
    return f"{duration * 1000:.0f} ms" if duration >= 0.001 else "<1 ms"
