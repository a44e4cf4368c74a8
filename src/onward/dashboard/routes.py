"""Maps every URL of the dashboard to its handler, and turns what the handler returns into a response."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from onward.dashboard import actions, api, controls, messages, metrics, responses
from onward.dashboard.auth import AccessMiddleware, AccessPolicy
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.pages import bulk, general, job, jobs, schedules, workflows
from onward.dashboard.pages import controls as control_pages
from onward.dashboard.params import Params, read_body
from onward.dashboard.responses import Page
from onward.dashboard.templating import ASSETS
from onward.model.errors import KeyConflict

if TYPE_CHECKING:
    from onward.app import App

Handler = Callable[..., Any]
Responder = Callable[[Request, bytes], Response]

# HTML pages. A handler returns a `Page`, or a path to redirect to.
PAGES: dict[str, Handler] = {
    "/": general.overview,
    "/search": jobs.search,
    "/jobs": jobs.jobs,
    "/bulk": bulk.confirm,
    "/jobs/{id}": job.job,
    "/failures": general.failures,
    "/events": general.events,
    "/workflows": workflows.workflows,
    "/workflows/{id}": workflows.workflow,
    "/schedules": schedules.schedules,
    "/schedule": schedules.schedule,
    "/backfill": schedules.backfill,
    "/queues": general.queues,
    "/limits": general.limits,
    "/overrides": control_pages.overrides,
    "/tenants": control_pages.tenants,
    "/breakers": control_pages.breakers,
    "/tasks": general.tasks,
    "/workers": general.workers,
    "/enqueue": general.enqueue,
}
# The GET routes of the JSON API, under `/api`.
READS: dict[str, Handler] = {
    "/overview": api.overview,
    "/history": api.history,
    "/jobs": api.jobs,
    "/jobs/{id}": api.job,
    "/jobs/{id}/status": messages.status,
    "/plans/retry": partial(api.plan, "retry"),
    "/plans/cancel": partial(api.plan, "cancel"),
    "/plans/delete": partial(api.plan, "delete"),
    "/failures": api.failures,
    "/events": api.events,
    "/workflows": api.workflows,
    "/workflows/{id}": api.workflow,
    "/schedules": api.schedules,
    "/schedules/{name:path}": api.schedule,
    "/backfill": api.backfill,
    "/queues": api.queues,
    "/limits": api.limits,
    "/overrides": controls.overrides,
    "/tenants": controls.tenants,
    "/breakers": controls.breakers,
    "/tasks": api.tasks,
    "/workers": api.workers,
}
# The POST routes. Each takes a form at this path, and JSON under `/api`.
CHANGES: dict[str, Handler] = {
    "/jobs": actions.enqueue,
    "/bulk/retry": partial(actions.act_on_jobs, "retry"),
    "/bulk/cancel": partial(actions.act_on_jobs, "cancel"),
    "/bulk/delete": partial(actions.act_on_jobs, "delete"),
    "/jobs/{id}/retry": actions.retry,
    "/jobs/{id}/cancel": actions.cancel,
    "/jobs/{id}/delete": actions.delete,
    "/jobs/{id}/signal": actions.signal,
    "/jobs/{id}/send": messages.send,
    "/jobs/{id}/run-again": messages.run_again,
    "/jobs/{id}/resolve": actions.resolve,
    "/events/resend": partial(actions.act_on_events, "resend"),
    "/events/discard": partial(actions.act_on_events, "discard"),
    "/queues/{name:path}/pause": actions.pause_queue,
    "/queues/{name:path}/resume": actions.resume_queue,
    "/tenants/{name:path}/pause": controls.pause_tenant,
    "/tenants/{name:path}/resume": controls.resume_tenant,
    "/tenants/{name:path}/weight": controls.set_weight,
    "/limits/{name:path}/set": controls.set_limit,
    "/limits/{name:path}/reset": controls.reset_limit,
    "/breakers/{name:path}/open": controls.open_breaker,
    "/breakers/{name:path}/close": controls.close_breaker,
    "/workers/{name:path}/stop": actions.stop_worker,
    "/schedules/{name:path}/pause": actions.pause_schedule,
    "/schedules/{name:path}/resume": actions.resume_schedule,
    "/schedules/{name:path}/run": actions.run_schedule,
    "/schedules/{name:path}/backfill": actions.backfill_schedule,
    "/schedules/{name:path}/delete": actions.delete_schedule,
}
_NAME_SEGMENT = "/{name:path}"  # browsers rewrite paths such as `..`, so a form sends the name as a field


def build(app: "App", policy: AccessPolicy) -> AccessMiddleware:
    """Builds the ASGI app.

    The access checks are outermost, so that `authorize` sees the request as the outer app passed it on.
    """
    site = Starlette(
        routes=list(_routes(DashboardData(app))), exception_handlers={HTTPException: responses.error_response}
    )
    return AccessMiddleware(site, policy)


def _routes(data: DashboardData) -> Iterator[Route]:
    prometheus = metrics.MetricsEndpoint(data)
    yield _route("GET", "/static/{name}", _serve_asset)
    yield _route("GET", "/metrics", lambda *_: Response(prometheus.text(), media_type=metrics.CONTENT_TYPE))
    yield _route("GET", "/api/jobs/{id}/stream", partial(messages.stream, data))
    for path, handler in CHANGES.items():
        yield _route("POST", f"/api{path}", partial(_change_by_json, data, handler))
        form_path, name_in_form = path.replace(_NAME_SEGMENT, ""), _NAME_SEGMENT in path
        yield _route("POST", form_path, partial(_change_by_form, data, handler, name_in_form))
    for path, handler in READS.items():
        yield _route("GET", f"/api{path}", partial(_serve_json, data, handler))
    for path, handler in PAGES.items():
        yield _route("GET", path, partial(_serve_page, data, handler))


def _route(method: str, path: str, respond: Responder) -> Route:
    """Makes a route that calls `respond` in a thread, and turns any error into a response."""

    async def endpoint(request: Request) -> Response:
        # The path under which the dashboard is mounted may have parameters too, which no handler takes.
        request.scope["path_params"] = {name: request.path_params[name] for name in route.param_convertors}
        try:
            return await run_in_threadpool(
                respond, request, await read_body(request) if method == "POST" else b""
            )
        except Exception as error:
            return responses.error_response(request, error)

    route = Route(path, endpoint, methods=[method])
    return route


def _serve_asset(request: Request, _: bytes) -> Response:
    if (asset := ASSETS.get(request.path_params["name"])) is None:
        raise HTTPException(404)
    return Response(
        asset.content, media_type=asset.media_type, headers={"cache-control": "max-age=31536000, immutable"}
    )


def _query(request: Request) -> Params:
    return Params.from_query(request.scope["query_string"])


def _serve_json(data: DashboardData, handler: Handler, request: Request, _: bytes) -> Response:
    with data.requests.serving():
        return responses.json_response(handler(data, _query(request), **request.path_params))


def _serve_page(data: DashboardData, handler: Handler, request: Request, _: bytes) -> Response:
    with data.requests.serving():
        counts = data.counts()
        page: Page | str = handler(data, _query(request), counts, **request.path_params)
        if isinstance(page, str):
            return RedirectResponse(responses.url_builder(request).base + page, 303)
        return _with_layout(data, request, page, counts)


def _with_layout(data: DashboardData, request: Request, page: Page, counts: JobCounts) -> Response:
    return responses.page_response(
        request, page._replace(context=page.context | general.layout_context(data, counts))
    )


def _apply_change(
    data: DashboardData, handler: Handler, params: Params, path_params: dict[str, str]
) -> actions.ActionResult:
    try:
        result: actions.ActionResult = handler(data, params, **path_params)
        return result
    finally:
        data.expire_caches()


def _change_by_json(data: DashboardData, handler: Handler, request: Request, body: bytes) -> Response:
    if request.scope["query_string"]:
        raise ValueError("a POST takes its fields as a JSON object in the body, and none in the address")
    result = _apply_change(data, handler, Params.from_json(body), request.path_params)
    return responses.json_response(result.body, result.status)


def _change_by_form(
    data: DashboardData, handler: Handler, name_in_form: bool, request: Request, body: bytes
) -> Response:
    """Applies a change that a form posted, and answers the page's script with JSON, or else with a page."""
    params = Params.from_query(body)
    path_params = {"name": params.required("name", exact=True)} if name_in_form else request.path_params
    try:
        result = _apply_change(data, handler, params, path_params)
    except (ValueError, TypeError, KeyConflict) as error:
        if handler is not actions.enqueue or responses.wants_json(request):
            raise
        page = general.enqueue(data, params, counts := data.counts())  # again, with what was typed
        refusal = {"problem": str(error), "wrong_field": responses.wrong_field(error)}
        return _with_layout(
            data, request, Page(page.template, page.context | refusal, responses.status_of(error)), counts
        )
    location = result.location and responses.url_builder(request).base + result.location
    answer = {"message": result.message, "location": location, "again": result.again}
    if responses.wants_json(request):
        return responses.json_response(
            answer | {"totals": result.totals, "partly": bool(result.body.get("refused"))}
        )
    job_id = request.path_params.get("id")
    answer["location"] = location or responses.url_builder(request)(f"/jobs/{job_id}" if job_id else "/")
    return responses.page_response(
        request, Page("notice", answer | {"title": "Working" if result.again else "Done", "status": 200})
    )
