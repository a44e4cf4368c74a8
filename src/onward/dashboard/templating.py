"""Templates, which escape everything, with the assets and the wording that they use."""

import hashlib
import json
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from onward.model.durations import format_duration
from onward.model.states import State
from onward.model.values.plain_json import to_plain_json
from onward.text.format import format_count, format_relative_time, format_value

LONGEST_VALUE = 20_000
_BAR_ORDER = ("succeeded", "failed", "in_doubt", "running", "queued", "scheduled", "waiting", "cancelled")
_KINDS = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    kind: str
    version: str


def _asset(name: str, content: bytes) -> Asset:
    return Asset(content, _KINDS[name.rpartition(".")[2]], hashlib.sha256(content).hexdigest()[:12])


ASSETS = {
    file.name: _asset(file.name, file.read_bytes())
    for file in (files("onward.dashboard") / "static").iterdir()
    if file.name.rpartition(".")[2] in _KINDS
}


class Links(NamedTuple):
    base: str

    def __call__(self, path: str, /, **query: Any) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{self.base}{path}{'?' * bool(given)}{urlencode(given, doseq=True)}"

    def asset(self, name: str) -> str:
        return self(f"/static/{name}", v=ASSETS[name].version)


def cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]}…"


def pretty(value: Any) -> str:
    """On one line if that is short."""
    if len(text := format_value(value, 200)) > 70 and not isinstance(value, str):
        text = json.dumps(to_plain_json(value), indent=2, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}\n… the JSON API has all of it"


def call(args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> str:
    if args is None:
        return "large arguments"
    return cut(
        ", ".join(
            [*(format_value(a, 4) for a in args), *(f"{k}={format_value(v, 4)}" for k, v in kwargs.items())]
        ),
        160,
    )


def lasted(start: datetime, end: datetime | None) -> str:
    return format_duration(max(0.0, ((end or datetime.now(UTC)) - start).total_seconds()))


def shares(counts: dict[str, int]) -> list[tuple[str, float, float]]:
    """State, start and width in hundredths. Each gets enough to be seen, as one failure may matter most."""
    total = sum(counts.values())
    widths = {state: max(counts[state] / total, 0.04) for state in _BAR_ORDER if counts.get(state)}
    parts, start = [], 0.0
    for state, width in widths.items():
        parts.append((str(state), round(start, 2), round(share := 100 * width / sum(widths.values()), 2)))
        start += share
    return parts


environment = Environment(
    loader=PackageLoader("onward.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.globals.update(State=State, call=call, format_count=format_count, lasted=lasted, shares=shares)
environment.filters.update(
    cut=cut,
    pretty=pretty,
    format_relative_time=format_relative_time,
    format_duration=format_duration,
    number=lambda amount: f"{amount:,.10g}",
    words=lambda name: str(name).replace("_", " "),
    stamp=lambda moment: f"{moment:%Y-%m-%d %H:%M:%S} UTC",
    clock=lambda moment: f"{moment:%H:%M:%S}.{moment.microsecond // 1000:03}",
    sentence=lambda text: text[:1].upper() + text[1:] + "." * (text[-1:] not in ".?"),
)
