"""The routes by which a client talks to one job: messages, its status, its stream, and running it again."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from onward.client.operations.confirmation import SeenJob
from onward.client.stream_reading import MAX_POSITION, StreamFollower
from onward.dashboard.actions import ActionResult, seen_job
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.model.errors import OnwardError
from onward.model.info import JobStatus
from onward.model.messages import StreamItem
from onward.model.values.plain_json import to_plain_json

KEEP_ALIVE_INTERVAL = 15.0  # seconds of silence after which a comment keeps proxies from closing the response
# A response ends after this long, and the client reconnects. So its access is checked again.
MAX_RESPONSE_SECONDS = 300.0
RECONNECT_MILLISECONDS = 1000


def send(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Sends a job a message."""
    params.allow_only("topic", "value", "key")
    job, topic = SeenJob(data.app, id, None), params.required("topic", exact=not params.from_form)
    sent = job.send(topic, params.value("value"), key=params.text("key", exact=True))
    message = f"Sent a message on {topic!r}." if sent else "Nothing was sent: the job has had that message."
    return ActionResult(message, {"id": job.id, "sent": sent})


def run_again(data: DashboardData, params: Params, id: str) -> ActionResult:
    """Enqueues a fresh copy of a finished job or its workflow, and leads to that."""
    job, latest_copy = seen_job(data, params, id, "latest_copy"), params.text("latest_copy")
    if latest_copy is None and "version" in params:
        raise ValueError("with version, give latest_copy too: the id of the job's newest copy, or none")
    copy = job.run_again() if latest_copy is None else job.run_again_after(latest_copy)
    return ActionResult("Enqueued a copy.", {"id": copy.id}, f"/jobs/{copy.id}", status=201)


def status(data: DashboardData, params: Params, id: str) -> JobStatus:
    """Returns a job's state, attempt and progress."""
    params.allow_only()
    return data.app.job(id).status()


def stream(data: DashboardData, request: Request, _: bytes) -> Response:
    """Serves a job's stream as server-sent events, from beyond `Last-Event-ID` or else `after`."""
    params = Params.from_query(request.scope["query_string"])
    params.allow_only("after")
    after = params.number("after", 0, MAX_POSITION) or 0
    if last_id := request.headers.get("last-event-id", "").strip():
        after = (
            Params({"Last-Event-ID": [last_id]}, from_form=True).number("Last-Event-ID", 0, MAX_POSITION) or 0
        )
    follower = StreamFollower(data.app, data.app.job(request.path_params["id"]).id, after, None)
    events = _events(request, follower, follower.poll())  # a first read that fails still gets its status
    return StreamingResponse(events, media_type="text/event-stream", headers={"x-accel-buffering": "no"})


async def _events(
    request: Request, follower: StreamFollower, items: list[StreamItem] | None
) -> AsyncIterator[str]:
    """Yields the events. It holds no thread or connection between two polls."""
    began = silent_since = written_at = time.monotonic()
    yield f"retry: {RECONNECT_MILLISECONDS}\n\n"
    while items is not None:
        now = time.monotonic()
        if items:
            yield "".join(
                f"id: {item.position}\ndata: {json.dumps(to_plain_json(item))}\n\n" for item in items
            )
            silent_since = written_at = now
        elif now - written_at > KEEP_ALIVE_INTERVAL:
            yield ":\n\n"
            written_at = now
        else:
            await asyncio.sleep(follower.pause_after(now - silent_since))
        if now - began > MAX_RESPONSE_SECONDS or await request.is_disconnected():
            return
        try:
            items = await run_in_threadpool(follower.poll)
        except OnwardError:  # the client reconnects, and then gets the status that says why
            return
    yield f"event: end\ndata: {json.dumps({'state': follower.state})}\n\n"
