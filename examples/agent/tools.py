"""The agent's tools. The file `tool_calls.jsonl` stands in for the shop's systems, and shows each call."""

import asyncio
import json
from pathlib import Path

CALLS = Path("tool_calls.jsonl")
NEED_APPROVAL = {"refund"}
RESULTS = {"look_up": "a lamp, for 49 euros", "refund": "49 euros paid back"}
SECONDS_TO_ANSWER = 0.5  # after the call has had its effect, which leaves time to kill the worker


async def call(key: str, tool: str, order: int) -> str:
    """Calls a tool. Nothing here stops a repeat."""
    with CALLS.open("a") as file:
        file.write(json.dumps({"key": key, "tool": tool, "order": order, "result": RESULTS[tool]}) + "\n")
    await asyncio.sleep(SECONDS_TO_ANSWER)
    return RESULTS[tool]


def result_of(key: str) -> str | None:
    """The result of the call with this key, or None if there has been no such call."""
    calls = map(json.loads, CALLS.read_text().splitlines() if CALLS.exists() else [])
    return next((found["result"] for found in calls if found["key"] == key), None)
