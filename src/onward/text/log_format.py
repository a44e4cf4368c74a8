"""The two forms of a line in a worker's log."""

import json
import time
from datetime import UTC, datetime


def text_line(word: str, text: str) -> str:
    return f"{time.strftime('%H:%M:%S')} {word:<11} {text}"


def json_line(level: str, event: str, /, **facts: object) -> str:
    known = {name: value for name, value in facts.items() if value not in (None, "")}
    return json.dumps(
        {"time": datetime.now(UTC).isoformat("T", "milliseconds"), "level": level, "event": event, **known}
    )
