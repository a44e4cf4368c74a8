"""Sets up the Jinja templates, which escape everything, with their static files and formatting helpers."""

import hashlib
import json
import re
from datetime import UTC, datetime, tzinfo
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from onward.model.durations import format_duration
from onward.model.failure import HIDDEN
from onward.model.states import State
from onward.model.values.plain_json import to_plain_json
from onward.text.format import format_count, format_relative_time, format_value

MAX_VALUE_LENGTH = 20_000
_BAR_ORDER = ("succeeded", "failed", "in_doubt", "running", "queued", "scheduled", "waiting", "cancelled")
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Asset(NamedTuple):
    """A static file, held in memory."""

    content: bytes
    media_type: str
    version: str  # a digest of the content, which lets browsers cache it for good


def _asset(name: str, content: bytes) -> Asset:
    return Asset(content, _MEDIA_TYPES[name.rpartition(".")[2]], hashlib.sha256(content).hexdigest()[:12])


ASSETS = {
    file.name: _asset(file.name, file.read_bytes())
    for file in (files("onward.dashboard") / "static").iterdir()
    if file.name.rpartition(".")[2] in _MEDIA_TYPES
}


class UrlBuilder(NamedTuple):
    """Builds the dashboard's own URLs. Templates call it as `url(path, **query)`."""

    base: str  # the path under which the dashboard is mounted

    def __call__(self, path: str, /, **query: Any) -> str:
        """Returns the URL of `path`, with the query parameters that are not empty."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        query_string = f"?{urlencode(given, doseq=True)}" if given else ""
        return f"{self.base}{path}{query_string}"

    def asset(self, name: str) -> str:
        """Returns the URL of a static file, with its version."""
        return self(f"/static/{name}", v=ASSETS[name].version)


def shorten(text: str, size: int) -> str:
    """Returns the first `size` characters of a text, with an ellipsis if there were more."""
    return text if len(text) <= size else f"{text[:size]}…"


def sentence(text: str) -> str:
    """Makes a sentence of a message. A name at its start, such as `shop.pay(amount)`, keeps its case."""
    if re.match("[a-z]+ ", text):
        text = text[0].upper() + text[1:]
    return text if text[-1:] in ".?" else f"{text}."


def zone_named(name: str) -> tzinfo:
    """Returns a time zone by its name, or UTC if it is not known here."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return UTC


def format_in_zone(moment: datetime, zone: str) -> str:
    """Formats a time as the clocks of a zone show it."""
    return f"{moment.astimezone(zone_named(zone)):%a %Y-%m-%d %H:%M:%S %Z}"


def pretty(value: Any) -> str:
    """Formats a value on one line if that is short, and as indented JSON otherwise."""
    if len(text := format_value(value, 200)) > 70 and not isinstance(value, str):
        text = json.dumps(to_plain_json(value), indent=2, ensure_ascii=False)
    return (
        text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}\n… the JSON API has all of it"
    )


def format_arguments(args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> str:
    """Formats a job's arguments as in a call, briefly. `args` is None if they were too large to read."""
    if args is None:
        return "large arguments"
    positional = [format_value(value, 4) for value in args]
    named = [f"{name}={format_value(value, 4)}" for name, value in kwargs.items()]
    return shorten(", ".join([*positional, *named]), 160)


def format_elapsed(start: datetime, end: datetime | None) -> str:
    """Formats the time from `start` to `end`, or to now if there is no end."""
    return format_duration(max(0.0, ((end or datetime.now(UTC)) - start).total_seconds()))


def bar_segments(counts: dict[str, int]) -> list[tuple[str, float, float]]:
    """Returns the state, start and width of each segment of a bar of counts, in percent.

    Each is wide enough to be seen, because a single failure may be what matters most.
    """
    total = sum(counts.values())
    widths = {state: max(counts[state] / total, 0.04) for state in _BAR_ORDER if counts.get(state)}
    segments, start = [], 0.0
    for state, width in widths.items():
        segments.append((str(state), round(start, 2), round(share := 100 * width / sum(widths.values()), 2)))
        start += share
    return segments


environment = Environment(
    loader=PackageLoader("onward.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.globals.update(
    State=State,
    HIDDEN=HIDDEN,
    format_arguments=format_arguments,
    format_count=format_count,
    format_elapsed=format_elapsed,
    bar_segments=bar_segments,
)
environment.filters.update(
    shorten=shorten,
    pretty=pretty,
    format_relative_time=format_relative_time,
    format_duration=format_duration,
    number=lambda amount: f"{amount:,.10g}",
    words=lambda name: str(name).replace("_", " "),
    stamp=lambda moment: f"{moment:%Y-%m-%d %H:%M:%S} UTC",
    clock=lambda moment: f"{moment:%H:%M:%S}.{moment.microsecond // 1000:03}",
    sentence=sentence,
    in_zone=format_in_zone,
    brief=lambda value: shorten(format_value(value, 4), 80),
)
