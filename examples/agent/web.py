"""The chat page's server. It keeps no state: a conversation is a job, whose id is in the page's address."""

import json
from collections.abc import AsyncIterator
from pathlib import Path

from agent import app, conversation
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from onward import InvalidState, Job, JobNotFound


async def job_of(request: Request) -> Job:
    return await run_in_threadpool(app.job, request.path_params["id"])


async def begin(request: Request) -> Response:
    job = await conversation.aenqueue([])
    return RedirectResponse(f"/{job.id}/", 303)


async def page(request: Request) -> Response:
    await job_of(request)
    return FileResponse(Path(__file__).with_name("page.html"))


async def events(request: Request) -> Response:
    """Server-sent events. A browser that reconnects says which item it had last."""
    job = await job_of(request)
    items = job.astream(after=int(request.headers.get("last-event-id", 0)))

    async def lines() -> AsyncIterator[str]:
        async for item in items:
            data = {**item.value, "step": item.step, "position": item.position, "replaces": item.replaces}
            yield f"id: {item.position}\ndata: {json.dumps(data)}\n\n"
        yield "event: end\ndata: {}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


async def say(request: Request) -> Response:
    """The page makes a key for each message, so a request that is repeated adds nothing."""
    job, fields = await job_of(request), await request.json()
    return JSONResponse({"sent": await job.asend("chat", str(fields["text"]), key=fields["key"])})


async def approve(request: Request) -> Response:
    job, fields = await job_of(request), await request.json()
    return JSONResponse({"accepted": await job.asignal(fields["signal"], fields["approved"] is True)})


def refuse(request: Request, error: Exception) -> Response:
    status = 404 if isinstance(error, JobNotFound) else 409 if isinstance(error, InvalidState) else 400
    return JSONResponse({"error": str(error)}, status)


site = Starlette(
    routes=[
        Route("/", begin),
        Route("/{id}/", page),
        Route("/{id}/events", events),
        Route("/{id}/say", say, methods=["POST"]),
        Route("/{id}/approve", approve, methods=["POST"]),
    ],
    exception_handlers=dict.fromkeys((JobNotFound, InvalidState, KeyError, TypeError, ValueError), refuse),
)
