"""The two forms of a line in a worker's log."""

import json
import time
from datetime import UTC, datetime

from onward.model.failure import printable


def text_line(word: str, text: str) -> str:
    """Formats a log line for people: the local time, a word for what happened, and the text."""
    return f"{time.strftime('%H:%M:%S')} {word:<11} {text}"


def text_lines(word: str, text: str) -> str:
    """Like `text_line`, for text of several lines. The later ones are indented, unlike any entry."""
    return text_line(word, "\n    ".join(map(printable, text.splitlines())))


def json_line(level: str, event: str, /, **fields: object) -> str:
    """Formats a log line as one JSON object, leaving out the fields that are empty."""
    present = {name: value for name, value in fields.items() if value not in (None, "")}
    return json.dumps(
        {"time": datetime.now(UTC).isoformat("T", "milliseconds"), "level": level, "event": event, **present}
    )
