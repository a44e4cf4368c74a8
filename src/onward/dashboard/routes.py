"""Every address, and how a request becomes a call and its answer a response."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from onward.dashboard import actions, api, job_pages, metrics, pages, responses
from onward.dashboard.auth import Guard, Policy
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params, body_of
from onward.dashboard.responses import Page
from onward.dashboard.templating import ASSETS

if TYPE_CHECKING:
    from onward.app import App

Handler = Callable[..., Any]
Responder = Callable[[Request, bytes], Response]

PAGES: dict[str, Handler] = {
    "/": pages.overview,
    "/search": job_pages.search,
    "/jobs": job_pages.jobs,
    "/bulk": job_pages.confirm_bulk,
    "/jobs/{id}": job_pages.job,
    "/failures": pages.failures,
    "/events": pages.events,
    "/workflows": pages.workflows,
    "/workflows/{id}": pages.workflow,
    "/schedules": pages.schedules,
    "/schedule": pages.schedule,
    "/queues": pages.queues,
    "/limits": pages.limits,
    "/tasks": pages.tasks,
    "/workers": pages.workers,
    "/enqueue": pages.enqueue,
}
READS: dict[str, Handler] = {
    "/overview": api.overview,
    "/history": api.history,
    "/jobs": api.jobs,
    "/jobs/{id}": api.job,
    "/failures": api.failures,
    "/events": api.events,
    "/workflows": api.workflows,
    "/workflows/{id}": api.workflow,
    "/schedules": api.schedules,
    "/schedules/{name:path}": api.schedule,
    "/queues": api.queues,
    "/limits": api.limits,
    "/tasks": api.tasks,
    "/workers": api.workers,
}
CHANGES: dict[str, Handler] = {
    "/jobs": actions.enqueue,
    "/bulk/retry": partial(actions.in_bulk, "retry"),
    "/bulk/cancel": partial(actions.in_bulk, "cancel"),
    "/bulk/delete": partial(actions.in_bulk, "delete"),
    "/jobs/{id}/retry": actions.retry,
    "/jobs/{id}/cancel": actions.cancel,
    "/jobs/{id}/delete": actions.delete,
    "/jobs/{id}/signal": actions.signal,
    "/jobs/{id}/resolve": actions.resolve,
    "/events/resend": partial(actions.act_on_events, "resend"),
    "/events/discard": partial(actions.act_on_events, "discard"),
    "/queues/{name:path}/pause": actions.pause_queue,
    "/queues/{name:path}/resume": actions.resume_queue,
    "/workers/{name:path}/stop": actions.stop_worker,
    "/schedules/{name:path}/pause": actions.pause_schedule,
    "/schedules/{name:path}/resume": actions.resume_schedule,
    "/schedules/{name:path}/run": actions.run_schedule,
    "/schedules/{name:path}/backfill": actions.backfill_schedule,
    "/schedules/{name:path}/delete": actions.delete_schedule,
}
_NAME = "/{name:path}"  # browsers rewrite paths such as `..`, so a form sends the name as a field


def build(app: "App", policy: Policy) -> Guard:
    """The guard is outermost, so that `authorize` sees the request as the outer app passed it on."""
    site = Starlette(
        routes=list(_routes(DashboardData(app))), exception_handlers={HTTPException: responses.refusal}
    )
    return Guard(site, policy)


def _routes(board: DashboardData) -> Iterator[Route]:
    exposition = metrics.Exposition(board)
    yield _route("GET", "/static/{name}", _asset)
    yield _route("GET", "/metrics", lambda *_: Response(exposition.text(), media_type=metrics.CONTENT_TYPE))
    for path, handler in CHANGES.items():
        yield _route("POST", f"/api{path}", partial(_change_by_json, board, handler))
        yield _route("POST", path.replace(_NAME, ""), partial(_change_by_form, board, handler, _NAME in path))
    for path, handler in READS.items():
        yield _route("GET", f"/api{path}", partial(_read, board, handler))
    for path, handler in PAGES.items():
        yield _route("GET", path, partial(_show, board, handler))


def _route(method: str, path: str, respond: Responder) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            return await run_in_threadpool(
                respond, request, await body_of(request) if method == "POST" else b""
            )
        except Exception as error:
            return responses.refusal(request, error)

    return Route(path, endpoint, methods=[method])


def _asset(request: Request, _: bytes) -> Response:
    if (asset := ASSETS.get(request.path_params["name"])) is None:
        raise HTTPException(404)
    return Response(
        asset.content, media_type=asset.kind, headers={"cache-control": "max-age=31536000, immutable"}
    )


def _query(request: Request) -> Params:
    return Params.of_query(request.scope["query_string"])


def _read(board: DashboardData, handler: Handler, request: Request, _: bytes) -> Response:
    return responses.as_json(handler(board, _query(request), **request.path_params))


def _show(board: DashboardData, handler: Handler, request: Request, _: bytes) -> Response:
    counts = board.counts()
    page: Page | str = handler(board, _query(request), counts, **request.path_params)
    if isinstance(page, str):
        return RedirectResponse(responses.links(request).base + page, 303)
    return responses.as_page(request, page._replace(context=page.context | pages.frame(board, counts)))


def _act(board: DashboardData, handler: Handler, fields: Params, names: dict[str, str]) -> actions.Done:
    try:
        done: actions.Done = handler(board, fields, **names)
        return done
    finally:
        board.changed()


def _change_by_json(board: DashboardData, handler: Handler, request: Request, body: bytes) -> Response:
    if request.scope["query_string"]:
        raise ValueError("a POST takes its fields as a JSON object in the body, and none in the address")
    done = _act(board, handler, Params.of_json(body), request.path_params)
    return responses.as_json(done.data, done.status)


def _change_by_form(
    board: DashboardData, handler: Handler, named: bool, request: Request, body: bytes
) -> Response:
    fields = Params.of_query(body)
    done = _act(
        board, handler, fields, {"name": fields.required("name", True)} if named else request.path_params
    )
    location = done.location and responses.links(request).base + done.location
    answer = {"message": done.message, "location": location, "again": done.again}
    if responses.wants_json(request):
        return responses.as_json(answer | {"partly": bool(done.data.get("refused"))})
    job = request.path_params.get("id")
    answer["location"] = location or responses.links(request)(f"/jobs/{job}" if job else "/")
    return responses.as_page(
        request, Page("notice", answer | {"title": "Working" if done.again else "Done", "status": 200})
    )
