"""Builds responses: pages from templates, JSON, and errors in whichever of the two the caller reads."""

import json
import logging
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from onward.client.operations.typed_arguments import WrongArgument
from onward.dashboard.templating import UrlBuilder, environment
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
_ERROR_TYPES = {
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    413: "TooLarge",
}
# Clearer messages for the errors that Starlette raises itself.
_DETAILS = {
    "Unauthorized": "you are not signed in. Sign in to the site that this dashboard is part of",
    "Not Found": "there is nothing at this address",
    "Method Not Allowed": "this address does not take that method: changes go by POST, and reads by GET",
}


class TokenRequired(HTTPException):
    """The refusal of `onward dashboard` itself, which alone is answered with the form for its token."""

    def __init__(self) -> None:
        advice = "open the address that `onward dashboard` printed, or send its token as a bearer token"
        super().__init__(401, advice, {"www-authenticate": "Bearer"})


class Page(NamedTuple):
    """A page to render: the name of a template in `templates/pages`, and its values."""

    template: str
    context: dict[str, Any]
    status: int = 200


def relative_path(request: Request) -> str:
    """Returns the request's path without the prefix under which the dashboard is mounted."""
    root, path = request.scope.get("root_path", "").rstrip("/"), str(request.scope["path"])
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path


def url_builder(request: Request) -> UrlBuilder:
    """Returns the builder of URLs under the prefix that this request came through."""
    return UrlBuilder(quote(request.scope.get("root_path", "").rstrip("/")))


def wants_json(request: Request) -> bool:
    """Returns whether the caller reads JSON rather than a page."""
    path = relative_path(request)
    return (
        path.startswith("/api/") or path == "/metrics" or request.headers.get("accept") == "application/json"
    )


def json_response(value: object, status: int = 200) -> Response:
    """Returns a value as JSON."""
    return Response(json.dumps(to_plain_json(value)) + "\n", status, media_type="application/json")


def page_response(request: Request, page: Page) -> Response:
    """Renders a page as HTML."""
    query = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
    text = environment.get_template(f"pages/{page.template}.html").render(
        page.context,
        url=url_builder(request),
        path=relative_path(request),
        here=f"{relative_path(request)}?{urlencode(query)}".removesuffix("?"),
        query=query,
        writable=not getattr(request.state, "onward_read_only", True),
    )
    return Response(text.encode(errors="backslashreplace"), page.status, media_type="text/html")


def status_of(error: Exception) -> int:
    """Returns the HTTP status of an expected error, or 0."""
    return next((status for classes, status in _STATUSES if isinstance(error, classes)), 0)


def wrong_field(error: Exception) -> str | None:
    """Returns the task's parameter whose value an error is about, if it is about one."""
    return error.parameter if isinstance(error, WrongArgument) else None


def error_response(request: Request, error: Exception) -> Response:
    """Turns an error into a response. An unexpected error is logged, and its text is not shown."""
    if isinstance(error, HTTPException):
        # FastAPI allows any JSON as the detail.
        detail = error.detail if isinstance(error.detail, str) else json.dumps(error.detail, default=str)
        status, message = error.status_code, _DETAILS.get(detail, detail)
        error_type = _ERROR_TYPES.get(status, "Refused")
    elif status := status_of(error):
        message, error_type = str(error)[:2000], type(error).__name__
    else:
        logging.getLogger("onward.dashboard").error(
            "could not answer %r", relative_path(request), exc_info=error
        )
        status, message, error_type = 500, "the dashboard failed; its log says why", "InternalError"
    if wants_json(request):
        field = {"field": name} if (name := wrong_field(error)) else {}
        response = json_response({"error": {"type": error_type, "message": message, **field}}, status)
    else:
        context = {"title": _TITLES.get(status, "That did not work"), "message": message, "status": status}
        context |= {"wrong_token": "token" in request.query_params, "location": None}
        context["asks_for_token"] = isinstance(error, TokenRequired)
        response = page_response(request, Page("notice", context, status))
    response.headers.update(getattr(error, "headers", None) or {})
    return response
