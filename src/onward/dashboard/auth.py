"""Decides who may use the dashboard. Every request passes these checks before it reaches a route."""

import hmac
import inspect
import ipaddress
from collections.abc import Callable, Iterable
from typing import Final

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onward.client import job_options
from onward.dashboard import responses
from onward.model.errors import ConfigurationError

Authorize = Callable[[Request], object]

READ_ONLY: Final = "read-only"
SIGN_IN_DAYS = 30

_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",  # with `no-referrer`, browsers send a form's Origin as null
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def host_name(address: str) -> str:
    """Returns the host name in `HOST:PORT` or in a URL."""
    host = address.strip().lower().rpartition("://")[2].rstrip("/")
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0] if host.count(":") == 1 else host


def is_loopback(name: str) -> bool:
    """Returns whether a host name or address means this machine only."""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


class TokenAuthorizer:
    """The `authorize` function of `onward dashboard`.

    It accepts the secret as a bearer token or in the sign-in address, and the cookie that signing in sets.
    """

    def __init__(self, secret: str, port: int) -> None:
        if not (secret and secret.isascii() and secret.isprintable()):
            raise ConfigurationError("$ONWARD_TOKEN must be printable ASCII, as it travels in a header")
        self._secret = secret.encode()
        self._cookie_name = f"onward_{port}"  # a host's ports share their cookies
        self._cookie_value = hmac.new(self._secret, b"onward sign-in", "sha256").hexdigest()

    def __call__(self, request: Request) -> bool:
        """Returns whether the request has the secret or the cookie. Signing in also sets the cookie."""
        scheme, _, bearer = request.headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() == "bearer":
            return self._is_secret(bearer)
        if self._is_secret(request.query_params.get("token", "")) and request.method == "GET":
            secure = "; Secure" if request.scope["scheme"] == "https" else ""
            request.state.onward_cookie = (
                f"{self._cookie_name}={self._cookie_value}; Path=/; Max-Age={SIGN_IN_DAYS * 86400}; "
                f"HttpOnly; SameSite=Lax{secure}"
            )
            return True
        return hmac.compare_digest(
            request.cookies.get(self._cookie_name, "").encode(), self._cookie_value.encode()
        )

    def _is_secret(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._secret)


class AccessPolicy:
    """The checks on a request: its host, its origin, `authorize`, and whether it may change anything."""

    def __init__(self, authorize: Authorize, read_only: bool, hosts: Iterable[str]) -> None:
        self._authorize, self._read_only = authorize, read_only
        self._hosts = {host_name(host) for host in job_options.checked_names(hosts, "a host's name")}
        self._standalone = isinstance(authorize, TokenAuthorizer)

    async def admit(self, request: Request) -> Response | None:
        """Returns None to let a request in, or the response that `authorize` wants sent instead.

        It raises `HTTPException` to refuse the request.
        """
        self._check_host(request)
        self._check_origin(request)
        if responses.relative_path(request).startswith("/static/"):
            return None
        decision = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(decision):
            decision = await decision
        if isinstance(decision, Response):
            return decision
        if not decision and self._standalone:
            raise responses.TokenRequired
        if not decision:
            raise HTTPException(403, "you are not allowed to see this dashboard")
        request.state.onward_read_only = self._read_only or decision == READ_ONLY
        if request.state.onward_read_only and _is_write(request):
            raise HTTPException(403, "this dashboard is read-only")
        return None

    def _check_host(self, request: Request) -> None:
        """Refuses an unknown Host header, which guards against DNS rebinding.

        When the dashboard is mounted on a public address with no `hosts`, that is left to the outer app.
        """
        name, bound_address = (
            host_name(request.headers.get("host", "")),
            (request.scope.get("server") or ("",))[0],
        )
        must_check = self._standalone or self._hosts or is_loopback(bound_address)
        if must_check and not (is_loopback(name) or name == bound_address or name in self._hosts):
            option = "--allow-host" if self._standalone else "hosts= in onward.dashboard.create"
            raise HTTPException(
                403, f"the host {name[:100]!r} is not allowed. If it is yours, add it with {option}"
            )

    def _check_origin(self, request: Request) -> None:
        """Refuses a request that another site made the browser send."""
        origin, host = request.headers.get("origin"), request.headers.get("host", "").lower()
        site = request.headers.get("sec-fetch-site")
        # A proxy may rewrite Host. Then the browser's Sec-Fetch-Site and the allowed hosts decide.
        same_origin = origin is None or origin.lower().partition("://")[2] == host
        same_origin = same_origin or (site == "same-origin" and host_name(str(origin)) in self._hosts)
        if not same_origin or (_is_write(request) and site not in (None, "same-origin", "none")):
            raise HTTPException(403, "this request comes from another site, so it is refused")


def _is_write(request: Request) -> bool:
    return request.method not in ("GET", "HEAD")


class AccessMiddleware:
    """ASGI middleware that applies an `AccessPolicy`, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes a request on to the app, or answers it with a refusal."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)  # no route takes a WebSocket
        request = Request(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                if cookie := getattr(request.state, "onward_cookie", None):
                    headers.append("set-cookie", cookie)
            await send(message)

        try:
            response = await self._policy.admit(request)
        except HTTPException as refusal:
            response = responses.error_response(request, refusal)
        return await (response or self._app)(scope, receive, send_with_headers)
