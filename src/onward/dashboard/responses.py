"""Responses: pages from templates, JSON, and errors as whichever the caller reads."""

import json
import logging
from typing import Any, NamedTuple
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from onward.dashboard.templating import Links, environment
from onward.model import errors
from onward.model.values.plain_json import to_plain_json

_STATUSES: list[tuple[Any, int]] = [
    ((errors.JobNotFound, errors.ScheduleNotFound, errors.UnknownTask), 404),
    ((errors.InvalidState, errors.KeyConflict), 409),
    ((errors.DatabaseUnavailable, errors.SchemaMismatch, errors.ConfigurationError), 503),
    ((ValueError, TypeError), 400),
    (errors.OnwardError, 500),
]
_TITLES = {401: "Sign in", 403: "Not allowed", 404: "Not found", 503: "The database cannot be reached"}
_KINDS = {401: "Unauthorized", 403: "Forbidden", 404: "NotFound", 405: "MethodNotAllowed", 413: "TooLarge"}
_DETAILS = {
    "Not Found": "there is nothing at this address",
    "Method Not Allowed": "this address does not take that method: changes go by POST, and reads by GET",
}


class Page(NamedTuple):
    template: str
    context: dict[str, Any]
    status: int = 200


def own_path(request: Request) -> str:
    """Without the path under which the dashboard is mounted."""
    root, path = request.scope.get("root_path", "").rstrip("/"), str(request.scope["path"])
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path


def links(request: Request) -> Links:
    return Links(quote(request.scope.get("root_path", "").rstrip("/")))


def wants_json(request: Request) -> bool:
    path = own_path(request)
    return (
        path.startswith("/api/") or path == "/metrics" or request.headers.get("accept") == "application/json"
    )


def as_json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(to_plain_json(value)) + "\n", status, media_type="application/json")


def as_page(request: Request, page: Page) -> Response:
    text = environment.get_template(f"{page.template}.html").render(
        page.context,
        url=links(request),
        path=own_path(request),
        writable=not getattr(request.state, "onward_read_only", True),
    )
    return Response(text.encode(errors="backslashreplace"), page.status, media_type="text/html")


def refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, _DETAILS.get(error.detail, error.detail)
        kind = _KINDS.get(status, "Refused")
    elif status := next((status for kinds, status in _STATUSES if isinstance(error, kinds)), 0):
        message, kind = str(error)[:2000], type(error).__name__
    else:
        logging.getLogger("onward.dashboard").error("could not answer %r", own_path(request), exc_info=error)
        status, message, kind = 500, "the dashboard failed; its log says why", "InternalError"
    if wants_json(request):
        response = as_json({"error": {"type": kind, "message": message}}, status)
    else:
        context = {"title": _TITLES.get(status, "That did not work"), "message": message, "status": status}
        context |= {"mistaken": "token" in request.query_params, "location": None}
        response = as_page(request, Page("notice", context, status))
    response.headers.update(getattr(error, "headers", None) or {})
    return response
