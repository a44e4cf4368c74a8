"""A scripted stand-in for a language model, so that the example needs no network."""

import asyncio
import re
from collections.abc import AsyncIterator

SECONDS_PER_WORD = 0.1


def answer(history: list[dict]) -> tuple[dict, AsyncIterator[str]]:
    """The next reply, which may ask for a tool, and its words as they come."""
    text, tool, order = _decide(history)
    return {"text": text, "tool": tool, "order": order}, _words(text)


def _decide(history: list[dict]) -> tuple[str, str | None, int | None]:
    last = history[-1]
    if last["role"] == "user":
        if number := re.search(r"\d{1,9}", last["text"]):
            return f"One moment, I am looking up order {number[0]} for you.", "look_up", int(number[0])
        return "I can refund an order. Tell me its number.", None, None
    order = last["order"]
    if last["tool"] == "look_up":
        return f"Order {order} can be refunded.", "refund", order
    if last["text"] == "not approved":
        return f"I have left order {order} as it is.", None, None
    return f"The money for order {order} is on its way.", None, None


async def _words(text: str) -> AsyncIterator[str]:
    for word in text.split():
        await asyncio.sleep(SECONDS_PER_WORD)
        yield f"{word} "
