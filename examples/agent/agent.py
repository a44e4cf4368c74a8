"""A support agent as one job for each conversation."""

from contextlib import suppress
from functools import partial
from itertools import count

import model
import tools

from onward import App, Context, Retry, SignalTimeout

app = App()

MAX_HISTORY = 100  # entries that the agent remembers from one request to the next


@app.task
async def conversation(ctx: Context, history: list[dict]) -> None:
    """Answers one request, and then starts afresh, so that a long conversation replays no more than that."""
    text = await ctx.amessage("chat")
    if text.strip().lower() == "bye":
        for unread in [text, *await ctx.aclose("chat")]:
            hear(ctx, history, unread)
        return
    hear(ctx, history, text)
    for turn in count():
        reply = await ctx.astep(
            f"think-{turn}", partial(think, ctx, history), timeout=60, retry=Retry.exponential(1, retries=5)
        )
        history.append({"role": "agent", **reply})
        if reply["tool"] is None:
            break
        await use_tool(ctx, history, f"tool-{turn}", reply["tool"], reply["order"])
        with suppress(SignalTimeout):  # takes in what the user has written meanwhile
            hear(ctx, history, await ctx.amessage("chat", timeout=0))
    await ctx.arestart(history[-MAX_HISTORY:])


def hear(ctx: Context, history: list[dict], text: str) -> None:
    history.append({"role": "user", "text": text})
    ctx.emit({"type": "user", "text": text})


async def think(ctx: Context, history: list[dict]) -> dict:
    """Asks the model, and streams its words. If this is cut off, the next try's words replace them."""
    reply, words = model.answer(history)
    async for word in words:
        ctx.emit({"type": "word", "text": word})
    return reply


async def use_tool(ctx: Context, history: list[dict], step: str, tool: str, order: int) -> None:
    """Calls a tool at most once, and first asks the user if the tool moves money."""
    key = ctx.idempotency_key(step)
    if tool in tools.NEED_APPROVAL:
        ctx.emit({"type": "question", "text": f"May I {tool} order {order}?", "signal": key})
        answer = await ctx.afirst(f"approve {step}", signals=[key], messages=["chat"])
        approved = answer.kind == "signal" and answer.value is True
        ctx.emit({"type": "answer", "text": "Approved" if approved else "Not approved", "signal": key})
        if not approved:
            history.append({"role": "tool", "tool": tool, "order": order, "text": "not approved"})
            if answer.kind == "message":
                hear(ctx, history, answer.value)
            return
    result = await ctx.astep(
        step, partial(tools.call, key, tool, order), once=True, check=partial(tools.result_of, key)
    )
    history.append({"role": "tool", "tool": tool, "order": order, "text": result})
    ctx.emit({"type": "tool", "text": f"{tool}({order}): {result}"})
